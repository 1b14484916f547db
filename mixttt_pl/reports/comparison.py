"""The report's tables of error and cost."""

from collections import Counter
from itertools import permutations
from statistics import fmean, stdev
from typing import Any

from mixttt_pl.data.corruptions.names import ALL, CLEAN
from mixttt_pl.evaluation.results import adapts
from mixttt_pl.evaluation.scoring import mean_of
from mixttt_pl.reports import paired
from mixttt_pl.reports.groups import Group, mean_over_shifts, scores_by_shift, without_clean
from mixttt_pl.reports.intervals import Difference
from mixttt_pl.reports.tables import Cell, Score, Table, capitalised, shift_name, with_best
from mixttt_pl.tasks.task import Task

UNADAPTED = "no adaptation"
Compared = list[tuple[Group, Group | None, Difference]]
"""Each method with what it is set against, where None is no adaptation."""


def compared_pairs(groups: list[Group], bases: list[Group], balanced: bool = False) -> Compared:
    """Each method against no adaptation, a mixed one against its base, and all against `bases`."""
    pairs: list[Any] = [(group, None) for group in groups if group.changes[0] or group.method["objective"]]
    pairs += [(one, base) for one, base in permutations(groups, 2) if base in bases or paired.is_base_of(base, one)]
    return [(group, base, found) for group, base in pairs if (found := paired.against(group, base, balanced))]


def differences_table(found: Compared, task: Task, balanced: bool = False) -> Table:
    rows: list[list[Cell]] = []
    for group, base, d in found:
        figures = *d.in_score(task), d.verdict, d.fixed, d.broken, d.pairs, d.images, d.seeds
        rows.append([group.name, base.name if base else UNADAPTED, *figures])
    header = ["method", "against", "difference", "95% from", "to", "verdict", "fixed", "broken", "pairs", "pictures"]
    header += ["seeds"]
    points = "error; below zero is better"
    if not task.one_label:
        points = f"{task.main_title}; above zero is better"
        header[6:8] = "fewer mistakes", "more mistakes"
    note = (
        f"Paired differences in points of {points}. The intervals resample pictures, each with all "
        "its shifts, and are widened by the spread between seeds. They do not cover the training of the model."
    )
    if balanced:
        note = "The same in points of balanced error, where each class has the same weight."
        return Table("Did it help, with equal weight for each class?", header, rows, note, digits=2)
    return Table("Did it help?", header, rows, note, digits=2)


def errors_table(groups: list[Group], score: str = "error") -> Table:
    """A column for each method, and before it the unadapted model's wherever that is not on show yet."""
    columns: list[tuple[str, dict[Any, Score]]] = []
    shown: list[tuple[str, dict[Any, Score]]] = []
    for group in groups:
        unadapted = _errors(group, f"source_{score}")
        if not any(weights == group.weights and _equal(unadapted, errors) for weights, errors in shown):
            shown.append((group.weights, unadapted))
            if unadapted and (group.method["average"] > 1 or adapts(group.method)):
                columns.append((f"{UNADAPTED} (as for {group.name})" if columns else UNADAPTED, unadapted))
        columns.append((group.name, _errors(group, score)))
    order = {name: place for place, name in enumerate((CLEAN, *ALL))}
    shifts = {shift for _, errors in columns for shift in errors if shift != "mean"}
    names: dict[Any, str] = {s: shift_name(*s) for s in sorted(shifts, key=lambda s: (order.get(s[0], -1), s))}
    names |= {"mean": "mean"} if len(shifts) > 1 else {}
    best, word = (min, "lowest") if score == "error" else (max, "highest")
    rows: list[list[Cell]] = [
        [name, *with_best([errors.get(key) for _, errors in columns], best)] for key, name in names.items()
    ]
    note = (
        f"In percent, ± the standard deviation between seeds where there are several. The {word} is bold. "
        "The mean is over the shifts, without clean."
    )
    title = f"{capitalised(groups[0].task.score_titles[score])} by shift"
    return Table(title, ["shift", *(name for name, _ in columns)], rows, note)


