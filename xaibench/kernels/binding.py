"""Puts a model's weights into its trace, recognises its affine layers, and folds BatchNorm."""

from collections import Counter

import torch
from torch import Tensor, fx, nn
from torch.fx.node import map_arg
from torch.utils._pytree import tree_leaves, tree_map

from xaibench.kernels import operations as ops
from xaibench.kernels.affine import Affine, Contraction, Convolution, Dense, Scale, TransposedConvolution
from xaibench.kernels.capture import Trace, aten
from xaibench.kernels.step import Step

_FOLDABLE = Dense | Convolution | TransposedConvolution


def bind(trace: Trace, module: nn.Module) -> list[Step]:
    """The trace's steps. Whatever depends on weights alone is computed now."""
    state: dict[str, Tensor] = dict(module.named_parameters(remove_duplicate=False))
    state.update(module.named_buffers(remove_duplicate=False))
    constants = {node: state[name].detach() for node, name in trace.weights.items()} | trace.constants
    steps = []
    for node in trace.operations:
        assert callable(node.target)
        args, kwargs = map_arg((node.args, dict(node.kwargs)), lambda read: constants.get(read, read))
        step = Step(node, node.target, tuple(args), dict(kwargs))
        if not step.reads:
            constants[node] = step.call({})
        elif len(step.reads) == 1 and (layer := _as_affine(step) or _as_contraction(step)):
            steps.append(Step(node, layer, tuple(step.reads), {}))
        else:
            steps.append(step)
    return _fold_scales(steps, trace.output)


def _as_affine(step: Step) -> Affine | None:
    if step.kind == aten.addmm and step.args[1] in step.reads and not step.kwargs:
        bias, _, weight = step.args
        return Dense(weight.T.contiguous(), bias) if isinstance(weight, Tensor) and bias.ndim == 1 else None
    if step.args[0] is not step.reads[0] or any(isinstance(other, fx.Node) for other in step.args[1:]):
        return None
    if step.kind in (aten.matmul, aten.mm) and step.args[1].ndim == 2:
        return Dense(step.args[1].T.contiguous(), None)
    if step.kind == aten.linear and step.args[1].ndim == 2:
        return Dense(step.args[1].contiguous(), step.arguments["bias"])
    if step.kind == aten.batch_norm and not step.arguments["training"]:
        return _batch_norm(step)
    if step.kind in (
        aten.conv1d,
        aten.conv2d,
        aten.conv3d,
        aten.conv_transpose1d,
        aten.conv_transpose2d,
        aten.conv_transpose3d,
    ):
        return _convolution(step)
    return None


def _as_contraction(step: Step) -> Contraction | None:
    if step.kind not in ops.CONTRACTIONS:
        return None
    operands, bias = tree_leaves(step.args), step.arguments.get("bias")
    weights = [operand for operand in operands if isinstance(operand, Tensor) and operand is not bias]
    if len(weights) != 1 or sum(isinstance(operand, fx.Node) for operand in operands) != 1:
        return None

    def apply(a: Tensor, other_weight: Tensor, other_bias: Tensor | None) -> Tensor:
        stand_ins = {id(step.reads[0]): a, id(weights[0]): other_weight}
        stand_ins |= {} if bias is None else {id(bias): other_bias}  # type: ignore[dict-item]
        return step.op(
            *tree_map(lambda operand: stand_ins.get(id(operand), operand), step.args), **step.kwargs
        )

    return Contraction(weights[0], bias, apply, convolves=step.name.startswith("conv"))


def _batch_norm(step: Step) -> Scale:
    given = step.arguments
    scale = (given["running_var"] + given["eps"]).rsqrt()
    scale = scale if given["weight"] is None else scale * given["weight"]
    shift = (0 if given["bias"] is None else given["bias"]) - given["running_mean"] * scale
    return Scale(scale.reshape(-1, *[1] * (step.node.meta["val"].ndim - 2)), shift)


def _convolution(step: Step) -> Affine | None:
    given = step.arguments
    weight, bias, padding, groups = (given[name] for name in ("weight", "bias", "padding", "groups"))

    def per_axis(sizes: list[int]) -> list[int]:
        return list(sizes) * ((weight.ndim - 2) // len(sizes))

    stride, dilation = per_axis(given["stride"]), per_axis(given["dilation"])
    if "output_padding" in given:
        return TransposedConvolution(
            weight, bias, stride, per_axis(padding), dilation, groups, per_axis(given["output_padding"])
        )
    if isinstance(padding, str):
        spans = [gap * (width - 1) for gap, width in zip(dilation, weight.shape[2:], strict=True)]
        if padding == "same" and any(span % 2 for span in spans):
            return None  # padded on one side only
        padding = [span // 2 if padding == "same" else 0 for span in spans]
    return Convolution(weight, bias, stride, per_axis(padding), dilation, groups)


def _fold_scales(steps: list[Step], output: fx.Node) -> list[Step]:
    """Merge each BatchNorm into the affine layer that feeds it, if that layer feeds nothing else."""
    reader_count = Counter([output, *(node for step in steps for node in step.reads)])
    kept: dict[fx.Node, Step] = {}
    for step in steps:
        source = kept.get(step.reads[0])
        if isinstance(step.op, Scale) and source and isinstance(source.op, _FOLDABLE):
            same_axis = source.node.meta["val"].ndim == source.op.weight.ndim
            if same_axis and reader_count[source.node] == 1:
                assert step.op.bias is not None
                del kept[source.node]
                folded = source.op.scaled(torch.flatten(step.op.weight), step.op.bias)
                step = Step(step.node, folded, source.args, {}, (source.node, *source.merged))
        kept[step.node] = step
    return list(kept.values())
