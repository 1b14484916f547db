"""What a run knows of its images beside their pixels. It stays on this side of the Loop."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from mixttt_pl.data.images import UNLABELLED
from mixttt_pl.data.streams import ShiftData
from mixttt_pl.data.visits import Shift
from mixttt_pl.storage.identity import array_digest
from mixttt_pl.tasks.task import Case, Task


@dataclass
class Cases:
    data: ShiftData
    task: Task

    @property
    def have_labels(self) -> bool:
        return any((shift.images.labels != UNLABELLED).any() for shift in self.data.shifts)

    def at(self, position: int) -> Case:
        return Case()

    def labelled(self, table: dict[str, Tensor]) -> dict[str, np.ndarray]:
        """A table of the journal as tallies, with each image's class as its `label` unless it has one."""
        columns = {name: column.numpy() for name, column in table.items()}
        return {"label": self.data.label_of(columns["position"])} | columns


def labels_digest(shift: Shift) -> str:
    return array_digest(shift.images.labels)
