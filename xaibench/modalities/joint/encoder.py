"""Turns samples with several inputs into one model's batches."""

import re
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from xaibench.core.batch import Batch, Modality
from xaibench.core.data import Classifier, Sample, Text
from xaibench.core.digest import digest
from xaibench.core.model import Model
from xaibench.core.seeds import derive_seed
from xaibench.errors import InputError, NotApplicable
from xaibench.kernels.engine import Precision
from xaibench.modalities.content import content_digest
from xaibench.modalities.encoder import Encoder
from xaibench.modalities.image import Images
from xaibench.modalities.image.encoder import ImageReader
from xaibench.modalities.joint.feed import Fixed, JointFeed, Key, argument_names
from xaibench.modalities.joint.modality import Joint, TokenIds
from xaibench.modalities.table.modality import Tables
from xaibench.modalities.text.encoder import token_limit
from xaibench.modalities.text.modality import Texts
from xaibench.modalities.text.tokens import Tokenizer, Tokens

BOOKKEEPING = re.compile(r"(.*_)?mask|token_type_ids|position_ids")


class JointEncoder(Encoder):
    """Texts are not padded: samples share a batch only with those of their length."""

    modality: Joint

    def __init__(
        self, classifier: Classifier, first: Sample, device: torch.device, precision: Precision, seed: int = 0
    ) -> None:
        self.model = model = Model(classifier.module, device, precision)
        parts, module = first.data, model.module.model
        self._fixed = {
            key for key, name in argument_names(module, parts).items() if _is_fixed(name, parts[key])
        }
        words = [
            key
            for key, part in parts.items()
            if key not in self._fixed and (isinstance(part, Text) or _holds_ids(part))
        ]
        if len(words) > 1:
            raise InputError(
                f"only one input may hold text or token ids, not both {words[0]!r} and {words[1]!r}; "
                "pass ids that are not to be explained as `context`"
            )
        self._words = words[0] if words else None
        self._reader = (
            ImageReader(classifier, seed) if any(isinstance(p, Path) for p in parts.values()) else None
        )
        self._tokenizer = None
        if any(isinstance(part, Text) for part in parts.values()):
            if classifier.tokenizer is None:
                raise InputError(f"the input {self._words!r} is a text, so the model needs its tokenizer")
            self._tokenizer = Tokenizer(classifier.tokenizer, token_limit(classifier, module))
            self._tokens = lru_cache(maxsize=4096)(self._tokenizer)
        example = {key: self._stack([first], key) for key in parts}
        model.module.feed = feed = JointFeed(module, example, self._fixed, self._words, bool(self._tokenizer))
        super().__init__(
            model, Joint(feed, {key: self._kind(key, shape, feed) for key, shape in feed.shapes.items()})
        )
        self._form = self._form_of(first)
        self.digest = digest(
            self._reader and self._reader.digest,
            self._tokenizer and (self._tokenizer.definition, self._tokenizer.limit),
        )

    def encode(self, samples: Sequence[Sample]) -> Batch:
        feed = self.modality.feed
        for sample in (sample for sample in samples if not self.knows(sample)):
            raise NotApplicable(
                f"the inputs of sample {sample.id} differ from the first sample's in name, kind or shape"
            )
        parts = {key: self._stack(samples, key) for key in feed.keys}
        context = {name: parts.pop(key) for key, name in feed.fixed.items()}
        texts = [self._text(sample) for sample in samples] if self._tokenizer else None
        if self._words is not None:
            context["input_ids"] = ids = parts[self._words]
            context |= {name: ids.new_tensor([text.mask for text in texts or []]) for name in feed.accepted}
            parts[self._words] = feed.table(self.model.module.model)(ids)
        marks = [self._marks(sample, {key: x[0] for key, x in parts.items()}) for sample in samples]
        truth = torch.stack(marks) if any(own.any() for own in marks) else None
        x = torch.cat([part.flatten(1) for part in parts.values()], dim=1)
        return self._batch(samples, x, context=context, sources=texts, truth=truth)

    def knows(self, sample: Sample) -> bool:
        return isinstance(sample.data, dict) and self._form_of(sample) == self._form

    def size(self, sample: Sample) -> int:
        return (
            len(self._tensor_of(sample, self._words)) if self._words is not None and self.knows(sample) else 0
        )

    def seed_of(self, sample: Sample) -> int:
        return derive_seed(content_digest(sample.data))

    def background(self, samples: Sequence[Sample], size: int) -> Batch:
        """Each sample's tokens, repeated or cut to fit an x with `size` elements."""
        feed, ones = self.modality.feed, [self.encode([sample]) for sample in samples]
        fitted = []
        for one in ones:
            parts, context = feed.split(one.x, one.context), one.context
            if self._words is not None:
                _, length, width = parts[self._words].shape
                places = torch.arange(length + (size - one.x.shape[1]) // width) % length
                parts[self._words], context = (
                    parts[self._words][:, places],
                    {"input_ids": context["input_ids"][:, places]},
                )
            fitted.append((torch.cat([part.flatten(1) for part in parts.values()], dim=1), context))
        ids = (
            {"input_ids": torch.cat([own["input_ids"] for _, own in fitted])}
            if self._words is not None
            else {}
        )
        return self._batch(
            samples,
            torch.cat([x for x, _ in fitted]),
            context=ids,
            sources=ones[0].sources and [one.sources[0] for one in ones if one.sources],
        )

    def _kind(self, key: Key, shape: torch.Size, feed: JointFeed) -> Modality:
        if key != self._words:
            return Images() if len(shape) == 3 else Tables()
        padding = feed.table(self.model.module.model).padding_idx
        return (
            Texts(self._tokenizer, self.model.module, feed, padding or 0)
            if self._tokenizer
            else TokenIds(padding)
        )

    def _text(self, sample: Sample) -> Tokens:
        return self._tokens(sample.data[self._words])

    def _tensor_of(self, sample: Sample, key: Key) -> Tensor:
        part = sample.data[key]
        if isinstance(part, Text):
            return torch.tensor(self._text(sample).ids)
        if isinstance(part, Path) and self._reader:
            return self._reader.pixels(part, sample.id)
        part = part.value if isinstance(part, Fixed) else part
        if not isinstance(part, Tensor):
            raise InputError(
                f"the input {key!r} must be a tensor, a Text or an image's Path, not a {type(part).__name__}"
            )
        return part

    def _stack(self, samples: Sequence[Sample], key: Key) -> Tensor:
        values = torch.stack([self._tensor_of(sample, key) for sample in samples])
        return values.to(self.model.device, self.model.dtype if values.is_floating_point() else None)

    def _marks(self, sample: Sample, parts: dict[Key, Tensor]) -> Tensor:
        marks = []
        for key, x in parts.items():
            given, truth = sample.data[key], (sample.truth or {}).get(key)
            if isinstance(given, Text):
                truth = self._text(sample).truth
            elif truth is not None and isinstance(given, Path) and self._reader:
                truth = self._reader.marks(given, truth, sample.id)
            own = torch.as_tensor(0 if truth is None else truth).to(x)
            marks.append((own[..., None] if key == self._words else own).expand_as(x).flatten())
        return torch.cat(marks)

    def _form_of(self, sample: Sample) -> dict[Key, Any]:
        """What must be the same in all samples."""
        return {
            key: key in self._fixed or (type(part), key != self._words and getattr(part, "shape", None))
            for key, part in sample.data.items()
        }


def _holds_ids(part: Any) -> bool:
    return isinstance(part, Tensor) and part.ndim == 1 and part.dtype in (torch.int32, torch.int64)


def _is_fixed(name: str, part: Any) -> bool:
    """A mask over tokens, a boolean tensor, or one whole number."""
    if not isinstance(part, Tensor):
        return isinstance(part, Fixed)
    return bool(part.ndim == 1 and BOOKKEEPING.fullmatch(name)) or not (
        part.is_floating_point() or _holds_ids(part)
    )