def seeds_table(groups: list[Group]) -> Table:
    """Empty unless some method ran under several seeds that made a difference."""
    errors = {group.name: group.by_seed() for group in groups}
    seeds = sorted({seed for by_seed in errors.values() for seed in by_seed})
    shown = [group for group in groups if errors[group.name]] if max(map(len, errors.values())) > 1 else []
    means = with_best([Score(fmean(errors[group.name].values())) for group in shown])
    rows: list[list[Cell]] = []
    for group, mean in zip(shown, means, strict=True):
        by_seed, whole = errors[group.name], paired.against_column(group, group, "label")  # Its own error.
        assert whole is not None
        bounds = [bound if bound is None else min(max(bound, 0.0), 100.0) for bound in (whole.low, whole.high)]
        rows.append([group.name, mean, _deviation(list(by_seed.values())), *bounds, *map(by_seed.get, seeds)])
    note = (
        "Mean error in percent, and its standard deviation between seeds. The interval covers both pictures and seeds. "
        "A seed that only repeated another's run is left empty."
    )
    header = ["method", "mean", "standard deviation", "95% from", "to", *(f"seed {seed}" for seed in seeds)]
    return Table("Error by seed", header, rows, note, digits=2)


def cost_table(groups: list[Group]) -> Table:
    models, task = _model_names(groups), groups[0].task
    scores = {"error": "error", "calibration_error": "calibration error"} if task.one_label else task.score_titles
    rows: list[list[Cell]] = []
    for group in groups:
        cells, first = group.distinct, group.runs[0].results
        total = mean_of([entry for cell in cells for entry in cell.entries])
        changed, compared = group.changes
        errors = [mean_over_shifts(cells, score) for score in scores]
        share = round(total.count * changed / compared) if task.one_label else 100 * changed / max(compared, 1)
        speed = total.images_per_second
        troubles = [total.resets, total.skipped_updates, total.unreadable_count]
        machine = f"{first.hardware['device']}, threads: {first.hardware['threads']}, {first.precision}"
        figures = [total.count, share, *errors, speed and 1000 / speed, *troubles]
        rows.append([group.name, *figures, machine, relative_cost(group), models[group.weights]])
    header = ["method", "images", "changed", *scores.values(), "ms an image", "resets", "skipped updates"]
    note = (
        f"Changed {'counts the' if task.one_label else 'is the percentage of'} predictions that adaptation altered; "
        "for a large run without labels it is estimated from a sample. The scores are in percent, and are means over "
        "all shifts, as in results.json. Time is one device's, spent adapting and predicting, with whatever else its "
        "machine was doing; plain inference was timed on the same batches, unless it saw only a sample."
    )
    title = "Calibration and cost" if task.one_label else "Cost"
    return Table(title, [*header, "unreadable", "ran on", "times inference", "model"], rows, note)


def health_table(groups: list[Group]) -> Table:
    """What each run could tell without labels, under its first seed."""
    rows: list[list[Cell]] = [
        [group.name, shift_name(*cell.shift), health["summary"]]
        for group in groups
        for cell in group.cells
        if cell.seed == group.cells[0].seed and (health := cell.entries[-1].health)
    ]
    note = "What each run said of itself. Only labels show whether adapting helped."
    return Table("Health, without labels", ["method", "shift", "health"], rows, note)


def relative_cost(group: Group) -> float | None:
    """The time of adapting and predicting, as a multiple of plain inference's."""
    timed = [entry for cell in group.cells for entry in cell.entries if entry.inference_seconds]
    return sum(e.seconds for e in timed) / sum(e.inference_seconds or 0 for e in timed) if timed else None


def mean_error(group: Group, score: str = "error") -> Score | None:
    mean = mean_over_shifts(without_clean(group.distinct), score)
    return None if mean is None else Score(mean, _deviation(list(group.by_seed(score).values())))


def _errors(group: Group, score: str) -> dict[Any, Score]:
    by_shift = scores_by_shift(group.distinct, score)
    errors: dict[Any, Score] = {shift: Score(fmean(values), _deviation(values)) for shift, values in by_shift.items()}
    mean = mean_error(group, score)
    return errors | ({"mean": mean} if mean else {})


def _equal(first: dict[Any, Score], second: dict[Any, Score]) -> bool:
    return first.keys() == second.keys() and all(abs(first[key].value - second[key].value) < 1e-9 for key in first)


def _deviation(values: list[float]) -> float | None:
    return stdev(values) if len(values) > 1 else None


def _model_names(groups: list[Group]) -> dict[str, str]:
    """For each fingerprint of weights, the end of its checkpoint's name, with the fingerprint if that is shared."""
    names = {g.weights: "/".join(str(g.runs[0].results.weights.checkpoint).split("/")[-2:]) for g in groups}
    uses = Counter(names.values())
    return {weights: name if uses[name] == 1 else f"{name} ({weights[:8]})" for weights, name in names.items()}
