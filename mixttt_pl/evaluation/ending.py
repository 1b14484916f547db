"""Each shift's health and each stream's static models.

They are made at the end, from the streams' last states and from images read again, so that they are the same after
resuming and on any number of devices. No label is read.
"""

import logging
import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any

import numpy as np
from torch import Tensor

from mixttt_pl.common.tensors import as_floats
from mixttt_pl.data.streams import ShiftData
from mixttt_pl.evaluation.inputs import Inputs, Source
from mixttt_pl.loop.health import sample_rows
from mixttt_pl.loop.loop import Loop
from mixttt_pl.methods.method import Method
from mixttt_pl.models.static import Record, Records

SOURCE_IMAGES = 512
log = logging.getLogger(__name__)


@dataclass
class Ending:
    """By the number of a shift, the fields of its Health with its sentence as `summary`; and what can be exported."""

    healths: dict[int, dict[str, Any]] = field(default_factory=dict)
    records: Records = None


def source_for_health(inputs: Inputs, method: Method, seed: int) -> Source | None:
    """Images from --data.source for a method that uses none. A guard would use them, and so gets none."""
    if not inputs.options.source or inputs.options.summary or method.guard:
        return None
    try:
        return inputs.source_images(min(SOURCE_IMAGES, method.pool_size), seed)
    except (ValueError, OSError) as error:
        log.warning("The health is judged without source images. %s", error)
        return None


def conclude(
    adapter: Loop,
    data: ShiftData,
    predicted: dict[str, Tensor],
    enter: Callable[[int], None],
    health: bool,
    export: bool,
) -> Ending:
    """`predicted` has the `position` and `prediction` of each image. `enter` loads a stream's last state."""
    order = predicted["position"].argsort()
    positions, classes = predicted["position"][order].numpy(), predicted["prediction"][order]
    ending, by_stream = Ending(), dict[str, Records]()

    def sample(mask: np.ndarray) -> tuple[Tensor, Tensor]:
        rows = np.flatnonzero(mask)
        rows = rows[sample_rows(len(rows), data.images_at(positions[rows[:1]]).shape[1:])]
        return as_floats(data.images_at(positions[rows])), classes[rows].long()

    streams, shifts = data.stream_of(positions), data.shift_of[positions]
    for stream in np.unique(streams).tolist() if health or export else ():
        enter(stream)
        numbers = np.unique(shifts[streams == stream]).tolist()
        whole = cache(partial(sample, streams == stream))  # A stream of one shift is read once for both.
        for number in numbers if health else ():
            try:
                found = adapter.health(*(whole() if len(numbers) == 1 else sample(shifts == number)))
                ending.healths[number] = found.as_dict() | {"summary": str(found)}
            except Exception as error:  # The predictions are worth keeping without it.
                log.warning("The health cannot be judged. %s", error, exc_info=bool(os.environ.get("MIXTTT_DEBUG")))
        if export:
            first = data.shifts[numbers[0]]
            name = f"{first.title}-{first.severity}" if first.severity else first.title
            try:
                ending.records = by_stream[name] = adapter.records(*whole())
            except Exception as error:
                ending.records = by_stream[name] = f"No static model of {name} could be made. {error}"
                log.warning("%s", ending.records, exc_info=bool(os.environ.get("MIXTTT_DEBUG")))
    if len(by_stream) > 1:
        named = [record for name, records in by_stream.items() for record in _named(name, records)]
        ending.records = named or ending.records
    return ending


def _named(stream: str, records: Records) -> list[Record]:
    """Among several streams none is the main one. Each goes by its name, and by its shifts' if it has no main shift."""
    if not isinstance(records, list):
        return []
    main = [replace(record, name=stream, main=False) for record in records if record.main]
    return main or [replace(record, name=f"{stream}/{record.name}") for record in records]
