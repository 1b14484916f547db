"""What the Loop, the methods and a run ask of a kind of output."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor

UNCOMPARED = -1
"""The source prediction of an image that the unadapted model did not see."""
Tallies = Any
"""NumPy columns with a row for each image, in a dictionary or a structured array. `label` is the truth, or -1."""


@dataclass(frozen=True)
class Case:
    """What a run knows of an image beside its pixels. None of it reaches the Loop.

    Args:
        truth: Reads its mask, or its 0 or 1 for each class. Both hold -1 where they are unknown.
        size: Reads the height and width of its picture.
        name: That of a file of its own, below each of the task's `folders`.
        folder: The run's, if it writes such files.
    """

    truth: Callable[[], np.ndarray] | None
    size: Callable[[], tuple[int, int]]
    name: str = ""
    folder: Path | None = None


class Counts(NamedTuple):
    """For each image, a number of places. `wrong` and `source_wrong` count among the `labelled`."""

    compared: np.ndarray
    changed: np.ndarray
    labelled: np.ndarray
    wrong: np.ndarray
    source_wrong: np.ndarray


@dataclass(frozen=True)
class Scores:
    """In percent, and None where the labels do not give one. The unadapted model's names start with `source_`."""

    overall: dict[str, Any]
    by_class: dict[int, dict[str, Any]] = field(default_factory=dict)


class Task(ABC):
    """Inside the Loop, logits are N x K x ...: the K classes exclude each other at each place along the other axes.

    So `softmax(1)` and `argmax(1)` hold for every task. S is the number of classes that results name.
    """

    name: ClassVar[str]
    one_label: ClassVar[bool] = False
    """Whether an image has just one class, so that a stream can be sorted or skewed by class."""
    spatial: ClassVar[bool] = False
    """Whether the places are the image's own. Images may then differ in size, and no view may crop or move them."""
    score_titles: ClassVar[dict[str, str]]
    """The scores that a run prints, by their names in results.json. The first is the main one."""
    listed: ClassVar[dict[str, type]] = {}
    """The tallies that a report reads back from predictions.csv."""
    kept: ClassVar[tuple[str, ...]] = ()
    """Those that it reads from tallies.npz."""
    class_titles: ClassVar[dict[str, str]]
    """As `score_titles`, for the scores of one class."""
    unscored: ClassVar[str] = "no picture has them"
    """Why some classes may have no score."""
    folders: ClassVar[dict[str, str]] = {}
    """Those with a file an image, by the column of predictions.csv that names the file."""

    def read(self, output: Tensor) -> Tensor:
        """From the model's own logits. A single logit z, for two classes, becomes [0, z]."""
        return torch.cat([torch.zeros_like(output), output], 1) if output.shape[1] == 1 else output

    def for_caller(self, logits: Tensor, outputs: int) -> Tensor:
        """In the shape that callers get from a model with so many outputs."""
        return logits

    def unflipped(self, logits: Tensor) -> Tensor:
        """The logits of mirror images, as those of the images."""
        return logits

    def thinned(self, values: Tensor) -> Tensor:
        """Logits or predictions at a few thousand places at most, which is enough to compare two models by."""
        return values

    def predictions(self, logits: Tensor) -> Tensor:
        """The class at each `thinned` place."""
        return self.thinned(logits).argmax(1)

    def rows(self, logits: Tensor) -> Tensor:
        """M x K: the logits at each `thinned` place of each image."""
        return self.thinned(logits).movedim(1, -1).flatten(0, -2)

    def shares(self, logits: Tensor) -> Tensor:
        """N x S: each image's expected share of each class."""
        return logits.softmax(1)

    def overlap(self, first: Tensor, second: Tensor, classes: int) -> Tensor:
        """N x 3 x S: at how many places two predictions both give a class, the first does, and the second does."""
        first, second = (values.reshape(len(values), -1).long() for values in (first, second))
        ones, empty = torch.ones_like(first), first.new_zeros(len(first), classes)
        counted = [(first, (first == second).long()), (first, ones), (second, ones)]
        return torch.stack([empty.scatter_add(1, places, counts) for places, counts in counted], 1)

    def agreement(self, first: Tensor, second: Tensor) -> Tensor:
        """N x 3 x S: the `overlap` to be expected from the logits of two views, as shares of an image."""
        first, second = self.shares(first), self.shares(second)
        return torch.stack([first * second, first, second], 1)

    @abstractmethod
    def agreement_score(self, means: Tensor) -> Tensor:
        """From ... x 3 x S means of `agreement`, one differentiable score that a collapse to one class cannot raise."""

    # Scoring a run

    @property
    def main_score(self) -> str:
        return next(iter(self.score_titles))

    @property
    def main_title(self) -> str:
        return self.score_titles[self.main_score]

    def as_error(self, score: float) -> float:
        """The main score in points of which fewer are better; and such points as the main score again."""
        return 100 - score

    def batch_size(self, most: int, pixels: int) -> int:
        """How many images of so many pixels make a batch, up to `most`."""
        return most

    @abstractmethod
    def tally(self, adapted: Tensor, unadapted: Tensor, compared: Tensor, cases: Iterable[Case]) -> dict[str, Tensor]:
        """What a run keeps of each image, on the CPU, with its `predictions` as `prediction`.

        Args:
            compared: The rows for which `unadapted` holds logits.
        """

    def counts(self, tallies: Tallies) -> Counts:
        """Of tallies that hold every place's `label`, `prediction` and `source_prediction`."""
        labels, before, after = (tallies[name] for name in ("label", "source_prediction", "prediction"))
        compared, known = before != UNCOMPARED, labels >= 0
        flags = compared, compared & (before != after), known, known & (after != labels), known & (before != labels)
        return Counts(*(values.sum(tuple(range(1, values.ndim))) for values in flags))

    @abstractmethod
    def score(self, tallies: Tallies) -> Scores:
        """Of the images of one shift, which may be none."""

    @abstractmethod
    def columns(self, tallies: Tallies, classes: list[str], cases: Iterable[Case]) -> dict[str, list[Any]]:
        """The cells of predictions.csv, by their heading."""

    def class_scores(self, tallies: Tallies, model: str, weights: np.ndarray) -> np.ndarray:
        """R x S: each class's main score, or NaN, with each image counted as often as each of R x N `weights` says.

        A task with one label needs none, since its error is a mean over the images.

        Args:
            model: "source_" for the unadapted one, else "".
        """
        raise NotImplementedError

    def truth_of(self, targets: Tensor) -> Tensor:
        """A loader's targets in the form of `Case.truth`, for each image."""
        return targets.round().long() if targets.is_floating_point() else targets.long()

    def for_metrics(self, logits: Tensor, truth: Tensor) -> tuple[Tensor, Tensor]:
        """The caller's logits and the truth as torchmetrics takes them."""
        return logits, truth
