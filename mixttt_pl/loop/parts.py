"""What a method is made of. `mixttt_pl.Method` maps its keywords onto these parts."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol

from torch import Tensor, nn

from mixttt_pl.common.draws import Draws
from mixttt_pl.loop.objective import Objective
from mixttt_pl.loop.optimiser import Optimiser
from mixttt_pl.loop.stage import Referee, Stage
from mixttt_pl.models.norms import Statistics
from mixttt_pl.source.pool import Pool
from mixttt_pl.tasks.task import Task


class Mixer(Protocol):
    def blend(self, images: Tensor, pool: Pool, step_rng: Draws, episode_rng: Draws) -> Tensor: ...


@dataclass(frozen=True)
class Schedule:
    """When a method updates and predicts, and so how callers may cut, order and share out its images.

    Args:
        unit: What a prediction depends on. image: nothing but the image. batch: the call that it comes in. stream:
            the images before it, however they were cut into calls. set: all images, which come in one call.
            sample: a sample of all images, which `Loop.study` can be given first.
        carries_state: Whether a call depends on the calls before it.
        interval: For a stream, the images between updates.
        predicts_first: Whether a prediction comes before the last update.
        epochs: For a set, the passes over it.
        sample: For a sample, its size.
        batch_size: For a set or a sample, the images in a batch.
    """

    unit: Literal["image", "batch", "stream", "set", "sample"]
    carries_state: bool
    interval: int | None = None
    predicts_first: bool = False
    epochs: int = 0
    sample: int | None = None
    batch_size: int = 256

    @property
    def whole_set(self) -> bool:
        return self.unit == "set"

    @property
    def offline(self) -> bool:
        return self.unit in ("set", "sample")


@dataclass(frozen=True)
class Hardware:
    """How a result is computed. None of it changes the result."""

    chunk: int | None
    memory_limit: float
    cuda_graph: bool


@dataclass(frozen=True)
class Parts:
    """`Method` describes each setting.

    Args:
        referee: Gives `health` its second opinion, if none of the stages is a Referee.
    """

    objective: Objective | None
    mixup: Mixer | None
    stages: Sequence[Stage]
    optimiser: Optimiser
    schedule: Schedule
    statistics: Statistics
    small_call: int
    pool_size: int
    hardware: Hardware
    referee: Referee

    @property
    def learns(self) -> bool:
        """Whether it takes gradient steps."""
        return self.objective is not None and self.optimiser.steps > 0

    @property
    def members(self) -> list[Objective | Stage]:
        return [*([self.objective] if self.objective else []), *self.stages]

    @property
    def needs_source(self) -> bool:
        """Whether it cannot go without source images."""
        return self.mixup is not None or any(member.needs_source for member in self.members)

    @property
    def uses_source(self) -> bool:
        """Whether it uses source images where there are any."""
        return self.needs_source or any(stage.uses_source for stage in self.stages)

    @property
    def touches_pixels(self) -> bool:
        """Whether it needs images in [0, 1]. If not, it runs the same on images under any affine scale."""
        return self.needs_source or any(member.touches_pixels for member in self.members)

    def check_suits(self, task: Task) -> None:
        if not task.one_label and (unsuited := [type(one).__name__ for one in self.members if not one.any_task]):
            raise ValueError(
                f"{' and '.join(unsuited)} can only take one row of class logits an image, and this model's task is "
                f"{task.name}. Use auto, norm, tent, mixtent, sar or cotta. A class of your own that takes "
                "N x K x ... logits says so with `any_task = True`."
            )


class Described(Protocol):
    """A method, as far as the Loop knows it."""

    @property
    def parts(self) -> Parts: ...

    def for_model(self, model: nn.Module) -> "Described": ...

    def describe(self) -> dict[str, Any]: ...
