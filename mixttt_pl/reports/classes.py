"""Scores by class, and the classes that clearly fell: by recall, or for tasks such as segmentation by tallies."""

from dataclasses import dataclass
from statistics import fmean

import numpy as np
from scipy import stats

from mixttt_pl.data.classes import some
from mixttt_pl.data.images import UNLABELLED
from mixttt_pl.reports.groups import Cell, Group, ShiftKey, without_clean
from mixttt_pl.reports.paired import pictures_of, resampled, resampled_difference
from mixttt_pl.reports.tables import Table, capitalised, shift_name
from mixttt_pl.tasks.metrics import Recall, balanced_scores, recalls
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

    def __str__(self) -> str:
        where = f" in {self.shift}" if self.shift else ""
        return f"{self.name!r} from {self.before:.1f}% to {self.after:.1f}%{where}"


def clear_falls(fixed: np.ndarray, broken: np.ndarray) -> np.ndarray:
    """Which of several counts show more broken than fixed, with at most a 5% chance of any false alarm among them.

    McNemar's exact test, one-sided, with Bonferroni's correction. Counts too small ever to pass raise no false alarm,
    and so do not dilute the others.
    """
    changed = fixed + broken
    tests = max(1, int(np.count_nonzero(0.5**changed <= FALSE_ALARMS)))
    return stats.binom.cdf(fixed, changed, 0.5) <= FALSE_ALARMS / tests


def falls(group: Group) -> list[Fall]:
    """The classes whose score clearly fell. The largest falls come first."""
    return one_a_class(_recall_falls(group) if group.task.one_label else _tallied_falls(group))


def class_table(groups: list[Group], fallen: dict[str, list[Fall]]) -> Table:
    """`fallen` holds each group's falls, by its name."""
    marks = {name: {f.label: f"in {f.shift}" if f.shift else "yes" for f in own} for name, own in fallen.items()}
    return (_recall_table if groups[0].task.one_label else _tallied_table)(groups, marks)


def _recall_falls(group: Group) -> list[Fall]:
    """Each class whose recall clearly fell, over all shifts or else in one of them."""
    shifts = dict.fromkeys(cell.shift for cell in group.distinct)
    parts: dict[str | None, np.ndarray] = {None: labelled_rows(group)}
    for shift in shifts if len(shifts) > 1 else ():
        parts[shift_name(*shift)] = labelled_rows(group, [cell for cell in group.distinct if cell.shift == shift])
    clear = clear_falls(*np.concatenate([_changed_pictures(rows, len(group.classes)) for rows in parts.values()], 1))
    return [
        Fall(recall.label, group.classes[recall.label], recall.unadapted, recall.adapted, shift)
        for (shift, rows), fell in zip(parts.items(), clear.reshape(len(parts), -1), strict=True)
        for recall in (_recalls(rows) if fell.any() else ())
        if fell[recall.label] and _change(recall) < 0
    ]


def one_a_class(found: list[Fall]) -> list[Fall]:
    """A class's fall over all shifts, or else its largest. The largest come first."""
    by_class: dict[int, Fall] = {}
    for fall in sorted(found, key=lambda fall: (fall.shift is not None, fall.after - fall.before)):
        by_class.setdefault(fall.label, fall)
    return sorted(by_class.values(), key=lambda fall: fall.after - fall.before)


def named(fallen: list[Fall], most: int = 3) -> str:
    """As in "'crack' from 58.5% to 42.5%, and for 2 more classes"."""
    more = len(fallen) - most
    rest = [f"and for {more} more {'class' if more == 1 else 'classes'}"] if more > 0 else []
    return ", ".join([*(f"for {fall}" for fall in fallen[:most]), *rest])


def clearly_fell(task: Task) -> str:
    return f"{capitalised(next(iter(task.class_titles.values())))} clearly fell"


def labelled_rows(group: Group, cells: list[Cell] | None = None) -> np.ndarray:
    rows = group.rows[np.concatenate([cell.rows for cell in cells or group.distinct])]
    return rows[rows["label"] != UNLABELLED]


