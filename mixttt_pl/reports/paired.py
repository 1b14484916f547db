"""Pairs a group's rows with those of its base, or of its unadapted model, and gives their difference."""

from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache

import numpy as np

from mixttt_pl.data.corruptions.names import ALL, CLEAN
from mixttt_pl.reports.groups import Group
from mixttt_pl.reports.intervals import Difference, difference
from mixttt_pl.reports.resampled import Pairs, Resampled, resampled_difference


def against(group: Group, base: Group | None = None, balanced: bool = False) -> Difference | None:
    """Without a base, against no adaptation. `balanced`: each of a shift's classes counts the same."""
    if not group.task.one_label:
        return resampled_difference(resampled(group, base))
    return against_column(group, base or group, "prediction" if base else "source_prediction", balanced)


@lru_cache(maxsize=32)
def resampled(group: Group, base: Group | None) -> Resampled | None:
    """A group's tallies against another's, or against its unadapted model's. None if they share no labelled image."""
    seeds = pairs_by_seed(group, base or group, with_clean=True)
    return Resampled(group, base, seeds) if seeds else None


def pictures_of(rows: np.ndarray) -> np.ndarray:
    """A number for each row's picture. Corruptions are copies of the same pictures, and each domain has its own."""
    shifts, shift = np.unique(rows[["shift", "severity"]], return_inverse=True)
    return rows["index"] * (len(shifts) + 1) + np.where(np.isin(rows["shift"], (*ALL, CLEAN)), 0, shift + 1)


def pairs_by_seed(group: Group, base: Group, with_clean: bool = False) -> list[Pairs]:
    """The rows of the images that both saw under one seed, with the same pixels and label. Repeats are left out."""
    same = {shift for shift, _ in group.data_hashes().items() & base.data_hashes().items()}
    labels, base_labels = group.rows["label"].tolist(), base.rows["label"].tolist()
    own, theirs = (side.labelled if with_clean else side.scored for side in (group, base))
    pairs = defaultdict(list)
    for key, row in own.items():
        if key in theirs and key[1:3] in same and labels[row] == base_labels[theirs[key]]:
            pairs[key[0]].append((row, theirs[key]))
    return list(dict.fromkeys(tuple(sorted(of_seed)) for of_seed in pairs.values()))


def against_column(group: Group, base: Group, base_column: str, balanced: bool = False) -> Difference | None:
    """The group's predictions against one of the base's columns. Each shift counts the same."""

    def compared(pairs: Iterable[tuple[int, int]]) -> tuple[np.ndarray, ...]:
        rows, base_rows = np.array(list(pairs)).T
        own, other = group.rows[rows], base.rows[base_rows]
        wrong, base_wrong = own["prediction"] != own["label"], other[base_column] != other["label"]
        return wrong, base_wrong, pictures_of(own), _weights(own, balanced)

    seeds = pairs_by_seed(group, base)
    if not seeds:
        return None
    by_seed = [
        100 * float(np.average(wrong.astype(int) - base_wrong, weights=weights))
        for wrong, base_wrong, _, weights in map(compared, seeds)
    ]
    wrong, base_wrong, image, weights = compared(dict.fromkeys(pair for pairs in seeds for pair in pairs))
    return difference(wrong, base_wrong, image, weights, by_seed)


def _weights(rows: np.ndarray, balanced: bool) -> np.ndarray:
    """They sum to 1 in each shift, shared equally among its rows or, if `balanced`, among its classes."""
    _, shift, counts = np.unique(rows[["shift", "severity"]], return_inverse=True, return_counts=True)
    if not balanced:
        return 1 / counts[shift]
    parts, part, sizes = np.unique(rows["label"] * len(counts) + shift, return_inverse=True, return_counts=True)
    classes = np.bincount(parts % len(counts))
    return 1 / (sizes[part] * classes[shift])


def is_base_of(base: Group, group: Group) -> bool:
    """Whether `group` is `base` with mixing."""
    same_setting = base.weights == group.weights and base.runs[0].results.stream == group.runs[0].results.stream
    unmixed = group.method | {"mixup": None, "pool_size": base.method["pool_size"]}
    return same_setting and group.method["mixup"] is not None and base.method == unmixed
