"""What a run shows: a progress bar, curves along the stream, and its results in the Trainer's loggers."""

import json
import math
import warnings
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning import Callback, Trainer
from lightning.pytorch.loggers import Logger, TensorBoardLogger
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress
from torch import Tensor
from torchvision.utils import make_grid

from mixttt_pl.common.tensors import as_floats
from mixttt_pl.data.images import UNLABELLED
from mixttt_pl.evaluation.results import Measures, Results, read_run
from mixttt_pl.storage.claims import DIAGNOSTICS
from mixttt_pl.storage.journal import Piece, finished_positions
from mixttt_pl.training.trainer import log_settings

MOST_CLASSES = 20


class ImageProgress(Callback):
    """On several devices it shows the first one's pace, scaled to all."""

    def __init__(self) -> None:
        self.bar = Progress(*Progress.get_default_columns(), MofNCompleteColumn(), console=Console(stderr=True))

    def on_test_start(self, trainer: Trainer, pl_module: Any) -> None:
        if trainer.is_global_zero:
            total = len(pl_module.data.done)
            task = self.bar.add_task("Adapting", total=total, completed=int(pl_module.data.done.sum()))

            def advance(piece: Piece) -> None:
                images = len(finished_positions(piece))
                self.bar.advance(task, min(images * trainer.world_size, total - self.bar.tasks[0].completed))

            pl_module.listeners.append(advance)
            self.bar.start()

    def on_test_end(self, trainer: Trainer, pl_module: Any, exception: BaseException | None = None) -> None:
        if trainer.is_global_zero:
            self.bar.stop()

    on_validation_start = on_predict_start = on_test_start
    on_validation_end = on_predict_end = on_exception = on_test_end


POINTS, SMALLEST_WINDOW = 200, 32
GRID_IMAGES, GRIDS = 8, 10


