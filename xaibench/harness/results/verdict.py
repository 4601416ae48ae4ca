"""What one board shows: its best method, the cheapest that is as good, and those not to trust."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pandas as pd

from xaibench.core.measure import Column
from xaibench.harness.results.ranking import best_first, by_metric, head_to_head, outcome
from xaibench.harness.results.statistics import holm, kendall, samples_needed

if TYPE_CHECKING:
    from xaibench.harness.results.result import Result

CONTROLS = ("random", "edges", "true_map")


@dataclass(frozen=True)
class Verdict:
    facts: dict[str, Any]
    board: "Result"
    metric: str  # the first ranked one that is no cost

    @classmethod
    def of(cls, facts: dict[str, Any], board: "Result") -> "Verdict | None":
        """None without a method, other than a control, that such a metric scores."""
        verdicts = (cls(facts, board, name) for name, column in board.columns.items() if column.judges)
        return next((verdict for verdict in verdicts if len(verdict.standing)), None)

    @cached_property
    def standing(self) -> pd.DataFrame:
        """The metric's rows, best first, without the controls."""
        return self._standing(self.metric)

    @cached_property
    def pairs(self) -> pd.DataFrame:
        ((_, table),) = by_metric(
            self.board.compact_scores[self.board.compact_scores["metric"] == self.metric]
        )
        return head_to_head(table, self.board.columns[self.metric], self.facts["level"])

    @property
    def best(self) -> str:
        return self.standing.index[0]

    @cached_property
    def leaders(self) -> list[str]:
        """The best method, and those that share its rank."""
        return _leaders(self.standing)

    @cached_property
    def seconds(self) -> pd.Series:
        columns = self.board.columns.items()
        name = next(
            (name for name, column in columns if column.role == "cost" and name.endswith("seconds")), ""
        )
        return self._rows(name)["mean"].dropna()

    @property
    def cheapest(self) -> str | None:
        """Among the leaders that fail no sanity check and that beat random, as far as any do."""
        sane = [method for method in self.leaders if method not in self.insane] or self.leaders
        sound = [method for method in sane if self.beats_random.get(method, True)] or sane
        seconds = self.seconds[self.seconds.index.isin(sound)]
        return seconds.idxmin() if len(seconds) else None

    @cached_property
    def front(self) -> list[str]:
        """From the cheapest up: the methods that no cheaper one matches."""
        merits, best = self.standing["mean"] * self.board.columns[self.metric].sign, -math.inf
        found: list[str] = []
        for method in self.seconds[self.seconds.index.isin(merits.index)].sort_values().index:
            if merits[method] > best:
                found, best = [*found, method], merits[method]
        return found

    @cached_property
    def insane(self) -> list[str]:
        """The methods that fail a sanity check."""
        checks = {
            name: column for name, column in self.board.columns.items() if column.passes_below is not None
        }
        rows = (pair for name in checks for pair in self._rows(name).iterrows())
        failing = (method for method, row in rows if outcome(row, checks[row["metric"]]) == "fail")
        return [method for method in dict.fromkeys(failing) if method not in controls(self.board)]

    @property
    def below_random(self) -> list[str]:
        rows = self._against_random
        return list(rows.index[rows["significant"] & (rows["lead"] < 0)])

    @cached_property
    def beats_random(self) -> dict[str, bool]:
        """Empty without that control."""
        rows = self._against_random
        return (rows["significant"] & (rows["lead"] > 0)).to_dict()

    @cached_property
    def rivals(self) -> pd.DataFrame:
        """The best method against each that no test parts from it, unless their maps are the same."""
        rows = self.pairs[(self.pairs["method"] == self.best) & self.pairs["other"].isin(self.standing.index)]
        rows = rows[rows["other"].isin(self.leaders) | (rows["p_holm"] > self.facts["level"])]
        twins = self.standing["flag"][self.best].partition("same maps as ")[2].split(", ")
        return rows[~rows["other"].isin(twins)].set_index("other")

    @property
    def separated(self) -> bool:
        """More samples could not leave fewer leaders."""
        return self.rivals.empty and self.standing["n"][self.best] > 1

    @property
    def needed(self) -> tuple[str, float] | None:
        """The nearest rival, and the samples that would part it from the best if the lead is real."""
        rivals = self.rivals[self.rivals["wins"] + self.rivals["losses"] > 0].dropna(subset="deviation")
        if rivals.empty:
            return None
        level = self.facts["level"] / (len(self.pairs) / 2)  # as the ranks are corrected
        rival = next(method for method in self.standing.index if method in rivals.index)
        lead, deviation = rivals.loc[rival, ["lead", "deviation"]]
        return rival, samples_needed(lead, deviation, level) if lead > 0 else math.inf

    @property
    def resolution(self) -> float:
        """The smallest lead that the ranks typically show."""
        from scipy.special import stdtrit

        count, tests = int(self.pairs["n"].max()), len(self.pairs) / 2
        critical = stdtrit(count - 1, 1 - self.facts["level"] / tests / 2)
        return float(critical * self.pairs["deviation"].median() / math.sqrt(count))

    @cached_property
    def other_fills(self) -> list[tuple[str, float, list[str]]]:
        """Each other fill of the metric: its name, Kendall's tau between the two orders, and its leaders.

        There are no leaders if every method ties, controls included.
        """
        entries = {entry["label"]: entry for entry in self.board.manifest["suite"]["metrics"]}
        own, found = entries.get(self.metric, {}), []
        for label, entry in entries.items():
            fill = entry.get("fill", self.facts["fill"])
            if _but_for_fill(entry) == _but_for_fill(own) and fill != own.get("fill", self.facts["fill"]):
                theirs = self._standing(label)
                means = pd.concat([self.standing["mean"], theirs["mean"]], axis=1, join="inner").to_numpy()
                leaders = _leaders(theirs) if self._rows(label)["rank"].nunique() > 1 else []
                found += [(fill, float(kendall(*means.T)), leaders)] if len(means) else []
        return found

    @cached_property
    def _against_random(self) -> pd.DataFrame:
        """By a paired test, Holm-corrected over the methods."""
        random = next((label for label, name in controls(self.board).items() if name == "random"), None)
        rows = self.pairs[self.pairs["other"] == random].set_index("method")
        rows = rows.loc[self.standing.index.intersection(rows.index)]
        return rows.assign(significant=holm(rows["p"].to_numpy(float)) <= self.facts["level"])

    def _rows(self, metric: str) -> pd.DataFrame:
        return self.board.leaderboard[self.board.leaderboard["metric"] == metric].set_index("method")

    def _standing(self, metric: str) -> pd.DataFrame:
        rows = (
            self._rows(metric).drop(index=list(controls(self.board)), errors="ignore").dropna(subset="rank")
        )
        return best_first(rows, self.board.columns.get(metric, Column("higher")))


def _but_for_fill(entry: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in entry.items() if key not in ("label", "fill", "samples")}


def _leaders(standing: pd.DataFrame) -> list[str]:
    return list(standing.index[standing["rank"] == standing["rank"].min()])


def controls(board: "Result") -> dict[str, str]:
    """Each one's name, by its label."""
    return {m["label"]: m["name"] for m in board.manifest["suite"]["methods"] if m["name"] in CONTROLS}
