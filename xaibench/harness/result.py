"""What a run found, and its files: they are the record, and everything else is a view of them."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import pandas as pd

from xaibench.core.batch import Picture
from xaibench.core.files import replacing, write_csv
from xaibench.core.measure import Column
from xaibench.errors import InputError, describe
from xaibench.harness import standings
from xaibench.harness.judgement import judge
from xaibench.harness.statistics import LEVEL
from xaibench.harness.verdict import Verdict

FORMAT = 3
OVERVIEW = ""  # the sample of a picture that shows all samples
TABLES = ("scores", "leaderboard", "residuals", "curves", "predictions", "pictures")
_ROLES = {  # of the columns that formats 1 and 2 could have
    "cost": "seconds peak_memory forward_passes backward_passes setup_seconds",
    "truth": "auprc auroc pointing_game mass_accuracy rank_accuracy",
}


@dataclass
class Result:
    scores: pd.DataFrame = field(repr=False)
    leaderboard: pd.DataFrame
    residuals: pd.DataFrame = field(repr=False)
    curves: pd.DataFrame = field(repr=False)
    predictions: pd.DataFrame = field(repr=False)
    pictures: pd.DataFrame = field(repr=False)
    manifest: dict[str, Any] = field(repr=False)
    folder: Path | None = None
    link: str | None = None  # to its runs in MLflow's UI

    @property
    def failed(self) -> bool:
        return bool(self.scores["status"].str.startswith("failed").any())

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
        boards = []
        for facts in self.manifest["boards"]:
            tables = (getattr(self, name) for name in TABLES)
            own = [t[(t["dataset"] == facts["dataset"]) & (t["model"] == facts["model"])] for t in tables]
            manifest = self.manifest | {"boards": [facts]}
            boards.append(type(self)(**dict(zip(TABLES, own, strict=True)), manifest=manifest))
        return boards

    def picture(self, method: str, sample: str) -> Picture:
        """Of a result with one board. The method "" is the input."""
        png, words = self._pictures.get((method, sample), (None, None))
        if isinstance(png, bytes):
            return png
        return list(map(tuple, json.loads(words))) if isinstance(words, str) else None

    @cached_property
    def _pictures(self) -> dict[tuple[str, str], tuple[Any, Any]]:
        return {(row.method, row.sample): (row.png, row.words) for row in self.pictures.itertuples()}

    def save(self, folder: Path) -> None:
        for name in TABLES:
            with replacing(folder / f"{name}.parquet") as temporary:
                getattr(self, name).to_parquet(temporary, index=False)
        write_csv(self.leaderboard, folder / "leaderboard.csv")
        (folder / "judgement.csv").unlink(missing_ok=True)
        if len(self.judgement):
            write_csv(self.judgement, folder / "judgement.csv")
        with replacing(folder / "manifest.json") as temporary:
            temporary.write_text(json.dumps(self.manifest, indent=2), encoding="utf-8")
        self.folder = folder

    @classmethod
    def load(cls, folder: str | Path) -> Self:
        folder = Path(folder).expanduser()
        if not (folder / "manifest.json").exists():
            inside = ", ".join(str(file.parent) for file in sorted(folder.glob("*/manifest.json")))
            raise InputError(f"{folder} holds no results" + f" itself; name one of {inside}" * bool(inside))
        try:
            manifest = json.loads((folder / "manifest.json").read_text(encoding="utf-8"))
            if manifest["format"] > FORMAT:
                raise ValueError(f"they have format {manifest['format']}, which needs a newer xaibench")
            tables = {name: pd.read_parquet(folder / f"{name}.parquet") for name in TABLES}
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
        return cls(**tables, manifest=manifest, folder=folder)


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
