"""The typed state of `auto` as tensors and plain values, and back."""

from dataclasses import fields, is_dataclass
from io import BytesIO
from typing import Any

import numpy as np
import torch

from mixttt_pl.methods.auto import (
    candidates,
    clusters,
    correction,
    frames,
    labels,
    learning,
    routing,
    shift,
    statistics,
    trial,
)

TYPE = "type"
MODULES = (candidates, clusters, correction, frames, labels, learning, routing, shift, statistics, trial)
TYPES: dict[str, Any] = {name: kind for module in MODULES for name, kind in vars(module).items() if is_dataclass(kind)}


def to_plain(value: Any) -> Any:
    if is_dataclass(value):
        return {TYPE: type(value).__name__} | {one.name: to_plain(getattr(value, one.name)) for one in fields(value)}
    if isinstance(value, np.ndarray):  # As bytes, which survive a move to a device that lacks float64.
        np.save(file := BytesIO(), value)
        return {TYPE: "array", "bytes": torch.frombuffer(bytearray(file.getvalue()), dtype=torch.uint8)}
    return value.item() if isinstance(value, np.generic) else _each(to_plain, value)


def from_plain(value: Any) -> Any:
    if not (isinstance(value, dict) and TYPE in value):
        return _each(from_plain, value)
    if value[TYPE] == "array":
        return np.load(BytesIO(value["bytes"].cpu().numpy().tobytes()))
    return TYPES[value[TYPE]](**{name: from_plain(part) for name, part in value.items() if name != TYPE})


def _each(function: Any, value: Any) -> Any:
    if isinstance(value, dict):
        return {key: function(part) for key, part in value.items()}
    return type(value)(map(function, value)) if isinstance(value, list | tuple) else value
