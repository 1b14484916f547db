"""Sends a finished run to the Trainer's loggers."""

from typing import Any

import numpy as np
import torch
from lightning.pytorch.loggers import Logger, TensorBoardLogger
from torch import Tensor
from torchvision.utils import make_grid

from mixttt_pl.runs.journal import Piece
from mixttt_pl.runs.metrics import SCORES

GRID_IMAGES = 8


def log_run(logger: Logger, results: dict[str, Any], outcome: Piece, shift_of: np.ndarray) -> None:
    def scores(values: dict[str, Any], where: str) -> dict[str, float]:
        names = (*SCORES, "images_per_second")
        return {f"{name}/{where}": values[name] for name in names if values[name] is not None}

    settings = {key: results[key] for key in ("name", "seed", "precision", "stream", "batch_size", "method")}
    log_settings(logger, settings, scores(results["mean"], "mean"))
    steps = outcome["steps"]
    for number, shift in enumerate(results["shifts"]):
        where = f"{shift['name']}_{shift['severity']}"
        logger.log_metrics(scores(shift, where), 0)
        mine = torch.from_numpy(shift_of[steps["position"].numpy()] == number)
        for step, loss, drift in mean_by_step(steps["values"][mine]).tolist():
            logger.log_metrics({f"auxiliary_loss/{where}": loss, f"weight_drift/{where}": drift}, int(step))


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


def log_mixing(logger: TensorBoardLogger, images: Tensor, mixed: Tensor) -> None:
    logger.experiment.add_image("test_images_above_mixed", make_grid(torch.cat([images, mixed]), len(images)), 0)
