"""What several of the published methods share."""

import math
from dataclasses import dataclass
from typing import TypeVar

from torch import Tensor

from mixttt_pl.common.checks import check_range
from mixttt_pl.loop.stage import Frozen, Stage
from mixttt_pl.loop.step import Step

Value = TypeVar("Value")


def published(classes: int, cifar10: Value, cifar100: Value, imagenet: Value) -> Value:
    """The setting of the benchmark whose number of classes is nearest, on a log scale."""
    return (cifar10, cifar100, imagenet)[min(2, max(0, round(math.log10(classes)) - 1))]


def published_optimizer(classes: int, imagenet_lr: float = 2.5e-4) -> tuple[str, float]:
    return published(classes, ("adam", 1e-3), ("adam", 1e-3), ("nesterov", imagenet_lr))


def soft_cross_entropy(logits: Tensor, target_logits: Tensor) -> Tensor:
    """For each row."""
    return -(target_logits.softmax(1) * logits.log_softmax(1)).sum(1)


def symmetric_cross_entropy(first: Tensor, second: Tensor) -> Tensor:
    return (soft_cross_entropy(first, second) + soft_cross_entropy(second, first)) / 2


@dataclass
class AveragedTeacher(Stage):
    """A base for stages that predict with a teacher or learn from one. An export gets the teacher's weights.

    Args:
        rate: The share of the way to the student that the teacher moves after each update.
    """

    rate: float = 1e-3

    in_place = False

    def __post_init__(self) -> None:
        check_range("teacher.rate", self.rate, 0, 1)

    def weights(self, step: Step) -> Tensor:
        return self.memory.get("weights", step.source_weights)

    def after_update(self, step: Step) -> None:
        self.memory["weights"] = self.weights(step).lerp(step.weights, self.rate)

    def export(self, step: Step, frozen: Frozen) -> None:
        frozen.weights = self.weights(step)
