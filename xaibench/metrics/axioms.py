"""Does a method keep the axioms of attribution? Each is tried on small networks built to break it."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from xaibench.core.measure import VIOLATED, Column, Explain, Measure
from xaibench.core.probe import Probe
from xaibench.core.registry import metric
from xaibench.errors import NotApplicable
from xaibench.metrics.constructed import Case, Layer, Network, probe_of

TOLERANCE = 0.05  # of the largest score; IG's 32 steps are 3% off at a kink
ROUNDING = 1e-6
Scores = Callable[[Case], Tensor]
Counterexamples = Iterator[str]

ONE: Layer = ([[1]], [0], None)
SATURATING = Network(([[-1, 0]], [1], "relu"), ([[-1]], [1], None))
MIXED = Network(([[1, 2], [2, -1]], [-1, 0.5], "relu"), ([[1, 1.5]], [0.5], None))
OPPOSED = Network(([[1, -1], [0, 1]], [1, -0.25], "relu"), ([[-1, 2]], [4], None))
BOTH = Network(([[1, 1]], [-1], "relu"), ONE)
TWINS = [
    (  # from Sundararajan et al. 2017
        Network(([[1, 0], [0, 1]], [0, 0], "relu"), ([[1, -1]], [-1], "relu"), ONE),
        Network(([[1, 0], [0, 1]], [-1, 0], "relu"), ([[1, -1]], [0], "relu"), ONE),
    ),
    (
        Network(([[-1, 0], [0, 1]], [4, 0], "relu"), ([[1, 1]], [0], None)),
        Network(([[1, 0], [-1, 0], [1, 0], [0, 1]], [0, 0, -4, 0], "relu"), ([[-1, 1, 1, 1]], [4], None)),
    ),
    (Network(([[0.2, 0.1]], [0], "tanh"), ONE), Network(([[0.4, 0.2]], [0], "sigmoid"), ([[2]], [-1], None))),
]


def sensitivity(scores: Scores) -> Counterexamples:
    """A feature that alone changes the output gets a score."""
    for case in (Case(SATURATING, (2, 0)), Case(SATURATING, (0.5, 0))):
        if scores(case)[0].abs() <= ROUNDING * scores(case).abs().max():
            yield f"{_scored(case, scores)}, though x1 alone adds {case.change:g}"


def implementation_invariance(scores: Scores) -> Counterexamples:
    """Two networks of one function get the same scores."""
    for first, second in ([Case(network, (3, 1)) for network in twins] for twins in TWINS):
        if _differ(scores(first), scores(second)):
            yield f"{_scored(first, scores)}, but the equal {_scored(second, scores)}"


def local_accuracy(scores: Scores) -> Counterexamples:
    """The scores add up to the output's change from the baseline."""
    for case in (Case(MIXED, (2, 1)), Case(BOTH, (1, 1)), Case(SATURATING, (2, 0))):
        if _differ(scores(case).sum(), torch.tensor(case.change)):
            yield f"{_scored(case, scores)}, but the output changes by {case.change:g}"


def missingness(scores: Scores) -> Counterexamples:
    """A feature that equals the baseline gets no score."""
    yield from _unless_second_is_zero(scores, Case(MIXED, (2, 0)), "x2 equals the baseline")


def dummy(scores: Scores) -> Counterexamples:
    """A feature that the function ignores gets no score."""
    yield from _unless_second_is_zero(scores, Case(SATURATING, (0.5, 2)), "x2 is unused")


def consistency(scores: Scores) -> Counterexamples:
    """A feature that adds more to every subset of the others gets no lower score."""
    before = Case(BOTH, (1, 1))
    after = Case(Network(([[0, 1], [-2, 1]], [0, 0], "relu"), ([[1.2, -1.2]], [0], None)), (1, 1))
    if scores(after)[0] < scores(before)[0] - TOLERANCE * scores(before).abs().max():
        yield f"{_scored(before, scores)}, but {_scored(after, scores)}, though x1 never adds less to it"


