"""Marginal entropy over AugMix views: MEMO (Zhang et al., 2022)."""

from dataclasses import dataclass
from typing import Any, Literal

from torch import Tensor

from mixttt_pl.common.augment import crop
from mixttt_pl.common.checks import check_choices, check_count
from mixttt_pl.common.draws import Draws
from mixttt_pl.common.tensors import precise
from mixttt_pl.loop.objective import Mix, Objective, Views
from mixttt_pl.methods.augmix import augmix
from mixttt_pl.methods.tent import entropy


@dataclass
class MarginalEntropy(Objective):
    """Make the mean prediction for an image's augmented copies more certain.

    Args:
        copies: Rows made of each image at each step.
        flip: Mirror half the copies. Turn it off for digits and text.
        augmentations: pillow is as the authors' code; device makes nearly the same views as tensors, for a GPU.
    """

    copies: int = 32
    flip: bool = True
    augmentations: Literal["pillow", "device"] = "pillow"

    capturable = True

    def __post_init__(self) -> None:
        check_choices(self)
        check_count("copies", self.copies)

    def rows(self, images: int) -> int:
        return images * self.copies

    def views(self, images: Tensor, mix: Mix, rng: Draws) -> Views:
        copies = crop(images.repeat_interleave(self.copies, 0), rng, self.flip)
        return (mix(augmix(copies, rng, self.augmentations == "device")),)

    def loss(self, model: Any, *views: Tensor) -> Tensor:
        logs = precise(model(views[0])).log_softmax(1)
        return entropy(logs.unflatten(0, (-1, self.copies)).logsumexp(1)).mean()
