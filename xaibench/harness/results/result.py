"""What a run found, and its files: they are the record, and everything else is a view of them."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import pandas as pd
import pyarrow as pa
from pyarrow import parquet

from xaibench.core.batch import Picture
from xaibench.core.files import write_csv
from xaibench.core.measure import Column
from xaibench.errors import InputError, describe
from xaibench.harness.results import standings
from xaibench.harness.results.judgement import judge
from xaibench.harness.results.statistics import LEVEL
from xaibench.harness.results.store import MANIFEST, TABLES, replace_result
from xaibench.harness.results.verdict import Verdict

FORMAT = 3
OVERVIEW = ""  # the sample of a picture that shows all samples
_NAMES = ["dataset", "model", "method", "sample", "metric", "status"]
_ROLES = {  # of the columns that formats 1 and 2 could have
    "cost": "seconds peak_memory forward_passes backward_passes setup_seconds",
    "truth": "auprc auroc pointing_game mass_accuracy rank_accuracy",
}


@dataclass
class Result:
    compact_scores: pd.DataFrame = field(repr=False)
    leaderboard: pd.DataFrame
    residuals: pd.DataFrame = field(repr=False)
    curves: pd.DataFrame = field(repr=False)
    predictions: pd.DataFrame = field(repr=False)
    pictures: pd.DataFrame = field(repr=False)
    manifest: dict[str, Any] = field(repr=False)
    folder: Path | None = None
    link: str | None = None  # to its runs in MLflow's UI

    @cached_property
    def scores(self) -> pd.DataFrame:
        """With plain strings, which take ten times the memory of `compact_scores` and its categories."""
        return self.compact_scores.astype(dict.fromkeys(_NAMES, str))

    @property
    def failed(self) -> bool:
        return bool(self.compact_scores["status"].str.startswith("failed").any())

    @cached_property
    def columns(self) -> dict[str, Column]:
        return {name: Column(**column) for name, column in self.manifest["columns"].items()}

    @cached_property
    def judgement(self) -> pd.DataFrame:
        """How well each metric agrees with the known truth, on the boards whose model relies on that."""
        return judge(self)

    @cached_property
    def pairs(self) -> pd.DataFrame:
        """Each method against each other one, on every ranked column."""
        return standings.pairs(self)

    @cached_property
    def average_ranks(self) -> pd.DataFrame:
        return standings.average_ranks(self)

    @cached_property
    def agreement(self) -> pd.DataFrame:
        """Between each two metrics' orders of the methods."""
        return standings.agreement(self)

    @property
    def verdicts(self) -> list[Verdict]:
        """One for each board on which a metric ranks the methods."""
        return [verdict for pair in self.boards() if (verdict := Verdict.of(*pair))]

    @property
    def pictured(self) -> list[str]:
        """Of a result with one board: the samples that have a picture under every method."""
        (facts,) = self.manifest["boards"]
        return [sample for sample in facts["pictured"] if self.picture("", sample)]

    def view[T](self, make: Callable[[Self], T]) -> T:
        """`make(self)`, made once: the files, the terminal and MLflow show the same things."""
        if make not in self._views:
            self._views[make] = make(self)
        return self._views[make]

    @cached_property
    def _views(self) -> dict[Callable[..., Any], Any]:
        return {}

    def boards(self) -> Iterator[tuple[dict[str, Any], Self]]:
        """The facts and the results of each pair of data set and model."""
        return zip(self.manifest["boards"], self._boards, strict=True)

    @cached_property
    def _boards(self) -> list[Self]:
        if len(self.manifest["boards"]) == 1:
            return [self]
        boards = []
        for facts in self.manifest["boards"]:
            own = [
                t[(t["dataset"] == facts["dataset"]) & (t["model"] == facts["model"])] for t in self._tables
            ]
            boards.append(type(self)(*own, self.manifest | {"boards": [facts]}))  # type: ignore[call-arg]
        return boards

    @property
    def _tables(self) -> list[pd.DataFrame]:
        return [self.compact_scores, *(getattr(self, name) for name in TABLES[1:])]

    def picture(self, method: str, sample: str) -> Picture:
        """Of a result with one board. The method "" is the input."""
        png, words = self._pictures.get((method, sample), (None, None))
        if isinstance(png, bytes):
            return png
        return list(map(tuple, json.loads(words))) if isinstance(words, str) else None

    @cached_property
    def _pictures(self) -> dict[tuple[str, str], tuple[Any, Any]]:
        return {(row.method, row.sample): (row.png, row.words) for row in self.pictures.itertuples()}

    def save(self, folder: Path) -> Path | None:
        """Returns where a different result that was there has gone."""
        self.folder = folder
        return replace_result(folder, self._write)

    def _write(self, folder: Path) -> None:
        scores = pa.Table.from_pandas(self.compact_scores, preserve_index=False).replace_schema_metadata()
        parquet.write_table(scores, folder / "scores.parquet", store_schema=False)  # so it reads as strings
        for name in TABLES[1:]:
            getattr(self, name).to_parquet(folder / f"{name}.parquet", index=False)
        write_csv(self.leaderboard, folder / "leaderboard.csv")
        if len(self.judgement):
            write_csv(self.judgement, folder / "judgement.csv")
        (folder / MANIFEST).write_text(json.dumps(self.manifest, indent=2), encoding="utf-8")

    @classmethod
    def load(cls, folder: str | Path) -> Self:
        folder = Path(folder).expanduser()
        if not (folder / MANIFEST).exists():
            inside = ", ".join(str(file.parent) for file in sorted(folder.glob("*/manifest.json")))
            raise InputError(f"{folder} holds no results" + f" itself; name one of {inside}" * bool(inside))
        try:
            manifest = json.loads(text := (folder / MANIFEST).read_bytes())
            if manifest["format"] > FORMAT:
                raise ValueError(f"they have format {manifest['format']}, which needs a newer xaibench")
            tables = {name: pd.read_parquet(folder / f"{name}.parquet") for name in TABLES[1:]}
            scores = compact(
                parquet.read_table(folder / "scores.parquet", read_dictionary=_NAMES).to_pandas()
            )
            if (folder / MANIFEST).read_bytes() != text:
                raise ValueError("a run has just replaced them; try again")
        except (OSError, ValueError, KeyError) as error:
            raise InputError(f"cannot read results from {folder}: {describe(error)}") from error
        if manifest["format"] == 1:  # it had no texts, fills or trained models
            tables["pictures"]["words"] = None
            manifest["boards"] = [
                {"fill": "baseline", "quality": None, **board} for board in manifest["boards"]
            ]
        if manifest["format"] < 3:
            _migrate_to_3(manifest, tables["pictures"])
        manifest["format"] = FORMAT
        return cls(scores, **tables, manifest=manifest, folder=folder)


def compact(scores: pd.DataFrame) -> pd.DataFrame:
    """Puts each column's categories in the order of their names, so that it sorts as strings do."""
    return scores.assign(
        **{n: scores[n].cat.reorder_categories(sorted(scores[n].cat.categories)) for n in _NAMES}
    )


def _migrate_to_3(manifest: dict[str, Any], pictures: pd.DataFrame) -> None:
    manifest["command"] = None
    for name, column in manifest["columns"].items():
        own = name.rpartition("/")[2]
        column["role"] = next((role for role, names in _ROLES.items() if own in names.split()), "proxy")
    for board in manifest["boards"]:
        kind = "text" if "max_tokens" in board else "graph" if "most_nodes" in board else "image"
        own = pictures[(pictures["dataset"] == board["dataset"]) & (pictures["model"] == board["model"])]
        board |= {"modality": "table" if board["features"] == "column" else kind, "regression": False}
        board |= {"reliance": None, "level": LEVEL, "looks": [], "worst_by": None, "worst": {}}
        board["pictured"] = list(own["sample"].unique())
