"""The report: one self-contained page, the sentence that opens it, and its tables in Markdown, LaTeX and CSV."""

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
from mixttt_pl.reports import classes, comparison, drift, figures
from mixttt_pl.reports.classes import Fall, clearly_fell, named
from mixttt_pl.reports.comparison import Compared, changes, mean_error
from mixttt_pl.reports.groups import Group
from mixttt_pl.reports.mismatches import mismatches, repeated_seeds
from mixttt_pl.reports.paired import FEWEST_IMAGES, Difference
from mixttt_pl.reports.tables import Table
from mixttt_pl.storage.claims import DIAGNOSTICS
from mixttt_pl.storage.report_files import PAGE, write_files
from mixttt_pl.tasks.task import Task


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
        templates = Environment(loader=PackageLoader("mixttt_pl.reports", "."), autoescape=True)
        template = templates.get_template("report.jinja")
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
    fallen = {group.name: classes.falls(group) for group in groups}
    if task.one_label:
        _add_classification(report, bases, fallen)
    else:
        _add_tallied(report, fallen)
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


def _add_classification(report: Report, bases: list[Group], fallen: dict[str, list[Fall]]) -> None:
    groups = report.groups
    balanced = comparison.compared_pairs(groups, bases, True)
    report.tables |= {
        "balanced_differences": comparison.differences_table(balanced, groups[0].task, balanced=True),
        "errors": comparison.errors_table(groups),
        "balanced": classes.balanced_table(groups),
        "recall": classes.class_table(groups, fallen),
        "seeds": comparison.seeds_table(groups),
    }
    report.figures["recall"] = {
        f"The confusion matrix of {group.name}": confusion_figure(rows, group.classes, group.name)
        for group in groups
        if len(rows := classes.labelled_rows(group))
    }


def _add_tallied(report: Report, fallen: dict[str, list[Fall]]) -> None:
    groups = report.groups
    adapting = [g for g in groups if comparison.changes(g)[0]]
    report.tables["shifts"] = classes.shifts_table(adapting or groups)
    report.tables |= {score: comparison.errors_table(groups, score) for score in groups[0].task.score_titles}
    report.tables["classes"] = classes.class_table(adapting or groups, fallen)
    report.remarks += classes.left_out(groups)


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


def answer(groups: list[Group], compared: Compared, fallen: dict[str, list[Fall]]) -> str:
    """Harm to a class comes first, and then the method with the largest gain. `fallen` goes by group name."""
    errors = {group.name: error for group in groups if (error := mean_error(group))}
    if not errors:
        return _without_labels(groups)
    rivals = [(group, effect) for group, base, effect in compared if base is None]
    if not rivals:
        task = groups[0].task
        found = ", ".join(f"{task.as_error(error.value):.1f}% under {name}" for name, error in errors.items())
        return f"No prediction differs from the unadapted model's, and {_subject(task)} is {found}."
    best, effect = min(rivals, key=lambda rival: rival[1].mean)
    rank = f", the best of {len(rivals)} methods against no adaptation," if len(rivals) > 1 else ""
    return f"{_harm(best, fallen)}{best.name}{rank} {_effect(best, effect)}."


def _harm(best: Group, fallen: dict[str, list[Fall]]) -> str:
    """The falls of the method that the sentence recommends, or else of the first that has any."""
    harmful = sorted((name for name, falls in fallen.items() if falls), key=lambda name: name != best.name)
    if not harmful:
        return ""
    first, *others = harmful
    under = f" under {first}" if len(fallen) > 1 else ""
    also = f" (and under {', '.join(others)} too)" if others else ""
    return f"{clearly_fell(best.task)}{under} {named(fallen[first], most=2)}{also}; overall, "


def _effect(group: Group, effect: Difference) -> str:
    task, subject = group.task, _subject(group.task)
    errors = mean_error(group, "source_error"), mean_error(group)
    before, after = (task.as_error(error.value) for error in errors if error)
    if effect.verdict == "no change":
        return f"left {subject} at {after:.1f}%"
    scores, (mean, low, high) = f"from {before:.1f}% to {after:.1f}%", effect.in_score(task)
    if low is None or high is None:
        return f"took {subject} {scores}, but under {FEWEST_IMAGES} pictures are too few to judge by"
    verb = f"made no clear difference to {subject}, which went"
    if effect.verdict in ("helped", "hurt"):
        verb = f"{'raised' if low > 0 else 'lowered'} {subject}"
    return f"{verb} {scores} ({mean:+.1f} points, 95% interval {low:+.1f} to {high:+.1f})"


def _subject(task: Task) -> str:
    return f"the {task.score_titles[task.main_score]}"


def _without_labels(groups: list[Group]) -> str:
    counts = {group.name: changes(group) for group in groups}
    shares = {name: 100 * changed / max(compared, 1) for name, (changed, compared) in counts.items()}
    if not any(shares.values()):
        return "These images have no labels, and adapting changed none of the predictions that were compared."
    changed = ", ".join(f"{share:.1f}% under {name}" for name, share in shares.items())
    cure = "fill in a run's review.csv, and give it as --labels"
    if not groups[0].task.one_label:
        cure = "label a few dozen pictures, and run `mixttt test` on them"
    return f"Without labels it is not known whether the changed predictions ({changed}) are better: {cure}."
