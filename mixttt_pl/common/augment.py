"""Augmentations of N x C x H x W batches in [0, 1], with parameters of its own for each image."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from mixttt_pl.common.draws import Draws


def each(values: Tensor) -> Tensor:
    """One value an image, shaped to broadcast over a batch."""
    return values.view(-1, 1, 1, 1)


def take(images: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """The given rows (N x H) and columns (N x W) of each image."""
    count, channels, _, width = images.shape
    pixels = (rows[:, :, None] * width + columns[:, None, :]).view(count, 1, -1)
    return images.flatten(2).gather(2, pixels.expand(-1, channels, -1)).unflatten(2, (rows.shape[1], -1))


def crop(images: Tensor, rng: Draws, flip: bool = True) -> Tensor:
    """Pads with black by an eighth of the side, crops back at random, and mirrors half the images."""
    count, _, height, width = images.shape
    pad = min(height, width) // 8
    offsets = rng.integers(2 * pad + 1, count, 2)
    rows = offsets[:, :1] + torch.arange(height, device=images.device)
    columns = offsets[:, 1:] + torch.arange(width, device=images.device)
    if flip:
        columns = torch.where(rng.uniform(count, 1) < 0.5, columns.flip(1), columns)
    return take(F.pad(images, (pad,) * 4), rows, columns)


def translated(images: Tensor) -> Tensor:
    """Moved down and right by about a tenth: an odd number of pixels, so that no stride undoes it."""
    down, across = (min(side - 1, side // 10 | 1) for side in images.shape[2:])
    return F.pad(images, (across, -across, down, -down), "replicate")


def erase(images: Tensor, rng: Draws) -> Tensor:
    """Fills each cell of a 7 x 7 grid, by a chance of a quarter, with the image's mean colour."""
    erased = F.interpolate(rng.uniform(len(images), 1, 7, 7), images.shape[2:]) < 0.25
    return torch.where(erased, images.mean((2, 3), keepdim=True), images)


def rotate(images: Tensor, turns: Tensor) -> Tensor:
    """Turns each square image counter-clockwise by its number of quarter turns."""
    count, channels, height, width = images.shape
    if height != width:
        raise ValueError(f"Rotation needs square images, and these are {height} x {width}.")
    grid = torch.arange(height * width, device=images.device).view(height, width)
    pixels = torch.stack([grid.rot90(k) for k in range(4)])[turns].view(count, 1, -1)
    return images.flatten(2).gather(2, pixels.expand(-1, channels, -1)).view(images.shape)


def resized_crop(images: Tensor, rng: Draws, flip: bool = True) -> Tensor:
    """Enlarges a random box of 0.2 to 1 of the area and aspect 3/4 to 4/3, and mirrors half the images."""
    count, tries = len(images), 10
    area = rng.uniform(count, tries, low=0.2)
    aspect = rng.uniform(count, tries, low=math.log(3 / 4), high=math.log(4 / 3)).exp()
    boxes = torch.stack([area * aspect, area / aspect], 2).sqrt()
    first_fit = (boxes.amax(2) <= 1).int().argmax(1)
    size = boxes[torch.arange(count, device=images.device), first_fit].clamp(max=1)
    centre = (1 - size) * rng.uniform(count, 2, low=-1)
    if flip:
        size[:, 0] *= torch.where(rng.uniform(count) < 0.5, -1, 1)
    return warp(images, torch.cat([size.diag_embed(), centre[:, :, None]], 2), "border")


def warp(images: Tensor, matrices: Tensor, padding: str) -> Tensor:
    """Resamples bilinearly. The N x 2 x 3 matrices map output to input coordinates, both in [-1, 1]."""
    grid = F.affine_grid(matrices.to(images.dtype), list(images.shape), align_corners=False)
    return F.grid_sample(images, grid, padding_mode=padding, align_corners=False)


def grey(images: Tensor) -> Tensor:
    if images.shape[1] != 3:
        return images.mean(1, keepdim=True)
    return 0.299 * images[:, :1] + 0.587 * images[:, 1:2] + 0.114 * images[:, 2:]


def shift_hue(images: Tensor, turns: Tensor) -> Tensor:
    """Moves each RGB image's hue by a share of the colour circle."""
    red, green, blue = images.split(1, 1)
    value = images.amax(1, keepdim=True)
    chroma = value - images.amin(1, keepdim=True)
    unless_red = torch.where(value == green, blue - red + 2 * chroma, red - green + 4 * chroma)
    sector = torch.where(value == red, green - blue, unless_red)
    hue = sector / chroma.clamp(min=1e-8) + 6 * each(turns)
    k = torch.cat([hue + 5, hue + 3, hue + 1], 1) % 6
    return value - chroma * torch.minimum(k, 4 - k).clamp(0, 1)


def jitter(images: Tensor, rng: Draws) -> Tensor:
    """Changes brightness, contrast and saturation by up to 0.4 and hue by up to 0.1, in random order."""
    count = len(images)
    factors = rng.uniform(count, 3, low=0.6, high=1.4).to(images.dtype)
    hue = rng.uniform(count, low=-0.1, high=0.1).to(images.dtype)
    order = rng.uniform(count, 3).argsort(1)
    hue_place = rng.integers(4, count)

    def blend(images: Tensor, place: int, active: Tensor) -> Tensor:
        kind = order[:, place : place + 1]
        luma = grey(images)
        base = torch.where(each(kind) == 2, luma, luma.mean((2, 3), keepdim=True) * (each(kind) == 1))
        factor = torch.where(active, factors.gather(1, kind)[:, 0], 1)
        return torch.lerp(base, images, each(factor)).clamp(0, 1)

    for place in range(3):
        images = blend(images, place, place < hue_place)
    if images.shape[1] == 3:
        images = shift_hue(images, hue)
    for place in range(3):
        images = blend(images, place, place >= hue_place)
    return images


def simclr(images: Tensor, rng: Draws, flip: bool = True) -> Tensor:
    """A resized crop, then colour jitter on 80% of the images and greyscale on 20%."""
    images = resized_crop(images, rng, flip)
    images = torch.where(each(rng.uniform(len(images)) < 0.8), jitter(images, rng), images)
    return torch.where(each(rng.uniform(len(images)) < 0.2), grey(images), images)
