"""Paired differences in error, with intervals that resample whole images."""

from dataclasses import dataclass

import numpy as np
from scipy import stats

from mixttt_pl.reports.groups import Group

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

    @property
    def verdict(self) -> str:
        if self.low is None or self.high is None or self.low <= 0 <= self.high:
            return "too small to tell" if self.fixed or self.broken else "no change"
        return "helped" if self.high < 0 else "hurt"


def interval(change: np.ndarray, image: np.ndarray) -> tuple[float, float] | tuple[None, None]:
    """Of the mean. `image` names each pair's picture, whose pairs under all shifts and seeds are drawn together."""
    _, cluster = np.unique(image, return_inverse=True)
    sums, counts = np.bincount(cluster, change), np.bincount(cluster)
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
    return float(low), float(high)


def difference(wrong: np.ndarray, base_wrong: np.ndarray, image: np.ndarray) -> Difference:
    change = 100 * (wrong.astype(int) - base_wrong)
    fixed, broken = int((change < 0).sum()), int((change > 0).sum())
    low, high = interval(change, image)
    return Difference(len(change), len(set(image)), float(change.mean()), low, high, fixed, broken)


def against_source(group: Group) -> Difference | None:
    rows = group.rows[list(group.scored.values())]
    if not len(rows):
        return None
    return difference(rows["prediction"] != rows["label"], rows["source_prediction"] != rows["label"], rows["index"])


def shared_rows(group: Group, base: Group) -> tuple[list[int], list[int]]:
    """Each one's rows for the images that both saw, under the same seed and with the same pixels."""
    same = {shift for shift, _ in group.data_hashes().items() & base.data_hashes().items()}
    keys = [key for key in group.scored if key in base.scored and key[1:3] in same]
    return [group.scored[key] for key in keys], [base.scored[key] for key in keys]


def against(group: Group, base: Group) -> Difference | None:
    rows, base_rows = shared_rows(group, base)
    if not rows:
        return None
    own, other = group.rows[rows], base.rows[base_rows]
    return difference(own["prediction"] != own["label"], other["prediction"] != other["label"], own["index"])


def is_base_of(base: Group, group: Group) -> bool:
    """Whether `group` is `base` with mixing."""
    same_setting = base.weights == group.weights and base.runs[0].results["stream"] == group.runs[0].results["stream"]
    unmixed = group.method | {"mixup": None, "pool_size": base.method["pool_size"]}
    return same_setting and group.method["mixup"] is not None and base.method == unmixed
