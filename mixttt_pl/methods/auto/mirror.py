"""Which classes a mirror image keeps, and the average with it where all do."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from mixttt_pl.common.checks import check_range
from mixttt_pl.loop.stage import Predict, Stage
from mixttt_pl.loop.step import Step
from mixttt_pl.methods.auto import constants
from mixttt_pl.source.summary import Summary


def kept_classes(summary: Summary) -> np.ndarray:
    """A mask of the classes that the source has not shown to change in the mirror."""
    kept, tried = np.array(summary.mirror_counts or [[0, 0]] * len(summary.prior)).T
    return (tried < constants.FEWEST_MIRRORED) | (kept >= constants.MIRROR_KEEPS * tried)


@dataclass
class MirrorAverage(Stage):
    """The log of the mean probabilities for the image and its mirror image, where every class allows it.

    Args:
        agreement: Of each class, at least this share of five or more source images must keep it in the mirror.
    """

    agreement: float = constants.MIRROR_KEEPS

    name = "mirror"
    uses_source = True
    batchable = True
    any_task = True

    def __post_init__(self) -> None:
        check_range("mirror.agreement", self.agreement, 0, 2)

    def is_on(self, step: Step) -> bool:
        counts = step.source.summary.mirror_counts or [[0, 0]]
        return all(tried >= constants.FEWEST_MIRRORED and kept >= self.agreement * tried for kept, tried in counts)

    def predict(self, step: Step, images: Tensor, inner: Predict) -> Tensor:
        if not self.is_on(step):
            return inner(images)
        mirrored = step.task.unflipped(inner(images.flip(3)))
        return torch.logaddexp(inner(images).log_softmax(1), mirrored.log_softmax(1)) - math.log(2)
