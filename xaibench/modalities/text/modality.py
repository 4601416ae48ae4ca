"""How one model's texts are segmented, thinned out and drawn."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from xaibench.core.batch import Batch, Modality, Picture
from xaibench.core.data import Text
from xaibench.core.logits import Logits
from xaibench.errors import InputError, NotApplicable, unknown
from xaibench.kernels.capture import Context
from xaibench.modalities.text.feed import TokenFeed
from xaibench.modalities.text.tokens import STAND_INS, Tokenizer, Tokens

Vocabulary = tuple[Tensor, Tensor]
"""Token ids [words], and how much each speaks for each class, [words, classes]."""
SUBSTITUTES = 8  # per pair of classes
SHOWN_AFTER_CUT = 60  # characters


@dataclass(frozen=True)
class Texts(Modality):
    name = "text"
    default_features = "word"
    default_baseline = "mask"
    channel_dim = 2
    fills = ("baseline", "delete")
    inner_fills = ("swap",)

    tokenizer: Tokenizer
    module: Logits
    feed: TokenFeed
    pad: int
    ignores_padding: bool = True
    vocabulary: Vocabulary | None = None  # to swap words by; by default, from the model alone

    def embed(self, ids: Tensor) -> Tensor:
        table = self.feed.table(self.module.model)
        return table(ids.to(table.weight.device))

    def context(self, texts: list[Tokens], length: int) -> Context:
        """Token ids and the model's other arguments, padded on the right."""
        context = {
            "input_ids": self.padded([text.ids for text in texts], length, self.pad),
            "attention_mask": self.padded([text.mask for text in texts], length, 0),
        }
        if self.tokenizer.gives_types and "token_type_ids" in self.feed.accepted:
            context["token_type_ids"] = self.padded([text.types for text in texts], length, 0)
        return context

    def padded(self, rows: list[list[Any]], length: int, value: float) -> Tensor:
        device = self.feed.table(self.module.model).weight.device
        return torch.tensor([row + [value] * (length - len(row)) for row in rows], device=device)

    def segment(self, batch: Batch, features: str) -> Tensor:
        assert batch.sources
        return self.padded([text.features(features) for text in batch.sources], batch.x.shape[1], -1)[
            ..., None
        ]

    def baseline(self, batch: Batch, name: str) -> Tensor:
        if name not in ("mask", "zero"):
            raise InputError(unknown("text baseline", name, ["mask", "zero"]))
        if name == "zero" or self._stand_in is None:
            return torch.zeros_like(batch.x)
        return self.embed(torch.tensor(self._stand_in)).expand_as(batch.x)

    def encoded_by(self, module: nn.Module, batch: Batch) -> Batch:
        assert isinstance(module, Logits)
        other = replace(self, module=module)
        batch = replace(batch, modality=other, x=other.embed(batch.context["input_ids"]))
        if batch.baseline_name:
            return batch.against(batch.baseline_name)
        return replace(batch, baseline=batch.replaced_by(batch.baseline))

    def remove(self, batch: Batch, rows: Tensor, keep: Tensor, classes: Tensor) -> tuple[Tensor, Context]:
        x, context = super().remove(batch, rows, keep, classes)
        gone = ~batch.per_element(keep, rows, unowned=1)[..., 0]
        if batch.fill == "baseline":
            # A model may treat that token in a way of its own. Padding would also move the text's end.
            if batch.baseline_name == "mask" and self._stand_in not in (None, self.pad):
                context["input_ids"] = context["input_ids"].masked_fill(gone, self._stand_in or 0)
            return x, context
        if not self.ignores_padding:
            raise NotApplicable("padding changes this model's answer, so words cannot be taken out")
        if batch.fill == "swap":  # a word's first token becomes the new word, and its others go
            features = batch.features[rows, :, 0]
            leads = gone & (features != nn.functional.pad(features[:, :-1], (1, 0), value=-1))
            context["input_ids"] = context["input_ids"].where(~leads, self.substitutes(classes, features))
            x, gone = self.embed(context["input_ids"]), gone & ~leads
        stays = context["attention_mask"].bool() & ~gone
        stays[:, 0] |= ~stays.any(1)  # without special tokens, an empty text is one baseline token
        order = (~stays).byte().argsort(dim=1, stable=True)
        context = {name: (value * stays).gather(1, order) for name, value in context.items()}
        context["input_ids"].masked_fill_(context["attention_mask"] == 0, self.pad)
        return x.gather(1, order[..., None].expand_as(x)), context

    def substitutes(self, classes: Tensor, features: Tensor) -> Tensor:
        """A token for each of a row's features: in turn, those that most favour its rival over its class."""
        ids, scores = (part.to(features.device) for part in self.vocabulary or self._words_alone)
        pairs, pair_of_row = classes.unique(dim=0, return_inverse=True)
        best = (scores[:, pairs[:, 1]] - scores[:, pairs[:, 0]]).T.topk(min(SUBSTITUTES, len(ids))).indices
        return ids[best[pair_of_row[:, None], features % best.shape[1]]]

    def draw(self, one: Batch, attribution: Tensor | None) -> Picture:
        assert one.sources and one.setting
        (tokens,), end = one.sources, 0
        whole, spans = tokens.text.whole, tokens.feature_spans(one.setting)
        scores = [None] * len(spans) if attribution is None else one.pool(attribution[None])[0].tolist()
        pieces: list[tuple[str, float | None]] = []
        for (start, stop), score in zip(spans, scores, strict=True):
            pieces += [(_shortened(whole[end:start]), None), (whole[start:stop], score)]
            end = stop
        return [piece for piece in [*pieces, (_shortened(whole[end:]), None)] if piece[0]]

    @property
    def _stand_in(self) -> int | None:
        return next(
            (self.tokenizer.special[kind] for kind in STAND_INS if kind in self.tokenizer.special), None
        )

    @cached_property
    def _words_alone(self) -> Vocabulary:
        """The logits of each common word as a text of its own. No method takes part, so none is favoured."""
        ids = torch.tensor(list(self.tokenizer.common_words), dtype=torch.long)
        if not len(ids):
            raise NotApplicable("the tokenizer has no whole words to swap in")
        tokens = self.tokenizer(Text(self.tokenizer.common_words[int(ids[0])]))
        logits = []
        for part in ids.split(256):
            context = self.context([tokens] * len(part), len(tokens.ids))
            context["input_ids"][:, tokens.features("token").index(0)] = part
            logits.append(self.module(self.embed(context["input_ids"]), context))
        return ids, torch.cat(logits)


def _shortened(unread: str) -> str:
    return unread if len(unread) <= SHOWN_AFTER_CUT else unread[:SHOWN_AFTER_CUT] + "… "
