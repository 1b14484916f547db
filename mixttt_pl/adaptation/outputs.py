"""Finds the logits in whatever a model returns."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from mixttt_pl.adaptation.objectives.base import precise

SQUASHING = ("sigmoid", "sigmoid_", "special_expit", "softmax", "_softmax")


class Output(NamedTuple):
    """N x classes logits, and the N x D features that the last Linear layer read; without one, the logits again."""

    logits: Tensor
    features: Tensor


class WatchProbabilities(TorchDispatchMode):
    """Appends what each sigmoid and softmax gives to `found`. Values alone cannot tell a sigmoid from a small logit."""

    def __init__(self, found: list[Tensor]) -> None:
        super().__init__()
        self.found = found

    def __torch_dispatch__(self, func: Any, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if func.overloadpacket.__name__ in SQUASHING and result.shape[2:].numel() == 1:
            self.found.append(result)
        return result


def logits_key(output: Any, features: list[Tensor], probabilities: Sequence[Tensor] = ()) -> Any:
    """How to read the logits, in plain values: their place in a tuple, list or dict, or None for the output itself.

    Where the model gives probabilities, it is {"place": that place, "undo": "sigmoid" or "softmax"}.

    Args:
        features: What Linear layers read, which are no logits.
        probabilities: What `WatchProbabilities` found in the same pass.
    """
    place = _place(output, features)
    values = _entry(output, place)
    if not isinstance(values, Tensor) or not values.is_floating_point():
        return place
    values = values.detach().reshape(len(values), -1) if values.ndim > 1 else values.detach()
    rounding = max(4 * torch.finfo(values.dtype).eps, 1e-5)
    if values.ndim == 2 and values.shape[1] > 1 and values.min() >= 0 and (values.sum(1) - 1).abs().max() < rounding:
        return {"place": place, "undo": "softmax"}
    # One column of a softmax over two classes is a sigmoid too.
    candidates = [found for found in probabilities if found.numel() in (values.numel(), 2 * values.numel())]
    if any(torch.isin(values.float(), found.float()).all() for found in candidates):
        return {"place": place, "undo": "sigmoid"}
    return place


def raw_logits(output: Any, key: Any, images: int) -> Any:
    """N x outputs logits, where the output has them. Anything else comes back as it is."""
    place, undo = (key["place"], key["undo"]) if isinstance(key, dict) else (key, None)
    values = _entry(output, place)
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


def logits_of(output: Any, key: Any, images: int) -> Tensor:
    """N x classes logits in at least float32. A single logit z, for two classes, becomes the two columns [0, z]."""
    logits = raw_logits(output, key, images)
    if not isinstance(logits, Tensor) or logits.ndim != 2:
        got = tuple(logits.shape) if isinstance(logits, Tensor) else type(logits).__name__
        raise ValueError(f"The model must return N x classes logits, and returned {got}.")
    logits = precise(logits)
    return torch.cat([torch.zeros_like(logits), logits], 1) if logits.shape[1] == 1 else logits


def _entry(output: Any, place: Any) -> Any:
    return getattr(output, "logits", output) if place is None else output[place]


def _place(output: Any, features: list[Tensor]) -> Any:
    if isinstance(output, Tensor) or hasattr(output, "logits") or not isinstance(output, tuple | list | Mapping):
        return None
    entries = dict(output) if isinstance(output, Mapping) else dict(enumerate(output))
    if "logits" in entries:
        return "logits"
    floats = {key: value for key, value in entries.items() if isinstance(value, Tensor) and value.is_floating_point()}
    originals = {key: value for key, value in floats.items() if not any(_squashes(value, v) for v in floats.values())}
    matrices = [key for key, value in originals.items() if value.ndim == 2] or list(originals)
    keys = [key for key in matrices if not any(floats[key] is rows for rows in features)] or matrices
    if not keys or (isinstance(output, Mapping) and len(keys) > 1):
        raise ValueError(f"The model returns {list(entries)}, and it is unclear which are logits: name them `logits`.")
    return keys[0]


def _squashes(values: Tensor, logits: Tensor) -> bool:
    """Whether `values` are the probabilities that belong to these logits."""
    if values.shape != logits.shape or torch.equal(values, logits):
        return False
    forms = (logits.sigmoid(), logits.softmax(-1))
    return any(torch.allclose(values.float(), form.float(), rtol=0.01) for form in forms)
