"""The order in which classes arrive. Labels decide it, and reach the method in no other way."""

import numpy as np
from numpy.random import Generator

from mixttt_pl.data.images import UNLABELLED
from mixttt_pl.data.options import ShiftOptions


def arrival_order(labels: np.ndarray, options: ShiftOptions, rng: Generator) -> np.ndarray:
    """A permutation of the rows of `labels`."""
    order = "sorted" if options.stream == "sorted" else options.class_order
    shuffle = options.shuffle or order in ("shuffled", "runs", "dirichlet")
    rows = rng.permutation(len(labels)) if shuffle else np.arange(len(labels))
    if order in (None, "stored", "shuffled"):
        return rows
    if options.class_order is not None and (labels == UNLABELLED).any():
        raise ValueError(f"--data.class_order {order} needs a label for every image.")
    rows = rows[labels[rows].argsort(kind="stable")]
    by_class = np.split(rows, np.flatnonzero(np.diff(labels[rows])) + 1)
    if order == "runs":
        return _runs(by_class, options.run_length, rng)
    return _dirichlet(by_class, options.concentration, rng) if order == "dirichlet" else rows


def _runs(by_class: list[np.ndarray], length: int, rng: Generator) -> np.ndarray:
    runs = [rows[start : start + length] for rows in by_class for start in range(0, len(rows), length)]
    return _in_random_order(runs, rng)


def _dirichlet(by_class: list[np.ndarray], concentration: float, rng: Generator) -> np.ndarray:
    """The temporally correlated stream of NOTE (Gong et al., 2022).

    There are as many periods as classes. Each class is shared out by a Dirichlet draw among the periods that are not
    yet full, and within a period the classes come one after another.
    """
    periods: list[list[np.ndarray]] = [[] for _ in by_class]
    sizes, full = np.zeros(len(periods)), sum(map(len, by_class)) / len(periods)
    for rows in by_class:
        unfilled = np.flatnonzero(sizes < full)
        shares = rng.dirichlet(np.full(len(unfilled), concentration))
        cuts = (shares.cumsum()[:-1] * len(rows)).round().astype(int)
        for period, part in zip(unfilled, np.split(rows, cuts), strict=True):
            if len(part):
                periods[period].append(part)
                sizes[period] += len(part)
    return np.concatenate([_in_random_order(parts, rng) for parts in periods if parts])


def _in_random_order(parts: list[np.ndarray], rng: Generator) -> np.ndarray:
    return np.concatenate([parts[number] for number in rng.permutation(len(parts))])
