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
from mixttt_pl.reports import classes, comparison, drift, figures, tallied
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
    if len(tasks := {group.task.name: group.name for group in groups}) > 1:
        each = "; ".join(f"{name} is {task}" for task, name in tasks.items())
        raise ValueError(f"A report compares runs of one task, and these differ: {each}. Report on each apart.")
    task, bases = groups[0].task, [group for group in groups if group.name in against]
    compared, score = comparison.compared_pairs(groups, bases), task.score_titles[task.main_score]
    report = Report({}, notes=mismatches(groups), remarks=repeated_seeds(groups), groups=groups)
    report.tables["differences"] = differences = comparison.differences_table(compared, task)
    fallen = _add_classification(report, bases) if task.one_label else _add_tallied(report)
    report.tables |= {"health": comparison.health_table(groups), "cost": comparison.cost_table(groups)}
    _add_drift(report)
    report.tables = {name: table for name, table in report.tables.items() if table.rows}
    report.answer = answer(groups, compared, fallen)
    if len(differences.rows) > 1:
        figure = figures.differences_figure(differences, score)
        report.figures["differences"] = {"The differences with their intervals": figure}
    if len(figures.costed_rows(report.tables["cost"], score)) > 1:
        report.figures["cost"] = {f"The {score} against cost": figures.cost_figure(report.tables["cost"], score)}
    return report


def _add_classification(report: Report, bases: list[Group]) -> dict[str, list[classes.Fall]]:
    """Gives each group's falls, by its name."""
    groups = report.groups
    fallen, balanced = {g.name: classes.falls(g) for g in groups}, comparison.compared_pairs(groups, bases, True)
    report.tables |= {
        "balanced_differences": comparison.differences_table(balanced, groups[0].task, balanced=True),
        "errors": comparison.errors_table(groups),
        "balanced": classes.balanced_table(groups),
        "recall": classes.recall_table(groups, fallen),
        "seeds": comparison.seeds_table(groups),
    }
    report.figures["recall"] = {
        f"The confusion matrix of {group.name}": confusion_figure(rows, group.classes, group.name)
        for group in groups
        if len(rows := classes.labelled_rows(group))
    }
    return fallen


def _add_tallied(report: Report) -> dict[str, list[classes.Fall]]:
    groups = report.groups
    fallen, adapting = {g.name: tallied.falls(g) for g in groups}, [g for g in groups if comparison.changes(g)[0]]
    report.tables["shifts"] = tallied.shifts_table(adapting or groups)
    report.tables |= {score: comparison.errors_table(groups, score) for score in groups[0].task.score_titles}
    report.tables["classes"] = tallied.class_table(adapting or groups, fallen)
    report.remarks += tallied.left_out(groups)
    return fallen


def _add_drift(report: Report) -> None:
    diagnosed = {
        group.name: Diagnostics.read(folders)
        for group in report.groups
        if (folders := [run.folder for run in group.runs if (run.folder / DIAGNOSTICS).exists()])
    }
    if diagnosed:
        report.tables["drift"] = drift.drift_table(diagnosed)
        report.tables["drift_differences"] = drift.mixing_table(report.groups, diagnosed)
        report.figures["drift"] = {
            "Error and drift by step": curve_figure(diagnosed),
            "t-SNE of the features, coloured by true class": embedding_figure(diagnosed),
        }


def _png(figure: Figure) -> str:
    file = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The tables show such a name in full.
        figure.savefig(file, format="png", dpi=110)
    return base64.b64encode(file.getvalue()).decode()
