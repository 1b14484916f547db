"""What a run knows of its images beside their pixels. It stays on this side of the Loop."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from mixttt_pl.data.images import UNLABELLED
from mixttt_pl.data.pictures.folder_c import png_names
from mixttt_pl.data.streams import ShiftData
from mixttt_pl.data.visits import Shift
from mixttt_pl.storage.identity import array_digest
from mixttt_pl.tasks.task import Case, Task


class Cases:
    def __init__(self, data: ShiftData, task: Task) -> None:
        self.data, self.task = data, task
        self._names = [_file_names(shift, len(data.shifts) > 1) for shift in data.shifts] if task.folders else None

    @property
    def have_labels(self) -> bool:
        if self.task.one_label:
            return any((shift.images.labels != UNLABELLED).any() for shift in self.data.shifts)
        return any(shift.truth for shift in self.data.shifts)

    def at(self, position: int, folder: Path | None = None) -> Case:
        number, index = self.data.shift_of[position], int(self.data.index_of[position])
        shift, name = self.data.shifts[number], self._names[number][index] if self._names else ""
        truth = partial(shift.truth.read, index) if shift.truth else None
        return Case(truth, partial(shift.images.size_of, index), name, folder)

    def labelled(self, table: dict[str, Tensor]) -> dict[str, np.ndarray]:
        """A table of the journal as tallies, with each image's class as its `label` unless it has one."""
        columns = {name: column.numpy() for name, column in table.items()}
        return {"label": self.data.label_of(columns["position"])} | columns


def labels_digest(shift: Shift) -> str:
    return shift.truth.digest() if shift.truth else array_digest(shift.images.labels)


def _file_names(shift: Shift, among_several: bool) -> list[str]:
    """For each picture, its path in its folder as that of a PNG file; below the shift's name if there are several."""
    images: Any = shift.images
    while not hasattr(images, "files"):
        images = images.images
    names = png_names(
        [Path(shift.images.path(n)).relative_to(images.root).as_posix() for n in range(len(shift.images))]
    )
    folder = f"{shift.title}-{shift.severity}" if shift.severity else shift.title
    folder += f" (visit {shift.visit})" if shift.visit > 1 else ""
    return [f"{folder}/{name}" for name in names] if among_several else names
