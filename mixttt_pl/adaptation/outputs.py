"""Finds the logits in whatever a model returns."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from mixttt_pl.adaptation.objectives.base import precise


class Output(NamedTuple):
    """N x classes logits, and the N x D features that the last Linear layer read; without one, the logits again."""

    logits: Tensor
    features: Tensor


def logits_key(output: Any, features: list[Tensor]) -> Any:
    """Where a tuple, list or dict holds the logits. `features` are what Linear layers read, and so are no logits."""
    if isinstance(output, Tensor) or hasattr(output, "logits") or not isinstance(output, tuple | list | Mapping):
        return None
    entries = dict(output) if isinstance(output, Mapping) else dict(enumerate(output))
    if "logits" in entries:
        return "logits"
    floats = {key: value for key, value in entries.items() if isinstance(value, Tensor) and value.is_floating_point()}
    matrices = [key for key, value in floats.items() if value.ndim == 2] or list(floats)
    keys = [key for key in matrices if not any(floats[key] is rows for rows in features)] or matrices
    if not keys or (isinstance(output, Mapping) and len(keys) > 1):
        raise ValueError(f"The model returns {list(entries)}, and it is unclear which are logits: name them `logits`.")
    return keys[0]


def logits_of(output: Any, key: Any, images: int) -> Tensor:
    """N x classes logits in at least float32. A single logit z, for two classes, becomes the two columns [0, z]."""
    logits = getattr(output, "logits", output) if key is None else output[key]
    if isinstance(logits, Tensor):
        squeezed = logits.ndim < 2 and (logits.numel() == images or images == 1)
        if squeezed or (logits.ndim > 2 and logits.shape[2:].numel() == 1):
            logits = logits.reshape(images, -1)
    if not isinstance(logits, Tensor) or logits.ndim != 2:
        got = tuple(logits.shape) if isinstance(logits, Tensor) else type(logits).__name__
        raise ValueError(f"The model must return N x classes logits, and returned {got}.")
    logits = precise(logits)
    return torch.cat([torch.zeros_like(logits), logits], 1) if logits.shape[1] == 1 else logits
