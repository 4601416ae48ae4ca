"""Trains a built-in text classifier once, and keeps its weights after every epoch."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from xaibench.core.data import Classifier, TrainingSet
from xaibench.core.state import path_digest
from xaibench.errors import InputError
from xaibench.modalities.text.networks import Network
from xaibench.modalities.text.tokens import text_of, whole_texts
from xaibench.modalities.text.vectors import read_vectors
from xaibench.modalities.text.words import splitter, words
from xaibench.modalities.weights import Trained, trained_once

SPECIAL = ["[PAD]", "[UNK]", "[CLS]", "[SEP]"]
PAD, UNKNOWN, START, SEPARATOR = range(len(SPECIAL))
MOST_TEXTS, MOST_WORDS, LEAST_COUNT = 100_000, 30_000, 2
STEPS_PER_EPOCH = 20, 400  # the batch size is 32 unless that gives fewer or more
EMBEDDING_DEVIATION = 0.1
WORD_DROPOUT = 0.2  # also teaches the model that [UNK] is a removed word
ADVERSARIAL_STEP = 0.5  # of a word vector's length; against overfitting (Miyato et al. 2017)
Examples = list[tuple[Tensor, int]]


@dataclass(frozen=True)
class Recipe:
    kind: str
    layers: int
    width: int
    epochs: int
    learning_rate: float
    vectors: Path | None
    max_tokens: int


def trained(recipe: Recipe, data: TrainingSet, checkpoint: int | None) -> Classifier:
    """As it was after the epoch `checkpoint`, by default the best one on a held-out tenth of the texts."""
    if checkpoint is not None and checkpoint > recipe.epochs:
        raise InputError(f"checkpoint: training has {recipe.epochs} epochs, not {checkpoint}")
    code = [Path(__file__).with_name(f"{name}.py") for name in ("networks", "training", "vectors", "words")]
    key = replace(recipe, vectors=None), recipe.vectors and path_digest(recipe.vectors)
    weights, notes = trained_once(recipe.kind, key, code, data, partial(_train, recipe, data))
    prefix = f"{notes['best'] if checkpoint is None else checkpoint}/"
    state = {name.removeprefix(prefix): value for name, value in weights.items() if name.startswith(prefix)}
    network = Network(recipe.kind, state["embedding.weight"], recipe.layers, recipe.width, len(data.classes))
    network.load_state_dict(state)
    classes = list(map(str, data.classes))
    return Classifier(
        network.eval(),
        classes=classes,
        tokenizer=word_tokenizer(notes["words"]),
        max_tokens=recipe.max_tokens,
    )


def word_tokenizer(vocabulary: list[str]) -> Any:
    from tokenizers import Tokenizer, models, normalizers, processors

    tokenizer = Tokenizer(
        models.WordLevel({word: at for at, word in enumerate(vocabulary)}, SPECIAL[UNKNOWN])
    )
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizers.Lowercase(), splitter()
    tokenizer.post_processor = processors.TemplateProcessing(
        "[CLS] $A", "[CLS] $A [SEP] $B", [("[CLS]", START), ("[SEP]", SEPARATOR)]
    )
    return tokenizer


def _train(recipe: Recipe, data: TrainingSet) -> Trained:
    samples = data.samples[:MOST_TEXTS]
    data.say(f"Training {recipe.kind} on {len(samples):,} texts, once.")
    counts = Counter(word for text in whole_texts(samples) for word in words(text))
    vectors = read_vectors(recipe.vectors, counts) if recipe.vectors else {}
    known = [
        word for word, count in counts.most_common(MOST_WORDS) if count >= LEAST_COUNT or word in vectors
    ]
    tokenizer = word_tokenizer([*SPECIAL, *known])
    tokenizer.enable_truncation(recipe.max_tokens)
    encoded = (tokenizer.encode(text.text, text.pair).ids for text in map(text_of, samples))
    examples = list(zip(map(torch.tensor, encoded), data.targets, strict=False))
    held = max(1, len(examples) // 10)
    table = _embeddings([*SPECIAL, *known], vectors, recipe.width)
    network = Network(recipe.kind, table, recipe.layers, recipe.width, len(data.classes))
    weights: dict[str, Tensor] = {}
    merits = {}
    for epoch in _epochs(network, examples[held:], recipe):
        weights |= {f"{epoch}/{name}": value.clone() for name, value in network.state_dict().items()}
        merits[epoch] = _correct(network, examples[:held]), epoch
    return weights, {"words": [*SPECIAL, *known], "best": max(merits[epoch] for epoch in merits if epoch)[1]}


def _embeddings(vocabulary: list[str], vectors: dict[str, Tensor], width: int) -> Tensor:
    """Random, except for the given vectors, which are brought to the same scale."""
    rows = [at for at, word in enumerate(vocabulary) if word in vectors]
    if not rows:
        return EMBEDDING_DEVIATION * torch.randn(len(vocabulary), width)
    given = torch.stack([vectors[vocabulary[at]] for at in rows])
    table = torch.randn(len(vocabulary), given.shape[1])
    table[rows] = given / given.square().mean().sqrt()
    return EMBEDDING_DEVIATION * table


def _epochs(network: Network, examples: Examples, recipe: Recipe) -> Iterator[int]:
    """Yields 0, then each epoch's number once it is done."""
    fewest, most = STEPS_PER_EPOCH
    size = max(min(32, len(examples) // fewest), len(examples) // most, 1)
    optimiser = torch.optim.AdamW(network.parameters(), recipe.learning_rate, weight_decay=0.1, fused=True)
    steps = recipe.epochs * -(-len(examples) // size)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimiser, lambda step: min(10 * (step + 1) / steps, 1, 2 * (1 - step / steps))
    )
    yield 0
    for epoch in range(1, recipe.epochs + 1):
        network.train()
        for ids, targets in _batches(examples, size):
            dropped = (torch.rand(ids.shape) < WORD_DROPOUT) & (ids >= len(SPECIAL))
            x, mask = network.embedding(ids.masked_fill(dropped, UNKNOWN)), ids != PAD
            optimiser.zero_grad()
            x.retain_grad()
            cross_entropy(network.classify(x, mask), targets).backward(retain_graph=True)
            assert x.grad is not None
            reach = ADVERSARIAL_STEP * network.embedding.weight.detach().std() * x.shape[2] ** 0.5
            worse = x + reach * nn.functional.normalize(x.grad.flatten(1)).view_as(x)
            cross_entropy(network.classify(worse, mask), targets).backward()
            nn.utils.clip_grad_norm_(network.parameters(), 1)
            optimiser.step()
            schedule.step()
        yield epoch


def _batches(examples: Examples, size: int) -> Iterator[tuple[Tensor, Tensor]]:
    """In random order, each of texts of about one length."""
    order = sorted(torch.randperm(len(examples)).tolist(), key=lambda at: len(examples[at][0]))
    for start in (size * torch.randperm(-(-len(order) // size))).tolist():
        texts, targets = zip(*(examples[at] for at in order[start : start + size]), strict=True)
        yield (
            nn.utils.rnn.pad_sequence(list(texts), batch_first=True, padding_value=PAD),
            torch.tensor(targets),
        )


@torch.no_grad()
def _correct(network: Network, examples: Examples) -> int:
    network.eval()
    return sum(
        int((network(ids, ids != PAD).argmax(1) == targets).sum()) for ids, targets in _batches(examples, 256)
    )
