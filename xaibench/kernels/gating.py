"""In a product of two activations, tells the gate from the signal by how each was made."""

from enum import IntEnum

from torch import fx

from xaibench.kernels import operations as ops
from xaibench.kernels.affine import Affine
from xaibench.kernels.capture import aten
from xaibench.kernels.program import Program
from xaibench.kernels.step import Step


class Role(IntEnum):
    """The higher, the more plainly a value only weights another."""

    SIGNAL = 0
    ACTIVATED = 1  # as in a gated MLP
    ATTENTION = 2
    GATE = 3  # a sigmoid, or a normalisation's scale


def roles(program: Program) -> dict[fx.Node, Role]:
    found = {program.trace.x: Role.SIGNAL}
    for step in program.steps:
        if step.inputs:
            inherited = min(found[node] for node in step.inputs)
            found[step.node] = Role.GATE if _weighs_edges(step, program) else _role(step, inherited)
    return found


def fusions(program: Program) -> set[fx.Node]:
    """The steps that join separate parts of x, such as an image and a question. Neither is a gate."""
    x, found = program.trace.x, set()
    parts = {x: frozenset([x])}
    for step in (step for step in program.steps if step.inputs):
        read = [parts[node] for node in step.inputs]
        is_part = step.kind == aten.slice and x in step.inputs
        parts[step.node] = frozenset([step.node]) if is_part else frozenset().union(*read)
        if len(read) == 2 and x not in parts[step.node] and read[0].isdisjoint(read[1]):
            found.add(step.node)
    return found


def shares(step: Step, found: dict[fx.Node, Role], through_attention: bool) -> list[float]:
    """The part of a product's relevance that each factor gets."""
    factors = [found[node] for node in step.inputs]
    if through_attention:
        factors = [role if role == Role.GATE else Role.SIGNAL for role in factors]
    return [(role == min(factors)) / factors.count(min(factors)) for role in factors]


def _role(step: Step, inherited: Role) -> Role:
    root = step.kind == aten.pow and isinstance(step.args[1], float | int) and step.args[1] < 1
    if root or step.kind in ops.GATES | ops.SCALES:
        return Role.GATE
    if step.kind == aten.softmax:
        return Role.ATTENTION
    if step.kind in ops.ACTIVATIONS:
        return max(inherited, Role.ACTIVATED)
    if isinstance(step.op, Affine):  # talking-heads attention mixes its weights
        return inherited if inherited == Role.ATTENTION else Role.SIGNAL
    if step.kind in ops.SUMS and len(step.inputs) == 1 and _follows_squash(step):
        return Role.GATE  # 1 + tanh or 1 + erf, in a hand-written GELU
    return inherited


def _weighs_edges(step: Step, program: Program) -> bool:
    """The numerator of a softmax over each node's edges."""
    return step.kind == aten.exp and any(
        reader.kind in ops.EDGE_SUMS for reader in program.readers(step.node)
    )


def _follows_squash(step: Step) -> bool:
    one = any(isinstance(argument, float | int) and argument == 1 for argument in step.args)
    return one and getattr(step.inputs[0].target, "overloadpacket", None) in (aten.tanh, aten.erf)
