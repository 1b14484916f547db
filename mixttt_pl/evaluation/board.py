"""Sends a finished run to the Trainer's loggers."""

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
from mixttt_pl.evaluation.confusion import confusion_figure
from mixttt_pl.evaluation.metrics import SCORES
from mixttt_pl.evaluation.results import DIAGNOSTICS, read_results, read_run
from mixttt_pl.storage.journal import Piece

LOGGED = (*SCORES, "images_per_second")
MOST_RECALLS = 20


def log_run(logger: Logger, folder: Path, outcome: Piece, shift_of: np.ndarray) -> None:
    results = read_results(folder)
    means = {f"{name}/mean": math.nan if results["mean"][name] is None else results["mean"][name] for name in LOGGED}
    log_settings(logger, columns(results), means)
    steps = outcome["steps"]
    for number, shift in enumerate(results["shifts"]):
        where = f"{shift['name']}_{shift['severity']}" + (f"_{shift['visit']}" if shift["visit"] > 1 else "")
        scores = {f"{name}/{where}": shift[name] for name in LOGGED if shift[name] is not None}
        health = (shift.get("health") or {}).items()
        scores |= {f"health_{name}/{where}": float(value) for name, value in health if isinstance(value, int | float)}
        if len(shift["by_class"]) <= MOST_RECALLS:
            for own in shift["by_class"]:
                scores |= {f"{name}/{where}/{own['name']}": own[name] for name in ("source_recall", "recall")}
        logger.log_metrics(scores, 0)
        mine = torch.from_numpy(shift_of[steps["position"].numpy()] == number)
        for step, loss, drift in mean_by_step(steps["values"][mine]).tolist():
            logger.log_metrics({f"auxiliary_loss/{where}": loss, f"weight_drift/{where}": drift}, int(step))
    if isinstance(logger, TensorBoardLogger) and results["mean"]["error"] is not None:
        _log_confusion(logger, folder)
    if isinstance(logger, TensorBoardLogger) and (folder / DIAGNOSTICS).exists():
        from mixttt_pl.evaluation.diagnostics import log_diagnostics  # t-SNE is slow to import.

        log_diagnostics(logger.experiment, results["name"], folder)


def _log_confusion(logger: TensorBoardLogger, folder: Path) -> None:
    run = read_run(folder)
    figure = confusion_figure(run.rows[run.rows["label"] != UNLABELLED], run.classes, run.results["name"])
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # results.json has such a name in full.
        logger.experiment.add_figure("confusion_matrix", figure, 0, close=False)


def columns(results: dict[str, Any]) -> dict[str, Any]:
    """The same names and types for every run, since TensorBoard's table takes its columns from the first it finds."""
    method, shifts = results["method"], results["shifts"]
    return {
        "checkpoint": str(results["weights"]["checkpoint"]),
        "shift": ", ".join(dict.fromkeys(shift["name"] for shift in shifts)),
        "severity": ", ".join(dict.fromkeys(str(shift["severity"]) for shift in shifts)),
        **{key: results[key] for key in ("name", "command", "seed", "precision", "stream", "batch_size")},
        "objective": (method["objective"] or {"class_path": "none"})["class_path"],
        "lr": str(method["lr"]),
        "steps": method["steps"],
        "method": json.dumps(method),
    }


def log_settings(logger: Logger, settings: dict[str, Any], scores: dict[str, float]) -> None:
    """TensorBoard lists a run's settings only if they come with scores."""
    if isinstance(logger, TensorBoardLogger):
        logger.log_hyperparams(settings, scores)
    else:
        logger.log_hyperparams(settings)
        logger.log_metrics(scores, 0)


def mean_by_step(values: Tensor) -> Tensor:
    """The step, loss and drift of `Trace.steps`, averaged over the episodes whose step was finite."""
    values = values[values[:, 3] == 1, :3].double()
    numbers, group, counts = values[:, 0].unique(return_inverse=True, return_counts=True)
    return values.new_zeros(len(numbers), 3).index_add(0, group, values) / counts[:, None]
