"""What changed between two runs of the same samples, model and features."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from xaibench.core.measure import Column
from xaibench.errors import InputError
from xaibench.harness.results.ranking import KEYS
from xaibench.harness.results.result import Result
from xaibench.harness.results.statistics import LEVEL, Paired, holm, rounding_of

MUST_AGREE = {
    "samples": "the number of samples",
    "data_hash": "the samples or their labels",
    "weights_hash": "the model's weights",
    "preprocessing_hash": "the preprocessing",
    "features": "the features",
    "baseline": "the baseline",
    "fill": "the fill",
    "layout_hash": "the given features, baseline or target",
}
# A whole run's timings drift together, which a paired test would take for a change.
COST_DRIFT = 0.25
COLUMNS = [*KEYS, "before", "after", "lost", "p", "change"]


@dataclass(frozen=True)
class Difference:
    cells: pd.DataFrame  # every one that both runs have; `change` is "better", "worse", "changed" or ""
    notes: list[str]

    @property
    def changes(self) -> pd.DataFrame:
        return self.cells[self.cells["change"] != ""].reset_index(drop=True)

    @property
    def regressed(self) -> bool:
        return bool((self.cells["change"] == "worse").any())


def difference(before: Result, after: Result) -> Difference:
    if reasons := list(dict.fromkeys(_obstacles(before, after))):
        raise InputError("the runs are not comparable, since these differ:\n  " + "\n  ".join(reasons))
    notes, columns = list(_notes(before, after)), after.columns
    if before.manifest["hardware"] != after.manifest["hardware"]:
        timed = [name for name, column in columns.items() if column.role == "cost"]
        columns = {name: column for name, column in columns.items() if name not in timed}
        notes += ["Costs are not compared, since the hardware differs."] * bool(timed)
    both = before.scores.merge(after.scores, on=[*KEYS, "sample"], suffixes=("_before", "_after"))
    groups = both[both["metric"].isin(columns)].groupby(KEYS, sort=False)
    cells = pd.DataFrame(
        [(*key, *_compared(rows, columns[key[3]])) for key, rows in groups], columns=COLUMNS[:-1]
    )
    if cells.empty:
        listed = (", ".join(run.columns) for run in (before, after))
        raise InputError(
            "the runs share no method and metric; their metrics are {} against {}".format(*listed)
        )
    tested = cells["p"] < 1
    cells.loc[tested, "p"] = holm(cells.loc[tested, "p"].to_numpy())
    changes = [_change(row, columns[row.metric]) for row in cells.itertuples()]
    return Difference(cells.assign(change=changes), notes)


def _compared(rows: pd.DataFrame, column: Column) -> tuple[float, float, int, float]:
    """The means on the samples that both score, how many only the first does, and the p-value."""
    values = rows[["value_before", "value_after"]].to_numpy()
    lost, shared = np.isnan(values) @ np.array([-1, 1]), values[~np.isnan(values).any(1)]
    failed = rows["status_after"].str.startswith("failed") & ~rows["status_before"].str.startswith("failed")
    # A borderline sample may lose a defined value by chance; a failure, or the loss of many, is no chance.
    gone = int((lost > 0).sum()) if lost.sum() > len(rows) / 10 else int(failed.sum())
    if not len(shared):
        return rows["value_before"].mean(), rows["value_after"].mean(), gone, 1.0
    first, second = shared.mean(0)
    if column.role == "axiom":
        return first, second, gone, float(first == second)
    least = COST_DRIFT * min(abs(first), abs(second)) if column.role == "cost" else rounding_of(shared)
    return first, second, gone, float(Paired.of(np.diff(shared), least).p[0])


def _change(row: Any, column: Column) -> str:
    if row.lost:
        return "worse"
    if np.isnan(row.before) and not np.isnan(row.after):
        return "better"
    if row.p > LEVEL:
        return ""
    if column.direction is None:
        return "changed"
    return "better" if (row.after - row.before) * column.sign > 0 else "worse"


def _boards(result: Result) -> dict[str, dict[str, Any]]:
    return {f"{facts['dataset']} · {facts['model']}": facts for facts in result.manifest["boards"]}


def _entries(result: Result, kind: str) -> dict[str, dict[str, Any]]:
    return {entry["label"]: entry for entry in result.manifest["suite"][kind]}


def _obstacles(before: Result, after: Result) -> Iterator[str]:
    old, new = _boards(before), _boards(after)
    if not old.keys() & new.keys():
        yield f"the data sets and models: {', '.join(old)} against {', '.join(new)}"
    if (seeds := [run.manifest["suite"]["seed"] for run in (before, after)])[0] != seeds[1]:
        yield "the seed: {} against {}".format(*seeds)
    for board in (board for board in old if board in new):
        for fact, name in MUST_AGREE.items():
            if (a := old[board].get(fact)) != (b := new[board].get(fact)):
                yield f"{board}: {name}" + f": {a} against {b}" * (not fact.endswith("hash"))
    old, new = _entries(before, "metrics"), _entries(after, "metrics")
    for label in (label for label in old if label in new):
        # A later release may add a setting, and fewer samples are still the same samples.
        for key in sorted(old[label].keys() & new[label].keys() - {"samples"} | {"fill"}):
            if (a := old[label].get(key)) != (b := new[label].get(key)):
                yield f"the metric {label}: its {key}: {a} against {b}"


def _notes(before: Result, after: Result) -> Iterator[str]:
    lists = {"boards": map(_boards, (before, after))}
    lists |= {kind: map(_entries, (before, after), [kind] * 2) for kind in ("methods", "metrics")}
    for kind, (old, new) in lists.items():
        for run, own, other in (("first", old, new), ("second", new, old)):
            if only := [name for name in own if name not in other]:
                yield f"Only the {run} run has the {kind} {', '.join(only)}."
    old, new = _entries(before, "methods"), _entries(after, "methods")
    for label in (label for label in old if label in new):
        for key in (key for key in old[label] | new[label] if old[label].get(key) != new[label].get(key)):
            yield f"{label}: {key} was {old[label].get(key)}, and is {new[label].get(key)}."
