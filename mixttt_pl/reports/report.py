"""Writes the report: one self-contained page, and its tables in Markdown, LaTeX and CSV."""

import base64
import io
import warnings
from pathlib import Path

from jinja2 import Environment, PackageLoader
from matplotlib.figure import Figure

from mixttt_pl.files import write_text
from mixttt_pl.reports import comparison, drift, figures
from mixttt_pl.reports.groups import Group, mismatches
from mixttt_pl.reports.tables import Table
from mixttt_pl.runs.diagnostics import Diagnostics, curve_figure, embedding_figure
from mixttt_pl.runs.run import DIAGNOSTICS
from mixttt_pl.text import markdown_text

PAGE = "report.html"


def write_report(groups: list[Group], out: Path, against: list[str]) -> dict[str, Table]:
    """Also compares every method with those named in `against`. Gives the tables that have rows, by file name."""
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
        "cost": comparison.cost_table(groups),
        "drift": drift.drift_table(diagnosed),
        "drift_differences": drift.mixing_table(groups, diagnosed),
    }
    empty = [name for name, table in tables.items() if not table.rows]
    tables = {name: table for name, table in tables.items() if table.rows}
    pictures: dict[str, dict[str, Figure]] = {name: {} for name in tables}
    if "differences" in tables:
        pictures["differences"]["The differences with their intervals"] = figures.differences_figure(
            tables["differences"]
        )
    if "errors" in tables:
        pictures["cost"]["Error against cost"] = figures.cost_figure(tables["cost"])
    if diagnosed:
        pictures["drift"]["Error and drift by step"] = curve_figure(diagnosed)
        pictures["drift"]["t-SNE of the features, coloured by true class"] = embedding_figure(diagnosed)
    notes = mismatches(groups)
    template = Environment(loader=PackageLoader("mixttt_pl.reports", "."), autoescape=True).get_template("report.jinja")
    sections = [(table, {what: _png(f) for what, f in pictures[name].items()}) for name, table in tables.items()]
    write_text(out / PAGE, template.render(sections=sections, notes=notes, groups=groups, labelled="errors" in tables))
    flagged = "".join(f"> {markdown_text(note)}\n\n" for note in notes)
    write_text(out / "report.md", flagged + "\n".join(table.markdown() for table in tables.values()))
    write_text(out / "report.tex", "\n".join(table.latex() for table in tables.values()))
    for name, table in tables.items():
        write_text(out / f"{name}.csv", table.csv())
    for name in empty:  # An earlier report's table would pass for this one's.
        (out / f"{name}.csv").unlink(missing_ok=True)
    return tables


def _png(figure: Figure) -> str:
    file = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The tables show such a name in full.
        figure.savefig(file, format="png", dpi=110)
    return base64.b64encode(file.getvalue()).decode()
