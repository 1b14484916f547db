"""Scores by class, and the classes that clearly fell: by recall, or for tasks such as segmentation by tallies."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import stats

from mixttt_pl.data.classes import some
from mixttt_pl.reports.groups import Group, ShiftKey, without_clean
from mixttt_pl.reports.paired import pictures_of, resampled
from mixttt_pl.reports.resampled import resampled_difference
from mixttt_pl.reports.tables import Table, capitalised, shift_name
from mixttt_pl.tasks.metrics import balanced_scores, known_mean, recalls
from mixttt_pl.tasks.task import Task

FALSE_ALARMS = 0.05
SHOWN_ROWS = 20

LEAST_FALL, FEWEST_PICTURES = 1.0, 5


@dataclass(frozen=True)
class Fall:
    label: int
    name: str
    before: float
    after: float
    shift: str | None
    """None for all shifts together."""


def clear_falls(fixed: np.ndarray, broken: np.ndarray) -> np.ndarray:
    """Which of several counts show more broken than fixed, with at most a 5% chance of any false alarm among them.

    McNemar's exact test, one-sided, with Bonferroni's correction. Counts too small ever to pass raise no false alarm,
    and so do not dilute the others.
    """
    changed = fixed + broken
    tests = max(1, int(np.count_nonzero(0.5**changed <= FALSE_ALARMS)))
    return stats.binom.cdf(fixed, changed, 0.5) <= FALSE_ALARMS / tests


def falls(group: Group) -> list[Fall]:
    """Each class's clear fall over all shifts, or else its largest in one of them. The largest come first."""
    found = _recall_falls(group) if group.task.one_label else _tallied_falls(group)
    by_class: dict[int, Fall] = {}
    for fall in sorted(found, key=lambda fall: (fall.shift is not None, fall.after - fall.before)):
        by_class.setdefault(fall.label, fall)
    return sorted(by_class.values(), key=lambda fall: fall.after - fall.before)


def named_falls(task: Task, fallen: list[Fall], most: int, under: str = "") -> str:
    """As in "Recall clearly fell for 'crack' from 58.5% to 42.5%, and for 2 more classes"."""
    named = [
        f"for {fall.name!r} from {fall.before:.1f}% to {fall.after:.1f}%" + (f" in {fall.shift}" if fall.shift else "")
        for fall in fallen[:most]
    ]
    if (more := len(fallen) - most) > 0:
        named.append(f"and for {more} more {'class' if more == 1 else 'classes'}")
    return f"{capitalised(next(iter(task.class_titles.values())))} clearly fell{under} {', '.join(named)}"


def class_table(groups: list[Group], fallen: dict[Group, list[Fall]]) -> Table:
    task, rows = groups[0].task, list[list]()
    for group in groups:
        marks = {fall.label: f"in {fall.shift}" if fall.shift else "yes" for fall in fallen[group]}
        for label, *figures in _recall_figures(group) if task.one_label else _tallied_figures(group):
            rows.append([group.name, group.classes[label], *figures, marks.get(label, "")])
    rows.sort(key=lambda row: (not row[-1], row[5]))
    if task.one_label:
        header = ["method", "class", "images", "unadapted", "recall", "change", "fixed", "broken", "clearly fell"]
        note = (
            "The percent of a class's images that were found, over all shifts and seeds, with the largest falls first. "
            "A fall is clear if McNemar's exact test finds it, with a 5% chance of any false alarm among a method's "
            "classes and shifts."
        )
        return Table("Recall by class", header, rows, note, limit=SHOWN_ROWS)
    title, *others = task.class_titles.values()
    header = ["method", "class", "pictures", "unadapted", title, "change", "95% from", "to"]
    header += [heading for other in others for heading in (f"unadapted {other}", other)]
    note = (
        "In percent, as means over the shifts without clean, with the largest falls first. Pictures are those that "
        "hold the class. A fall is clear if it is of a point or more, with a 5% chance of any false alarm among a "
        "method's classes and shifts."
    )
    clean_apart = any(without_clean(group.cells) != group.cells for group in groups)
    title = f"{capitalised(title)} by class" + (", without clean" if clean_apart else "")
    return Table(title, [*header, "clearly fell"], rows, note, limit=2 * SHOWN_ROWS)


def balanced_table(groups: list[Group]) -> Table:
    rows: list[list] = []
    for group in groups:
        by_shift: dict[tuple[str, int], list[list[float | None]]] = {}
        for cell in group.distinct:
            if by_class := recalls(group.rows[cell.rows]):
                scores = [*balanced_scores(by_class).values(), cell.score("source_auroc"), cell.score("auroc")]
                by_shift.setdefault(cell.shift, []).append(scores)
        if by_shift:
            means = np.mean([np.array(seeds, float).mean(0) for seeds in by_shift.values()], 0)
            rows.append([group.name, *(None if np.isnan(mean) else float(mean) for mean in means)])
    header = ["method", "unadapted balanced error", "balanced error", "error of the commonest class"]
    header += ["unadapted AUROC", "AUROC"] if any(row[-1] is not None for row in rows) else []
    note = (
        "In percent, and means over all shifts. Balanced error gives each class the same weight. Beside it is the "
        "plain error of always answering the commonest class: a model above that is of no use."
    )
    return Table("Balanced error", header, [row[: len(header)] for row in rows], note)


