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
from mixttt_pl.evaluation.diagnostics import curve_figure, embedding_figure
from mixttt_pl.reports import classes, comparison, drift
from mixttt_pl.reports.classes import Fall
from mixttt_pl.reports.comparison import Compared, mean_error
from mixttt_pl.reports.figures import cost_figure, differences_figure
from mixttt_pl.reports.groups import Group
from mixttt_pl.reports.intervals import FEWEST_IMAGES, Difference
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
    compared = comparison.compared_pairs(groups, bases)
    fallen = {group: classes.falls(group) for group in groups}
    tables = {"differences": comparison.differences_table(compared, task)}
    drawn, remarks = {}, repeated_seeds(groups)
    if task.one_label:
        balanced = comparison.compared_pairs(groups, bases, balanced=True)
        tables["balanced_differences"] = comparison.differences_table(balanced, task, balanced=True)
        tables["errors"] = comparison.errors_table(groups)
        tables["balanced"] = classes.balanced_table(groups)
        tables["recall"] = classes.class_table(groups, fallen)
        tables["seeds"] = comparison.seeds_table(groups)
        drawn["recall"] = {
            f"The confusion matrix of {group.name}": confusion_figure(rows, group.classes, group.name)
            for group in groups
            if len(rows := group.labelled_rows())
        }
    else:
        adapting = [group for group in groups if group.changes[0]] or groups
        tables["shifts"] = classes.shifts_table(adapting)
        tables |= {score: comparison.errors_table(groups, score) for score in task.score_titles}
        tables["classes"] = classes.class_table(adapting, fallen)
        remarks += classes.left_out(groups)
    tables |= {"health": comparison.health_table(groups), "cost": comparison.cost_table(groups)}
    if len(compared) > 1:
        figure = differences_figure(tables["differences"], task.main_title)
        drawn["differences"] = {"The differences with their intervals": figure}
    if costs := cost_figure(tables["cost"], task.main_title):
        drawn["cost"] = {f"The {task.main_title} against cost": costs}
    if diagnosed := drift.diagnostics_of(groups):
        tables |= {"drift": drift.drift_table(diagnosed), "drift_differences": drift.mixing_table(groups, diagnosed)}
        drawn["drift"] = {
            "Error and drift by step": curve_figure(diagnosed),
            "t-SNE of the features, coloured by true class": embedding_figure(diagnosed),
        }
    tables = {name: table for name, table in tables.items() if table.rows}
    return Report(tables, drawn, mismatches(groups), remarks, groups, answer=_answer(groups, compared, fallen))


def _png(figure: Figure) -> str:
    file = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The tables show such a name in full.
        figure.savefig(file, format="png", dpi=110)
    return base64.b64encode(file.getvalue()).decode()


def _answer(groups: list[Group], compared: Compared, fallen: dict[Group, list[Fall]]) -> str:
    """Harm to a class comes first, and then the method with the largest gain."""
    task = groups[0].task
    if not (errors := {group.name: error for group in groups if (error := mean_error(group))}):
        return _without_labels(groups)
    if not (rivals := [(group, effect) for group, base, effect in compared if base is None]):
        found = ", ".join(f"{task.as_error(error.value):.1f}% under {name}" for name, error in errors.items())
        return f"No prediction differs from the unadapted model's, and the {task.main_title} is {found}."
    best, effect = min(rivals, key=lambda rival: rival[1].mean)
    rank = f", the best of {len(rivals)} methods against no adaptation," if len(rivals) > 1 else ""
    gain = f"{best.name}{rank} {_effect(best, effect)}."
    # The falls that it names are those of the method that it recommends, or else of the first that has any.
    if not (harmful := sorted((group for group in groups if fallen[group]), key=lambda group: group is not best)):
        return gain
    first, *others = harmful
    under = f" under {first.name}" if len(groups) > 1 else ""
    also = f" (and under {', '.join(group.name for group in others)} too)" if others else ""
    return f"{classes.named_falls(task, fallen[first], 2, under)}{also}; overall, {gain}"


def _effect(group: Group, effect: Difference) -> str:
    task, subject = group.task, f"the {group.task.main_title}"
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


def _without_labels(groups: list[Group]) -> str:
    shares = {group.name: 100 * group.changes[0] / max(group.changes[1], 1) for group in groups}
    if not any(shares.values()):
        return "These images have no labels, and adapting changed none of the predictions that were compared."
    changed = ", ".join(f"{share:.1f}% under {name}" for name, share in shares.items())
    cure = "fill in a run's review.csv, and give it as --labels"
    if not groups[0].task.one_label:
        cure = "label a few dozen pictures, and run `mixttt test` on them"
    return f"Without labels it is not known whether the changed predictions ({changed}) are better: {cure}."
