"""LAME: Parameter-free Online Test-time Adaptation (Boudiaf et al., 2022)."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from mixttt_pl.common.checks import bounded
from mixttt_pl.loop.stage import Predict, Stage
from mixttt_pl.loop.step import Step
from mixttt_pl.models.copying import SCRIPTED

MOST_ROUNDS = 100


@dataclass
class LameSmoothing(Stage):
    """Draws each prediction towards those of the batch's images with similar features.

    Args:
        neighbours: The kernel's width is the mean distance to this neighbour, counting the image itself.
    """

    neighbours: int = bounded(5, low=1)

    name = "lame"
    touches_pixels = False

    def predict(self, step: Step, images: Tensor, inner: Predict) -> Tensor:
        if step.model.scripted:
            raise ValueError(f"{SCRIPTED}, and lame needs its features. Pass the eager model.")
        logits, features = step.forward(images)
        unit = F.normalize(features)
        distances = torch.cdist(unit, unit, compute_mode="donot_use_mm_for_euclid_dist")
        width = distances.kthvalue(min(self.neighbours, len(unit)), 1).values.mean().clamp(min=1e-12)
        affinity = torch.exp(-((distances / width) ** 2) / 2)
        evidence = (logits.softmax(1) + 1e-10).log()
        logs, energy = evidence.log_softmax(1), math.inf
        for number in range(MOST_ROUNDS):
            pull = affinity @ logs.exp()
            logs, earlier = (evidence + pull).log_softmax(1), energy
            energy = (logs.exp() * (logs - evidence - pull)).sum().item()
            if number >= 2 and abs(energy - earlier) <= 1e-8 * abs(earlier):
                break
        return logs