def _recall_table(groups: list[Group], marks: dict[str, dict[int, str]]) -> Table:
    rows: list[list] = []
    for group in groups:
        for own in _recalls(labelled_rows(group)):
            figures = own.count, own.unadapted, own.adapted, _change(own), own.fixed, own.broken
            rows.append([group.name, group.classes[own.label], *figures, marks[group.name].get(own.label, "")])
    rows.sort(key=lambda row: (not row[-1], row[5]))
    header = ["method", "class", "images", "unadapted", "recall", "change", "fixed", "broken", "clearly fell"]
    note = (
        "The percent of a class's images that were found, over all shifts and seeds, with the largest falls first. "
        "A fall is clear if McNemar's exact test finds it, with a 5% chance of any false alarm among a method's "
        "classes and shifts."
    )
    return Table("Recall by class", header, rows, note, limit=SHOWN_ROWS)


def balanced_table(groups: list[Group]) -> Table:
    rows: list[list] = []
    for group in groups:
        by_shift: dict[tuple[str, int], list[list[float | None]]] = {}
        for cell in group.distinct:
            if by_class := _recalls(group.rows[cell.rows]):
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


def _recalls(rows: np.ndarray) -> list[Recall]:
    return recalls(rows["label"], rows["source_prediction"], rows["prediction"])


def _change(recall: Recall) -> float:
    return recall.adapted - recall.unadapted


def _changed_pictures(rows: np.ndarray, classes: int) -> np.ndarray:
    """Fixed and broken pictures, as 2 x classes. A picture that was seen several times counts once."""
    gain = (rows["prediction"] == rows["label"]).astype(int) - (rows["source_prediction"] == rows["label"])
    pictures, picture_of = np.unique(pictures_of(rows) * classes + rows["label"], return_inverse=True)
    balance = np.bincount(picture_of, gain)
    return np.stack([np.bincount(pictures[side] % classes, minlength=classes) for side in (balance > 0, balance < 0)])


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
    title = task.score_titles[task.main_score]
    header = ["method", "shift", "unadapted", title, "difference", "95% from", "to", "verdict", "pictures"]
    return Table("Did it help in each shift?", header, rows, f"Against no adaptation, in points of {title}.", 2)


def _tallied_table(groups: list[Group], marks: dict[str, dict[int, str]]) -> Table:
    task, rows = groups[0].task, list[list]()
    (_, title), *others = task.class_titles.items()
    for group in groups:
        found = resampled(group, None)
        for label, name in enumerate(group.classes):
            if found and (change := resampled_difference(found, label=label)):
                scores = found.scores(found.averaged, label)[:, 0].tolist()
                further = [_mean_of(group, name, model + key) for key, _ in others for model in ("source_", "")]
                figures = change.images, *scores, *change.in_score(task), *further
                rows.append([group.name, name, *figures, marks[group.name].get(label, "")])
    rows.sort(key=lambda row: (not row[-1], row[5]))
    header = ["method", "class", "pictures", "unadapted", title, "change", "95% from", "to"]
    header += [heading for _, own in others for heading in (f"unadapted {own}", own)]
    note = (
        "In percent, as means over the shifts without clean, with the largest falls first. Pictures are those that "
        "hold the class. A fall is clear if it is of a point or more, with a 5% chance of any false alarm among a "
        "method's classes and shifts."
    )
    clean_apart = any(without_clean(group.cells) != group.cells for group in groups)
    title = f"{capitalised(title)} by class" + (", without clean" if clean_apart else "")
    return Table(title, [*header, "clearly fell"], rows, note, limit=2 * SHOWN_ROWS)


def left_out(groups: list[Group]) -> list[str]:
    """A sentence on the classes that some mean goes without."""
    task, names = groups[0].task, dict[str, None]()
    key, entries = next(iter(task.class_titles)), [e for group in groups for cell in group.cells for e in cell.entries]
    for entry in (entry for entry in entries if entry.by_class):
        scored = {own["name"] for own in entry.by_class if own[key] is not None}
        names |= dict.fromkeys(name for name in groups[0].classes if name not in scored)
    where = " of one shift or more" if len(entries) > 1 else ""
    return [f"Left out of the means{where}, since {task.unscored}: {some(list(names))}."] if names else []


def _mean_of(group: Group, name: str, key: str) -> float | None:
    entries = [entry for cell in without_clean(group.distinct) for entry in cell.entries]
    values = [own[key] for entry in entries for own in entry.by_class if own["name"] == name and own[key] is not None]
    return fmean(values) if values else None
