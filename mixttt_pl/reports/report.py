"""The report: one self-contained page, and its tables in Markdown, LaTeX and CSV."""

import base64
import io
import warnings
from dataclasses import dataclass, field
from pathlib import Path

from jinja2 import Environment, PackageLoader
from matplotlib.figure import Figure

from mixttt_pl.reports import comparison, drift, figures
from mixttt_pl.reports.folder import PAGE, write_files
from mixttt_pl.reports.groups import Group
from mixttt_pl.reports.mismatches import mismatches, repeated_seeds
from mixttt_pl.reports.tables import Table
from mixttt_pl.runs.diagnostics import Diagnostics, curve_figure, embedding_figure
from mixttt_pl.runs.run import DIAGNOSTICS
from mixttt_pl.text import markdown_text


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
        files = {
            PAGE: template.render(sections=sections, **vars(self)),
            "report.md": quoted + "\n".join(table.markdown() for table in tables),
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
    tables = {
        "differences": comparison.differences_table(groups, [group for group in groups if group.name in against]),
        "errors": comparison.errors_table(groups),
        "seeds": comparison.seeds_table(groups),
        "health": comparison.health_table(groups),
        "cost": comparison.cost_table(groups),
        "drift": drift.drift_table(diagnosed),
        "drift_differences": drift.mixing_table(groups, diagnosed),
    }
    tables = {name: table for name, table in tables.items() if table.rows}
    report = Report(tables, notes=mismatches(groups), remarks=repeated_seeds(groups), groups=groups)
    if "differences" in tables:
        figure = figures.differences_figure(tables["differences"])
        report.figures["differences"] = {"The differences with their intervals": figure}
    if "errors" in tables:
        report.figures["cost"] = {"Error against cost": figures.cost_figure(tables["cost"])}
    else:
        report.remarks.append("These images have no labels, so there are no errors to compare.")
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
