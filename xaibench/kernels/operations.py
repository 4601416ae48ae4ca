"""ATen operations by what they do to their inputs. Rules are chosen from these classes."""

import operator
from collections.abc import Iterable

from torch import fx

from xaibench.kernels.adjacency import aggregate, attend
from xaibench.kernels.capture import aten


def _named(*lines: str) -> set[object]:
    return {getattr(aten, name) for line in lines for name in line.split()}


# Each output is a copy of one input element.
MOVES = {operator.getitem} | _named(
    "reshape reshape_as view_as flatten unflatten squeeze unsqueeze permute transpose t movedim swapaxes",
    "numpy_T mT expand expand_as repeat repeat_interleave tile select slice narrow index index_select gather",
    "split split_with_sizes tensor_split chunk unbind roll flip unfold im2col to _to_copy type_as",
    "pixel_shuffle pixel_unshuffle channel_shuffle upsample_nearest1d upsample_nearest2d upsample_nearest3d",
    "_upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d",
)
# Likewise, from several inputs or with constants among them.
JOINS = _named(
    "cat concat concatenate stack pad constant_pad_nd where masked_fill tril triu",
    "slice_scatter select_scatter",
)
# Each output is a copy of whichever input element wins.
SELECTIONS = _named(
    "max_pool1d max_pool2d max_pool3d adaptive_max_pool1d adaptive_max_pool2d adaptive_max_pool3d",
    "amax amin max min maximum minimum scatter_reduce",
)
# Sums with fixed, non-negative weights.
AVERAGES = _named(
    "mean sum avg_pool1d avg_pool2d avg_pool3d adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d",
    "upsample_linear1d upsample_bilinear2d upsample_trilinear3d _upsample_bilinear2d_aa col2im",
)
CUBIC_RESAMPLINGS = _named("upsample_bicubic2d _upsample_bicubic2d_aa")
SUMS = _named("add sub rsub")
EDGE_SUMS = {aggregate} | _named("scatter_add index_add")
MIXTURES = AVERAGES | CUBIC_RESAMPLINGS | SUMS | EDGE_SUMS
SCALINGS = _named("mul div neg")
# Linear in each argument: with a constant or context as the other, they are plain linear maps.
CONTRACTIONS = {attend} | _named("matmul bmm mm einsum linear conv1d conv2d conv3d")

# Element-wise functions.
GATES = _named("sigmoid hardsigmoid")
SCALES = _named("sqrt rsqrt reciprocal")  # of a variance or a norm
ACTIVATIONS = _named(
    "relu relu6 hardtanh leaky_relu prelu rrelu elu selu celu gelu silu mish hardswish softplus tanh",
    "threshold softshrink hardshrink log_sigmoid clamp clamp_min clamp_max clip abs square pow exp erf",
)
ELEMENT_WISE = GATES | SCALES | ACTIVATIONS

# These take only a shape or a type from their last tensor argument.
IMITATIONS = _named("reshape_as view_as expand_as type_as")
BLANKS = _named("detach zeros_like ones_like empty_like full_like new_zeros new_ones new_empty new_full")


def dependents(nodes: Iterable[fx.Node], x: fx.Node) -> set[fx.Node]:
    """The nodes that depend on x's values, and not only on its shape."""
    found, by_shape = {x}, BLANKS - {aten.detach} | {aten.sym_size, aten.sym_numel}
    for node in nodes:
        kind = getattr(node.target, "overloadpacket", node.target)
        if kind not in by_shape and found.intersection(
            node.all_input_nodes[: 1 if kind in IMITATIONS else None]
        ):
            found.add(node)
    return found
