"""Paired differences for the tasks whose score is no mean over the images, such as mIoU."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from mixttt_pl.data.corruptions.names import ALL, CLEAN
from mixttt_pl.reports.groups import ShiftKey
from mixttt_pl.tasks.task import Task

RESAMPLES, AT_ONCE = 1000, 100
MEAN = -1
"""In place of a class: the mean over the classes."""


class Resampled:
    """Two models' scores on paired rows: as they are, and with their pictures drawn again with replacement.

    Corruptions are copies of the same pictures, and share a draw. Each domain has a draw of its own.

    Args:
        base_model: As in `Task.class_scores`, for `base_rows`.
        seeds: Each row's.
    """

    def __init__(self, task: Task, rows: np.ndarray, base_rows: np.ndarray, base_model: str, seeds: np.ndarray) -> None:
        self.task, self.rows, self.base_rows, self.base_model = task, rows, base_rows, base_model
        keys = list(
            zip(rows["shift"].tolist(), rows["severity"].tolist(), seeds.tolist(), rows["visit"].tolist(), strict=True)
        )
        self._parts = {key: number for number, key in enumerate(dict.fromkeys(keys))}
        self.shifts: list[ShiftKey] = list(dict.fromkeys(key[:2] for key in self._parts))
        self.averaged = [shift for shift in self.shifts if shift[0] != CLEAN] or self.shifts
        self.seeds = sorted(set(seeds.tolist()))
        self._part_of = np.array([self._parts[key] for key in keys])
        domains = np.where(np.isin(rows["shift"], (*ALL, CLEAN)), "", rows["shift"])
        pairs = np.stack([np.unique(domains, return_inverse=True)[1], rows["index"]], 1)
        pictures, self.picture_of = np.unique(pairs, axis=0, return_inverse=True)
        scores = np.concatenate([self._scored(weights) for weights in _draws(np.bincount(pictures[:, 0]))], 2)
        with _skipping_nan():
            means = np.nanmean(scores, 3, keepdims=True)
        self._scores = np.concatenate([np.where(np.isnan(scores).any(1, keepdims=True), np.nan, scores), means], 3)

    def scores(self, shifts: list[ShiftKey], label: int = MEAN, seed: int | None = None) -> np.ndarray:
        """2 x (1 + RESAMPLES): the base's and the method's, with the same weight for each of these shifts."""
        parts = [
            [n for key, n in self._parts.items() if key[:2] == shift and seed in (None, key[2])] for shift in shifts
        ]
        with _skipping_nan():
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
    for _ in range(RESAMPLES // AT_ONCE):
        yield np.hstack([rng.multinomial(size, np.full(size, 1 / size), AT_ONCE) for size in sizes]).astype(float)


@contextmanager
def _skipping_nan() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Mean of empty slice")
        yield
