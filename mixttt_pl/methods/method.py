"""The keywords that users give a method, and the one place that maps them onto its parts."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields, is_dataclass, replace
from functools import cached_property
from typing import Any, Literal

from torch import nn

from mixttt_pl.common.checks import bounded, check_bounds, check_choices, check_range
from mixttt_pl.loop.objective import Objective
from mixttt_pl.loop.optimiser import Optimiser
from mixttt_pl.loop.parts import Hardware, Parts, Schedule
from mixttt_pl.loop.stage import Stage
from mixttt_pl.methods.add_ons import AverageViews, CollapseGuard, SkipConfident
from mixttt_pl.methods.auto.stage import Auto
from mixttt_pl.methods.mixup import Mixup
from mixttt_pl.models.network import Network
from mixttt_pl.models.norms import Statistics
from mixttt_pl.storage.identity import class_path


@dataclass(frozen=True, kw_only=True)
class Method:
    """The method.

    Args:
        objective: The unlabelled loss. Without one, no weight changes.
        mixup: Mixes source images into the objective's views.
        stages: All that the method does besides its loss, in order.
        steps: Gradient steps for each image or batch.
        lr: The learning rate. published is the authors' for the model's number of classes; auto is the one that was
            tuned for the checkpoint, if it carries one, or else the published one.
        optimizer: The optimiser, without weight decay. nesterov is sgd with Nesterov's momentum; auto is the authors'.
        momentum: For sgd, and for nesterov, where 0 stands for 0.9.
        clip: The largest norm of a gradient.
        weights: Which weights adapt. norm is the scale and shift of normalisation layers; head is the objective's.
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
        average: Average the predictions for so many crops and flips, alone or after a per-image method's steps.
        pool_size: The most source images to keep.
        chunk: Per-image episodes that run at once, under vmap. By default 1 on a CPU, and up to 64 elsewhere.
        memory_limit: Refuse a chunk or batch that is estimated to need more GiB than this.
        cuda_graph: On a CUDA GPU, replay the passes and updates that keep recurring as graphs, where that is possible.
    """

    objective: Objective | None = None
    mixup: Mixup | None = None
    stages: Sequence[Stage] = ()
    steps: int = bounded(1, low=0)
    lr: float | Literal["auto", "published"] = 1e-3
    optimizer: Literal["sgd", "adam", "nesterov", "auto"] = "sgd"
    momentum: float = bounded(0.0, low=0, high=1)
    clip: float | None = bounded(None, low=0)
    weights: Literal["all", "norm", "encoder", "encoder+head"] = "all"
    depth: float = bounded(1.0, low=0, high=1)
    statistics: Statistics = "source"
    small_call: int = bounded(8, low=0)
    reset: Literal["sample", "batch", "never"] = "batch"
    predict: Literal["before", "after"] = "after"
    every: int | None = bounded(None, low=1)
    epochs: int = bounded(0, low=0)
    sample: int | None = bounded(None, low=1)
    offline_batch_size: int = bounded(256, low=1)
    guard: bool = False
    skip_above: float | None = bounded(None, low=0, high=1)
    average: int = bounded(1, low=1)
    pool_size: int = bounded(4096, low=1)
    chunk: int | None = bounded(None, low=1)
    memory_limit: float = bounded(16.0, low=0)
    cuda_graph: bool = False

    def __post_init__(self) -> None:
        check_choices(self)
        if not isinstance(self.objective, Objective | None) or not isinstance(self.mixup, Mixup | None):
            raise TypeError("objective must be an Objective or None, and mixup a Mixup or None.")
        if not isinstance(self.stages, tuple | list) or not all(isinstance(stage, Stage) for stage in self.stages):
            raise TypeError("stages must be a list of Stage objects.")
        object.__setattr__(self, "stages", tuple(self.stages))
        check_bounds(self)
        if self.lr not in ("auto", "published"):
            check_range("lr", self.lr, 0)  # type: ignore[arg-type]
        self._check_combination()

    def _check_combination(self) -> None:
        task, names = self.objective, [stage.name for stage in self.parts.stages]
        faults = {
            "mixup and epochs need an objective: choose a method with -c": not task and (self.mixup or self.epochs),
            "average with an objective needs reset: sample and predict: after": (
                task and not task.optional and self.average > 1 and (self.reset, self.predict) != ("sample", "after")
            ),
            "every and guard need reset: never, and no epochs": (self.every or self.guard)
            and (self.reset != "never" or self.epochs),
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
        }
        for fault, present in faults.items():
            if present:
                raise ValueError(f"In the method, {fault}.")

    @cached_property
    def parts(self) -> Parts:
        """What the Loop runs. `skip_above`, `average` and `guard` stand for stages after the listed ones."""
        stages = list(self.stages)
        stages += [] if self.skip_above is None else [SkipConfident(self.skip_above)]
        stages += [AverageViews(self.average)] if self.average > 1 else []
        stages += [CollapseGuard()] if self.guard and self.objective and self.steps else []
        return Parts(
            objective=self.objective,
            mixup=self.mixup,
            stages=stages,
            optimiser=Optimiser(
                self.optimizer, self.lr, self.momentum, self.clip, self.steps, self.weights, self.depth
            ),
            schedule=schedule_of(vars(self)),
            statistics=self.statistics,
            small_call=self.small_call,
            pool_size=self.pool_size,
            hardware=Hardware(self.chunk, self.memory_limit, self.cuda_graph),
            referee=Auto(),
        )

    @property
    def protocol(self) -> Schedule:
        """How it must be fed."""
        return self.parts.schedule

    @property
    def wants_source(self) -> bool:
        """Whether a run reads source images for it. A guard only uses those that are read anyway."""
        return self.parts.needs_source or any(stage.uses_source for stage in self.stages)

    @property
    def revisions(self) -> dict[str, int] | None:
        """Of each of our own stages that has been rewritten, by name. None if all are at their first."""
        return {stage.name: stage.revision for stage in self.stages if stage.revision > 1} or None

    def for_model(self, model: nn.Module) -> "Method":
        """With the rate that `auto` or `published` stands for, unless that depends on the number of classes."""
        if self.objective is None or not isinstance(self.lr, str):
            return self
        tuned = model.rates if isinstance(model, Network) and self.lr == "auto" else {}
        return replace(self, lr=tuned.get(type(self.objective).__name__, self.objective.published_lr or self.lr))

    def describe(self) -> dict[str, Any]:
        """The settings that decide the predictions, as plain values in the layout of a preset."""
        hardware = {setting.name for setting in fields(Hardware)}
        plain = {setting.name: getattr(self, setting.name) for setting in fields(self) if setting.name not in hardware}
        if self.mixup is not None:
            plain["mixup"] = asdict(self.mixup) | {"test_weight": list(self.mixup.test_weight)}
        objective, stages = self.objective and _described(self.objective), [*map(_described, self.stages)]
        return plain | {"objective": objective, "stages": stages}


def schedule_of(settings: Mapping[str, Any]) -> Schedule:
    """From a method's settings or its description. It imports no class that a description names."""
    acts = bool(settings["stages"] or (settings["objective"] is not None and settings["steps"]))
    unit: Any = "batch"
    if settings["sample"] or settings["epochs"]:
        unit = "sample" if settings["sample"] else "set"
    elif settings["reset"] == "sample" or not (acts or settings["statistics"] in ("batch", "prior")):
        unit = "image"
    elif settings["every"] is not None and acts:
        unit = "stream"
    interval, predicts_first = settings["every"] if unit == "stream" else None, settings["predict"] == "before"
    offline = (settings[name] for name in ("epochs", "sample", "offline_batch_size"))
    return Schedule(unit, settings["reset"] == "never", interval, predicts_first, *offline)


def _described(member: Any) -> dict[str, Any]:
    return {"class_path": class_path(type(member)), "init_args": asdict(member) if is_dataclass(member) else {}}  # type: ignore[arg-type]
