"""A class for each pixel."""

import torch
from torch import Tensor

from mixttt_pl.tasks.task import Task

THINNED_SIDE = 64
SMALLEST_UNION = 1e-3
"""A class that covers less of the images than this share counts less in the agreement, since a few pixels are noise."""


class Segmentation(Task):
    """Logits are N x classes x H x W, at any resolution."""

    name = "segmentation"
    spatial = True

    def for_caller(self, logits: Tensor, outputs: int) -> Tensor:
        return logits[:, 1:] - logits[:, :1] if outputs == 1 else logits

    def unflipped(self, logits: Tensor) -> Tensor:
        return logits.flip(3)

    def thinned(self, values: Tensor) -> Tensor:
        """The places lie symmetrically, so a mirror image has the same ones."""
        for axis in (-2, -1):
            if (side := values.shape[axis]) > THINNED_SIDE:
                half = (2 * torch.arange(THINNED_SIDE // 2, device=values.device) + 1) * side // (2 * THINNED_SIDE)
                values = values.index_select(axis, torch.cat([half, side - 1 - half.flip(0)]))
        return values

    def shares(self, logits: Tensor) -> Tensor:
        return self.thinned(logits).softmax(1).mean((2, 3))

    def agreement(self, first: Tensor, second: Tensor) -> Tensor:
        """Of the masks themselves. On probabilities, mere confidence would score."""
        counts = self.overlap(first.max(1).indices, second.max(1).indices, first.shape[1])
        return counts.to(first.dtype) / first[0, 0].numel()

    def agreement_score(self, means: Tensor) -> Tensor:
        """The mean IoU over all classes. One that is never predicted scores 0."""
        both, first, second = means.unbind(-2)
        return (both / (first + second - both + SMALLEST_UNION)).mean(-1)
