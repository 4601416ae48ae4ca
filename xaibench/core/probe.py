"""Model, batch and target class: the only way that methods and metrics reach a model."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Literal, Self

import torch
from torch import Tensor, nn

from xaibench.core.anatomy import Anatomy
from xaibench.core.batch import Batch
from xaibench.core.hidden import HiddenState
from xaibench.core.model import Model
from xaibench.core.seeds import derive_seed
from xaibench.errors import NotApplicable
from xaibench.kernels.blocks import slices, take
from xaibench.kernels.engine import Engine

Reading = Literal["logit", "probability", "prediction"]
Forward = Callable[[Tensor], Tensor]
FEWEST_NEARBY = 8  # masks of one image that repay keeping its activations
NEARBY_CHUNKS = 8  # per call, since boxes take less memory than whole images


@dataclass(frozen=True, eq=False)
class Probe:
    model: Model
    batch: Batch
    explained: Tensor  # a class per sample
    seed: int = 0
    side: int = 0  # the target is the explained class (0) or its rival (1)
    owner: str = ""  # the method at work
    others: Batch | None = None  # samples of the data, for methods that ask for them
    altered: bool = False  # other weights, or a run for the clock: no earlier result applies
    memo: dict[Hashable, Any] = field(default_factory=dict)  # shared by the probes of one model and shard
    passes: Counter[str] = field(default_factory=Counter)
    notes: dict[str, str] = field(default_factory=dict)  # choices that a method made by itself

    @classmethod
    def of(
        cls,
        model: Model,
        batch: Batch,
        target: Tensor | None = None,
        seed: int = 0,
        others: Batch | None = None,
    ) -> Self:
        """Explain `target`, by default the predicted class."""
        if target is not None:
            return cls(model, batch, target, seed, others=others)
        engine = model.prepare(batch)[0]
        logits = engine.shrinking(partial(engine.logits, batch.x, batch.context))
        probe = cls(model, batch, logits.argmax(1), seed, others=others)
        probe._remember_rivals(logits)
        return probe

    def __len__(self) -> int:
        return len(self.batch)

    @property
    def x(self) -> Tensor:
        return self.batch.x

    @property
    def baseline(self) -> Tensor:
        return self.batch.baseline

    @property
    def background(self) -> Tensor | None:
        return None if self.others is None else self.others.x

    @property
    def target(self) -> Tensor:
        return self.classes[:, 1] if self.side else self.explained

    @cached_property
    def classes(self) -> Tensor:
        """The explained class and its rival, the best other class, [B, 2]."""
        if any(("rival", sample) not in self.memo for sample in self.batch.ids):
            self._remember_rivals(self.engine.logits(self.x, self.batch.context))
        rivals = self.explained.new_tensor([self.memo["rival", sample] for sample in self.batch.ids])
        return torch.stack([self.explained, rivals], dim=1)

    @property
    def engine(self) -> Engine:
        return self.model.prepare(self.batch)[0]

    @property
    def anatomy(self) -> Anatomy:
        return self.model.prepare(self.batch)[1]

    @cached_property
    def module(self) -> "BoundModule":
        """The plain PyTorch model, `x -> logits`, for libraries that need it. Its passes are counted."""
        return BoundModule(self)

    def pool(self, dense: Tensor) -> Tensor:
        return self.batch.pool(dense)

    def logit(self, x: Tensor | None = None) -> Tensor:
        """The target's logit [B], at `x` or at the input."""
        self.count(forward=len(self))
        logits = self.engine.logits(self.x if x is None else x, self.batch.context)
        return logits.gather(1, self.target[:, None])[:, 0]

    def logits_at(self, x: Tensor) -> Tensor:
        """For a probe of one sample: the target's logit at each row of `x`."""
        self.count(forward=len(x))
        return self.engine.logits(x, take(self.batch.context, [0] * len(x)))[:, self.target[0]]

    def gradient(self, x: Tensor | None = None) -> Tensor:
        """Of the target's logit, at `x` or at the input."""
        self.count(forward=len(self), backward=len(self))
        return self.engine.gradient(self.x if x is None else x, self.batch.context, self.target)

    def state(self, hidden: HiddenState, x: Tensor) -> Tensor:
        """For a probe of one sample: a hidden state at each row of `x`, with a gradient if `x` has one."""
        if self.model.module.feed.most_rows == 1 and len(x) > 1:
            return torch.cat([self.state(hidden, row) for row in x.split(1)])
        self.count(forward=len(x))
        return hidden.read(self.module.model, lambda: self.module(x), len(x) * self.model.module.feed.packs)

    def masked(self, keep: Tensor, read: Reading = "logit") -> Tensor:
        """The model's answer [B, K] when only the features in `keep` [B, K, features] remain.

        A mask already seen for a sample, by any method or metric and for either class, is not run again.
        """
        if keep.ndim != 3 or (len(keep), keep.shape[2]) != (len(self), self.batch.width):
            raise ValueError(f"keep has shape {list(keep.shape)}, not [{len(self)}, K, {self.batch.width}]")
        if read == "prediction":
            self._require_classes()
        keep = keep.to(self.x.device, torch.bool)
        keys = [
            (sample, self.batch.setting, self.batch.fill, code)
            for row, sample in enumerate(self.batch.ids)
            for code in _hash_masks(keep[row, :, : int(self.batch.counts[row])])
        ]
        unseen = {key: index for index, key in enumerate(keys) if key not in self.memo}
        if unseen:
            indices = torch.tensor(list(unseen.values()), device=keep.device)
            calls = [
                (part, self._answer(keep, part, forward)) for part, forward in self._calls(keep, indices)
            ]
            order, answers = (torch.cat(parts).tolist() for parts in zip(*calls, strict=True))
            self.memo.update(zip((keys[index] for index in order), answers, strict=True))
            self.count(forward=len(unseen))
        column = {"logit": self.side, "probability": 2 + self.side, "prediction": 4}[read]
        values = self.x.new_tensor([self.memo[key][column] for key in keys]).reshape(keep.shape[:2])
        return values.long() if read == "prediction" else values

    def both_logits(self, rows: Tensor, keep: Tensor) -> Tensor:
        """As `masked`, for masks [K, features] of `rows`, too many to remember: [K, (class, rival)]."""
        self.count(forward=len(rows))
        parts = zip(rows.split(self.engine.chunk), keep.to(rows.device).split(self.engine.chunk), strict=True)
        return torch.cat([self._logits(*part).gather(1, self.classes[part[0]]) for part in parts])

    def count(self, **passes: int) -> None:
        self.passes.update(passes)

    def note_precision(self, dtype: torch.dtype) -> None:
        self.notes["backward_precision"] = str(dtype).removeprefix("torch.")

    def seeds(self, purpose: str) -> list[int]:
        """One per sample, whatever its batch, the target class and the weights."""
        return [derive_seed(self.seed, sample, purpose) for sample in self.batch.seeds]

    def generators(self, purpose: str) -> list[torch.Generator]:
        """One per sample. They are on the CPU, so that every device draws the same numbers."""
        return [torch.Generator().manual_seed(seed) for seed in self.seeds(purpose)]

    def noise(self, purpose: str) -> Tensor:
        """A uniform number in [0, 1) per feature, [B, features]."""
        pairs = zip(self.batch.counts.tolist(), self.generators(purpose), strict=True)
        rows = [torch.rand(count, generator=generator, dtype=torch.float64) for count, generator in pairs]
        if places := self.batch.modality.places(self.batch):
            rows = [row[own] for row, own in zip(rows, places, strict=True)]
        return nn.utils.rnn.pad_sequence(rows, batch_first=True).to(self.x.device)

    def gaussian(self, generator: torch.Generator, draws: int) -> Tensor:
        """For a probe of one sample: standard normal noise [draws, ...], with 0 where no feature is."""
        owned = (self.batch.features >= 0).expand_as(self.x)
        count = int(owned.sum())
        values = torch.cat([torch.randn(count, generator=generator) for _ in range(draws)])
        return self.x.new_zeros(draws, *self.x.shape[1:]).masked_scatter_(owned, values.to(self.x))

    def per_sample(self, explain: Callable[[Self], Tensor]) -> Tensor:
        """Call `explain` on a probe of each sample; it returns that sample's map or scores, unbatched."""
        rows = [explain(self.take([row])).to(self.x) for row in range(len(self))]
        return nn.utils.rnn.pad_sequence(rows, batch_first=True)

    def per_chunk(self, explain: Callable[[Self], Tensor]) -> Tensor:
        """Call `explain` on as many samples at a time as suit the device; it returns their maps."""
        parts = slices(len(self), self.engine.chunk)
        return torch.cat([explain(self.take(range(len(self))[part])) for part in parts])

    def unpadded(self, explain: Callable[[Self], Tensor]) -> Tensor:
        """As `per_chunk`, for work on hidden states, where padding would count: samples come without it."""
        if self.batch.lengths is None:
            return self.per_chunk(explain)
        maps = torch.zeros_like(self.x)
        for length in set(self.batch.lengths):
            rows = [row for row, own in enumerate(self.batch.lengths) if own == length]
            same = self.take(rows)
            others = same.others and same.others.cropped(length)
            same = replace(same, batch=same.batch.cropped(length), others=others)
            maps[rows, :length] = same.per_chunk(lambda part: part.batch.read(explain(part), self.owner)[0])
        return maps

    def filled(self, fill: str) -> Self:
        """The same probe with another fill for `masked`, such as "delete"."""
        if fill not in self.batch.modality.fills + self.batch.modality.inner_fills:
            raise NotApplicable(f"{self.batch.modality.name} inputs have no fill {fill!r}")
        return replace(self, batch=replace(self.batch, fill=fill))

    def take(self, rows: Sequence[int]) -> Self:
        return replace(self, batch=self.batch.take(rows), explained=self.explained[list(rows)])

    def explaining(self, target: Tensor | None) -> Self:
        """The same samples for other classes, by default the predicted ones."""
        return replace(self.of(self.model, self.batch, target, self.seed, self.others), passes=self.passes)

    def rival(self) -> Self:
        """The same probe for the runner-up class."""
        self._require_classes()
        return replace(self, side=1 - self.side)

    def afresh(self, model: Model | None = None) -> Self:
        """The same samples and target with nothing remembered, optionally on another model."""
        batch, others = self.batch, self.others
        if model:
            encode = partial(batch.modality.encoded_by, model.module)
            batch, others = encode(batch), others and encode(others)
        return type(self)(
            model or self.model, batch, self.target, self.seed, owner=self.owner, others=others, altered=True
        )

    def _require_classes(self) -> None:
        if self.model.regression:
            raise NotApplicable("a regression has no classes")

    def _remember_rivals(self, logits: Tensor) -> None:
        rivals = logits.scatter(1, self.explained[:, None], -torch.inf).argmax(1).tolist()
        self.memo.update(zip([("rival", sample) for sample in self.batch.ids], rivals, strict=True))

    def _calls(self, keep: Tensor, indices: Tensor) -> Iterator[tuple[Tensor, Forward | None]]:
        """The flat `indices` of masks, in chunks. Those that remove one feature may get a faster forward."""
        if self.engine.suits_nearby:
            rows, masks = indices // keep.shape[1], indices % keep.shape[1]
            single = (~keep).sum(2)[rows, masks] <= 1
            for row, count in enumerate(rows[single].bincount().tolist()):
                own = single & (rows == row)
                if count >= FEWEST_NEARBY and (forward := self.engine.logits_around(self.x[row : row + 1])):
                    parts = indices[own].tensor_split(-(-count // (NEARBY_CHUNKS * self.engine.chunk)))
                    yield from ((part, forward) for part in parts)
                else:
                    single &= ~own
            indices = indices[~single]
        yield from ((indices[part], None) for part in slices(len(indices), self.engine.chunk))

    def _logits(self, rows: Tensor, keep: Tensor, forward: Forward | None = None) -> Tensor:
        x, context = self.batch.modality.remove(self.batch, rows, keep, self.classes[rows])
        return forward(x) if forward else self.engine.rough_logits(x, context)

    def _answer(self, keep: Tensor, indices: Tensor, forward: Forward | None) -> Tensor:
        rows, masks = indices // keep.shape[1], indices % keep.shape[1]
        classes, logits = self.classes[rows], self._logits(rows, keep[rows, masks], forward)
        both = [scale.gather(1, classes) for scale in (logits, self.model.module.probabilities(logits))]
        return torch.cat([*both, logits.argmax(1, keepdim=True)], dim=1)


class BoundModule(nn.Module):
    def __init__(self, probe: Probe) -> None:
        super().__init__()
        self.logits = probe.model.lend(probe.owner)
        self._context, self._passes = probe.batch.context, probe.passes
        self.eval()

    @property
    def model(self) -> nn.Module:
        """The copy of the user's model, whose layers keep their names."""
        return self.logits.model

    def forward(self, x: Tensor, rows: Tensor | None = None) -> Tensor:
        """`rows` says which sample each row of `x` comes from; a probe of one sample needs none."""
        if rows is None:
            context = {name: value.expand(len(x), *value.shape[1:]) for name, value in self._context.items()}
        else:
            context = take(self._context, rows)
        logits = self.logits(x, context)
        self._passes.update(forward=len(x))
        if logits.requires_grad:
            logits.register_hook(lambda gradient: self._passes.update(backward=len(gradient)))
        return logits


def _hash_masks(keep: Tensor) -> list[int]:
    """A 64-bit random projection of each mask; the sums wrap around."""
    weights = torch.empty(keep.shape[1], dtype=torch.int64)
    weights = weights.random_(-(2**63), None, generator=torch.Generator().manual_seed(0)).to(keep.device)
    return [code for part in keep.split(256) for code in (part * weights).sum(1).tolist()]
