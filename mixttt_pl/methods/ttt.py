"""TTT: Test-Time Training with Self-Supervision (Sun et al., 2020)."""

from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from mixttt_pl.common.augment import crop, rotate
from mixttt_pl.common.checks import bounded
from mixttt_pl.common.draws import Draws
from mixttt_pl.common.tensors import precise
from mixttt_pl.loop.objective import Mix, Objective, Views


@dataclass
class Rotation(Objective):
    """Tell by how many quarter turns an image was rotated. Copies are augmented, then mixed, then rotated.

    Args:
        copies: Rows made of each image at each step.
        balanced: Take the four rotations in turn instead of at random.
        augment: Crop each copy at random.
        flip: Also mirror half the copies. Turn it off for digits and text.
    """

    copies: int = bounded(32, low=1)
    balanced: bool = False
    augment: bool = True
    flip: bool = True

    head = "rotation"
    capturable = True
    any_task = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.balanced and self.copies % 4:
            raise ValueError(f"Balanced rotations need a multiple of 4 copies, not {self.copies}.")

    def rows(self, images: int) -> int:
        return images * self.copies

    def views(self, images: Tensor, mix: Mix, rng: Draws) -> Views:
        rows = images.repeat_interleave(self.copies, 0)
        if self.augment:
            rows = crop(rows, rng, self.flip)
        turns = torch.arange(len(rows), device=rows.device) % 4 if self.balanced else rng.integers(4, len(rows))
        return rotate(mix(rows), turns), turns

    def loss(self, model: Any, *views: Tensor) -> Tensor:
        images, turns = views
        return F.cross_entropy(precise(model.heads["rotation"](model.encoder(images))), turns)
