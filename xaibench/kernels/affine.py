"""Layers of the form z = W a + b, which can be transposed and given other weights."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self
from weakref import WeakValueDictionary

import torch
from torch import Tensor
from torch.nn import functional

onednn = torch.ops.mkldnn
MOST_PACKED_WEIGHTS = 2**23  # a second copy of a larger matrix is not worth its memory
_MATRICES: WeakValueDictionary[Hashable, Tensor] = WeakValueDictionary()


@dataclass(eq=False)
class Affine(ABC):
    weight: Tensor
    bias: Tensor | None

    @abstractmethod
    def __call__(self, a: Tensor) -> Tensor: ...

    @abstractmethod
    def transpose(self, s: Tensor, input_shape: torch.Size) -> Tensor:
        """W^T s, the gradient of (z * s).sum() with respect to the input."""

    def using(self, weight: Tensor, bias: Tensor | None, dtype: torch.dtype) -> Self:
        return replace(self, weight=weight.to(dtype), bias=None if bias is None else bias.to(dtype))

    def scaled(self, scale: Tensor, shift: Tensor) -> Self:
        """The layer that computes scale * z + shift, per output channel."""
        weight = self.weight * self._per_output(scale)
        return self.using(weight, shift if self.bias is None else self.bias * scale + shift, weight.dtype)

    def _per_output(self, values: Tensor) -> Tensor:
        """One value per output channel, shaped to multiply the weight."""
        return values.reshape(-1, *[1] * (self.weight.ndim - 1))

    @property
    def on_onednn(self) -> bool:
        weight = self.weight
        return weight.is_cpu and weight.dtype != torch.float64 and torch.backends.mkldnn.is_available()


class Dense(Affine):
    def __call__(self, a: Tensor) -> Tensor:
        if self.on_onednn and a.ndim > 1:  # much faster than MKL on AMD processors
            return onednn._linear_pointwise(a, self._forward, self.bias, "none", [], "")
        return functional.linear(a, self.weight, self.bias)

    def transpose(self, s: Tensor, input_shape: torch.Size) -> Tensor:
        if self.on_onednn and s.ndim > 1:
            return onednn._linear_pointwise(s, self._backward, None, "none", [], "")
        return s @ self.weight

    @cached_property
    def _forward(self) -> Tensor:
        return _packed_matrix(self.weight)

    @cached_property
    def _backward(self) -> Tensor:
        return _packed_matrix(self.weight.T)


def _packed_matrix(weight: Tensor) -> Tensor:
    """In oneDNN's layout, which saves a fifth to a half of a call. Layers with one weight share it."""
    if weight.numel() > MOST_PACKED_WEIGHTS:
        return weight
    key = weight.data_ptr(), weight.shape, weight.stride(), weight.dtype
    if (packed := _MATRICES.get(key)) is None:
        packed = _MATRICES[key] = onednn._reorder_linear_weight(weight.contiguous(), None)
        packed.source = weight  # so that its address is not reused while the copy lives
    return packed


