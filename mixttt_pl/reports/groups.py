"""Gathers runs into methods: a benchmark's cells and seeds are one method."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from mixttt_pl.data.corruptions.names import CLEAN
from mixttt_pl.data.images import UNLABELLED
from mixttt_pl.evaluation.results import Run, ShiftResults, adapts, read_run
from mixttt_pl.methods.method import schedule_of
from mixttt_pl.storage.run_files import RESULTS
from mixttt_pl.tasks.metrics import known_mean
from mixttt_pl.tasks.task import Task

ShiftKey = tuple[str, int]
"""A shift's name and severity."""
Key = tuple[int, str, int, int, int]
"""An image's seed, shift, severity, visit and index."""
# What the runs of one group agree on, beside their data.
SETTINGS = attrgetter("name", "method", "batch_size", "precision", "stream", "command")
ORIGINS = attrgetter("continued_from", "weights.sha256", "contents.summary")
DEFINITIONS = attrgetter(
    "preprocessing", "contents.classes", "contents.model", "contents.code", "contents.data_options"
)
CONFIDENCE_NOISE = 1e-5


@dataclass(eq=False)
class Cell:
    """One shift under one seed: its rows in the group, and its entry in results.json for each visit."""

    seed: int
    shift: ShiftKey
    rows: np.ndarray
    entries: list[ShiftResults]
    run: Run
    repeats: "Cell | None" = None
    """An earlier seed's cell that gave the same answers, because the seed changed nothing."""

    def score(self, name: str) -> float | None:
        """The mean over the visits. For every task, `error` and `source_error` give its main score as an error."""
        task, main = self.run.task, name.replace("error", self.run.task.main_score)
        if name in ("error", "source_error") and main != name:
            return None if (score := self.score(main)) is None else task.as_error(score)
        return known_mean(entry.scores.get(name) for entry in self.entries)


@dataclass(eq=False)
class Group:
    """Runs of one method on one model and one set of data, which share no image under one seed."""

    name: str
    runs: list[Run]

    @property
    def method(self) -> dict[str, Any]:
        return self.runs[0].results.method

    @property
    def weights(self) -> str:
        return self.runs[0].results.weights.sha256

    @property
    def task(self) -> Task:
        return self.runs[0].task

    @property
    def unit(self) -> str | None:
        """What the method adapts to at a time, as in `Schedule.unit`. None if it does not adapt."""
        return schedule_of(self.method).unit if adapts(self.method) else None

    @cached_property
    def classes(self) -> list[str]:
        return max((run.results.classes for run in self.runs), key=len)

    @cached_property
    def rows(self) -> np.ndarray:
        return np.concatenate([run.rows for run in self.runs])

    @cached_property
    def cells(self) -> list[Cell]:
        cells: list[Cell] = []
        first_row = 0
        for run in self.runs:
            entries = defaultdict(list)
            for entry in run.results.shifts:
                entries[entry.name, entry.severity].append(entry)
            for (name, severity), of_shift in entries.items():
                rows = first_row + np.flatnonzero((run.rows["shift"] == name) & (run.rows["severity"] == severity))
                cell = Cell(run.results.seed, (name, severity), rows, of_shift, run)
                cell.repeats = next((earlier for earlier in cells if self._same(earlier, cell)), None)
                cells.append(cell)
            first_row += len(run.rows)
        return cells

    @property
    def distinct(self) -> list[Cell]:
        return [cell for cell in self.cells if cell.repeats is None]

    @cached_property
    def labelled(self) -> dict[Key, int]:
        """The row of each labelled image. Repeated cells lead to the first's rows."""
        found, known = dict[Any, int](), self.task.counts(self.rows).labelled > 0
        for cell in self.cells:
            rows = (cell.repeats or cell).rows
            rows = rows[known[rows]]
            for row, image in zip(rows.tolist(), self.rows[["visit", "index"]][rows].tolist(), strict=True):
                found[cell.seed, *cell.shift, *image] = row
        return found

    @cached_property
    def scored(self) -> dict[Key, int]:
        """Those that enter the means."""
        shifts = {cell.shift for cell in without_clean(self.cells)}
        return {key: row for key, row in self.labelled.items() if key[1:3] in shifts}

    @cached_property
    def changes(self) -> tuple[int, int]:
        """How many predictions differ from the unadapted model's, and how many were compared with it."""
        counts = self.task.counts(self.rows[np.concatenate([cell.rows for cell in self.distinct])])
        return int(counts.changed.sum()), int(counts.compared.sum())

    def labelled_rows(self, shift: ShiftKey | None = None) -> np.ndarray:
        """A classifier's, in one shift or in all."""
        rows = self.rows[np.concatenate([cell.rows for cell in self.distinct if shift in (None, cell.shift)])]
        return rows[rows["label"] != UNLABELLED]

    def by_seed(self, score: str = "error") -> dict[int, float]:
        """The mean over the shifts that every seed has, clean apart. Leaves out a seed that only repeats others."""
        cells = without_clean(self.cells)
        seeds = Counter(cell.shift for cell in cells)
        shared = [cell for cell in cells if seeds[cell.shift] == len({cell.seed for cell in cells})]
        new = sorted({cell.seed for cell in shared if cell.repeats is None})
        means = {seed: mean_over_shifts([cell for cell in shared if cell.seed == seed], score) for seed in new}
        return {seed: mean for seed, mean in means.items() if mean is not None}

    def data_hashes(self) -> dict[ShiftKey, str]:
        return {(s.name, s.severity): s.sha256 for run in self.runs for s in run.results.shifts}

    def _same(self, earlier: Cell, cell: Cell) -> bool:
        if earlier.repeats or earlier.shift != cell.shift or len(earlier.rows) != len(cell.rows):
            return False
        orders = {run.results.contents.order for run in (earlier.run, cell.run)} - {None}
        if len(orders) > 1 and self.unit not in (None, "image"):
            return False
        first, second = self.rows[earlier.rows], self.rows[cell.rows]
        answers = {"index", *self.task.listed, *self.task.kept} - {"source_prediction", "source_logit"}
        return all(np.allclose(first[name], second[name], rtol=0, atol=CONFIDENCE_NOISE) for name in answers)


