"""Makes numbers, dates and categories of a table's written cells."""

from pathlib import Path
from typing import TYPE_CHECKING, Literal

from xaibench.errors import InputError
from xaibench.modalities.cells import GAPS, NO_VALUE

if TYPE_CHECKING:
    import pandas as pd

Decimal = Literal[".", ","]
BLANKS = {"", "na", "n/a", "#n/a", "nan", "null"}  # among categories, where a dash may be one
MOSTLY, FEW = 0.89, 10
_DECORATION = "[$€£¥% ]|['\u2019](\\d{3})"
_NUMBERS = {
    point: rf"[-+]?((\d+|[1-9]\d{{0,2}}([{group}]\d{{3}})+)([{point}]\d*)?|[{point}]\d+)([eE][-+]?\d+)?"
    for point, group in ((".", ","), (",", "."))
}
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = (
    rf"(\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](\d\d){{1,2}}|\d\d?[- ]{_MONTH}[- ](\d\d){{1,2}}"
    rf"|{_MONTH} \d\d?,? \d{{4}})([ t]\d\d?:\d\d.*)?"
)


def typed(
    cells: "pd.DataFrame", path: Path, decimal: Decimal | None, semicolons: bool, day_first: bool | None
) -> "pd.DataFrame":
    """`cells` are indexed by their lines."""
    import pandas as pd

    columns = {name: _Column(column, path) for name, column in cells.items()}
    numeric = [column for column in columns.values() if column.holds_numbers]
    decimal = decimal or _decimal(numeric, semicolons)
    return pd.DataFrame({name: column.read(decimal, day_first) for name, column in columns.items()})


class _Column:
    """Works on the distinct cells, which are often few."""

    def __init__(self, cells: "pd.Series", path: Path) -> None:
        self.cells, self.path = cells, path
        self.counts = cells.value_counts(sort=False)
        distinct = self.counts.index.to_series()
        self.filled = distinct[
            ~(distinct.str.lower().isin({"", *GAPS}) | distinct.str.fullmatch(NO_VALUE.pattern, case=False))
        ]
        plain = self.filled.str.normalize("NFKC").str.replace(_DECORATION, r"\1", regex=True)
        self.plain = plain.str.replace("\u2212", "-").str.replace(
            r"^\((.+)\)$|^([\d.,]+)-$", r"-\1\2", regex=True
        )
        self.fits = {point: self.plain.str.fullmatch(pattern) for point, pattern in _NUMBERS.items()}
        numbers = self.fits["."] | self.fits[","]
        # Beside a few small whole numbers, "3+" is a category; beside measurements, a word is a mistake.
        measured = numbers.sum() > FEW or self.plain[numbers].str.contains("[.,]").any()
        self.holds_numbers = self._share(numbers) > (0.5 if measured else MOSTLY)

    def read(self, decimal: Decimal, day_first: bool | None) -> "pd.Series":
        if self.holds_numbers:
            self.refuse(
                ~self.fits[decimal],
                "no number, unlike the others: correct it, or list the column under `categorical`",
            )
            digits = self.plain.str.replace("," if decimal == "." else ".", "").str.replace(",", ".")
            numbers = digits.astype(object).astype(float)
            read = self.cells.map(numbers.mask(self.filled.str.contains("%"), numbers / 100)).astype(float)
            return read.astype("int64") if (read % 1 == 0).all() and read.abs().max() < 2**53 else read
        lower = self.filled.str.lower()
        if self._share(lower.str.fullmatch(_DATE)) > 0.5:
            return self.cells.map(self._dates(day_first))
        if len(lower) == len(self.counts) and lower.isin(("true", "false")).all():
            return self.cells.map(lower == "true")
        rising = self.counts.sort_values(kind="stable").index
        commonest = {cell.casefold(): cell for cell in rising if cell.casefold() not in BLANKS}
        commonest = {
            plain: cell for plain, cell in commonest.items() if cell != "None"
        }  # a gap to pandas too
        return self.cells.map({cell: commonest.get(cell.casefold()) for cell in rising})

    def refuse(self, wrong: "pd.Series", problem: str) -> None:
        for cell in wrong.index[wrong][:1]:
            line = (self.cells == cell).idxmax()
            raise InputError(
                f"{self.path}:{line}: {cell[:40]!r} in the column {self.cells.name!r} is {problem}"
            )

    def _share(self, fits: "pd.Series") -> float:
        counts = self.counts[fits.index]
        return counts[fits].sum() / counts.sum() if fits.any() else 0

    def _dates(self, day_first: bool | None) -> "pd.Series":
        import pandas as pd

        parts = self.filled.str.extract(r"^(\d\d?)[-/.](\d\d?)[-/.]").astype(float)
        if day_first is None:
            day_first = bool((parts[0] > 12).any() or self.filled.str.match(r"\d\d?\.").any())
            if not day_first and not (parts[1] > 12).any():
                self.refuse(
                    parts[0].notna() & (parts[0] != parts[1]), "ambiguous: set `day_first` to true or false"
                )
        self.refuse(parts[int(day_first)] > 12, "written in another order of day and month than the others")
        dates = [
            pd.to_datetime(cells, errors="coerce", format="mixed", dayfirst=day_first and short, utc=True)
            for short, cells in self.filled.groupby(parts[0].notna())
        ]
        read = pd.concat(dates).dt.tz_localize(None).dt.as_unit("us")
        self.refuse(read.isna(), "no date, unlike the others: correct it, or list the column under `ignore`")
        return read


def _decimal(columns: list[_Column], semicolons: bool) -> Decimal:
    """The mark that most numbers need. 1,234 alone says nothing, nor does 1.234 between semicolons."""
    points, commas = (
        sum(int((column.fits[own] & ~column.fits[other]).sum()) for column in columns)
        for own, other in ((".", ","), (",", "."))
    )
    if not points and not commas:
        for column in columns:
            marked = column.plain.str.contains("[.,]" if semicolons else ",") & column.fits["."]
            column.refuse(marked, 'ambiguous: set `decimal` to "." or ","')
    return "," if commas > points else "."
