"""A finished run as typed records, and how its files are read."""

import csv
import platform
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self
from zipfile import BadZipFile

import numpy as np
import torch

from mixttt_pl.common.text import csv_text
from mixttt_pl.storage.migrations import FORMAT_VERSION, read
from mixttt_pl.storage.run_files import PREDICTIONS, RESULTS, TALLIES, read_predictions
from mixttt_pl.tasks.outputs import task_named
from mixttt_pl.tasks.task import Task

PACKAGES = ("mixttt-pl", "torch", "torchvision", "lightning", "torchmetrics", "numpy", "pillow", "timm")


@dataclass(frozen=True, kw_only=True)
class Measures:
    """Of a shift, or of all. `scores` are the task's, and results.json has them beside the other fields."""

    count: int
    compared: int
    changed: int
    scores: dict[str, Any]
    images_per_second: float | None
    seconds: float
    resets: int
    fallbacks: int
    skipped_updates: int
    unreadable_count: int

    def plain(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if name != "scores"} | self.scores

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> Self:
        own = {name: plain[name] for name in cls.__dataclass_fields__ if name != "scores"}
        return cls(**own, scores={name: value for name, value in plain.items() if name not in own})


@dataclass(frozen=True, kw_only=True)
class ShiftResults(Measures):
    """Of one visit to a shift. `health` has the fields of a Health, and its sentence as `summary`."""

    name: str
    folder: str | None
    severity: int
    visit: int
    cycle: int
    available: int
    sha256: str
    labels_sha256: str | None
    health: dict[str, Any] | None
    by_class: list[dict[str, Any]]
    inference_seconds: float | None
    sizes: dict[str, int]
    unreadable: list[str]


@dataclass(frozen=True)
class Weights:
    checkpoint: str | None
    sha256: str


@dataclass(frozen=True)
class SourceImages:
    count: int
    sha256: str
    unreadable: list[str]


@dataclass(frozen=True, kw_only=True)
class Contents:
    """SHA-256 digests of the inputs beside weights and pixels, and the further data options. None if not known."""

    classes: str | None
    labels: str | None
    selection: str | None
    source_images: str | None
    summary: str | None
    model: str | None
    code: dict[str, str] | None
    data_options: dict[str, Any] | None
    order: str | None = None


@dataclass(frozen=True, kw_only=True)
class Setup:
    """What decides a run's predictions and scores, beside its shifts."""

    command: str
    name: str
    method: dict[str, Any]
    revisions: dict[str, int] | None
    seed: int
    precision: str
    stream: str
    batch_size: int
    weights: Weights
    continued_from: str | None
    source: SourceImages | None
    corruptions: str | None
    limit: int | None
    preprocessing: dict[str, Any] | None
    contents: Contents


@dataclass(frozen=True, kw_only=True)
class Results(Setup):
    """results.json."""

    task: str = "classification"
    classes: list[str]
    versions: dict[str, str]
    hardware: dict[str, Any]
    plan: str | None
    unmatched: dict[str, list[str]]
    shifts: list[ShiftResults]
    mean: Measures

    def plain(self) -> dict[str, Any]:
        measured = {"shifts": [shift.plain() for shift in self.shifts], "mean": self.mean.plain()}
        return {"format_version": FORMAT_VERSION} | asdict(self) | measured

    @classmethod
    def from_plain(cls, plain: dict[str, Any]) -> Self:
        records: dict[str, Any] = {
            "weights": Weights(**plain["weights"]),
            "source": plain["source"] and SourceImages(**plain["source"]),
            "contents": Contents(**plain["contents"]),
            "shifts": list(map(ShiftResults.from_plain, plain["shifts"])),
            "mean": Measures.from_plain(plain["mean"]),
        }
        return cls(**{name: value for name, value in plain.items() if name in cls.__dataclass_fields__} | records)


@dataclass(frozen=True)
class Run:
    folder: Path
    results: Results
    rows: np.ndarray
    """For each row of predictions.csv: `shift`, `severity`, `index`, `visit`, and the task's tallies."""

    @property
    def task(self) -> Task:
        return task_named(self.results.task)

    def with_shift_name(self, name: str) -> "Run":
        """A run on one shift, with that shift under another name."""
        rows = self.rows.astype([("shift", f"U{len(name)}"), *self.rows.dtype.descr[1:]])
        rows["shift"] = name
        shifts = [replace(shift, name=name) for shift in self.results.shifts]
        return Run(self.folder, replace(self.results, shifts=shifts), rows)


def read_results(folder: Path) -> Results:
    try:
        return Results.from_plain(read(folder / RESULTS, "results"))
    except (KeyError, TypeError) as error:
        raise ValueError(f"{folder / RESULTS} is not as mixttt wrote it: {error}") from error


def read_run(folder: Path) -> Run:
    results = read_results(folder)
    task, names = task_named(results.task), {csv_text(shift.name): shift.name for shift in results.shifts}
    for path in (folder / PREDICTIONS, *([folder / TALLIES] if task.kept else [])):
        if not path.exists():
            raise ValueError(f"{path} is missing. The command that made the run writes it again.")
    listed = {"severity": int, "index": int} | task.listed
    try:
        layout = [("shift", f"U{max(map(len, names))}"), ("visit", int), *listed.items()]
        rows = np.array(list(_rows(folder, names, list(listed))), layout)
        rows = _with_arrays(rows, folder / TALLIES, task.kept) if task.kept else rows
    except (KeyError, ValueError, csv.Error, BadZipFile) as error:
        raise ValueError(f"{folder} holds files that are not as mixttt wrote them: {error}") from error
    if len(rows) != (expected := sum(shift.count for shift in results.shifts)):
        raise ValueError(f"{folder / PREDICTIONS} has {len(rows)} rows, and {RESULTS} counts {expected} images.")
    return Run(folder, results, rows)


def adapts(method: dict[str, Any]) -> bool:
    """Whether a described method does anything that depends on the test images."""
    return bool(method["objective"] or method["stages"] or method["statistics"] != "source")


def _rows(folder: Path, shift_names: dict[str, str], columns: list[str]) -> Iterator[tuple[Any, ...]]:
    """An image's visits are numbered from 1, and an empty cell is -1."""
    seen: Counter[tuple[str, ...]] = Counter()
    for row in read_predictions(folder):
        image = (row["shift"], row["severity"], row["index"])
        seen[image] += 1
        yield shift_names[row["shift"]], seen[image], *(row[name] or -1 for name in columns)


def _with_arrays(rows: np.ndarray, path: Path, names: tuple[str, ...]) -> np.ndarray:
    stored = read(path, "arrays")
    columns = {name: rows[name] for name in rows.dtype.names or ()} | {name: stored[name] for name in names}
    wider = np.empty(len(rows), [(name, column.dtype, column.shape[1:]) for name, column in columns.items()])
    for name, column in columns.items():
        wider[name] = column
    return wider


def environment(device: torch.device, devices: int) -> dict[str, Any]:
    cpu = f"CPU ({platform.machine()}, {torch.backends.cpu.get_cpu_capability()})"
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else cpu if device.type == "cpu" else device.type
    return {
        "versions": {"python": platform.python_version(), **{package: version(package) for package in PACKAGES}},
        "hardware": {"device": name, "devices": devices, "threads": torch.get_num_threads()},
    }