def symmetry(scores: Scores) -> Counterexamples:
    """Interchangeable features of equal value get equal scores."""
    uneven = Network(([[1, 1], [1, 0], [0, 1]], [-1, 1, 0], "relu"), ([[1, 1, 1]], [0], None))
    for case in (Case(BOTH, (1, 1)), Case(uneven, (1, 1))):
        if _differ(*scores(case)):
            yield f"{_scored(case, scores)}, though x1 and x2 are interchangeable"


def linearity(scores: Scores) -> Counterexamples:
    """The scores of a weighted sum of networks are the same sum of their scores."""
    first, second, both = (Case(network, (2, 1)) for network in (MIXED, OPPOSED, MIXED.plus(-2, OPPOSED)))
    if _differ(scores(both), scores(first) - 2 * scores(second)):
        yield (
            f"{_scored(first, scores)} and {_scored(second, scores)}, "
            f"but the first less twice the second scores {_text(scores(both))}"
        )


def shift_invariance(scores: Scores) -> Counterexamples:
    """A shift of input and baseline that the network undoes changes no score."""
    case, shifted = Case(MIXED, (2, 1)), Case(MIXED.shifted(2), (4, 3), (2, 2))
    if _differ(scores(case), scores(shifted)):
        yield f"{_scored(case, scores)}, but shifted by 2, {_scored(shifted, scores)}"


AXIOMS = [
    sensitivity,
    implementation_invariance,
    local_accuracy,
    missingness,
    dummy,
    consistency,
    symmetry,
    linearity,
    shift_invariance,
]


@metric(
    "axioms",
    columns={axiom.__name__: Column("higher", axiom.__doc__ or "", role="axiom") for axiom in AXIOMS},
    standalone=True,
)
def axioms(probe: Probe, scores: None, explain: Explain) -> dict[str, Measure | NotApplicable]:
    """1 if the method keeps an axiom on every constructed case, and otherwise 0 with a counterexample."""
    found: dict[tuple[Case, bool], Tensor] = {}

    def scores_of(case: Case, as_image: bool) -> Tensor:
        if (case, as_image) not in found:
            found[case, as_image] = explain(probe_of(case, as_image, probe))[0].double().cpu()
        if not found[case, as_image].isfinite().all():
            raise FloatingPointError(f"{case} has no finite scores")
        return found[case, as_image]

    def applies(as_image: bool) -> bool:
        try:
            return scores_of(Case(MIXED, (2, 1)), as_image) is not None
        except Exception:  # a method of images may not even expect a table
            return False

    as_image = not applies(False) and applies(True)

    def verdict(axiom: Callable[[Scores], Counterexamples]) -> Measure | NotApplicable:
        try:
            counterexample = next(axiom(lambda case: scores_of(case, as_image)), None)
        except NotApplicable as reason:
            return reason
        return Measure(
            torch.tensor([float(not counterexample)]), remark=counterexample and VIOLATED + counterexample
        )

    return {axiom.__name__: verdict(axiom) for axiom in AXIOMS}


def _unless_second_is_zero(scores: Scores, case: Case, reason: str) -> Counterexamples:
    if scores(case)[1].abs() > max(ROUNDING, TOLERANCE * float(scores(case)[0].abs())):
        yield f"{_scored(case, scores)}, though {reason}"


def _differ(a: Tensor, b: Tensor) -> bool:
    return bool((a - b).abs().max() > max(ROUNDING, TOLERANCE * float(a.abs().maximum(b.abs()).max())))


def _scored(case: Case, scores: Scores) -> str:
    return f"{case} scores {_text(scores(case))}"


def _text(scores: Tensor) -> str:
    return "({:z.3g}, {:z.3g})".format(
        *scores.where(scores.abs() > ROUNDING * scores.abs().max(), 0).tolist()
    )
