"""What a run found, and its files: they are the record, and everything else is a view of them."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import pandas as pd

from xaibench.core.batch import Picture
from xaibench.core.files import replacing, write_csv
from xaibench.core.measure import Column
from xaibench.errors import InputError, describe
from xaibench.harness.judgement import judge

FORMAT = 3
OVERVIEW = ""  # the sample of a picture that shows all samples
TABLES = ("scores", "leaderboard", "residuals", "curves", "predictions", "pictures")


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

    @property
    def columns(self) -> dict[str, Column]:
        return {name: Column(**column) for name, column in self.manifest["columns"].items()}

    @cached_property
    def judgement(self) -> pd.DataFrame:
        """How well each metric agrees with the known truth, on the boards whose model relies on that."""
        return judge(self)

    @property
    def pictured(self) -> list[str]:
        """The samples that have pictures."""
        return [sample for sample in self.pictures["sample"].unique() if sample != OVERVIEW]

    def boards(self) -> Iterator[tuple[dict[str, Any], Self]]:
        """The facts and the results of each pair of data set and model."""
        for facts in self.manifest["boards"]:
            tables = (getattr(self, name) for name in TABLES)
            own = [t[(t["dataset"] == facts["dataset"]) & (t["model"] == facts["model"])] for t in tables]
            yield facts, type(self)(**dict(zip(TABLES, own, strict=True)), manifest=self.manifest)

    def picture(self, method: str, sample: str) -> Picture:
        """Of a result with one board. The method "" is the input."""
        table = self.pictures
        for row in table[(table["method"] == method) & (table["sample"] == sample)].itertuples():
            return row.png if isinstance(row.png, bytes) else list(map(tuple, json.loads(row.words)))
        return None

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
        folder = Path(folder)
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
        if (
            manifest["format"] < 3
        ):  # it had no regressions or check of the truth, and a fact told the modality
            for board in manifest["boards"]:
                kind = "text" if "max_tokens" in board else "graph" if "most_nodes" in board else "image"
                board |= {
                    "modality": "table" if board["features"] == "column" else kind,
                    "regression": False,
                    "reliance": None,
                }
        manifest["format"] = FORMAT
        return cls(**tables, manifest=manifest, folder=folder)
