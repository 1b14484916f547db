"""Paired differences in error, with intervals that cover the choice of pictures and of seeds."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy import stats

from mixttt_pl.data.corruptions.names import ALL, CLEAN
from mixttt_pl.reports.groups import Group, ShiftKey
from mixttt_pl.reports.resampling import MEAN, Resampled
from mixttt_pl.tasks.task import Task

RESAMPLES = 4000
FEWEST_IMAGES = 10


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


def error(group: Group) -> Difference | None:
    """The group's own error, as its difference from a model that is always right."""
    return _between(group, group, "label")


def against_source(group: Group, balanced: bool = False) -> Difference | None:
    """`balanced`: in balanced error, where each of a shift's classes counts the same."""
    if not group.task.one_label:
        return resampled_difference(resampled(group, None))
    return _between(group, group, "source_prediction", balanced)


def against(group: Group, base: Group, balanced: bool = False) -> Difference | None:
    if not group.task.one_label:
        return resampled_difference(resampled(group, base))
    return _between(group, base, "prediction", balanced)


@lru_cache(maxsize=32)
def resampled(group: Group, base: Group | None) -> Resampled | None:
    """A group's tallies against another's, or against its unadapted model's. None if they share no labelled image."""
    seeds = _pairs_by_seed(group, base or group, with_clean=True)
    if not seeds:
        return None
    rows, base_rows, seed = np.array([(*pair, number) for number, pairs in enumerate(seeds) for pair in pairs]).T
    return Resampled(group.task, group.rows[rows], (base or group).rows[base_rows], "" if base else "source_", seed)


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


def shared_rows(group: Group, base: Group) -> tuple[list[int], list[int]]:
    """Each one's rows for the pairs, each pair once."""
    pairs = dict.fromkeys(pair for pairs in _pairs_by_seed(group, base) for pair in pairs)
    return [row for row, _ in pairs], [row for _, row in pairs]


def _pairs_by_seed(group: Group, base: Group, with_clean: bool = False) -> list[tuple[tuple[int, int], ...]]:
    """The rows of the images that both saw under one seed, with the same pixels and label. Repeats are left out."""
    same = {shift for shift, _ in group.data_hashes().items() & base.data_hashes().items()}
    labels, base_labels = group.rows["label"].tolist(), base.rows["label"].tolist()
    own, theirs = (side.labelled if with_clean else side.scored for side in (group, base))
    pairs = defaultdict(list)
    for key, row in own.items():
        if key in theirs and key[1:3] in same and labels[row] == base_labels[theirs[key]]:
            pairs[key[0]].append((row, theirs[key]))
    return list(dict.fromkeys(tuple(sorted(of_seed)) for of_seed in pairs.values()))


def _between(group: Group, base: Group, base_column: str, balanced: bool = False) -> Difference | None:
    """The group's predictions against one of the base's columns. Each shift counts the same."""

    def compared(pairs: Iterable[tuple[int, int]]) -> tuple[np.ndarray, ...]:
        rows, base_rows = np.array(list(pairs)).T
        own, other = group.rows[rows], base.rows[base_rows]
        wrong, base_wrong = own["prediction"] != own["label"], other[base_column] != other["label"]
        return wrong, base_wrong, pictures_of(own), _weights(own, balanced)

    seeds = _pairs_by_seed(group, base)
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
