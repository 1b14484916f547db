"""Marginal entropy over AugMix views: MEMO (Zhang et al., 2022)."""

from dataclasses import dataclass
from typing import Any

import torch
from PIL import Image, ImageOps
from torch import Tensor
from torchvision.transforms.v2.functional import pil_to_tensor, to_pil_image

from mixttt_pl.adaptation.augment import crop, each
from mixttt_pl.adaptation.draws import Draws
from mixttt_pl.adaptation.inputs import check_count
from mixttt_pl.adaptation.objectives.base import Mix, Objective, Views, precise
from mixttt_pl.adaptation.objectives.entropy import entropy

CHAINS, LONGEST_CHAIN = 3, 3
OPERATIONS = ("autocontrast", "equalize", "rotate", "solarize", "shear_x", "shear_y", "shift_x", "shift_y", "posterize")


@dataclass
class MarginalEntropy(Objective):
    """Make the mean prediction for an image's augmented copies more certain.

    Args:
        copies: Rows made of each image at each step.
        flip: Mirror half the copies. Turn it off for digits and text.
    """

    copies: int = 32
    flip: bool = True

    def __post_init__(self) -> None:
        check_count("copies", self.copies)

    def rows(self, images: int) -> int:
        return images * self.copies

    def views(self, images: Tensor, mix: Mix, rng: Draws) -> Views:
        return (mix(augmix(crop(images.repeat_interleave(self.copies, 0), rng, self.flip), rng)),)

    def loss(self, model: Any, *views: Tensor) -> Tensor:
        logs = precise(model(views[0])).log_softmax(1)
        return entropy(logs.unflatten(0, (-1, self.copies)).logsumexp(1)).mean()


def augmix(images: Tensor, rng: Draws) -> Tensor:
    """Blends each image with a random blend of three chains of one to three operations."""
    if images.shape[1] not in (1, 3):
        raise ValueError(f"MEMO's augmentations need 1 or 3 channels, not {images.shape[1]}.")
    count = len(images)
    lengths = (1 + rng.integers(LONGEST_CHAIN, count, CHAINS)).tolist()
    kinds = rng.integers(len(OPERATIONS), count, CHAINS, LONGEST_CHAIN).tolist()
    sizes = rng.uniform(count, CHAINS, LONGEST_CHAIN, low=0.01, high=0.1)
    levels = torch.where(rng.uniform(count, CHAINS, LONGEST_CHAIN) < 0.5, -sizes, sizes).tolist()
    chains = []
    for row, pixels in enumerate((images * 255).round().clamp(0, 255).byte().cpu()):
        original = to_pil_image(pixels)
        for chain in range(CHAINS):
            image = original
            for place in range(lengths[row][chain]):
                image = operate(image, OPERATIONS[kinds[row][chain][place]], levels[row][chain][place])
            chains.append(pil_to_tensor(image))
    changed = torch.stack(chains).to(images).unflatten(0, (count, CHAINS)) / 255
    shares = -rng.uniform(count, CHAINS, low=1e-9).log().to(images.dtype)  # Exponentials, normalised, are Dirichlet(1).
    blend = (changed * (shares / shares.sum(1, keepdim=True))[..., None, None, None]).sum(1)
    return torch.lerp(blend, images, each(rng.uniform(count).to(images.dtype)))


def operate(image: Image.Image, name: str, level: float) -> Image.Image:
    """One of AugMix's operations, at a signed share of its greatest strength."""
    match name:
        case "autocontrast" | "equalize":
            return getattr(ImageOps, name)(image)
        case "solarize":
            return ImageOps.solarize(image, 256 - int(256 * abs(level)))
        case "posterize":
            return ImageOps.posterize(image, 4 - int(4 * abs(level)))
        case "rotate":
            return image.rotate(int(30 * level), Image.Resampling.BILINEAR)
    matrix = [1.0, 0, 0, 0, 1, 0]
    place = {"shear_x": 1, "shift_x": 2, "shear_y": 3, "shift_y": 5}[name]
    matrix[place] = 0.3 * level if name.startswith("shear") else int(image.width / 3 * level)
    return image.transform(image.size, Image.Transform.AFFINE, matrix, Image.Resampling.BILINEAR)
