"""MEMO (Zhang et al., 2022): marginal entropy over views from AugMix (Hendrycks et al., 2020)."""

from dataclasses import dataclass
from typing import Any, Literal

import torch
from PIL import Image, ImageOps
from torch import Tensor
from torchvision.transforms.v2.functional import pil_to_tensor, to_pil_image

from mixttt_pl.common.augment import crop, each, warp
from mixttt_pl.common.checks import bounded, check_choices
from mixttt_pl.common.draws import Draws
from mixttt_pl.common.tensors import as_bytes, precise
from mixttt_pl.loop.objective import Mix, Objective, Views
from mixttt_pl.methods.tent import entropy

CHAINS, LONGEST_CHAIN = 3, 3
OPERATIONS = ("autocontrast", "equalize", "rotate", "solarize", "shear_x", "shear_y", "shift_x", "shift_y", "posterize")


@dataclass
class MarginalEntropy(Objective):
    """Make the mean prediction for an image's augmented copies more certain.

    Args:
        copies: Rows made of each image at each step.
        flip: Mirror half the copies. Turn it off for digits and text.
        augmentations: pillow is as the authors' code; device makes nearly the same views as tensors, for a GPU.
    """

    copies: int = bounded(32, low=1)
    flip: bool = True
    augmentations: Literal["pillow", "device"] = "pillow"

    capturable = True

    def __post_init__(self) -> None:
        check_choices(self)
        super().__post_init__()

    def rows(self, images: int) -> int:
        return images * self.copies

    def views(self, images: Tensor, mix: Mix, rng: Draws) -> Views:
        copies = crop(images.repeat_interleave(self.copies, 0), rng, self.flip)
        return (mix(augmix(copies, rng, self.augmentations == "device")),)

    def loss(self, model: Any, *views: Tensor) -> Tensor:
        logs = precise(model(views[0])).log_softmax(1)
        return entropy(logs.unflatten(0, (-1, self.copies)).logsumexp(1)).mean()


def augmix(images: Tensor, rng: Draws, on_device: bool = False) -> Tensor:
    """Blends each image with a random blend of three chains of one to three operations."""
    if images.shape[1] not in (1, 3):
        raise ValueError(f"MEMO's augmentations need 1 or 3 channels, not {images.shape[1]}.")
    count = len(images)
    lengths = 1 + rng.integers(LONGEST_CHAIN, count, CHAINS)
    kinds = rng.integers(len(OPERATIONS), count, CHAINS, LONGEST_CHAIN)
    sizes = rng.uniform(count, CHAINS, LONGEST_CHAIN, low=0.01, high=0.1)
    levels = torch.where(rng.uniform(count, CHAINS, LONGEST_CHAIN) < 0.5, -sizes, sizes)
    pixels = as_bytes(images).to(images.dtype).repeat_interleave(CHAINS, 0)
    run = _device_chains if on_device else _pillow_chains
    chains = run(pixels, lengths.flatten(), kinds.flatten(0, 1), levels.flatten(0, 1))
    changed = chains.unflatten(0, (count, CHAINS)) / 255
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


def operate_on_device(pixels: Tensor, kinds: Tensor, levels: Tensor) -> Tensor:
    """As `operate`, on N x C x H x W floats from 0 to 255, each image with its own kind and level. -1 does nothing.

    The operations on values equal Pillow's. The geometric ones differ in rounding, and fade at the border.
    """
    chosen = {name: kinds == number for number, name in enumerate(OPERATIONS)}
    indices = pixels.flatten(2).long()
    table = _tables(indices, {name: mask[:, None, None] for name, mask in chosen.items()}, levels[:, None, None].abs())
    pixels = table.gather(2, indices).view(pixels.shape).to(pixels.dtype)
    height, width = pixels.shape[2:]
    angle = torch.deg2rad((30 * levels).trunc()) * chosen["rotate"]
    shear_x, shear_y = (0.3 * levels * chosen[name] for name in ("shear_x", "shear_y"))
    shift_x, shift_y = ((width / 3 * levels).trunc() * chosen[name] for name in ("shift_x", "shift_y"))
    # Pillow shears about the top left corner, and `warp` works about the centre, in units of half a side.
    across = [angle.cos(), (shear_x - angle.sin()) * height / width, (shear_x * height + 2 * shift_x) / width]
    down = [(shear_y + angle.sin()) * width / height, angle.cos(), (shear_y * width + 2 * shift_y) / height]
    return warp(pixels, torch.stack(across + down, 1).view(-1, 2, 3), "zeros").round()


def _tables(indices: Tensor, chosen: dict[str, Tensor], levels: Tensor) -> Tensor:
    """N x C x 256: what each value of each channel becomes."""
    values = torch.arange(256, device=indices.device).expand(*indices.shape[:2], -1)
    low, high = indices.amin(2, keepdim=True), indices.amax(2, keepdim=True)
    stretched = torch.where(high > low, (values - low) * 255 // (high - low).clamp(min=1), values)
    counts = torch.zeros_like(values).scatter_add_(2, indices, torch.ones_like(indices))
    step = (indices.shape[2] - counts.gather(2, high)) // 255
    equalised = torch.where(step > 0, (counts.cumsum(2) - counts + step // 2) // step.clamp(min=1), values)
    table = torch.where(chosen["autocontrast"], stretched, torch.where(chosen["equalize"], equalised, values))
    table = torch.where(chosen["solarize"] & (values >= 256 - (256 * levels).long()), 255 - values, table)
    width = 2 ** (4 + (4 * levels).long())
    return torch.where(chosen["posterize"], values // width * width, table).clamp(0, 255)


def _device_chains(pixels: Tensor, lengths: Tensor, kinds: Tensor, levels: Tensor) -> Tensor:
    for place in range(LONGEST_CHAIN):
        pixels = operate_on_device(pixels, torch.where(place < lengths, kinds[:, place], -1), levels[:, place])
    return pixels


def _pillow_chains(pixels: Tensor, lengths: Tensor, kinds: Tensor, levels: Tensor) -> Tensor:
    chains = []
    columns = pixels.byte().cpu(), lengths.tolist(), kinds.tolist(), levels.tolist()
    for row, length, *operations in zip(*columns, strict=True):
        image = to_pil_image(row)
        for kind, level in list(zip(*operations, strict=True))[:length]:
            image = operate(image, OPERATIONS[kind], level)
        chains.append(pil_to_tensor(image))
    return torch.stack(chains).to(pixels)