def shifts_table(groups: list[Group]) -> Table:
    """Empty for one shift, where it would repeat the table of differences."""
    task, rows = groups[0].task, list[list]()
    for group in groups:
        found = resampled(group, None)
        for shift in found.shifts if found and len(found.shifts) > 1 else ():
            if found and (change := resampled_difference(found, shift)):
                scores = found.scores([shift])[:, 0].tolist()
                figures = *scores, *change.in_score(task), change.verdict, change.images
                rows.append([group.name, shift_name(*shift), *figures])
    header = ["method", "shift", "unadapted", task.main_title, "difference", "95% from", "to", "verdict", "pictures"]
    note = f"Against no adaptation, in points of {task.main_title}."
    return Table("Did it help in each shift?", header, rows, note, digits=2)


def left_out(groups: list[Group]) -> list[str]:
    """A sentence on the classes that some mean goes without."""
    task, names = groups[0].task, dict[str, None]()
    key, entries = next(iter(task.class_titles)), [e for group in groups for cell in group.cells for e in cell.entries]
    for entry in (entry for entry in entries if entry.by_class):
        scored = {own["name"] for own in entry.by_class if own[key] is not None}
        names |= dict.fromkeys(name for name in groups[0].classes if name not in scored)
    where = " of one shift or more" if len(entries) > 1 else ""
    return [f"Left out of the means{where}, since {task.unscored}: {some(list(names))}."] if names else []


def _recall_figures(group: Group) -> Iterator[tuple]:
    for own in recalls(group.labelled_rows()):
        yield own.label, own.count, own.unadapted, own.adapted, own.adapted - own.unadapted, own.fixed, own.broken


def _recall_falls(group: Group) -> list[Fall]:
    """Each class whose recall clearly fell, over all shifts or in one of them."""
    shifts = dict.fromkeys(cell.shift for cell in group.distinct)
    parts: dict[str | None, np.ndarray] = {None: group.labelled_rows()}
    parts |= {shift_name(*shift): group.labelled_rows(shift) for shift in shifts if len(shifts) > 1}
    clear = clear_falls(*np.concatenate([_changed_pictures(rows, len(group.classes)) for rows in parts.values()], 1))
    return [
        Fall(recall.label, group.classes[recall.label], recall.unadapted, recall.adapted, shift)
        for (shift, rows), fell in zip(parts.items(), clear.reshape(len(parts), -1), strict=True)
        for recall in (recalls(rows) if fell.any() else ())
        if fell[recall.label] and recall.adapted < recall.unadapted
    ]


def _changed_pictures(rows: np.ndarray, classes: int) -> np.ndarray:
    """Fixed and broken pictures, as 2 x classes. A picture that was seen several times counts once."""
    gain = (rows["prediction"] == rows["label"]).astype(int) - (rows["source_prediction"] == rows["label"])
    pictures, picture_of = np.unique(pictures_of(rows) * classes + rows["label"], return_inverse=True)
    balance = np.bincount(picture_of, gain)
    return np.stack([np.bincount(pictures[side] % classes, minlength=classes) for side in (balance > 0, balance < 0)])


def _tallied_figures(group: Group) -> Iterator[tuple]:
    found, others = resampled(group, None), list(group.task.class_titles)[1:]
    recorded = [own for cell in without_clean(group.distinct) for entry in cell.entries for own in entry.by_class]
    for label, name in enumerate(group.classes):
        if found and (change := resampled_difference(found, label=label)):
            figures = [change.images, *found.scores(found.averaged, label)[:, 0].tolist(), *change.in_score(group.task)]
            for key in (model + other for other in others for model in ("source_", "")):
                figures.append(known_mean(own[key] for own in recorded if own["name"] == name))
            yield label, *figures


def _tallied_falls(group: Group) -> list[Fall]:
    """Each class whose score fell by a point or more, and by more than the choice of pictures explains.

    A one-sided t test on the spread of the resamples, with Bonferroni's correction over the classes and shifts.
    """
    if (found := resampled(group, None)) is None:
        return []
    parts: dict[str | None, list[ShiftKey]] = {None: found.averaged}
    parts |= {shift_name(*shift): [shift] for shift in found.shifts if len(found.shifts) > 1}
    tested = []
    for where, shifts in parts.items():
        mine = found.within(shifts)
        for label, present in enumerate(found.rows["label"][mine].T > 0):
            if (pictures := len(set(found.picture_of[mine][present]))) >= FEWEST_PICTURES:
                before, after = found.scores(shifts, label)
                tested.append((Fall(label, group.classes[label], before[0], after[0], where), before - after, pictures))
    return [
        fall
        for fall, losses, pictures in tested
        if losses[0] >= LEAST_FALL
        and losses[0] > stats.t.isf(FALSE_ALARMS / len(tested), pictures - 1) * np.nanstd(losses[1:])
    ]
