"""What is printed of a run that has just ended."""

import shlex
from dataclasses import replace
from pathlib import Path

from mixttt_pl.common.text import printable, say
from mixttt_pl.data.classes import some
from mixttt_pl.evaluation.results import Measures, Results, read_run
from mixttt_pl.evaluation.review import REVIEW
from mixttt_pl.reports.groups import Group
from mixttt_pl.reports.tables import Table, shift_name
from mixttt_pl.storage.run_files import RESULTS
from mixttt_pl.tasks.outputs import task_named

BALANCED = {"balanced_error": "balanced error", "majority_error": "error of the commonest class", "auroc": "AUROC"}
TROUBLES = {
    "unreadable_count": "unreadable images were left out",
    "skipped_updates": "updates were not finite, and were skipped",
    "fallbacks": "images got the source model's prediction, since the adapted one was not finite",
    "resets": "returns to the source weights",
}
PRINTED_CLASSES = 10


def print_run(results: Results, folder: Path) -> None:
    """The classes that clearly fell, the scores and the health; and without labels, how to learn the effect."""
    task = task_named(results.task)
    scores = _run_table(results, f"{results.name}, {results.precision}", task.score_titles, with_cost=True)
    if labelled := results.mean.scores[task.main_score] is not None:
        _print_by_class(Group(results.name, [read_run(folder)]), scores)
    else:
        scores.print()
    lines = [results.plan]
    healths = [(shift_name(s.name, s.severity, s.visit), s.health) for s in results.shifts]
    lines += [f"Health of {name}: {health['summary']}" for name, health in healths if health]
    counts = {trouble: getattr(results.mean, key) for key, trouble in TROUBLES.items()}
    lines += [f"{count} {trouble}: see {RESULTS}." for trouble, count in counts.items() if count]
    lines += [None if labelled else _invitation(results, folder), f"The results are in {folder}."]
    print(*(printable(line) for line in lines if line), sep="\n")


def _print_by_class(group: Group, scores: Table) -> None:
    from mixttt_pl.reports import classes  # SciPy's statistics are slow to import.

    task = group.task
    if fallen := classes.falls(group):
        print(printable(f"{classes.named_falls(task, fallen, most=3)}."), end="\n\n")
    scores.print()
    if task.one_label:
        _run_table(group.runs[0].results, "Balanced error", BALANCED).print()
    table = classes.class_table([group], {group: fallen})
    replace(table, header=table.header[1:], rows=[row[1:] for row in table.rows], limit=PRINTED_CLASSES).print()
    for sentence in [] if task.one_label else classes.left_out([group]):
        say(sentence)


def _run_table(results: Results, title: str, scores: dict[str, str], with_cost: bool = False) -> Table:
    """Each of the `scores` that the run has, after the unadapted model's."""
    columns: dict[str, str] = {}
    for key, heading in scores.items():
        columns |= {f"source_{key}": f"unadapted {heading}", key: heading}
    columns = {"count": "images", **columns, "images_per_second": "images/s"} if with_cost else columns
    columns = {key: heading for key, heading in columns.items() if results.mean.plain().get(key) is not None}
    named: list[tuple[str, Measures]] = [(shift_name(s.name, s.severity, s.visit), s) for s in results.shifts]
    named += [("mean", results.mean)] if len(named) > 1 else []
    return Table(title, ["shift", *columns.values()], [[name, *map(own.plain().get, columns)] for name, own in named])


def _invitation(results: Results, folder: Path) -> str:
    count, compared, changed = results.mean.count, results.mean.compared, results.mean.changed
    if (share := results.mean.scores.get("changed_percent")) is not None:
        return f"Adapting changed {share:.1f}% of the predictions for {compared:,} of {count:,} pictures."
    sampled = f" sampled from {count:,}" if compared < count else ""
    found = f"Adapting changed {changed:,} of {compared:,} predictions{sampled}."
    if not (changed and (folder / REVIEW).exists()):
        return found
    command = shlex.join(["mixttt", "report", str(folder), "--labels", str(folder / REVIEW)])
    return (
        f"{found} To learn whether for the better, type the class of each picture in {folder / REVIEW} "
        f"({some(results.classes)}), and run: {command}"
    )
