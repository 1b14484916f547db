"""Keeps test images out of a journal."""

import logging
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map

from mixttt_pl.common.tensors import as_bytes, as_floats, content_key
from mixttt_pl.data.streams import ShiftData
from mixttt_pl.loop.pictures import StateDict, with_pictures_replaced, without_pictures

POSITIONS = "pictures at"
log = logging.getLogger(__name__)


class References:
    """Lets a journal name the test images in the current stream's state by their positions, so that it holds none."""

    def __init__(self, data: ShiftData) -> None:
        self._data = data
        self._positions: dict[bytes, int] = {}

    def note(self, images: Tensor, positions: Tensor) -> None:
        self._positions |= zip(map(content_key, images), positions.tolist(), strict=True)

    def referring(self, state: StateDict) -> StateDict:
        """With positions in place of pictures. Those that a stage has altered have no position, and are left out."""
        used: dict[bytes, int] = {}

        def refer(pictures: Tensor) -> Any:
            keys = [content_key(picture) for picture in pictures.reshape(-1, *pictures.shape[-3:])]
            if not all(key in self._positions for key in keys):
                return pictures
            used.update({key: self._positions[key] for key in keys})
            positions = torch.tensor([used[key] for key in keys]).view(pictures.shape[:-3])
            return {POSITIONS: positions, "like": pictures.new_empty(0)}

        state = without_pictures(with_pictures_replaced(state, refer))
        self._positions = used
        return state

    def resolved(self, state: StateDict) -> StateDict:
        """The state that `referring` was given, read again from the data."""

        def resolve(value: Any) -> Any:
            if not _is_reference(value):
                return value
            positions, dtype = value[POSITIONS].flatten(), value["like"].dtype
            pictures = self._data.images_at(positions.tolist())
            self.note(pictures, positions)
            pictures = as_bytes(pictures) if dtype == torch.uint8 else as_floats(pictures, dtype)
            return pictures.view(*value[POSITIONS].shape, *pictures.shape[1:])

        if left_out := state.get("left_out"):
            log.warning("The stream goes on without %s: only --save_pictures keeps those.", ", ".join(left_out))
        return tree_map(resolve, state, is_leaf=_is_reference)


def _is_reference(value: Any) -> bool:
    return isinstance(value, dict) and POSITIONS in value
