"""Finds the test images in a stream's state, so that no file need hold them."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from mixttt_pl.common.checks import RANGE_SLACK

StateDict = dict[str, Any]


def is_picture(value: Any, shapes: list[list[int]]) -> bool:
    """Whether it has the shape of the stream's images, or of a stack of them, and the values of pixels."""
    if not isinstance(value, Tensor) or list(value.shape[-3:]) not in shapes or not value.numel():
        return False
    return value.dtype == torch.uint8 or bool(value.min() >= -RANGE_SLACK and value.max() <= 1 + RANGE_SLACK)


def holds_pictures(value: Any, shapes: list[list[int]]) -> bool:
    return any(is_picture(leaf, shapes) for leaf in tree_leaves(value))


def with_pictures_replaced(state: StateDict, replace: Callable[[Tensor], Any]) -> StateDict:
    parts = {key: state[key] for key in ("waiting", "memory", "stages")}
    return state | tree_map_only(Tensor, lambda v: replace(v) if is_picture(v, state["shapes"]) else v, parts)


def without_pictures(state: StateDict) -> StateDict:
    """Without each entry of a memory that holds any. `left_out` then names those entries."""
    left_out: list[str] = []

    def kept(owner: str, memory: dict[str, Any]) -> dict[str, Any]:
        dropped = [key for key, value in memory.items() if holds_pictures(value, state["shapes"])]
        left_out.extend(f"{owner}'s {key}" for key in dropped)
        return {key: value for key, value in memory.items() if key not in dropped}

    waiting = kept("the next update", {"images": state["waiting"]}).get("images", [])
    memory = kept("the objective", state["memory"])
    stages = {name: kept(f"the {name}", own) for name, own in state["stages"].items()}
    return state | {"waiting": waiting, "memory": memory, "stages": stages, "left_out": left_out}
