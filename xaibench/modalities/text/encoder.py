"""Turns texts into one model's embeddings, after checking that these behave as its token ids do."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import torch
from torch import nn

from xaibench.core.batch import Batch
from xaibench.core.data import Classifier, Label, Sample, Text, TrainingSet
from xaibench.core.digest import digest
from xaibench.core.model import Model
from xaibench.errors import InputError, NotApplicable
from xaibench.kernels.engine import Precision
from xaibench.modalities.encoder import PAIRING, Encoder
from xaibench.modalities.text.checks import check_reading, ignores_padding
from xaibench.modalities.text.feed import TokenFeed
from xaibench.modalities.text.linear import bag_of_words
from xaibench.modalities.text.modality import Texts
from xaibench.modalities.text.tokens import Tokenizer, Tokens, text_of, whole_texts

DEFAULT_LIMIT = 512
SHORTEST = 8  # padded length
EXAMPLE = Sample("example", Text("a good start, but a bad end"))
EXAMPLE_LENGTH = 19  # prime, so that no layer's width is mistaken for the positions


class TextEncoder(Encoder):
    modality: Texts

    def __init__(self, classifier: Classifier, device: torch.device, precision: Precision) -> None:
        if classifier.tokenizer is None:
            raise InputError(
                f"the inputs are texts, not files, and texts need a model with a tokenizer. {PAIRING}"
            )
        model = Model(classifier.module, device, precision)
        module = model.module.model
        self.tokenizer = Tokenizer(classifier.tokenizer, token_limit(classifier, module))
        model.module.feed = feed = TokenFeed(module, self.tokenizer.size)
        super().__init__(model, Texts(self.tokenizer, model.module, feed, _pad(module, feed, self.tokenizer)))
        self.tokenize = lru_cache(maxsize=4096)(self.tokenizer)
        self.digest = digest(
            self.tokenizer.definition,
            self.tokenizer.limit,
            self.tokenizer.special,
            self.tokenizer.gives_types,
        )
        # Rules unroll a recurrent layer once for each length, so it gets few lengths.
        self._steps_per_octave = 2 if any(isinstance(part, nn.RNNBase) for part in module.modules()) else 4
        tokens = self.tokens(EXAMPLE)
        check_reading(self.modality, tokens)
        self.modality = replace(self.modality, ignores_padding=ignores_padding(self.modality, tokens))
        model.prepare(self.encode([EXAMPLE]))

    def encode(self, samples: Sequence[Sample]) -> Batch:
        texts, length = [self.tokens(sample) for sample in samples], max(map(self.size, samples))
        context, truth = self.modality.context(texts, length), None
        if any(text.truth for text in texts):
            truth = self.modality.padded([text.truth or [torch.nan] * length for text in texts], length, 0)
        return self._batch(
            samples,
            self.modality.embed(context["input_ids"]),
            context=context,
            lengths=[len(text.ids) for text in texts],
            sources=texts,
            truth=None if truth is None else truth[..., None],
        )

    def tokens(self, sample: Sample) -> Tokens:
        tokens = self.tokenize(text_of(sample))
        if max(tokens.ids) >= (rows := self.modality.feed.table(self.model.module.model).num_embeddings):
            raise NotApplicable(
                f"the tokenizer gives the id {max(tokens.ids)}, but the model knows {rows} tokens"
            )
        return tokens

    def example(self, samples: Sequence[Sample]) -> Sample:
        return EXAMPLE

    def can_read(self, sample: Sample) -> bool:
        return self.size(sample) > 0

    def size(self, sample: Sample) -> int:
        """The padded length. It depends on the text alone, so that no score depends on a batch."""
        try:
            length = len(self.tokens(sample).ids)
        except NotApplicable:
            return 0
        if not self.modality.ignores_padding:
            return length
        step = max(1, (1 << (length - 1).bit_length()) // (2 * self._steps_per_octave))
        least = EXAMPLE_LENGTH if sample is EXAMPLE else SHORTEST
        return min(max(-(-length // step) * step, least), self.tokenizer.limit)

    def background(self, samples: Sequence[Sample], size: int) -> Batch:
        """Each text's words, repeated or cut to fill `size` positions."""
        readable = list(filter(self.can_read, samples)) or [EXAMPLE]
        words = [
            [at for at, span in zip(t.ids, t.spans, strict=True) if span] for t in map(self.tokens, readable)
        ]
        ids = self.modality.padded([(row * size)[:size] for row in words], size, 0)
        return self._batch(readable, self.modality.embed(ids), context={"input_ids": ids})

    def facts(self, samples: Sequence[Sample]) -> dict[str, Any]:
        cut = sum(self.tokens(sample).truncated for sample in filter(self.can_read, samples))
        return {"max_tokens": self.tokenizer.limit, "truncated": cut}

    def references(self, training: TrainingSet, samples: Sequence[Sample]) -> dict[str, list[Label]]:
        predicted = bag_of_words(whole_texts(training.samples), training.targets, whole_texts(samples))
        return {"bag of words": [training.classes[index] for index in predicted]}


def token_limit(classifier: Classifier, module: nn.Module) -> int:
    """The most tokens that both tokenizer and position table allow, or fewer if the user says so."""
    positions = getattr(getattr(module, "config", None), "max_position_embeddings", None)
    for name, table in module.named_modules():
        if positions and name.endswith("position_embeddings") and getattr(table, "padding_idx", None):
            positions -= table.padding_idx + 1  # RoBERTa counts positions from there
    own = getattr(classifier.tokenizer, "truncation", None) or {}  # of a bare tokenizer
    stated = [positions, own.get("max_length"), getattr(classifier.tokenizer, "model_max_length", None)]
    known = [limit for limit in stated if limit and 0 < limit < 10**7]
    if classifier.max_tokens and classifier.max_tokens > min(known, default=classifier.max_tokens):
        raise InputError(
            f"max_tokens: the model reads at most {min(known)} tokens, not {classifier.max_tokens}"
        )
    return classifier.max_tokens or min([*known, DEFAULT_LIMIT])


def _pad(module: nn.Module, feed: TokenFeed, tokenizer: Tokenizer) -> int:
    """The padding token. GPT-2 finds the end of a text by it, and has none unless it is told."""
    config = getattr(module, "config", None)
    special = map(tokenizer.special.get, ("pad", "eos"))
    candidates = (getattr(config, "pad_token_id", None), feed.table(module).padding_idx, *special, 0)
    pad = next(at for at in candidates if at is not None)
    if config is not None and hasattr(config, "pad_token_id"):
        config.pad_token_id = pad
    return pad
