"""A private, frozen copy of the user's model, with what has been prepared for it."""

import copy
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any, Self

import torch
from torch import Tensor, nn

from xaibench.core.anatomy import Anatomy, observe
from xaibench.core.batch import Batch
from xaibench.core.logits import Feed, Logits, Scale
from xaibench.core.seeds import derive_seed, seeded
from xaibench.core.trees import Trees
from xaibench.errors import InputError, NotApplicable, describe
from xaibench.kernels.blocks import chunk_size, take
from xaibench.kernels.engine import Engine, Precision

MIXED_ABOVE_BYTES = 2**20  # of activations per sample; a smaller model gains nothing from bfloat16


class Model:
    def __init__(
        self,
        module: nn.Module,
        device: torch.device,
        precision: Precision = "mixed",
        bounds: tuple[Tensor, Tensor] | None = None,
        feed: Feed | None = None,
        scale: Scale = "logit",
    ) -> None:
        """`bounds` are the lowest and highest value that each input element can take, if known."""
        if not isinstance(module, nn.Module):
            raise InputError(f"the model must be a torch.nn.Module, not a {type(module).__name__}")
        if isinstance(module, torch.jit.ScriptModule):
            raise InputError(
                "a TorchScript model hides its operations; pass the nn.Module that it was made from"
            )
        if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
            module = module.module
        module = getattr(module, "_orig_mod", module)  # undo torch.compile
        if any(map(nn.parameter.is_lazy, module.parameters())):
            raise InputError("the model has lazy layers without weights; load or train its weights first")
        double = any(parameter.dtype == torch.float64 for parameter in module.parameters())
        feed = feed or Feed()
        self.dtype = feed.dtype or (torch.float64 if double else torch.float32)
        self.device, self.precision, self.bounds = device, precision, bounds
        self.module = Logits(_copy(module), feed, scale).eval().requires_grad_(False).to(device, self.dtype)
        for layer in self.module.modules():
            if isinstance(layer, nn.RNNBase) and device.type == "cuda":
                layer.register_forward_pre_hook(_allow_backward)
        self._original: Model | None = None
        self._prepared: dict[Hashable, tuple[Engine, Anatomy]] = {}
        self._examples: list[Batch] = []  # that it was prepared on
        self._lent: dict[str, Logits] = {}
        self._twins: dict[Hashable, Self] = {}  # with other weights
        self.train_on_shuffled_labels: Callable[[], nn.Module] | None = None
        self.trees: Callable[[], Trees] | None = None
        self.learn: Callable[[Tensor, Tensor], nn.Module] | None = None  # a new module, from x and targets
        self.lessons: Callable[[], tuple[Batch, Tensor]] | None = None  # training samples and targets

    @property
    def regression(self) -> bool:
        return self.module.scale == "value"

    def prepare(self, batch: Batch) -> tuple[Engine, Anatomy]:
        """The first sample seen of each shape is the example on which fast paths are checked."""
        key = (batch.x.shape[1:], *((name, value.shape[1:]) for name, value in batch.context.items()))
        if key not in self._prepared:
            self._prepared[key] = self._prepare(batch)
            self._examples.append(batch.take([0]))
        return self._prepared[key]

    def prepare_again(self) -> None:
        """After the module was tampered with, since what was prepared meanwhile may have copied that."""
        examples = self._examples
        self._forget()
        for example in examples:
            self.prepare(example)

    def lend(self, borrower: str) -> Logits:
        """A copy for third-party code, whose hooks, modes and buffers then stay its own."""
        if borrower not in self._lent:
            self._lent[borrower] = _copy(self.module, share_weights=True)
        return self._lent[borrower]

    def lent(self) -> list[Logits]:
        return list(self._lent.values())

    def take_back(self, borrower: str) -> None:
        """Drop a copy that an exception may have left with hooks on it."""
        self._lent.pop(borrower, None)

    def renew(self, borrower: str) -> None:
        """Replace the borrower's copies, whatever it did to them."""
        for twin in self._twins.values():
            twin.take_back(borrower)
        if self._lent.pop(borrower, None) is not None:
            self.lend(borrower)  # now, and not while the borrower's memory is measured

    def randomised(self, layers: list[str], seed: int) -> Self:
        """A copy with these layers re-initialised. A layer's new weights depend on it and the seed alone."""
        if not layers:
            raise NotApplicable("the model has no parameters")
        if (len(layers), seed) not in self._twins:
            module = _copy(self.module).cpu()  # the same weights on every device
            for name in layers:
                with seeded(derive_seed(seed, "weights", name)):
                    _reinitialise(module.model.get_submodule(name))
            self._twins[len(layers), seed] = self.twin(module)
        return self._twins[len(layers), seed]

    def mislabelled(self, seed: int) -> Self:
        """A copy with what training gives on shuffled labels."""
        if self.train_on_shuffled_labels is None:
            raise NotApplicable("it needs a model that xaibench trains, to train it again on shuffled labels")
        if "mislabelled" not in self._twins:
            other = self.twin(_copy(self.module))
            other.lessons = cache(partial(self._shuffled_lessons, seed))  # for methods that train
            if self.trees:  # an estimator, which has no weights to load
                estimator: Any = other.retrained(torch.tensor(True), seed).model
                other.module.model, other.trees = estimator, estimator.trees
            else:
                other.module.model.load_state_dict(self.train_on_shuffled_labels().state_dict())
            self._twins["mislabelled"] = other
        return self._twins["mislabelled"]

    def _shuffled_lessons(self, seed: int) -> tuple[Batch, Tensor]:
        assert self.lessons
        batch, targets = self.lessons()
        with seeded(derive_seed(seed, "shuffled labels")):
            return batch, targets[torch.randperm(len(targets), device="cpu")]

    def retrained(self, keep: Tensor, seed: int) -> Logits:
        """A new module, trained with the baseline in place of the features that `keep` lacks."""
        if self.learn is None or self.lessons is None:
            raise NotApplicable(
                "it needs labelled training rows, and a model of tables that can be trained again"
            )
        batch, targets = self.lessons()
        rows = torch.arange(len(batch), device=self.device)
        with seeded(derive_seed(seed, "training")):
            learned = self.learn(
                batch.mask(rows, keep.to(self.device).expand(len(batch), batch.width)), targets
            )
        module = Logits(learned, self.module.feed, self.module.scale).eval().requires_grad_(False)
        module.to(self.device, self.dtype).recognise(batch.x[:1], {})
        return module

    def twin(self, module: Logits) -> Self:
        """For a copy of its module with other weights."""
        other = copy.copy(self)
        other.module = module.to(self.device)
        other._original = self
        other._forget()
        return other

    def release(self) -> None:
        """Free what was prepared, and the device, for the next model."""
        self._forget()
        self.module.cpu()

    def _forget(self) -> None:
        self._prepared, self._examples, self._lent, self._twins = {}, [], {}, {}

    def _prepare(self, batch: Batch) -> tuple[Engine, Anatomy]:
        ragged = batch.lengths is not None
        first = next(iter(self._prepared.values()), None) if ragged else None
        if self._original:
            twin, anatomy = self._original.prepare(batch)
            engine = Engine(self.module, twin.x, twin.context, twin.chunk, twin.precision, twin)
        else:
            x, context = batch.x[[0]], take(batch.context, [0])
            anatomy = first[1] if first else self._examine(x, context, batch.lengths)
            stretch = x.shape[1] / first[0].x.shape[1] if first else 1
            feed, sizes = self.module.feed, (anatomy.largest_bytes * stretch, anatomy.total_bytes * stretch)
            chunk = chunk_size(self.device, *sizes, fewest=1 if feed.packs else 2)  # a large graph is a batch
            # Graphs differ too much for a check on one of them to vouch for bfloat16.
            precision = (
                self.precision if anatomy.total_bytes > MIXED_ABOVE_BYTES and not feed.packs else "float32"
            )
            tracer = partial(feed.trace, self.module, x, context, ragged and not first)
            with _blaming_the_model(x):
                engine = Engine(self.module, x, context, feed.most_rows or chunk, precision, tracer)
        if first:
            engine.adopt(first[0])
        return engine, anatomy

    def _examine(self, x: Tensor, context: dict[str, Tensor], lengths: list[int] | None) -> Anatomy:
        packs = self.module.feed.packs
        length = None if lengths is None else lengths[0] if packs else x.shape[1]
        with _blaming_the_model(x):
            if not self._prepared:
                self.module.recognise(x, context)
            return observe(self.module.model, lambda: self.module(x, context), length, packs)


