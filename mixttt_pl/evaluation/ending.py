"""Each shift's health and each stream's static models.

They are made at the end, from the streams' last states and from images read again, so that they are the same after
resuming and on any number of devices. No label is read.
"""

import logging
import os
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
from torch import Tensor

from mixttt_pl.common.tensors import as_floats
from mixttt_pl.evaluation.module import AdaptedModule
from mixttt_pl.loop.health import sample_rows
from mixttt_pl.models.static import Record, Records

log = logging.getLogger(__name__)


def conclude(module: AdaptedModule, health: bool, export: bool) -> tuple[dict[int, dict[str, Any]], Records]:
    """By the number of a shift, the fields of its Health with its sentence as `summary`; and what can be exported."""
    loop, data, predicted = module.loop, module.data, module.outcome["images"]
    order = predicted["position"].argsort()
    positions, classes = predicted["position"][order].numpy(), predicted["prediction"][order]
    healths, by_stream = {}, dict[str, Records]()
    records: Records = None

    def sample(mask: np.ndarray) -> tuple[Tensor, Tensor]:
        rows = np.flatnonzero(mask)
        rows = rows[sample_rows(len(rows), data.images_at(positions[rows[:1]]).shape[1:])]
        return as_floats(data.images_at(positions[rows])), classes[rows].long()

    streams, shifts = data.stream_of(positions), data.shift_of[positions]
    for stream in np.unique(streams).tolist() if health or export else ():
        if not module.load_stream(stream):  # As where devices shared its batches. An export still counts its images.
            loop.load_state_dict(loop.state_dict() | {"count": int((streams == stream).sum())})
        numbers = np.unique(shifts[streams == stream]).tolist()
        whole = cache(partial(sample, streams == stream))  # A stream of one shift is read once for both.
        for number in numbers if health else ():
            try:
                found = loop.health(*(whole() if len(numbers) == 1 else sample(shifts == number)))
                healths[number] = found.as_dict() | {"summary": str(found)}
            except Exception as error:  # The predictions are worth keeping without it.
                log.warning("The health cannot be judged. %s", error, exc_info=bool(os.environ.get("MIXTTT_DEBUG")))
        if export:
            first = data.shifts[numbers[0]]
            name = f"{first.title}-{first.severity}" if first.severity else first.title
            try:
                records = by_stream[name] = loop.records(*whole())
            except Exception as error:
                records = by_stream[name] = f"No static model of {name} could be made. {error}"
                log.warning("%s", records, exc_info=bool(os.environ.get("MIXTTT_DEBUG")))
    named = [record for name, own in by_stream.items() for record in _named(name, own)]
    return healths, named if named and len(by_stream) > 1 else records


def _named(stream: str, records: Records) -> list[Record]:
    """Among several streams none is the main one. Each goes by its name, and by its shifts' if it has no main shift."""
    if not isinstance(records, list):
        return []
    main = [replace(record, name=stream, main=False) for record in records if record.main]
    return main or [replace(record, name=f"{stream}/{record.name}") for record in records]
