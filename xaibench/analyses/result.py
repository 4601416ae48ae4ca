"""What an analysis returns."""

from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from xaibench.core.files import write_csv
from xaibench.outputs.sheet import save_figure


@dataclass
class Analysis:
    name: str
    table: pd.DataFrame = field(repr=False)
    summary: pd.DataFrame
    figure: Figure = field(repr=False)
    remarks: list[str] = field(default_factory=list)  # what was cut or left out, and why
    more: dict[str, pd.DataFrame] = field(default_factory=dict, repr=False)

    def save(self, folder: str | Path) -> list[Path]:
        """Write each table as CSV, and the figure as PNG."""
        others = {
            f"{self.name}-{part}": table for part, table in {"summary": self.summary, **self.more}.items()
        }
        tables = {
            Path(folder) / f"{name}.csv": table for name, table in {self.name: self.table, **others}.items()
        }
        for path, table in tables.items():
            write_csv(table, path, encoding="utf-8-sig")  # without the mark, Excel garbles other scripts
        save_figure(self.figure, picture := Path(folder) / f"{self.name}.png")
        return [*tables, picture]
