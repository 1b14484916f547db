"""Paired differences in a score that is no mean over the images, such as mIoU."""

import warnings
from collections.abc import Iterator

import numpy as np

from mixttt_pl.data.corruptions.names import ALL, CLEAN
from mixttt_pl.reports.groups import Group, ShiftKey
from mixttt_pl.reports.intervals import FEWEST_IMAGES, Difference, widened

TALLY_RESAMPLES, AT_ONCE = 1000, 100
MEAN = -1
"""In place of a class: the mean over the classes."""
Pairs = tuple[tuple[int, int], ...]
"""For each image, its row in a group and its row in that group's base."""


class Resampled:
    """Two models' scores on paired rows, as they are and with their pictures drawn again with replacement.

    Corruptions are copies of the same pictures, and share a draw. Each domain has a draw of its own.
    """

    def __init__(self, group: Group, base: Group | None, by_seed: list[Pairs]) -> None:
        own, theirs, seeds = np.array([(*pair, seed) for seed, pairs in enumerate(by_seed) for pair in pairs]).T
        self.task, self.base_model = group.task, "" if base else "source_"
        self.rows = rows = group.rows[own]
        self.base_rows = (base or group).rows[theirs]
        columns = rows["shift"], rows["severity"], seeds, rows["visit"]
        keys = list(zip(*(column.tolist() for column in columns), strict=True))
        self._parts = {key: number for number, key in enumerate(dict.fromkeys(keys))}
        self.shifts: list[ShiftKey] = list(dict.fromkeys(key[:2] for key in self._parts))
        self.averaged = [shift for shift in self.shifts if shift[0] != CLEAN] or self.shifts
        self.seeds = range(len(by_seed))
        self._part_of = np.array([self._parts[key] for key in keys])
        domains = np.where(np.isin(rows["shift"], (*ALL, CLEAN)), "", rows["shift"])
        pairs = np.stack([np.unique(domains, return_inverse=True)[1], rows["index"]], 1)
        pictures, self.picture_of = np.unique(pairs, axis=0, return_inverse=True)
        scores = np.concatenate([self._scored(weights) for weights in _draws(np.bincount(pictures[:, 0]))], 2)
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # Of a mean over only NaN.
            means = np.nanmean(scores, 3, keepdims=True)
        self._scores = np.concatenate([np.where(np.isnan(scores).any(1, keepdims=True), np.nan, scores), means], 3)

    def scores(self, shifts: list[ShiftKey], label: int = MEAN, seed: int | None = None) -> np.ndarray:
        """2 x (1 + TALLY_RESAMPLES): the base's and the method's, with the same weight for each of these shifts."""
        parts = [
            [n for key, n in self._parts.items() if key[:2] == shift and seed in (None, key[2])] for shift in shifts
        ]
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # Of a mean over only NaN.
            return np.nanmean([np.nanmean(self._scores[..., label][own], 0) for own in parts], 0)

    def within(self, shifts: list[ShiftKey]) -> np.ndarray:
        """A mask of the rows."""
        return np.isin(self._part_of, [number for key, number in self._parts.items() if key[:2] in shifts])

    def _scored(self, weights: np.ndarray) -> np.ndarray:
        """Parts x 2 x draws x classes, where a part is one visit to a shift under one seed."""
        found = []
        for mine in (self._part_of == number for number in self._parts.values()):
            own, models = weights[:, self.picture_of[mine]], ((self.base_rows, self.base_model), (self.rows, ""))
            found.append([self.task.class_scores(rows[mine], model, own) for rows, model in models])
        return np.array(found)


def _draws(sizes: np.ndarray) -> Iterator[np.ndarray]:
    """Draws x pictures: how often each is taken, for sets of these sizes. At first each is taken once."""
    rng = np.random.default_rng(0)
    yield np.ones((1, sizes.sum()))
    for _ in range(TALLY_RESAMPLES // AT_ONCE):
        yield np.hstack([rng.multinomial(size, np.full(size, 1 / size), AT_ONCE) for size in sizes]).astype(float)


def resampled_difference(
    found: Resampled | None, shift: ShiftKey | None = None, label: int = MEAN
) -> Difference | None:
    """In one shift, or in the mean without clean. A picture counts as fixed if fewer of its places are wrong."""
    if found is None:
        return None
    shifts = [shift] if shift else found.averaged
    losses = np.subtract(*found.scores(shifts, label))
    if np.isnan(losses[0]):
        return None
    mine = found.within(shifts)
    if label != MEAN:
        mine &= found.rows["label"][:, label] > 0
    own, base = found.task.counts(found.rows[mine]), found.task.counts(found.base_rows[mine])
    more = own.wrong - (base.source_wrong if found.base_model else base.wrong)
    by_seed = [loss for seed in found.seeds if not np.isnan(loss := np.subtract(*found.scores(shifts, label, seed))[0])]
    images, bounds = len(set(found.picture_of[mine])), np.nanpercentile(losses[1:], [2.5, 97.5])
    low, high = widened(losses[0], bounds[0], bounds[1], by_seed) if images >= FEWEST_IMAGES else (None, None)
    fixed, broken = int((more < 0).sum()), int((more > 0).sum())
    return Difference(len(more), images, float(losses[0]), low, high, fixed, broken, len(by_seed))
