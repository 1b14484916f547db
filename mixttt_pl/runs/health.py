"""Each shift's health, judged at the end so that it is the same after resuming and on any number of devices."""

import logging
from typing import Any

import numpy as np
import torch

from mixttt_pl.adaptation.health import sample_rows
from mixttt_pl.adaptation.loop import Loop
from mixttt_pl.adaptation.method import Method
from mixttt_pl.data.images import as_floats
from mixttt_pl.data.streams import ShiftData
from mixttt_pl.modules.adapted import Piece
from mixttt_pl.runs.inputs import Inputs

SOURCE_IMAGES = 512
log = logging.getLogger(__name__)


def source_for_health(inputs: Inputs, method: Method, seed: int) -> torch.Tensor | None:
    """Images from --data.source for a method that uses none. A guard would use them, and so gets none."""
    if not inputs.options.source or inputs.options.summary or method.guard:
        return None
    try:
        return inputs.source_images(min(SOURCE_IMAGES, method.pool_size), seed)[0]
    except (ValueError, OSError) as error:
        log.warning("The health is judged without source images. %s", error)
        return None


def health_by_shift(loop: Loop, data: ShiftData, outcome: Piece) -> list[dict[str, Any] | None]:
    """The fields of each shift's Health, and its sentence as `summary`. Reads no label."""
    try:
        return [_health(loop, data, outcome["images"], number) for number in range(len(data.shifts))]
    except ValueError as error:  # The predictions are worth keeping without it.
        log.warning("The health cannot be judged. %s", error)
        return [None] * len(data.shifts)


def _health(loop: Loop, data: ShiftData, predicted: dict[str, Any], number: int) -> dict[str, Any] | None:
    positions, images = predicted["position"].numpy(), data.shifts[number].images
    rows = np.flatnonzero(data.shift_of[positions] == number)
    if not len(rows):
        return None
    rows = rows[positions[rows].argsort()]
    indices = data.index_of[positions[rows]].tolist()
    sample = sample_rows(len(rows), images[indices[0]][0].shape)
    pixels = torch.stack([as_floats(images[indices[row]][0]) for row in sample])
    health = loop.health(pixels, predicted["prediction"][rows[sample]])
    return health.as_dict() | {"summary": str(health)}
