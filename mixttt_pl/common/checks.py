"""Checks of what callers hand in."""

import math
from dataclasses import field, fields
from typing import Any, Literal, get_args, get_origin

import torch
from torch import Tensor

# Resizing and float arithmetic overshoot [0, 1] a little; wrong scaling overshoots it a lot.
RANGE_SLACK = 0.01


def check_images(images: Tensor, channels: int | None = None, name: str = "images") -> None:
    """Refuses all but finite floats in [0, 1], laid out N x C x H x W."""
    check_layout(images, channels, name)
    low, high = torch.stack(images.detach().aminmax()).tolist()
    check_pixels(images, low, high, name)


def check_layout(images: Tensor, channels: int | None = None, name: str = "images") -> None:
    if not isinstance(images, Tensor):
        raise TypeError(f"The {name} must be a tensor, not {type(images).__name__}.")
    shape = tuple(images.shape)
    if images.ndim != 4 or 0 in shape:
        raise ValueError(f"The {name} must be N x C x H x W with at least one image, not {shape}.")
    if not images.is_floating_point():
        raise ValueError(f"The {name} must be floats in [0, 1], not {images.dtype}: divide by 255.")
    if shape[1] != channels and shape[1] > 4 >= shape[3]:
        raise ValueError(f"The {name} look channels-last, {shape}: permute(0, 3, 1, 2) makes them N x C x H x W.")
    if channels is not None and shape[1] != channels:
        raise ValueError(f"The model takes {channels} channels, and the {name} are {shape}.")


def check_pixels(images: Tensor, low: float, high: float, name: str = "images") -> None:
    """`low` and `high` are their smallest and largest value."""
    if not math.isfinite(low + high):
        rows = (~images.isfinite()).flatten(1).any(1).nonzero().flatten().tolist()
        raise ValueError(f"The {name} hold NaN or infinite pixels, in rows {rows[:10]}.")
    if low < -RANGE_SLACK or high > 1 + RANGE_SLACK:
        cure = "normalisation belongs inside the model" if low < -RANGE_SLACK else "divide 0-255 values by 255"
        raise ValueError(f"The {name} must lie in [0, 1], and span [{low:.3g}, {high:.3g}]: {cure}.")


def checked_indices(indices: Any, first: int, count: int) -> list[int]:
    """One whole number an image, counted from `first` if none are given."""
    if indices is None:
        return list(range(first, first + count))
    values = torch.as_tensor(indices)
    if values.shape != (count,) or values.is_floating_point() or values.min() < 0:
        raise ValueError(f"indices must be {count} whole numbers from 0 up, one for each image.")
    return values.tolist()


def check_range(name: str, value: float, low: float, high: float = math.inf) -> None:
    if not isinstance(value, int | float) or isinstance(value, bool):
        raise TypeError(f"{name} must be a number, not {value!r}.")
    if not (low <= value <= high and math.isfinite(value)):
        span = f"at least {low}" if high == math.inf else f"from {low} to {high}"
        raise ValueError(f"{name} must be {span}, not {value}.")


def check_count(name: str, value: int, low: int = 1, high: float = math.inf) -> None:
    check_range(name, value, low, high)
    if not isinstance(value, int):
        raise TypeError(f"{name} must be a whole number, not {value!r}.")


def bounded(default: float | None, low: float, high: float = math.inf) -> Any:
    """A dataclass's field that `check_bounds` holds to this range. It may be None only if that is its default."""
    return field(default=default, metadata={"bounds": (low, high)})


def check_bounds(settings: Any, prefix: str = "") -> None:
    for one in fields(settings):
        if "bounds" in one.metadata and not (one.default is None and getattr(settings, one.name) is None):
            check: Any = check_count if one.type in (int, int | None) else check_range
            check(prefix + one.name, getattr(settings, one.name), *one.metadata["bounds"])


def check_choices(settings: Any) -> None:
    """Checks a dataclass's Literal fields."""
    for one in fields(settings):
        value, choices = getattr(settings, one.name), get_args(one.type)
        if get_origin(one.type) is Literal and value not in choices:
            raise ValueError(f"{one.name} must be one of {', '.join(choices)}, not {value!r}.")


def check_memory(needed: float, limit: float, what: str, cure: str) -> None:
    if needed > limit:
        raise ValueError(f"{what} would take {needed / 2**30:.3g} GiB, and the limit is {limit / 2**30:.3g}. {cure}")


def check_same_shape(first: torch.Size, other: torch.Size) -> None:
    if first != other:
        raise ValueError(f"Source images differ in shape: {tuple(first)} and {tuple(other)}.")
