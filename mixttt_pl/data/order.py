"""The order in which shifts and their images arrive. Labels decide it, and reach the method in no other way."""

import zlib
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import product

import numpy as np
from numpy.random import Generator

from mixttt_pl.data.corruptions.names import SEVERITIES
from mixttt_pl.data.images import UNLABELLED, Images, Truth
from mixttt_pl.data.options import ShiftOptions
from mixttt_pl.storage.identity import array_digest

# A shift's images, and whether their corruption is "official" or "generated".
Found = tuple[Images, str | None]
Finder = Callable[[str, int], Found]

RANDOM_SAMPLES = 2000
# Data is sorted by class where the class explains this share of the variance in position that it could explain.
SORTED_FROM = 0.75


@dataclass(frozen=True)
class Shift:
    """One pass through a corruption, a domain or the clean images. The last two have severity 0 and no `origin`.

    Args:
        indices: The images to use, in the order of their arrival.
        cycle: Which of the stream's repeats this belongs to, from 1.
        visit: Counts the passes through this name and severity, from 1.
        folder: The name of a plain folder for which no shifts were named.
        truth: Its masks or sets of labels, by the index into `images`.
    """

    name: str
    severity: int
    images: Images
    indices: np.ndarray
    origin: str | None
    cycle: int = 1
    visit: int = 1
    folder: str | None = None
    truth: Truth | None = None

    @property
    def title(self) -> str:
        """What people see. Only `name` enters a run's identity, so a folder may be renamed."""
        return self.folder or self.name

    def labels_digest(self) -> str:
        return self.truth.digest if self.truth else array_digest(self.images.labels)


def schedule(names: list[str], graded: tuple[str, ...], find: Finder, options: ShiftOptions, seed: int) -> list[Shift]:
    """The shifts in the order of their arrival. Names in `graded` come at each severity, and others once, at 0."""
    severities = options.severities
    if options.stream == "gradual":
        rising = sorted(severities) if len(severities) > 1 else list(SEVERITIES[: severities[0]])
        severities = rising + rising[-2::-1]
    keys = [(name, severity) for name in names for severity in (severities if name in graded else [0])]
    passes = list(product(keys, range(1, options.repeat + 1)))
    if options.one_stream:
        passes.sort(key=lambda one: one[1])  # By cycle.
    find, shifts, visits = cache(find), [], Counter[tuple[str, int]]()
    for (name, severity), cycle in passes:
        visits[name, severity] += 1
        visit = visits[name, severity]
        images, origin = find(name, severity)
        indices = chosen_indices(images, options, seed)
        if options.stream != "mixed":  # A mixed stream is ordered as a whole.
            # Keyed by name, so that a shift's order does not depend on which others the run has.
            rng = np.random.default_rng([seed, zlib.crc32(name.encode(errors="replace")), severity, visit])
            indices = indices[arrival_order(images.labels[indices], options, rng)]
        shifts.append(Shift(name, severity, images, indices, origin, cycle, visit))
    return shifts


def chosen_indices(images: Images, options: ShiftOptions, seed: int) -> np.ndarray:
    """Indices into `images`, in file order unless that is sorted by class."""
    rng, as_stored = np.random.default_rng(seed), options.class_order == "stored"
    indices = np.arange(len(images)) if images.order is None else images.order
    if images.sorted_by_class and not as_stored:
        indices = rng.permutation(len(images))
    elif options.limit and not (as_stored or options.legacy_order or options.is_imbalanced):
        return indices[_representative(images.labels[indices], options.limit, rng)]
    if options.is_imbalanced:
        return indices[_imbalanced(images.labels[indices], options, np.random.default_rng(seed))]
    return indices[: options.limit]


def is_sorted_by_class(labels: np.ndarray) -> bool:
    """Whether one class follows another, in any order of classes, but for a few strays."""
    labels = labels[labels != UNLABELLED]
    if not len(labels):
        return False
    counts, changes = np.unique(labels, return_counts=True)[1], np.count_nonzero(np.diff(labels))
    in_runs = changes < (len(labels) - (counts**2).sum() / len(labels)) / 2  # Half the changes of a random order.
    return bool(changes == len(counts) - 1 or (in_runs and _spread(labels) >= SORTED_FROM * _spread(np.sort(labels))))


def _spread(labels: np.ndarray) -> float:
    """The between-class sum of squares of the positions."""
    counts = np.bincount(labels)
    offsets = np.bincount(labels, np.arange(len(labels)) - (len(labels) - 1) / 2)
    return float((offsets**2 / counts.clip(1)).sum())


def comes_by_class(labels: Sequence[int] | np.ndarray) -> bool:
    """Whether a loader gives one class after another: once, or again for each of several joined data sets."""
    labels = np.asarray(labels, np.int64)
    if not len(labels) or labels.min() < 0:
        return False
    counts, changes = np.unique(labels, return_counts=True)[1], np.diff(labels)
    at_random = len(labels) - (counts**2).sum() / len(labels)
    rising = np.count_nonzero(changes > 0) >= 2 * np.count_nonzero(changes < 0) or len(counts) == 2
    return is_sorted_by_class(labels) or bool(rising and np.count_nonzero(changes) < at_random / 5)


def _representative(labels: np.ndarray, count: int, rng: Generator) -> np.ndarray:
    """The first `count` rows, or as many from all over where no random sample has so skewed a label distribution."""
    if count >= len(labels):
        return np.arange(len(labels))
    _, classes, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    samples = np.random.default_rng(0).multivariate_hypergeometric(sizes, count, RANDOM_SAMPLES)
    first, expected = np.bincount(classes[:count], minlength=len(sizes)), sizes * count / len(labels)
    if abs(first - expected).sum() <= abs(samples - expected).sum(1).max():
        return np.arange(count)
    return np.sort(rng.choice(len(labels), count, replace=False))


def _imbalanced(labels: np.ndarray, options: ShiftOptions, rng: Generator) -> np.ndarray:
    """As many rows, in their order, as give the label distribution that the options ask for. None is repeated."""
    classes, sizes = np.unique(labels, return_counts=True)
    if UNLABELLED in classes or len(classes) < 2:
        raise ValueError("--data.majority and --data.long_tail need a label for every image, and two classes.")
    commonest_first = np.lexsort((rng.random(len(sizes)), -sizes))
    classes, sizes = classes[commonest_first], sizes[commonest_first]
    if options.majority is not None:
        shares = np.append(options.majority, (1 - options.majority) * sizes[1:] / sizes[1:].sum())
    else:
        assert options.long_tail is not None
        shares = options.long_tail ** np.arange(len(sizes), dtype=float)
        shares /= shares.sum()
    total = min(round(1 / (shares / sizes).max()), options.limit or len(labels))
    counts = np.diff((total * shares.cumsum()).round().astype(int), prepend=0)
    rows = [rng.permutation(np.flatnonzero(labels == one))[:count] for one, count in zip(classes, counts, strict=True)]
    return np.sort(np.concatenate(rows))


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
        size = options.run_length
        return _in_random_order([own[at : at + size] for own in by_class for at in range(0, len(own), size)], rng)
    return _dirichlet(by_class, options.concentration, rng) if order == "dirichlet" else rows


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
