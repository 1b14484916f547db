"""The report: one self-contained page, and its tables in Markdown, LaTeX and CSV."""

import base64
import io
import warnings
from dataclasses import dataclass, field
from pathlib import Path

from jinja2 import Environment, PackageLoader
from matplotlib.figure import Figure

from mixttt_pl.common.text import markdown_text
from mixttt_pl.evaluation.confusion import confusion_figure
from mixttt_pl.evaluation.diagnostics import Diagnostics, curve_figure, embedding_figure
from mixttt_pl.evaluation.results import DIAGNOSTICS
from mixttt_pl.reports import classes, comparison, drift, figures
from mixttt_pl.reports.answer import answer
from mixttt_pl.reports.groups import Group
from mixttt_pl.reports.mismatches import mismatches, repeated_seeds
from mixttt_pl.reports.tables import Table
from mixttt_pl.storage.report_files import PAGE, write_files


@dataclass
class Report:
    """`tables` go by their file names, and `figures` by their table's name and then their description."""

    tables: dict[str, Table]
    figures: dict[str, dict[str, Figure]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    """The ways in which the runs are not like for like."""
    remarks: list[str] = field(default_factory=list)
    groups: list[Group] = field(default_factory=list)
    links: dict[str, str] = field(default_factory=dict)
    answer: str = ""
    """The one sentence that it opens with."""

    def write(self, out: Path) -> None:
        tables = self.tables.values()
        sections = [
            (table, {what: _png(figure) for what, figure in self.figures.get(name, {}).items()})
            for name, table in self.tables.items()
        ]
        template = Environment(loader=PackageLoader("mixttt_pl.reports", "."), autoescape=True).get_template(
            "report.jinja"
        )
        quoted = "".join(f"> {markdown_text(note)}\n\n" for note in [*self.notes, *self.remarks])
        opening = f"{markdown_text(self.answer)}\n\n" if self.answer else ""
        files = {
            PAGE: template.render(sections=sections, **vars(self)),
            "report.md": opening + quoted + "\n".join(table.markdown() for table in tables),
            "report.tex": "\n".join(table.latex() for table in tables),
        }
        write_files(out, files | {f"{name}.csv": table.csv() for name, table in self.tables.items()})


def compare(groups: list[Group], against: list[str]) -> Report:
    """Also compares every method with those named in `against`. Leaves out the tables that have no rows."""
    if unknown := set(against) - {group.name for group in groups}:
        raise ValueError(f"No run is named {', '.join(unknown)}. There are {', '.join(g.name for g in groups)}.")
    diagnosed = {
        group.name: Diagnostics.read(folders)
        for group in groups
        if (folders := [run.folder for run in group.runs if (run.folder / DIAGNOSTICS).exists()])
    }
    bases = [group for group in groups if group.name in against]
    plain, balanced = (comparison.compared_pairs(groups, bases, by_class) for by_class in (False, True))
    fallen = {group.name: classes.falls(group) for group in groups}
    tables = {
        "differences": comparison.differences_table(plain),
        "balanced_differences": comparison.differences_table(balanced, balanced=True),
        "errors": comparison.errors_table(groups),
        "balanced": classes.balanced_table(groups),
        "recall": classes.recall_table(groups, fallen),
        "seeds": comparison.seeds_table(groups),
        "health": comparison.health_table(groups),
        "cost": comparison.cost_table(groups),
        "drift": drift.drift_table(diagnosed),
        "drift_differences": drift.mixing_table(groups, diagnosed),
    }
    tables = {name: table for name, table in tables.items() if table.rows}
    report = Report(tables, notes=mismatches(groups), remarks=repeated_seeds(groups), groups=groups)
    report.answer = answer(groups, plain, fallen)
    if "differences" in tables and len(tables["differences"].rows) > 1:
        figure = figures.differences_figure(tables["differences"])
        report.figures["differences"] = {"The differences with their intervals": figure}
    if len(figures.costed_rows(tables["cost"])) > 1:
        report.figures["cost"] = {"Error against cost": figures.cost_figure(tables["cost"])}
    report.figures["recall"] = {
        f"The confusion matrix of {group.name}": confusion_figure(rows, group.classes, group.name)
        for group in groups
        if len(rows := classes.labelled_rows(group))
    }
    if diagnosed:
        report.figures["drift"] = {
            "Error and drift by step": curve_figure(diagnosed),
            "t-SNE of the features, coloured by true class": embedding_figure(diagnosed),
        }
    return report


def _png(figure: Figure) -> str:
    file = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The tables show such a name in full.
        figure.savefig(file, format="png", dpi=110)
    return base64.b64encode(file.getvalue()).decode()
