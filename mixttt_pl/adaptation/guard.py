"""Notices, without labels, that an online method has collapsed."""

from typing import Any

import torch
from torch import Tensor

from mixttt_pl.adaptation.episodes import Episodes
from mixttt_pl.adaptation.pool import Pool

INTERVAL = 200
PROBE_SIZE = 128
LEAST_SHARE = 1 / 3


class Guard:
    """Every 200 images, compares how many classes the adapted and the source weights predict on a probe.

    The probe is source images where there are any, since those keep their variety when the stream is sorted by class,
    and else the latest test images.
    """

    def __init__(self, pool: Pool | None) -> None:
        self.pool = pool
        self.memory: dict[str, Any] = {"unchecked": 0, "recent": None}

    def collapsed(self, episodes: Episodes, images: Tensor) -> bool:
        """Call it after each update, with the images that led to it."""
        memory = self.memory
        memory["unchecked"] += len(images)
        if self.pool is None:
            same_shape = memory["recent"] is not None and memory["recent"].shape[1:] == images.shape[1:]
            memory["recent"] = (torch.cat([memory["recent"], images]) if same_shape else images)[-PROBE_SIZE:].clone()
        if memory["unchecked"] < INTERVAL:
            return False
        memory["unchecked"] = 0
        # A stride, since a source tensor may be sorted by class.
        probe = memory["recent"] if self.pool is None else self.pool[:: -(-len(self.pool) // PROBE_SIZE)]
        now = effective_classes(episodes.predict(probe))
        before = effective_classes(Episodes(episodes.model, episodes.method).predict(probe))
        return now - 1 < LEAST_SHARE * (before - 1) and before >= 1.5


def effective_classes(logits: Tensor) -> float:
    """The exponential of the entropy of the predicted classes' shares."""
    return torch.special.entr(logits.argmax(1).bincount() / len(logits)).sum().exp().item()
