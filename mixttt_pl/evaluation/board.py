"""Gives a finished run's results to the Trainer's loggers."""

import json
import math
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning.pytorch.loggers import Logger, TensorBoardLogger
from torch import Tensor

from mixttt_pl.data.images import UNLABELLED
from mixttt_pl.evaluation.results import Measures, Results, read_run
from mixttt_pl.storage.run_files import DIAGNOSTICS
from mixttt_pl.training.trainer import log_settings

MOST_CLASSES = 20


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