@contextmanager
def _blaming_the_model(x: Tensor) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"the model fails on an input of shape {list(x.shape)}: {describe(error)}"
        ) from error


@torch.no_grad()
def _copy(module: Any, share_weights: bool = False) -> Any:
    # deepcopy refuses tensors with a history, such as the weight that weight_norm computes.
    attributes = (value for part in module.modules() for value in vars(part).values())
    given = {id(value): value.detach() for value in attributes if isinstance(value, Tensor) and value.grad_fn}
    if share_weights:
        given |= {id(p): nn.Parameter(p.detach(), requires_grad=False) for p in module.parameters()}
    return copy.deepcopy(module, given)


def _allow_backward(layer: nn.RNNBase, inputs: object) -> None:
    """cuDNN has no backward pass for an RNN in eval mode. Without dropout, train mode computes the same."""
    layer.dropout, layer.training = 0.0, True


def _reinitialise(layer: nn.Module) -> None:
    reset = getattr(layer, "reset_parameters", None)
    if reset:
        # Some layers reset their parts too, but those are layers of their own.
        parts = {name: value.clone() for name, value in layer.state_dict().items() if "." in name}
        reset()
        layer.load_state_dict(parts, strict=False)
    for parameter in layer.parameters(recurse=False):
        if parameter.ndim > 1:
            # PyTorch's default shrinks the signal at each layer, until only rounding noise is explained.
            nn.init.kaiming_normal_(parameter)
        elif not reset:
            parameter.normal_(std=float(parameter.square().mean().sqrt()))
