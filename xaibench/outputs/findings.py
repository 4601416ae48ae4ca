"""A board's verdict in sentences."""

import math
from collections.abc import Iterator

import numpy as np

from xaibench.harness.results.verdict import Verdict
from xaibench.outputs.numbers import number, rounded, seconds

FEW_SAMPLES, MOST_WORTH_SAYING, MOST_NAMED = 30, 1_000_000, 8
NOTABLY_SLOWER = 1.1
SECOND_FILLS = {"image": "blur", "text": "delete", "graph": "delete", "table": "shuffle"}


def findings(verdict: Verdict | None) -> list[str]:
    return (
        []
        if verdict is None
        else [*_choice(verdict), *_doubts(verdict), *_certainty(verdict), *_fills(verdict)]
    )


def _choice(verdict: Verdict) -> Iterator[str]:
    best, (_, *tied) = verdict.best, verdict.leaders
    value = number(verdict.standing["mean"][best])
    yield f"Best on {verdict.metric}: {best} ({value})" + f", tied with {_listed(tied)}" * bool(tied) + "."
    if behind := [method for method in verdict.rivals.index if method not in tied]:
        yield f"Ranked lower, but not shown to be worse than {best}: {_listed(behind)}."
    if (cheapest := verdict.cheapest) and tied:
        cost = f"{seconds(verdict.seconds[cheapest])} per sample"
        if verdict.seconds.get(best, 0) > NOTABLY_SLOWER * verdict.seconds[cheapest]:
            cost += f", against {seconds(verdict.seconds[best])} for {best}"
        weak = [method for method, beats in verdict.beats_random.items() if not beats]
        doubts = {"fail no sanity check": verdict.insane, "beat random": weak}
        demands = [
            text for text, own in doubts.items() if set(own) & set(verdict.leaders) and cheapest not in own
        ]
        yield f"Cheapest of these{' that ' * bool(demands)}{_listed(demands)}: {cheapest}, at {cost}."
    elif cheapest:
        yield f"It takes {seconds(verdict.seconds[cheapest])} per sample."


def _doubts(verdict: Verdict) -> Iterator[str]:
    if verdict.insane:
        yield f"Failing the sanity check, as a randomised model gets similar maps: {_listed(verdict.insane)}."
    if worse := verdict.below_random:
        yield f"Worse than random: {_listed(worse)}."
    if weak := [
        method for method, beats in verdict.beats_random.items() if not beats and method not in worse
    ]:
        everyone = len(weak) == len(verdict.beats_random) > 1
        yield (
            "No method is shown to beat random."
            if everyone
            else f"Not shown to beat random: {_listed(weak)}."
        )


def _certainty(verdict: Verdict) -> Iterator[str]:
    count, looks = int(verdict.standing["n"].max()), verdict.facts["looks"]
    if count < 2:
        yield "One sample shows nothing about others: there are no intervals, and all methods tie."
    elif count < FEW_SAMPLES:
        lead = len(verdict.pairs) and rounded(verdict.resolution)
        unseen = f"a lead of up to about {number(lead)} may go unseen, and " if lead else ""
        yield f"With only {count} samples, {unseen}the intervals may be too narrow. A tie is not equality."
    if needed := verdict.needed:
        rival, samples = needed[0], rounded(float(np.ceil(max(needed[1], 1.5 * count))))
        if samples > MOST_WORTH_SAYING:
            yield f"No practical number of samples would part {verdict.best} from {rival}."
        else:
            yield f"If {verdict.best}'s lead over {rival} is real, about {samples:,.0f} samples will show it."
    if looks:
        alone = "one method led alone" if len(verdict.leaders) == 1 else "the leaders had the same maps"
        limit = "the data ended" if verdict.facts["exhausted"] else "--max-samples caps it"
        ending, level = alone if verdict.separated else limit, verdict.facts["level"]
        yield (
            f"Sampling stopped at {verdict.facts['samples']:,}, where {ending}. To allow for {len(looks)} "
            f"look{'s' * (len(looks) > 1)}, each test and interval has the level {level:.2%}."
        )


def _fills(verdict: Verdict) -> Iterator[str]:
    for fill, tau, leaders in verdict.other_fills:
        order = "" if math.isnan(tau) else f" (Kendall's tau {tau:.2f} between the two orders)"
        if not leaders:
            yield f"With the fill {fill}, all methods tie, so it confirms nothing."
        elif verdict.best in leaders:
            company = f", tied with {len(leaders) - 1} more" * (len(leaders) > 1)
            yield f"With the fill {fill}, {verdict.best} still ranks first{company}{order}."
        else:
            yield f"The ranking does not survive the fill {fill}: there {_listed(leaders)} would lead{order}."
    second = SECOND_FILLS.get(verdict.facts["modality"])
    if (
        verdict.metric == "fidelity"
        and not verdict.other_fills
        and second
        and verdict.facts["fill"] == "baseline"
    ):
        yield f"Only one fill was tried. For two, use {{name: fidelity, fill: [baseline, {second}]}}."


def _listed(names: list[str]) -> str:
    names = (
        names
        if len(names) <= MOST_NAMED
        else [*names[: MOST_NAMED - 1], f"{len(names) - MOST_NAMED + 1} more"]
    )
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))
