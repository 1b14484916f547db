"""Finds the logits in whatever a model returns, and the task that follows from them."""

from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode

from mixttt_pl.common.tensors import precise
from mixttt_pl.tasks.classification import Classification
from mixttt_pl.tasks.multilabel import Multilabel
from mixttt_pl.tasks.segmentation import Segmentation
from mixttt_pl.tasks.task import Task

TaskName = Literal["classification", "multilabel", "segmentation"]
TASKS: dict[str, Task] = {task.name: task for task in (Classification(), Multilabel(), Segmentation())}

SQUASHING = ("sigmoid", "sigmoid_", "special_expit", "softmax", "_softmax")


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


class _WatchProbabilities(TorchDispatchMode):
    """Notes what the latest sigmoids and softmaxes give. Values alone cannot tell a sigmoid from a small logit."""

    def __init__(self) -> None:
        super().__init__()
        self.vectors: list[Tensor] = []
        self.maps: list[Tensor] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if func.overloadpacket.__name__ in SQUASHING:
            if result.shape[2:].numel() == 1:
                self.vectors.append(result)
            else:
                self.maps = [*self.maps[-1:], result]
        return result


class ReadLogits:
    """A forward hook that gives a model's own logits alone, also from a tuple, a dictionary or probabilities.

    Args:
        key: Their place in a tuple, list or dict, or None for the output itself. Where the model gives probabilities,
            it is {"place": that place, "undo": "sigmoid" or "softmax"}.
    """

    def __init__(self, key: Any = None) -> None:
        self.key = key

    def __call__(self, _: nn.Module, inputs: tuple[Tensor, ...], output: Any) -> Any:
        """Anything that holds no logits comes back as it is."""
        place, undo = (self.key["place"], self.key["undo"]) if isinstance(self.key, dict) else (self.key, None)
        values, images = _entry(output, place), inputs[0].shape[0]
        if not isinstance(values, Tensor):
            return values
        squeezed = values.ndim < 2 and (values.numel() == images or images == 1)
        if squeezed or (values.ndim > 2 and values.shape[2:].numel() == 1):
            values = values.reshape(images, -1)
        if undo is None:
            return values
        values = precise(values)
        limits = torch.finfo(values.dtype)  # A probability that was rounded to 0 or 1 gives a finite logit.
        logs = values.clamp(min=limits.tiny**0.5).log()
        return logs if undo == "softmax" else logs - (1 - values).clamp(min=limits.eps / 4).log()


@torch.no_grad()
def find_logits(model: nn.Module, example: Tensor, task: str | None = None) -> tuple[ReadLogits, Any]:
    """Runs a model in eval mode once. Gives the hook that reads its logits, and those of the example."""
    features: list[Tensor] = []
    linears = [layer for layer in model.modules() if isinstance(layer, nn.Linear)]
    with ExitStack() as hooks, _WatchProbabilities() as squashed:
        for layer in linears:
            hooks.enter_context(
                layer.register_forward_pre_hook(lambda _, given: features.extend(x for x in given[:1] if x.ndim == 2))
            )
        output = model(example)
    place = _place(output, features, axes=4 if task == "segmentation" else 2)
    undo = _squashing(_entry(output, place), squashed.vectors + squashed.maps)
    hook = ReadLogits(place if undo is None else {"place": place, "undo": undo})
    return hook, hook(model, (example,), output)


def _squashing(values: Any, squashed: list[Tensor]) -> str | None:
    """What turned logits into these values, if they are probabilities."""
    if not isinstance(values, Tensor) or not values.is_floating_point():
        return None
    rounding = max(4 * torch.finfo(values.dtype).eps, 1e-5)
    if values.ndim > 1 and values.shape[1] > 1 and values.min() >= 0 and (values.sum(1) - 1).abs().max() < rounding:
        return "softmax"
    # One column of a softmax over two classes is a sigmoid too.
    candidates = [found for found in squashed if found.numel() in (values.numel(), 2 * values.numel())]
    some = values.flatten()[:4096].float().cpu()
    return "sigmoid" if any(torch.isin(some, found.float().cpu()).all() for found in candidates) else None


def _entry(output: Any, place: Any) -> Any:
    return getattr(output, "logits", output) if place is None else output[place]


def _place(output: Any, features: list[Tensor], axes: int) -> Any:
    """What Linear layers read are `features`, and so no logits. Of the rest, one with so many axes comes first."""
    if isinstance(output, Tensor) or hasattr(output, "logits") or not isinstance(output, tuple | list | Mapping):
        return None
    entries = dict(output) if isinstance(output, Mapping) else dict(enumerate(output))
    if "logits" in entries:
        return "logits"
    if getattr(entries.get("out"), "ndim", 0) == 4 and entries.keys() <= {"out", "aux"}:  # torchvision's segmenters.
        return "out"
    floats = {key: value for key, value in entries.items() if isinstance(value, Tensor) and value.is_floating_point()}
    originals = {key: value for key, value in floats.items() if not any(_squashes(value, v) for v in floats.values())}
    matrices = [key for key, value in originals.items() if value.ndim == axes] or list(originals)
    keys = [key for key in matrices if not any(floats[key] is rows for rows in features)] or matrices
    if not keys or (isinstance(output, Mapping) and len(keys) > 1):
        raise ValueError(f"The model returns {list(entries)}, and it is unclear which are logits: name them `logits`.")
    return keys[0]


def _squashes(values: Tensor, logits: Tensor) -> bool:
    """Whether `values` are the probabilities that belong to these logits."""
    if values.shape != logits.shape or torch.equal(values, logits):
        return False
    forms = (logits.sigmoid(), logits.softmax(min(1, logits.ndim - 1)))
    return any(torch.allclose(values.float(), form.float(), rtol=0.01) for form in forms)
