"""DeYO: Entropy is not Enough for Test-Time Adaptation (Lee et al., 2024)."""

import math
import re
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from mixttt_pl.common.checks import bounded
from mixttt_pl.common.draws import Draws
from mixttt_pl.loop.objective import Mix, Objective, Views
from mixttt_pl.methods.shared import published_optimizer
from mixttt_pl.methods.tent import entropy

GRID = 4
TOP_LAYERS = re.compile(r"(^|\.)(layer4|blocks\.(9|10|11))\.")


@dataclass
class DeyoEntropy(Objective):
    """Lower the entropy of the confident images whose prediction rests on shape: it fades when tiles are shuffled.

    Args:
        margin: An image counts if its entropy is below this share of the largest possible.
        drop: And if shuffling lowers its class's probability by more than this.
    """

    margin: float = bounded(0.5, low=0)
    drop: float = bounded(0.2, low=-1, high=1)

    batchable = False
    shares_pass = True

    def optimizer_for(self, classes: int) -> tuple[str, float]:
        return published_optimizer(classes)

    def select(self, names: list[str]) -> list[str]:
        """Leaves out a ResNet's fourth stage, and a ViT's last three blocks and the final norm beside them."""
        final_norms = tuple({name.partition("blocks.")[0] + "norm." for name in names if "blocks." in name})
        return [name for name in names if not TOP_LAYERS.search(name) and not name.startswith(final_norms)]

    def views(self, images: Tensor, mix: Mix, rng: Draws) -> Views:
        return mix(images), rng.uniform(len(images), GRID * GRID).argsort(1)

    def loss(self, model: Any, *views: Tensor) -> Tensor:
        images, orders = views
        logits = model(images)
        entropies, most = entropy(logits), math.log(logits.shape[1])
        confident = entropies < self.margin * most
        if confident.any():
            with torch.no_grad():
                before, predicted = logits[confident].softmax(1).max(1)
                after = model(shuffle_tiles(images[confident], orders[confident])).softmax(1)
                drops = before - after.gather(1, predicted[:, None])[:, 0]
            if (kept := drops > self.drop).any():
                entropies = entropies[confident]
                weights = (0.4 * most - entropies.detach()).exp() + drops.exp()
                return (weights * entropies)[kept].mean()
        return logits.new_zeros(())


def shuffle_tiles(images: Tensor, orders: Tensor) -> Tensor:
    """Cuts each image into a 4 x 4 grid, and lays the tiles out in its row of the N x 16 `orders`."""
    count, channels, *size = images.shape
    height, width = (max(1, side // GRID) for side in size)
    tiles = _resized(images, [GRID * height, GRID * width]).reshape(count, channels, GRID, height, GRID, width)
    tiles = tiles.permute(0, 2, 4, 1, 3, 5).flatten(1, 2)[torch.arange(count, device=images.device)[:, None], orders]
    shuffled = tiles.unflatten(1, (GRID, GRID)).permute(0, 3, 1, 4, 2, 5).reshape(count, channels, GRID * height, -1)
    return _resized(shuffled, size)


def _resized(images: Tensor, size: list[int]) -> Tensor:
    return images if list(images.shape[2:]) == size else F.interpolate(images, size, mode="bilinear", antialias=True)
