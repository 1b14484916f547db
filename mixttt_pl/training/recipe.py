"""The settings of source training."""

import math
from dataclasses import dataclass, field
from typing import Literal

from mixttt_pl.common.checks import check_range

WARMUP_STEPS = 50


@dataclass(frozen=True)
class Recipe:
    """Source training.

    Args:
        optimizer: sgd has momentum 0.9. muon is Muon on convolutions, and Adam at a quarter of the rate on the rest.
        lr: The peak learning rate.
        weight_decay: For muon, on convolutions only.
        schedule: linear warms up, then falls to zero. cosine falls to a thousandth. steps divides by 10 at milestones.
        milestones: The epochs after which the steps schedule divides the rate.
        augment: The classifier's view: a padded crop, a resized crop, or SimCLR's.
        flip: Mirror half the images. By default only CIFAR's, since a mirror changes digits, text and arrows.
        small_epochs: So many first epochs see the images shrunk to three quarters of their side, which is cheaper.
        rotations: How many rotations of an image the rotation head sees: one at random, or all four.
        auxiliary_share: The share of each batch that the auxiliary head sees.
        class_weight: The weight of the classification loss.
        auxiliary_weight: The weight of the auxiliary loss.
        freeze_encoder: Train only the classifier and the auxiliary head; with class_weight 0, only the head.
    """

    optimizer: Literal["sgd", "adamw", "muon"] = "muon"
    lr: float = 0.02
    weight_decay: float = 0.05
    schedule: Literal["linear", "cosine", "steps"] = "linear"
    milestones: list[int] = field(default_factory=list)
    augment: Literal["crop", "resized_crop", "simclr"] = "crop"
    flip: bool | None = None
    small_epochs: int = 0
    rotations: Literal[1, 4] = 1
    auxiliary_share: float = 1.0
    class_weight: float = 1.0
    auxiliary_weight: float = 1.0
    freeze_encoder: bool = False

    def __post_init__(self) -> None:
        for name in ("lr", "weight_decay", "small_epochs", "class_weight", "auxiliary_weight"):
            check_range(name, getattr(self, name), 0)
        check_range("auxiliary_share", self.auxiliary_share, 0.01, 1)

    def rate_factor(self, step: int, steps: int, epochs: int) -> float:
        """What multiplies `lr` at a step, counted from 0, in a run of so many steps and epochs."""
        epoch = step * epochs // steps
        if self.schedule == "steps":
            return 0.1 ** sum(epoch >= milestone for milestone in self.milestones)
        if self.schedule == "cosine":
            return 1e-3 + (1 - 1e-3) * (1 + math.cos(math.pi * (epoch + 1) / epochs)) / 2
        return min(1, (step + 1) / min(WARMUP_STEPS, max(1, steps // 10))) * max(0, 1 - step / steps)