@dataclass(eq=False)
class Convolution(Affine):
    stride: list[int]
    padding: list[int]
    dilation: list[int]
    groups: int
    _packed: dict[Hashable, Tensor] = field(default_factory=dict, init=False, repr=False)

    def __post_init__(self) -> None:
        self.weight = channels_last(self.weight)

    def __call__(self, a: Tensor) -> Tensor:
        a = channels_last(a)
        if a.is_cuda and a.dtype == torch.float32 and self._is_pointwise:
            # cuDNN has no float32 kernels for channels last, and would transpose there and back.
            rows = a[:, :, :: self.stride[0], :: self.stride[1]].movedim(1, -1)
            return functional.linear(rows, self.weight.flatten(1), self.bias).movedim(-1, 1)
        if not (self.on_onednn and a.ndim == 4):
            geometry = (self.stride, self.padding, self.dilation, False, [0], self.groups)
            return torch.convolution(a, self.weight, self.bias, *geometry)
        return onednn._convolution_pointwise(a, *self._operands(a), "none", [], "")

    def rectified(self, a: Tensor, skip: Tensor | None) -> Tensor:
        """relu(self(a) + skip), before the result leaves the processor's registers."""
        if not (self.on_onednn and a.ndim == 4 and (skip is None or skip.dtype == a.dtype)):
            return self._rectified_afterwards(a, skip)
        a, fused = channels_last(a), onednn._convolution_pointwise
        if skip is None:
            return fused(a, *self._operands(a), "relu", [], "")
        return fused.binary(a, channels_last(skip), *self._operands(a), "add", 1.0, "relu", [], None)

    def _rectified_afterwards(self, a: Tensor, skip: Tensor | None) -> Tensor:
        return (self(a) if skip is None else self(a).add_(skip)).relu_()

    def transpose(self, s: Tensor, input_shape: torch.Size) -> Tensor:
        s = channels_last(s)
        axes = zip(
            input_shape[2:], self.weight.shape[2:], self.stride, self.padding, self.dilation, strict=True
        )
        unread = [(size + 2 * pad - gap * (width - 1) - 1) % step for size, width, step, pad, gap in axes]
        if not (self.on_onednn and s.ndim == 4):
            geometry = (self.stride, self.padding, self.dilation, True, unread, self.groups)
            return torch.convolution(s, self.weight, None, *geometry)
        layout = (self.padding, unread, self.stride, self.dilation, self.groups)
        weight = self._pack(onednn._reorder_convolution_transpose_weight, layout, s.shape)
        return onednn._convolution_transpose_pointwise(s, weight, None, *layout, "none", [], "")

    def using(self, weight: Tensor, bias: Tensor | None, dtype: torch.dtype) -> Self:
        other = super().using(weight, bias, dtype)
        if weight is self.weight and dtype == weight.dtype:
            other._packed = self._packed
        return other

    def unpadded(self) -> Self:
        bare = replace(self, padding=[0] * len(self.padding))
        bare._packed = self._packed
        return bare

    @property
    def _is_pointwise(self) -> bool:
        return self.weight.shape[2:] == (1, 1) and self.groups == 1 and not any(self.padding)

    def _operands(self, a: Tensor) -> tuple[Any, ...]:
        layout = (self.padding, self.stride, self.dilation, self.groups)
        return self._pack(onednn._reorder_convolution_weight, layout, a.shape), self.bias, *layout

    def _pack(self, reorder: Callable[..., Tensor], layout: tuple[Any, ...], shape: torch.Size) -> Tensor:
        """oneDNN repacks plain weights on every call, which costs as much as a small batch does."""
        if (reorder, shape) not in self._packed:
            packed = reorder(self.weight, *layout, shape)
            # Batch sizes mostly share one packing: keep one copy of each.
            packing = onednn._get_mkldnn_serialized_md(packed).numpy().tobytes()
            self._packed[reorder, shape] = self._packed.setdefault((reorder, packing), packed)
        return self._packed[reorder, shape]


@dataclass(eq=False)
class TransposedConvolution(Affine):
    stride: list[int]
    padding: list[int]
    dilation: list[int]
    groups: int
    output_padding: list[int]

    def __call__(self, a: Tensor) -> Tensor:
        geometry = (self.stride, self.padding, self.dilation, True, self.output_padding, self.groups)
        return torch.convolution(a, self.weight, self.bias, *geometry)

    def transpose(self, s: Tensor, input_shape: torch.Size) -> Tensor:
        geometry = (self.stride, self.padding, self.dilation, False, [0], self.groups)
        return torch.convolution(s, self.weight, None, *geometry)[tuple(map(slice, input_shape))]

    def _per_output(self, values: Tensor) -> Tensor:
        rows = values.reshape(self.groups, -1).repeat_interleave(len(self.weight) // self.groups, dim=0)
        return rows.reshape(*rows.shape, *[1] * (self.weight.ndim - 2))


@dataclass(eq=False)
class Contraction(Affine):
    """Any other operation that is linear in its input and in one weight, such as an einsum."""

    apply: Callable[[Tensor, Tensor, Tensor | None], Tensor]
    convolves: bool

    def __call__(self, a: Tensor) -> Tensor:
        return self.apply(a, self.weight, self.bias)

    def transpose(self, s: Tensor, input_shape: torch.Size) -> Tensor:
        a = s.new_zeros(input_shape, requires_grad=True)
        with torch.enable_grad():
            return torch.autograd.grad(self(a), a, s)[0].contiguous()


class Scale(Affine):
    """One weight and bias per channel: BatchNorm in eval mode."""

    def __call__(self, a: Tensor) -> Tensor:
        return (
            a * self.weight
            if self.bias is None
            else torch.addcmul(self.bias.view_as(self.weight), a, self.weight)
        )

    def transpose(self, s: Tensor, input_shape: torch.Size) -> Tensor:
        return s * self.weight


def channels_last(tensor: Tensor) -> Tensor:
    return tensor.contiguous(memory_format=torch.channels_last) if tensor.ndim == 4 else tensor
