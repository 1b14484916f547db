"""What several of the published methods share."""

import math
from typing import TypeVar

from torch import Tensor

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
