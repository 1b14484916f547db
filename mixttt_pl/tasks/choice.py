"""Which task a model has."""

from typing import Any, Literal

from torch import Tensor

from mixttt_pl.tasks.classification import Classification
from mixttt_pl.tasks.multilabel import Multilabel
from mixttt_pl.tasks.segmentation import Segmentation
from mixttt_pl.tasks.task import Task

TaskName = Literal["classification", "multilabel", "segmentation"]
TASKS: dict[str, Task] = {task.name: task for task in (Classification(), Multilabel(), Segmentation())}


def task_named(name: str) -> Task:
    if name not in TASKS:
        raise ValueError(f"task must be one of {', '.join(TASKS)}, not {name!r}.")
    return TASKS[name]


def task_of(logits: Any, name: str | None = None) -> Task:
    """The task of this name, which a model's own logits must suit; or else the one that follows from their shape."""
    axes = logits.ndim if isinstance(logits, Tensor) else 0
    task = task_named(name or ("segmentation" if axes == 4 else "classification"))
    if axes != (4 if task.spatial else 2):
        shapes = ["N x classes logits", "N x classes x H x W logits"]
        wanted = f"{shapes[task.spatial]} for {name}" if name else ", or ".join(shapes)
        got = tuple(logits.shape) if axes else type(logits).__name__
        raise ValueError(f"The model must return {wanted}, and returned {got}.")
    return task
