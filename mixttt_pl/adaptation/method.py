"""The settings that make a method."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from mixttt_pl.adaptation.description import describe
from mixttt_pl.adaptation.inputs import check_choices, check_count, check_range
from mixttt_pl.adaptation.mixup import Mixup
from mixttt_pl.adaptation.norms import Statistics
from mixttt_pl.adaptation.objectives.base import Objective
from mixttt_pl.adaptation.protocol import Protocol, protocol
from mixttt_pl.adaptation.stages.averaging import AverageViews
from mixttt_pl.adaptation.stages.base import Stage
from mixttt_pl.adaptation.stages.guard import CollapseGuard
from mixttt_pl.adaptation.stages.skipping import SkipConfident


@dataclass(frozen=True, kw_only=True)
class Method:
    """The method.

    Args:
        objective: The unlabelled task. Without one, no weight changes.
        mixup: Mixes source images into the task's views.
        stages: All that the method does besides its loss, in order.
        steps: Gradient steps for each image or batch.
        lr: The learning rate. auto is the objective's own for the model's number of classes.
        optimizer: The optimiser, without weight decay. nesterov is sgd with Nesterov's momentum; auto as for lr.
        momentum: For sgd, and for nesterov, where 0 stands for 0.9.
        clip: The largest norm of a gradient.
        weights: Which weights adapt. norm is the scale and shift of normalisation layers; head is the task's.
        depth: Of those, only the ones in this leading share of the classifier's layers.
        statistics: What BatchNorm uses. source is the stored statistics; batch is each batch's own; running is the
            batch's in a step, which moves the stored ones that predict; prior is 16 parts stored and 1 the batch's.
        small_call: With batch statistics, a call of fewer images adds those of the latest calls. 0 is as published.
        reset: When the weights return to the source's.
        predict: Before or after the last update.
        every: With reset never, update after every so many images, however they are batched. By default each batch.
        epochs: Makes the method offline, with so many passes over the test set before it predicts.
        sample: Makes it offline too: the stages observe up to so many of the test images, and then predict all.
        offline_batch_size: Images in a batch of those passes.
        guard: With reset never, return to the source weights when the predictions collapse to a few classes.
        skip_above: With reset sample, leave unadapted the images that the model predicts with this confidence.
        average: Average the predictions for so many crops and flips, alone or after a per-sample method's steps.
        pool_size: The most source images to keep.
        chunk: Per-sample episodes computed side by side. By default 1 on a CPU, and up to 64 elsewhere.
        memory_limit: Refuse a chunk or batch that is estimated to need more GiB than this.
        cuda_graph: On a CUDA GPU, replay each update as a graph. Only for objectives that are capturable.
    """

    objective: Objective | None = None
    mixup: Mixup | None = None
    stages: Sequence[Stage] = ()
    steps: int = 1
    lr: float | Literal["auto"] = 1e-3
    optimizer: Literal["sgd", "adam", "nesterov", "auto"] = "sgd"
    momentum: float = 0.0
    clip: float | None = None
    weights: Literal["all", "norm", "encoder", "encoder+head"] = "all"
    depth: float = 1.0
    statistics: Statistics = "source"
    small_call: int = 8
    reset: Literal["sample", "batch", "never"] = "batch"
    predict: Literal["before", "after"] = "after"
    every: int | None = None
    epochs: int = 0
    sample: int | None = None
    offline_batch_size: int = 256
    guard: bool = False
    skip_above: float | None = None
    average: int = 1
    pool_size: int = 4096
    chunk: int | None = None
    memory_limit: float = 16.0
    cuda_graph: bool = False

    def __post_init__(self) -> None:
        check_choices(self)
        if not isinstance(self.objective, Objective | None) or not isinstance(self.mixup, Mixup | None):
            raise TypeError("objective must be an Objective or None, and mixup a Mixup or None.")
        if not isinstance(self.stages, tuple | list) or not all(isinstance(stage, Stage) for stage in self.stages):
            raise TypeError("stages must be a list of Stage objects.")
        object.__setattr__(self, "stages", tuple(self.stages))
        for name in ("steps", "epochs", "small_call"):
            check_count(name, getattr(self, name), 0)
        for name in ("every", "sample", "offline_batch_size", "average", "pool_size", "chunk"):
            if getattr(self, name) is not None:
                check_count(name, getattr(self, name))
        for name in ("clip", "memory_limit") if self.lr == "auto" else ("lr", "clip", "memory_limit"):
            check_range(name, getattr(self, name) or 0, 0)
        for name in ("momentum", "depth", "skip_above"):
            check_range(name, getattr(self, name) or 0, 0, 1)
        self._check_combination()

    def _check_combination(self) -> None:
        task, names = self.objective, [stage.name for stage in self.all_stages]
        faults = {
            "mixup and epochs need an objective: choose a method with -c": not task and (self.mixup or self.epochs),
            "average with an objective needs reset: sample and predict: after": (
                task and not task.optional and self.average > 1 and (self.reset, self.predict) != ("sample", "after")
            ),
            "every and guard need reset: never, and no epochs": (self.every or self.guard) and not self.online,
            "every above 1 needs predict: before": (self.every or 1) > 1 and self.predict == "after",
            "sample needs stages, reset: batch, and no epochs": (
                self.sample and (not self.stages or self.reset != "batch" or self.epochs)
            ),
            "skip_above needs reset: sample": self.skip_above is not None and self.reset != "sample",
            "epochs need reset: batch or never, and predict: after": (
                self.epochs and (self.reset == "sample" or self.predict == "before")
            ),
            f"{type(task).__name__} is offline: set epochs": task and task.offline_only and not self.epochs,
            "momentum is for sgd": self.momentum and self.optimizer == "adam",
            f"each stage needs a name of its own, and these are {names}": len(set(names)) < len(names),
            "cuda_graph needs a capturable objective, such as Rotation, Entropy or Spectral, and no stages": (
                self.cuda_graph and (self.stages or not (task and task.capturable))
            ),
        }
        for fault, present in faults.items():
            if present:
                raise ValueError(f"In the method, {fault}.")

    @property
    def online(self) -> bool:
        return self.reset == "never" and not self.epochs

    @property
    def learns(self) -> bool:
        """Whether it takes gradient steps."""
        return self.objective is not None and self.steps > 0

    @property
    def protocol(self) -> Protocol:
        settings = {name: getattr(self, name) for name in ("reset", "every", "epochs", "statistics", "sample")}
        return protocol(learns=self.learns, staged=bool(self.stages), **settings)

    @property
    def all_stages(self) -> list[Stage]:
        """`stages`, then those that `skip_above`, `average` and `guard` stand for."""
        stages = list(self.stages)
        stages += [] if self.skip_above is None else [SkipConfident(self.skip_above)]
        stages += [AverageViews(self.average)] if self.average > 1 else []
        return stages + ([CollapseGuard()] if self.guard and self.learns else [])

    @property
    def needs_source(self) -> bool:
        """Whether it cannot go without source images."""
        return self.mixup is not None or any(part.needs_source for part in (self.objective, *self.stages) if part)

    @property
    def uses_source(self) -> bool:
        """Whether it uses source images where there are any."""
        return self.needs_source or any(stage.uses_source for stage in self.stages)

    @property
    def touches_pixels(self) -> bool:
        """Whether it needs images in [0, 1]. If not, it runs the same on images under any affine scale."""
        return self.needs_source or any(part.touches_pixels for part in (self.objective, *self.all_stages) if part)

    def optimizer_for(self, classes: int) -> tuple[str, float]:
        """The optimiser and its rate, with the objective's choice for so many classes in place of `auto`."""
        kind, lr = self.objective.optimizer_for(classes) if self.objective else ("sgd", 1e-3)
        return kind if self.optimizer == "auto" else self.optimizer, lr if self.lr == "auto" else self.lr

    def describe(self) -> dict[str, Any]:
        """The settings that decide the predictions, as plain values in the layout of a preset."""
        return describe(self)
