"""What the Loop asks of a stage: any part of a method that is not its loss."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from torch import Tensor

from mixttt_pl.common.checks import check_bounds
from mixttt_pl.loop.objective import Views
from mixttt_pl.models.norms import Affine, Correction

if TYPE_CHECKING:
    from mixttt_pl.loop.step import Step

Predict = Callable[[Tensor], Tensor]


@dataclass
class Frozen:
    """What a static model is made of. Each stage's `export` may change it.

    Args:
        weights: The adapted weights as one vector.
        corrections: By layer name, the scale and shift for the input of a BatchNorm or GroupNorm.
        filter: The colour `axes`, `gain` and `offset` of a `Spectrum.filter`. With a `size`, the gain is for cells.
        images: How many of the stream's images it stands for.
        rows: Where the stream has several shifts, which of the step's images are of this one.
    """

    weights: Tensor
    corrections: dict[str, Affine] = field(default_factory=dict)
    filter: dict[str, Any] | None = None
    images: int = 0
    rows: list[int] | None = None


class Stage:
    """Override only the hooks that you need. They run in the order below, without gradients, stage after stage.

    Make it a dataclass: its fields are then its settings, stored with each run and changed or tuned as `NAME.field`.
    The Loop works on its own copy. Keep all that changes in `memory`, as tensors and plain values: it is emptied at
    each reset, saved with the stream, and put back if a call fails.
    """

    name: ClassVar[str]
    """What its settings go by. By default the class's name in snake case."""
    revision: ClassVar[int] = 1
    """Of our own stages: raised when the same settings give other predictions, so that no old run passes for them."""
    needs_source: ClassVar[bool] = False
    """Whether it cannot go without `step.source.pool`."""
    uses_source: ClassVar[bool] = False
    """Whether it uses source images or their summary where there are any."""
    touches_pixels: ClassVar[bool] = True
    """Whether it needs to know what a pixel's value means, as augmentations and filters do."""
    batchable: ClassVar[bool] = False
    """Whether it treats each image apart, so that a method that resets for each image may give it many at once."""
    outlives_weights: ClassVar[bool] = False
    """Whether its memory stays when the weights return to the source's in mid-stream."""
    in_place: ClassVar[bool] = True
    """Whether it ever changes a value of its memory in place. If not, the Loop need not copy them before each call."""
    any_task: ClassVar[bool] = False
    """Whether it also takes the N x K x ... logits of the tasks other than classification."""
    checks_values: ClassVar[bool] = False
    """Whether it calls `check_pixels` as part of a read from the device, which spares the Loop a read of its own."""
    memory: dict[str, Any]

    def __init_subclass__(cls) -> None:
        if "name" not in vars(cls):
            cls.name = re.sub(r"(?<=[a-z\d])(?=[A-Z])", "_", cls.__name__).lower()

    def __post_init__(self) -> None:
        check_bounds(self, f"{self.name}.")

    def skips(self, step: "Step") -> Tensor | None:
        """For methods that reset for each image: a mask of the images that get the source model's prediction."""
        return None

    def observe(self, step: "Step") -> None:
        """Sees each of `step.images` once, before the update that follows it."""

    def filter_input(self, step: "Step", images: Tensor) -> Tensor:
        """The N x C x H x W images that the model gets, both to learn from and to predict."""
        return images

    def correction(self, step: "Step") -> Correction | None:
        """What to do at the input of each BatchNorm and GroupNorm, in every pass of this step."""
        return None

    def predict(self, step: "Step", images: Tensor, inner: Predict) -> Tensor:
        """N x classes logits. `inner` gives those of the adapted model and the earlier stages."""
        return inner(images)

    def batches(self, step: "Step", batches: Iterable[Tensor]) -> Iterable[Tensor]:
        """The batches to update on, one after the other. They start as the one batch of filtered images."""
        return batches

    def targets(self, step: "Step", images: Tensor) -> Views:
        """Tensors that the objective's loss gets after its own views, such as a teacher's logits for the batch."""
        return ()

    def filter_gradient(self, step: "Step", gradient: Tensor) -> Tensor:
        """The gradient that the optimiser follows, as a vector like `step.weights`."""
        return gradient

    def after_update(self, step: "Step") -> None:
        """May change `step.weights` in place."""

    def filter_output(self, step: "Step", logits: Tensor) -> Tensor:
        """The N x classes logits that the caller gets."""
        return logits

    def wants_reset(self, step: "Step") -> bool:
        """Whether to start again from the source weights."""
        return False

    def export(self, step: "Step", frozen: Frozen) -> list[Frozen] | None:
        """Writes into `frozen` what a static model needs to keep this stage's gain; or gives one for each shift."""
        return None

    def preview(self, step: "Step") -> dict[str, Tensor]:
        """By name, what it makes of the step's images, for people to look at."""
        return {"filtered": step.filtered} if overrides(self, "filter_input") else {}

    def plan(self, step: "Step") -> str | None:
        """A sentence on what it will do, given the model and the kind of source. The step has no images."""
        return None

    def saved_memory(self) -> dict[str, Any]:
        """`memory` as tensors and plain values. A stage that keeps other types overrides this and `load_memory`."""
        return self.memory

    def load_memory(self, saved: dict[str, Any]) -> None:
        self.memory = saved


class Findings(NamedTuple):
    """The fields of `Health` that a Referee gives."""

    shift: str | None = None
    correction: str | None = None
    lead: float | None = None
    lead_error: float | None = None


class Referee(Stage, ABC):
    """A stage that `health` can ask how a stream differs from the source. Without an objective, it takes no step."""

    @abstractmethod
    def findings(self, steps: list["Step"], past: bool) -> Findings:
        """On images that it has seen: anywhere in the stream's `past`, or else last."""


def overrides(stage: Stage, hook: str) -> bool:
    return getattr(type(stage), hook) is not getattr(Stage, hook)
