"""What is printed of a run that has just ended."""

import shlex
from dataclasses import replace
from pathlib import Path
from typing import Any

from mixttt_pl.common.text import printable
from mixttt_pl.data.classes import some
from mixttt_pl.evaluation.results import read_run
from mixttt_pl.evaluation.review import REVIEW
from mixttt_pl.reports import classes
from mixttt_pl.reports.groups import Group
from mixttt_pl.reports.tables import run_table

BALANCED = {
    "source_balanced_error": "unadapted\nbalanced",
    "balanced_error": "balanced\nerror",
    "majority_error": "error of the\ncommonest class",
    "source_auroc": "unadapted\nAUROC",
    "auroc": "AUROC",
}
PRINTED_CLASSES = 10


def print_run(results: dict[str, Any], folder: Path) -> None:
    """The classes whose recall clearly fell, then the scores, and for `predict` how to learn its effect."""
    if results["mean"]["error"] is None:
        run_table(results).print()
        if "changed" in results["mean"]:
            print(printable(_invitation(results, folder)))
        return
    group = Group(results["name"], [read_run(folder)])
    if fallen := classes.falls(group):
        print(printable(f"Recall clearly fell {classes.named(fallen)}."), end="\n\n")
    run_table(results).print()
    if results["mean"].get("balanced_error") is not None:
        replace(run_table(results, BALANCED), title="Balanced error").print()
    recall = classes.recall_table([group], {group.name: fallen})
    replace(recall, header=recall.header[1:], rows=[row[1:] for row in recall.rows], limit=PRINTED_CLASSES).print()


def _invitation(results: dict[str, Any], folder: Path) -> str:
    count, compared, changed = (results["mean"][key] for key in ("count", "compared", "changed"))
    sampled = f" sampled from {count:,}" if compared < count else ""
    found = f"Adapting changed {changed:,} of {compared:,} predictions{sampled}."
    if not changed:
        return found
    command = shlex.join(["mixttt", "report", str(folder), "--labels", str(folder / REVIEW)])
    return (
        f"{found} To learn whether for the better, type the class of each picture in {folder / REVIEW} "
        f"({some(results['classes'])}), and run: {command}"
    )