class LiveBoard(Callback):
    """Each point covers the images since the one before, and its step is the position in the run.

    On several devices it shows the first one's share.

    Args:
        pictures: Also write a few test images to TensorBoard, above what the method makes of them.
    """

    def __init__(self, pictures: bool = False) -> None:
        self.pictures = pictures

    def on_test_start(self, trainer: Trainer, pl_module: Any) -> None:
        self._loggers = trainer.loggers if trainer.is_global_zero else []
        self._boards = [logger.experiment for logger in self._loggers if isinstance(logger, TensorBoardLogger)]
        self._data, self._cases = pl_module.data, pl_module.cases
        self._window = max(SMALLEST_WINDOW, len(self._data.done) // POINTS)
        self._counts: Counter[str] = Counter()
        self._position = self._next_grid = 0
        self._resets = sum(map(_resets, pl_module.journal.pieces.values()))
        if self._loggers:
            pl_module.listeners.append(self._note)
        for board in self._boards:
            chart = ["Multiline", ["stream/error", "stream/unadapted_error"]]
            board.add_custom_scalars({"Along the stream": {"Error, with and without adaptation (%)": chart}})

    def on_test_batch_end(self, trainer: Trainer, pl_module: Any, outputs: Any, batch: Any, *_: Any, **__: Any) -> None:
        if self.pictures and self._boards and len(outputs["positions"]) and self._position >= self._next_grid:
            self._next_grid = self._position + max(self._window, len(self._data.done) // GRIDS)
            self._log_grids(pl_module, as_floats(batch["images"][:GRID_IMAGES], pl_module.dtype))

    def on_test_end(self, trainer: Trainer, pl_module: Any) -> None:
        self._log_window()

    on_validation_start = on_predict_start = on_test_start
    on_validation_batch_end = on_predict_batch_end = on_test_batch_end
    on_validation_end = on_predict_end = on_test_end

    def _note(self, piece: Piece) -> None:
        self._resets += _resets(piece)
        if images := piece.get("images"):
            counts = self._cases.task.counts(self._cases.labelled(images))._asdict()
            self._counts.update({name: int(values.sum()) for name, values in counts.items()})
            self._counts["images"] += len(images["position"])
            self._position = int(images["position"][-1]) + 1
        if self._counts["images"] >= self._window:
            self._log_window()

    def _log_window(self) -> None:
        counts, self._counts = self._counts, Counter()
        if not counts["images"]:
            return
        values = {"stream/resets": float(self._resets)}
        if counts["compared"]:
            values["stream/changed"] = 100 * counts["changed"] / counts["compared"]
        if counts["labelled"]:
            values["stream/error"] = 100 * counts["wrong"] / counts["labelled"]
            values["stream/unadapted_error"] = 100 * counts["source_wrong"] / counts["labelled"]
        for logger in self._loggers:
            logger.log_metrics(values, self._position)

    def _log_grids(self, module: Any, images: Tensor) -> None:
        for name, changed in module.loop.preview(images).items():
            grid = make_grid(torch.cat([images, changed.clamp(0, 1)]).float().cpu(), len(images))
            for board in self._boards:
                board.add_image(f"test_images_above_{name}", grid, self._position)


def _resets(piece: Piece) -> int:
    return int(piece["work"]["resets"].sum()) if "work" in piece else 0


def log_run(logger: Logger, folder: Path, results: Results, steps: dict[str, Tensor], shift_of: np.ndarray) -> None:
    """`steps` is the journal's table of that name."""
    means = {f"{name}/mean": math.nan if value is None else value for name, value in _logged(results.mean).items()}
    log_settings(logger, columns(results), means)
    for number, shift in enumerate(results.shifts):
        where = f"{shift.name}_{shift.severity}" + (f"_{shift.visit}" if shift.visit > 1 else "")
        found = {f"{name}/{where}": value for name, value in _logged(shift).items()}
        found |= {f"health_{name}/{where}": value for name, value in (shift.health or {}).items()}
        for own in shift.by_class if len(shift.by_class) <= MOST_CLASSES else ():
            found |= {f"{name}/{where}/{own['name']}": value for name, value in own.items() if name != "count"}
        logger.log_metrics({tag: float(value) for tag, value in found.items() if isinstance(value, int | float)}, 0)
        mine = torch.from_numpy(shift_of[steps["position"].numpy()] == number)
        for step, loss, drift in mean_by_step(steps["values"][mine]).tolist():
            logger.log_metrics({f"auxiliary_loss/{where}": loss, f"weight_drift/{where}": drift}, int(step))
    if isinstance(logger, TensorBoardLogger) and results.mean.scores.get("error") is not None:
        _log_confusion(logger, folder)
    if isinstance(logger, TensorBoardLogger) and (folder / DIAGNOSTICS).exists():
        from mixttt_pl.evaluation.diagnostics import log_diagnostics  # t-SNE is slow to import.

        log_diagnostics(logger.experiment, results.name, folder)


def _logged(measures: Measures) -> dict[str, Any]:
    return measures.scores | {"images_per_second": measures.images_per_second}


def _log_confusion(logger: TensorBoardLogger, folder: Path) -> None:
    from mixttt_pl.evaluation.confusion import confusion_figure  # So is matplotlib.

    run = read_run(folder)
    figure = confusion_figure(run.rows[run.rows["label"] != UNLABELLED], run.results.classes, run.results.name)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # results.json has such a name in full.
        logger.experiment.add_figure("confusion_matrix", figure, 0, close=False)


def columns(results: Results) -> dict[str, Any]:
    """The same names and types for every run, since TensorBoard's table takes its columns from the first it finds."""
    method, shifts = results.method, results.shifts
    return {
        "checkpoint": str(results.weights.checkpoint),
        "shift": ", ".join(dict.fromkeys(shift.name for shift in shifts)),
        "severity": ", ".join(dict.fromkeys(str(shift.severity) for shift in shifts)),
        **{key: getattr(results, key) for key in ("name", "command", "seed", "precision", "stream", "batch_size")},
        "objective": (method["objective"] or {"class_path": "none"})["class_path"],
        "lr": str(method["lr"]),
        "steps": method["steps"],
        "method": json.dumps(method),
    }


def mean_by_step(values: Tensor) -> Tensor:
    """The step, loss and drift of `Trace.steps`, averaged over the episodes whose step was finite."""
    values = values[values[:, 3] == 1, :3].cpu().double()
    numbers, group, counts = values[:, 0].unique(return_inverse=True, return_counts=True)
    return values.new_zeros(len(numbers), 3).index_add(0, group, values) / counts[:, None]
