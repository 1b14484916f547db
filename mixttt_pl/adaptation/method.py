"""The settings that make a method."""

from dataclasses import asdict, dataclass, fields, is_dataclass
from typing import Any, Literal

from mixttt_pl.adaptation.inputs import check_choices, check_count, check_range
from mixttt_pl.adaptation.mixup import Mixup
from mixttt_pl.adaptation.objectives.base import Objective

Statistics = Literal["source", "batch", "running", "prior"]


@dataclass(frozen=True, kw_only=True)
class Method:
    """The method.

    Args:
        objective: The unlabelled task. Without one, no weight changes.
        mixup: Mixes source images into the task's views.
        steps: Gradient steps for each image or batch.
        lr: The learning rate.
        optimizer: The optimiser. Neither has weight decay.
        momentum: For sgd.
        clip: The largest norm of a gradient.
        weights: Which weights adapt. norm is the scale and shift of normalisation layers; head is the task's.
        depth: Of those, only the ones in this leading share of the classifier's layers.
        statistics: What BatchNorm uses. source is the stored statistics; batch is each batch's own; running is the
            batch's in a step, which moves the stored ones that predict; prior is 16 parts stored and 1 the batch's.
        reset: When the weights return to the source's.
        predict: Before or after the last update.
        every: With reset never, update after every so many images, however they are batched. By default each batch.
        epochs: Makes the method offline, with so many passes over the test set before it predicts.
        offline_batch_size: Images in a batch of those passes.
        guard: With reset never, return to the source weights when the predictions collapse to a few classes.
        skip_above: With reset sample, leave unadapted the images that the model predicts with this confidence.
        average: Average the predictions for so many crops and flips, alone or after a per-sample method's steps.
        pool_size: The most source images to keep.
        chunk: Per-sample episodes computed side by side. By default 1 on a CPU, and up to 64 elsewhere.
        memory_limit: Refuse a chunk or batch that is estimated to need more GiB than this.
    """

    objective: Objective | None = None
    mixup: Mixup | None = None
    steps: int = 1
    lr: float = 1e-3
    optimizer: Literal["sgd", "adam"] = "sgd"
    momentum: float = 0.0
    clip: float | None = None
    weights: Literal["all", "norm", "encoder", "encoder+head"] = "all"
    depth: float = 1.0
    statistics: Statistics = "source"
    reset: Literal["sample", "batch", "never"] = "batch"
    predict: Literal["before", "after"] = "after"
    every: int | None = None
    epochs: int = 0
    offline_batch_size: int = 256
    guard: bool = False
    skip_above: float | None = None
    average: int = 1
    pool_size: int = 4096
    chunk: int | None = None
    memory_limit: float = 16.0

    def __post_init__(self) -> None:
        check_choices(self)
        if not isinstance(self.objective, Objective | None) or not isinstance(self.mixup, Mixup | None):
            raise TypeError("objective must be an Objective or None, and mixup a Mixup or None.")
        for name in ("steps", "epochs"):
            check_count(name, getattr(self, name), 0)
        for name in ("every", "offline_batch_size", "average", "pool_size", "chunk"):
            if getattr(self, name) is not None:
                check_count(name, getattr(self, name))
        for name in ("lr", "clip", "memory_limit"):
            check_range(name, getattr(self, name) or 0, 0)
        for name in ("momentum", "depth", "skip_above"):
            check_range(name, getattr(self, name) or 0, 0, 1)
        self._check_combination()

    def _check_combination(self) -> None:
        task = self.objective
        faults = {
            "mixup and epochs need an objective: choose a method with -c": not task and (self.mixup or self.epochs),
            "average with an objective needs reset: sample and predict: after": (
                task and self.average > 1 and (self.reset, self.predict) != ("sample", "after")
            ),
            "every and guard need reset: never, and no epochs": (self.every or self.guard) and not self.online,
            "every above 1 needs predict: before": (self.every or 1) > 1 and self.predict == "after",
            "skip_above needs reset: sample": self.skip_above is not None and self.reset != "sample",
            "epochs need reset: batch or never, and predict: after": (
                self.epochs and (self.reset == "sample" or self.predict == "before")
            ),
            f"{type(task).__name__} is offline: set epochs": task and task.offline_only and not self.epochs,
            "momentum is for sgd": self.momentum and self.optimizer != "sgd",
        }
        for fault, present in faults.items():
            if present:
                raise ValueError(f"In the method, {fault}.")

    @property
    def online(self) -> bool:
        return self.reset == "never" and not self.epochs

    @property
    def needs_source(self) -> bool:
        return self.mixup is not None or (self.objective is not None and self.objective.needs_source)

    def describe(self) -> dict[str, Any]:
        """The settings that decide the predictions, as plain values in the layout of a preset."""
        plain = {f.name: getattr(self, f.name) for f in fields(self) if f.name not in ("chunk", "memory_limit")}
        if self.mixup is not None:
            plain["mixup"] = asdict(self.mixup) | {"test_weight": list(self.mixup.test_weight)}
        if self.objective is not None:
            kind = type(self.objective)
            plain["objective"] = {
                "class_path": kind.__name__ if kind.__module__.startswith("mixttt_pl.") else _import_path(kind),
                "init_args": asdict(self.objective) if is_dataclass(self.objective) else {},
            }
        return plain


def _import_path(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"
