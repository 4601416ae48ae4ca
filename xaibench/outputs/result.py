"""A result with its views: in a notebook, as a report, and as Markdown and LaTeX."""

from dataclasses import fields
from pathlib import Path
from typing import Self

from xaibench.core.files import replacing
from xaibench.harness.results import result
from xaibench.harness.results.store import VIEWS
from xaibench.outputs import export, report


class Result(result.Result):
    @classmethod
    def of(cls, plain: result.Result) -> Self:
        return cls(*(getattr(plain, field.name) for field in fields(plain)))

    def to_html(self) -> str:
        """The whole report, as one page that needs no network."""
        return self.view(report.page)

    def to_markdown(self) -> str:
        return export.to_markdown(self)

    def to_latex(self) -> str:
        return export.to_latex(self)

    def write_views(self, folder: str | Path) -> None:
        for name, view in zip(VIEWS, (self.to_html, self.to_markdown, self.to_latex), strict=True):
            with replacing(Path(folder) / name) as temporary:
                temporary.write_text(view(), encoding="utf-8")

    def __str__(self) -> str:
        """What the command line prints."""
        from xaibench.outputs.terminal import as_text

        return as_text(self)

    def _repr_html_(self) -> str:
        return report.fragment(self)
