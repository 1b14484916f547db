"""A teacher whose weights are a moving average of the student's."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from torch import Tensor

from mixttt_pl.adaptation.inputs import check_range
from mixttt_pl.adaptation.stages.base import Stage
from mixttt_pl.adaptation.step import Step

if TYPE_CHECKING:
    from mixttt_pl.adaptation.freezing import Frozen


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

    def export(self, step: Step, frozen: "Frozen") -> None:
        frozen.weights = self.weights(step)
