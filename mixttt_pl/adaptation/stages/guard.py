"""Notices, without labels, that an online method has collapsed."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from mixttt_pl.adaptation.stages.base import Stage

if TYPE_CHECKING:
    from mixttt_pl.adaptation.step import Step

INTERVAL = 200
PROBE_SIZE = 128
LEAST_SHARE = 1 / 3


@dataclass
class CollapseGuard(Stage):
    """Every 200 images, compares how many classes the adapted and the source weights predict on a probe.

    The probe is source images where there are any, since those keep their variety when the stream is sorted by class,
    and else the latest test images.
    """

    name = "guard"
    outlives_weights = True
    in_place = False
    touches_pixels = False

    def wants_reset(self, step: "Step") -> bool:
        memory, images, pool = self.memory, step.images, step.source.pool
        memory["unchecked"] = memory.get("unchecked", 0) + len(images)
        if pool is None:
            same_shape = memory.get("recent") is not None and memory["recent"].shape[1:] == images.shape[1:]
            memory["recent"] = (torch.cat([memory["recent"], images]) if same_shape else images)[-PROBE_SIZE:].clone()
        if memory["unchecked"] < INTERVAL:
            return False
        memory["unchecked"] = 0
        # A stride, since a source tensor may be sorted by class.
        probe = memory["recent"] if pool is None else pool[:: -(-len(pool) // PROBE_SIZE)]
        now, before = (effective_classes(step.logits(probe, weights)) for weights in (None, step.source_weights))
        return now - 1 < LEAST_SHARE * (before - 1) and before >= 1.5


def effective_classes(logits: Tensor) -> float:
    """The exponential of the entropy of the predicted classes' shares."""
    return torch.special.entr(logits.argmax(1).bincount() / len(logits)).sum().exp().item()
