"""Scores a run's journalled work against what it knows of its images, and writes its files of a row an image."""

import csv
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from mixttt_pl.common.text import csv_path, csv_text
from mixttt_pl.data.images import UNLABELLED
from mixttt_pl.data.order import Shift
from mixttt_pl.data.pictures.generated import png_names
from mixttt_pl.data.streams import ShiftData
from mixttt_pl.evaluation.results import Measures, ShiftResults
from mixttt_pl.storage.files import replacing
from mixttt_pl.storage.journal import Piece
from mixttt_pl.storage.migrations import FORMAT_VERSION
from mixttt_pl.storage.run_files import DIAGNOSTICS, PREDICTIONS, TALLIES
from mixttt_pl.tasks.task import Case, Task

Table = dict[str, np.ndarray]
SUMMED = ("count", "compared", "changed", "seconds", "unreadable_count", "resets", "fallbacks", "skipped_updates")


class Cases:
    """What a run knows of its images beside their pixels. It stays on this side of the Loop."""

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


def _file_names(shift: Shift, among_several: bool) -> list[str]:
    """For each picture, its path in its folder as that of a PNG file; below the shift's name if there are several."""
    images: Any = shift.images
    while not hasattr(images, "files"):
        images = images.images
    paths = (Path(shift.images.path(index)) for index in range(len(shift.images)))
    names = png_names([path.relative_to(images.root).as_posix() for path in paths])
    folder = f"{shift.title}-{shift.severity}" if shift.severity else shift.title
    folder += f" (visit {shift.visit})" if shift.visit > 1 else ""
    return [f"{folder}/{name}" for name in names] if among_several else names


class Scoring:
    """`work` is that of all devices, joined."""

    def __init__(self, work: Piece, cases: Cases, classes: list[str]) -> None:
        self._work, self._cases, self._classes = work, cases, classes
        self._data, self._task = cases.data, cases.task
        self._tallies = cases.labelled(_in_order(work["images"], cases.data))

    def write_tables(self, folder: Path) -> None:
        self._write_predictions(folder / PREDICTIONS)
        if self._task.kept:
            _write_arrays(folder / TALLIES, {name: self._tallies[name] for name in self._task.kept})
        if "paths" in self._work:
            paths = self._cases.labelled(_in_order(self._work["paths"], self._data))
            _write_arrays(folder / DIAGNOSTICS, {name: paths[name] for name in paths if name != "position"})

    def measure(self, number: int, health: dict[str, Any] | None) -> ShiftResults:
        """Of the shift of this number."""
        data, shift, own = self._data, self._data.shifts[number], self._of_shift(self._tallies, number)
        count, counts, scores = len(own["label"]), self._task.counts(own), self._task.score(own)
        work = {name: column.sum().item() for name, column in self._of_shift(self._work["work"], number).items()}
        if data.options.stream == "mixed":  # A batch holds many shifts, so they share the time by their counts.
            work["seconds"] = self._work["work"]["seconds"].sum().item() * count / len(self._tallies["label"])
        problems = sorted(self._work.get("unreadable", {}).items())
        unreadable = [text for place, text in problems if data.shift_of[place] == number]
        sizes, timed = (self._of_shift(self._work.get(name, {}), number) for name in ("sizes", "inference"))
        return ShiftResults(
            name=shift.title,
            folder=shift.folder,
            severity=shift.severity,
            visit=shift.visit,
            cycle=shift.cycle,
            available=len(shift.images),
            sha256=shift.images.digest(),
            labels_sha256=shift.labels_digest(),
            health=health,
            count=count,
            compared=int(np.count_nonzero(counts.compared)),
            changed=int(np.count_nonzero(counts.changed)),
            scores=scores.overall,
            by_class=[{"name": self._classes[label]} | found for label, found in scores.by_class.items()],
            images_per_second=rate(count, work["seconds"]),
            inference_seconds=timed["seconds"].sum().item() if timed and len(timed["seconds"]) == count else None,
            sizes={name: int(column[0]) for name, column in sizes.items() if len(column)},
            unreadable_count=len(unreadable),
            unreadable=unreadable,
            **work,
        )

    def _of_shift(self, table: dict[str, Any], number: int) -> Table:
        mine = self._data.shift_of[np.asarray(table.get("position", []), int)] == number
        return {name: np.asarray(column)[mine] for name, column in table.items() if name != "position"}

    def _write_predictions(self, path: Path) -> None:
        data, positions = self._data, self._tallies["position"].tolist()
        columns = self._task.columns(self._tallies, self._classes, map(self._cases.at, positions))
        with replacing(path) as new, new.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
            writer = csv.writer(file)
            writer.writerow(["shift", "severity", "index", "path", *columns])
            for position, *cells in zip(positions, *columns.values(), strict=True):
                shift, index = data.shifts[data.shift_of[position]], int(data.index_of[position])
                picture = csv_path(shift.images.path(index))
                writer.writerow([csv_text(shift.title), shift.severity, index, picture, *cells])


def mean_of(shifts: list[ShiftResults]) -> Measures:
    """Scores in percent are averaged over the shifts, and counts are summed."""
    scores: dict[str, Any] = dict.fromkeys(shifts[0].scores)
    for name in scores:
        if values := [shift.scores[name] for shift in shifts if shift.scores[name] is not None]:
            scores[name] = sum(values) if isinstance(values[0], int) else sum(values) / len(values)
    totals = {name: sum(getattr(shift, name) for shift in shifts) for name in SUMMED}
    return Measures(scores=scores, images_per_second=rate(totals["count"], totals["seconds"]), **totals)


def rate(images: int, seconds: float) -> float | None:
    return images / seconds if seconds else None


def _in_order(table: dict[str, Tensor], data: ShiftData) -> dict[str, Tensor]:
    """By shift, then in file order."""
    positions = table["position"].numpy()
    order = np.lexsort((data.file_rank_of(positions), data.shift_of[positions]))
    return {name: column[order] for name, column in table.items()}


def _write_arrays(path: Path, arrays: dict[str, Any]) -> None:
    with replacing(path) as scratch, scratch.open("wb") as file:
        np.savez(file, format_version=FORMAT_VERSION, **arrays)