def without_clean(cells: list[Cell]) -> list[Cell]:
    """The shifted cells, or the clean ones if there are no others."""
    return [cell for cell in cells if cell.shift[0] != CLEAN] or cells


def scores_by_shift(cells: list[Cell], score: str) -> dict[ShiftKey, list[float]]:
    """A value for each seed."""
    values = defaultdict(list)
    for cell in cells:
        if (value := cell.score(score)) is not None:
            values[cell.shift].append(value)
    return dict(values)


def mean_over_shifts(cells: list[Cell], score: str) -> float | None:
    """Each shift counts the same, as in results.json."""
    return known_mean(map(fmean, scores_by_shift(cells, score).values()))


def read_groups(paths: list[Path]) -> list[Group]:
    """From run folders, or folders that hold runs at any depth."""
    folders: dict[Path, Path] = {}
    for path in paths:
        found = [path.parent] if path.name == RESULTS and path.is_file() else [p.parent for p in path.rglob(RESULTS)]
        if not found:
            raise ValueError(f"{path} holds no finished run: there is no {RESULTS} in or below it.")
        folders |= {folder.resolve(): folder for folder in sorted(found)}
    groups: list[Group] = []
    for run in _with_shared_names([read_run(folder) for folder in folders.values()]):
        if group := next((group for group in groups if all(_joins(run, other) for other in group.runs)), None):
            group.runs.append(run)
        else:
            groups.append(Group(run.results.name, [run]))
    uses = Counter(group.name for group in groups)
    for number, group in enumerate(groups, 1):
        if uses[group.name] > 1:
            group.name += f" ({number}: {group.runs[0].folder.resolve().name})"
    return groups


def _with_shared_names(runs: list[Run]) -> Iterator[Run]:
    """Gives the same pictures one name in all runs, so that they pair after their folder was renamed."""
    names = {shift.sha256: CLEAN for run in runs for shift in run.results.shifts if shift.name == CLEAN}
    for run in runs:
        first = run.results.shifts[0]  # A run on a plain folder has no other, but for its repeats.
        yield run.with_shift_name(names.setdefault(first.sha256, first.name)) if first.folder else run


def _joins(run: Run, other: Run) -> bool:
    """Whether two runs are parts of one experiment."""
    own, theirs = run.results, other.results
    same = SETTINGS(own) == SETTINGS(theirs) and ORIGINS(own) == ORIGINS(theirs)
    if not (same and _agree(DEFINITIONS(own), DEFINITIONS(theirs))):
        return False
    shifts = {(shift.name, shift.severity): shift for shift in theirs.shifts}
    shared = [(s, shifts[s.name, s.severity]) for s in own.shifts if (s.name, s.severity) in shifts]
    if own.seed == theirs.seed:  # The seed chooses the source images, so only equal seeds must agree on them.
        return not shared and (own.source and own.source.sha256) == (theirs.source and theirs.source.sha256)
    return all(_agree((a.sha256, a.labels_sha256), (b.sha256, b.labels_sha256)) for a, b in shared)


def _agree(first: tuple, second: tuple) -> bool:
    """Where both are known."""
    return all(a is None or b is None or a == b for a, b in zip(first, second, strict=True))
