"""Paired differences in error, with intervals that cover the choice of pictures and of seeds."""

import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy import stats

from mixttt_pl.data.corruptions.names import ALL, CLEAN
from mixttt_pl.reports.groups import Group, ShiftKey
from mixttt_pl.tasks.task import Task

TALLY_RESAMPLES, AT_ONCE = 1000, 100
MEAN = -1
"""In place of a class: the mean over the classes."""

RESAMPLES = 4000
FEWEST_IMAGES = 10
Pairs = tuple[tuple[int, int], ...]
"""For each image, its row in a group and its row in that group's base."""


class Resampled:
    """For the tasks whose score is no mean over the images, such as mIoU: two models' scores on paired rows, as they
    are and with their pictures drawn again with replacement.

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


@dataclass(frozen=True)
class Difference:
    """In points of error, so below zero is better. With under ten images there is no interval."""

    pairs: int
    images: int
    mean: float
    low: float | None
    high: float | None
    fixed: int
    broken: int
    seeds: int

    def in_score(self, task: Task) -> tuple[float, float | None, float | None]:
        """The mean and the interval in points of the task's main score."""
        if task.as_error(1) > task.as_error(0):
            return self.mean, self.low, self.high
        return 0 - self.mean, *(None if bound is None else 0 - bound for bound in (self.high, self.low))  # type: ignore[return-value]

    @property
    def verdict(self) -> str:
        return verdict(self.low, self.high, changed=bool(self.fixed or self.broken or self.mean))


def verdict(low: float | None, high: float | None, changed: bool) -> str:
    if low is None or high is None or low <= 0 <= high:
        return "too small to tell" if changed else "no change"
    return "helped" if high < 0 else "hurt"


def interval(
    values: np.ndarray, image: np.ndarray, weights: np.ndarray | None = None, by_seed: Sequence[float] = ()
) -> tuple[float, float] | tuple[None, None]:
    """The 95% interval of a weighted mean.

    Args:
        image: Names each value's picture, whose values under all shifts and seeds are resampled together.
        by_seed: The mean under each seed. Student's interval of these widens each side, in quadrature.
    """
    weights = np.ones(len(values)) if weights is None else weights
    _, cluster = np.unique(image, return_inverse=True)
    sums, counts = np.bincount(cluster, values * weights), np.bincount(cluster, weights)
    if len(counts) < FEWEST_IMAGES:
        return None, None
    low, high = stats.bootstrap(
        (sums, counts),
        lambda sums, counts, axis: sums.sum(axis) / counts.sum(axis),
        paired=True,
        n_resamples=RESAMPLES,
        batch=200,
        method="percentile",
        rng=0,
    ).confidence_interval
    return _widened(sums.sum() / counts.sum(), low, high, by_seed)


def _widened(mean: float, low: float, high: float, by_seed: Sequence[float]) -> tuple[float, float]:
    if len(by_seed) > 1:
        margin = stats.t.ppf(0.975, len(by_seed) - 1) * stats.sem(by_seed)
        low, high = mean - np.hypot(mean - low, margin), mean + np.hypot(high - mean, margin)
    return float(low), float(high)


def difference(
    wrong: np.ndarray,
    base_wrong: np.ndarray,
    image: np.ndarray,
    weights: np.ndarray | None = None,
    by_seed: Sequence[float] = (),
) -> Difference:
    change = 100 * (wrong.astype(int) - base_wrong)
    fixed, broken = int((change < 0).sum()), int((change > 0).sum())
    low, high = interval(change, image, weights, by_seed)
    mean = float(np.average(change, weights=weights))
    return Difference(len(change), len(set(image)), mean, low, high, fixed, broken, max(len(by_seed), 1))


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
    low, high = _widened(losses[0], bounds[0], bounds[1], by_seed) if images >= FEWEST_IMAGES else (None, None)
    fixed, broken = int((more < 0).sum()), int((more > 0).sum())
    return Difference(len(more), images, float(losses[0]), low, high, fixed, broken, len(by_seed))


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
