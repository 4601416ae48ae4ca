"""Tiny text models with random weights, their tokenizer, and a generated corpus."""

import csv
import random

import torch
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

from xaibench.modalities.text.networks import Network

GOOD, BAD = ["good", "great", "fine"], ["bad", "dull", "awful"]
FILLER = ["the", "film", "plot", "cast", "was", "and", "very", "rather", "start", "end", "but", "a"]
PIECES = [
    "[UNK]",
    "[PAD]",
    "[CLS]",
    "[SEP]",
    "[MASK]",
    *GOOD,
    *BAD,
    *FILLER,
    "un",
    "##good",
    "##ly",
    ",",
    ".",
]
TEXTS = ["the film was very good", "ungoodly plot, and a rather dull cast. the end was bad", "awful"]
BACKGROUND = ["a fine start", "the cast was dull but the plot was great", "bad and good"]
SIZES = {"vocab_size": len(PIECES), "num_labels": 3, "initializer_range": 0.3, "pad_token_id": 1}
BERT = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 24}
ARCHITECTURES = {
    "bert": {**BERT, "max_position_embeddings": 64},
    "distilbert": {"dim": 16, "n_layers": 2, "n_heads": 2, "hidden_dim": 24},
    "roberta": {**BERT, "max_position_embeddings": 66},
    "gpt2": {
        "n_embd": 16,
        "n_positions": 64,
        "n_layer": 2,
        "n_head": 2,
        "pad_token_id": None,
        "bos_token_id": 3,
        "eos_token_id": 3,
    },
    "bart": {
        **dict.fromkeys(
            ["encoder_layers", "decoder_layers", "encoder_attention_heads", "decoder_attention_heads"], 1
        ),
        **dict.fromkeys(["d_model", "encoder_ffn_dim", "decoder_ffn_dim"], 16),
        **{"eos_token_id": 3, "decoder_start_token_id": 3, "init_std": 0.3, "scale_embedding": True},
    },
}
BUILT_IN = ["lstm", "cnn", "transformer"]


def tokenizer(special=True):
    made = Tokenizer(models.WordPiece({piece: at for at, piece in enumerate(PIECES)}, unk_token="[UNK]"))
    made.normalizer, made.pre_tokenizer = normalizers.BertNormalizer(), pre_tokenizers.BertPreTokenizer()
    made.add_special_tokens(PIECES[:5])
    if special:
        made.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    return made


def text_model(kind):
    """The module and its tokenizer."""
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        if kind in BUILT_IN:
            return Network(kind, torch.randn(len(PIECES), 8), 2, 8, 3).eval(), tokenizer()
        from transformers import AutoConfig, AutoModelForSequenceClassification

        config = AutoConfig.for_model(kind, **SIZES | ARCHITECTURES[kind])
        return AutoModelForSequenceClassification.from_config(config).eval(), tokenizer(
            special=kind != "gpt2"
        )


def logits_from_ids(module, tokenizer, text, pair=None):
    """What the model's own user gets: one text, no padding, none of our code."""
    encoding = tokenizer.encode(text, pair)
    ids = torch.tensor([encoding.ids])
    types = {"token_type_ids": torch.tensor([encoding.type_ids])} if pair else {}
    with torch.no_grad():
        output = module(ids, attention_mask=torch.ones_like(ids), **types)
    return getattr(output, "logits", output)[0]


def reviews(count=400):
    """Filler around one word that gives the label."""
    draw = random.Random(0)
    rows = []
    for _ in range(count):
        label, words = draw.choice(["good", "bad"]), draw.choices(FILLER, k=draw.randint(3, 6))
        words.insert(draw.randint(0, len(words)), draw.choice(GOOD if label == "good" else BAD))
        rows.append({"text": " ".join(words), "label": label})
    return rows


def save_rows(path, rows, **dialect):
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, rows[0], **dialect)
        writer.writeheader()
        writer.writerows(rows)
    return path
