"""One table, for the terminal, Markdown, LaTeX or CSV."""

import csv
import io
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from mixttt_pl.common.text import csv_text, latex_text, markdown_text, printable


@dataclass(frozen=True)
class Score:
    """A value, shown with its standard deviation and in bold if it is the best. CSV holds the value alone."""

    value: float
    deviation: float | None = None
    best: bool = False


Cell = str | int | float | Score | None


def with_best(scores: list[Score | None], best: Callable[[list[float]], float] = min) -> list[Score | None]:
    """Marks the best, if there is more than one score."""
    values = [score.value for score in scores if score is not None]
    return [
        score and replace(score, best=len(values) > 1 and abs(score.value - best(values)) < 1e-9) for score in scores
    ]


@dataclass(frozen=True)
class Table:
    """Strings are always text. Floats show `digits` decimals, except in CSV, which has four.

    Only CSV holds the rows beyond `limit`.
    """

    title: str
    header: list[str]
    rows: list[list[Cell]]
    note: str = ""
    digits: int = 1
    limit: int | None = None

    def shown(self) -> list[list[tuple[str, bool]]]:
        """Each cell's text, and whether it is bold."""
        rows = self.rows[: self.limit]
        if len(rows) < len(self.rows):
            rows.append([f"and {len(self.rows) - len(rows):,} more", *[None] * (len(self.header) - 1)])
        return [[(self._show(cell), isinstance(cell, Score) and cell.best) for cell in row] for row in rows]

    def textual(self) -> list[bool]:
        """For each column, whether it holds words, which align left."""
        return [any(isinstance(row[place], str) for row in self.rows) for place in range(len(self.header))]

    def print(self) -> None:
        table = RichTable(title=Text(printable(self.title)), box=box.SIMPLE, title_justify="left", pad_edge=False)
        for name, textual in zip(self.header, self.textual(), strict=True):
            table.add_column(Text(printable(name)), justify="left" if textual else "right", overflow="fold")
        for row in self.shown():
            table.add_row(*(Text(printable(text), "bold" if bold else "") for text, bold in row))
        console = Console()
        (console if console.is_terminal else Console(width=200)).print(table)

    def markdown(self) -> str:
        lines = [" | ".join(row) for row in self._marked_up(markdown_text, "**{}**")]
        lines.insert(1, " | ".join("---" if textual else "--:" for textual in self.textual()))
        body = "\n".join(f"| {line} |" for line in lines)
        return f"## {markdown_text(self.title)}\n\n{markdown_text(self.note)}\n\n{body}\n"

    def latex(self) -> str:
        header, *rows = (" & ".join(row) + r" \\" for row in self._marked_up(latex_text, r"\textbf{{{}}}"))
        columns = "".join("l" if textual else "r" for textual in self.textual())
        lines = [r"\begin{table}", rf"\caption{{{latex_text(self.title)}}}", rf"\begin{{tabular}}{{{columns}}}"]
        return "\n".join([*lines, r"\hline", header, r"\hline", *rows, r"\hline", r"\end{tabular}", r"\end{table}", ""])

    def csv(self) -> str:
        def stored(cell: Cell) -> Cell:
            cell = cell.value if isinstance(cell, Score) else cell
            return csv_text(cell) if isinstance(cell, str) else round(cell, 4) if isinstance(cell, float) else cell

        text = io.StringIO()
        rows: list[Any] = [self.header, *self.rows]
        csv.writer(text).writerows(map(stored, row) for row in rows)
        return text.getvalue()

    def _marked_up(self, escape: Callable[[str], str], in_bold: str) -> list[list[str]]:
        rows = [[in_bold.format(escape(text)) if bold else escape(text) for text, bold in row] for row in self.shown()]
        return [list(map(escape, self.header)), *rows]

    def _show(self, cell: Cell) -> str:
        if isinstance(cell, Score):
            return " ± ".join(self._show(value) for value in (cell.value, cell.deviation) if value is not None)
        return "" if cell is None else f"{cell:.{self.digits}f}" if isinstance(cell, float) else str(cell)


def shift_name(name: str, severity: int, visit: int = 1) -> str:
    return name + (f" {severity}" if severity else "") + (f" (visit {visit})" if visit > 1 else "")


def capitalised(title: str) -> str:
    """A score's title at the start of a sentence. One such as mIoU stays as it is."""
    return title[0].upper() + title[1:] if title.split()[0].islower() else title
