"""The tables of the tasks that are scored on tallies, such as segmentation: by shift and by class."""

from statistics import fmean

import numpy as np
from scipy import stats

from mixttt_pl.data.classes import some
from mixttt_pl.reports.classes import FALSE_ALARMS, SHOWN_ROWS, Fall, one_a_class
from mixttt_pl.reports.groups import Group, ShiftKey, without_clean
from mixttt_pl.reports.paired import resampled, resampled_difference
from mixttt_pl.reports.tables import Cell, Table, capitalised, shift_name

LEAST_FALL, FEWEST_PICTURES = 1.0, 5


def falls(group: Group) -> list[Fall]:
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
    return one_a_class(
        [
            fall
            for fall, losses, pictures in tested
            if losses[0] >= LEAST_FALL
            and losses[0] > stats.t.isf(FALSE_ALARMS / len(tested), pictures - 1) * np.nanstd(losses[1:])
        ]
    )


def shifts_table(groups: list[Group]) -> Table:
    """Empty for one shift, where it would repeat the table of differences."""
    task, rows = groups[0].task, list[list[Cell]]()
    for group in groups:
        found = resampled(group, None)
        for shift in found.shifts if found and len(found.shifts) > 1 else ():
            if found and (change := resampled_difference(found, shift)):
                scores = found.scores([shift])[:, 0].tolist()
                rows.append(
                    [group.name, shift_name(*shift), *scores, *change.in_score(task), change.verdict, change.images]
                )
    title = task.score_titles[task.main_score]
    header = ["method", "shift", "unadapted", title, "difference", "95% from", "to", "verdict", "pictures"]
    return Table("Did it help in each shift?", header, rows, f"Against no adaptation, in points of {title}.", 2)


def class_table(groups: list[Group], fallen: dict[str, list[Fall]]) -> Table:
    """`fallen` holds each group's falls, by its name."""
    task, rows = groups[0].task, list[list]()
    (_, title), *others = task.class_titles.items()
    for group in groups:
        found = resampled(group, None)
        fell = {fall.label: f"in {fall.shift}" if fall.shift else "yes" for fall in fallen[group.name]}
        for label, name in enumerate(group.classes):
            if found and (change := resampled_difference(found, label=label)):
                scores = found.scores(found.averaged, label)[:, 0].tolist()
                further = [_mean_of(group, name, model + key) for key, _ in others for model in ("source_", "")]
                rows.append(
                    [group.name, name, change.images, *scores, *change.in_score(task), *further, fell.get(label, "")]
                )
    rows.sort(key=lambda row: (not row[-1], row[5]))
    header = ["method", "class", "pictures", "unadapted", title, "change", "95% from", "to"]
    header += [heading for _, own in others for heading in (f"unadapted {own}", own)]
    note = (
        "In percent, as means over the shifts without clean, with the largest falls first. Pictures are those that "
        "hold the class. A fall is clear if it is of a point or more, with a 5% chance of any false alarm among a "
        "method's classes and shifts."
    )
    return Table(f"{capitalised(title)} by class", [*header, "clearly fell"], rows, note, limit=2 * SHOWN_ROWS)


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
