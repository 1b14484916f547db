"""Spectral mixing: source images take on the test images' spectrum, and must keep their outputs."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from mixttt_pl.common.augment import take
from mixttt_pl.common.checks import bounded
from mixttt_pl.common.draws import Draws
from mixttt_pl.common.tensors import as_bytes, as_floats, precise
from mixttt_pl.loop.objective import Mix, Objective, Views
from mixttt_pl.source.pool import Pool


@dataclass
class Spectral(Objective):
    """Give shifted source images the outputs that the unadapted model gave the originals.

    Args:
        copies: Source images for each test image at each step; with a window, for each step.
        window: Estimate the shift from so many latest test images. With 0, each image stands alone.
        temperature: Softens both outputs.
        cutoff: The test image's excess power is added only above so many cycles an image.
        strength: How far the source images move towards the test spectrum. 0 leaves them unchanged.
        margin: With a window, a spectrum within so many standard errors (RMS) of the source's counts as unshifted.
    """

    copies: int = bounded(8, low=1)
    window: int = bounded(0, low=0)
    temperature: float = bounded(4.0, low=1e-3)
    cutoff: float = bounded(4.0, low=0)
    strength: float = bounded(1.0, low=0)
    margin: float = bounded(0.0, low=0)

    needs_source = True
    capturable = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self.batchable = not self.window  # type: ignore[misc]

    def rows(self, images: int) -> int:
        return self.copies * (1 if self.window else images)

    def prepare(self, model: Any, pool: Pool) -> None:
        self._pool = pool
        with torch.no_grad():
            self._targets = torch.cat([precise(model(images)) for images in pool.batches()])
        powers = (power(torch.fft.fft2(images)) for images in pool.batches())
        sums = [torch.stack([each.sum(0), each.square().sum(0)]) for each in powers]
        mean, square = torch.stack(sums).sum(0) / len(pool)
        self._source_power, self._source_spread = mean, (square - mean.square()).clamp(min=0).sqrt()
        height, width = pool.images.shape[2:]
        rows, columns = (torch.fft.fftfreq(side, device=pool.images.device) for side in (height, width))
        self._cycles = min(height, width) * torch.hypot(rows[:, None], columns)
        self._rings = self._cycles.round().long().flatten()
        self._ring_sizes = self._rings.bincount().clamp(min=1)

    def observe(self, images: Tensor) -> None:
        if self.window:
            latest = as_bytes(images)
            self.memory["recent"] = torch.cat([self.memory.get("recent", latest[:0]), latest])[-self.window :]

    def views(self, images: Tensor, mix: Mix, rng: Draws) -> Views:
        rows = rng.integers(len(self._pool), self.rows(len(images)))
        partners = self._pool[rows]
        source = torch.fft.fft2(partners)
        if self.window:
            recent = as_floats(self.memory["recent"], images.dtype)
            donors = recent[rng.integers(len(recent), len(rows))]
            source_power, test_power = self._source_power, power(torch.fft.fft2(recent)).mean(0)
            chance = self._source_spread * (1 / len(recent) + 1 / len(self._pool)) ** 0.5 + 1e-12
            distance = ((test_power - source_power) / chance).square().mean().sqrt()
            test_power = torch.where(distance < self.margin, source_power, test_power)
        else:
            donors = images.repeat_interleave(self.copies, 0)
            source_power = self._ring_mean(power(source))
            test_power = self._ring_mean(power(torch.fft.fft2(images))).repeat_interleave(self.copies, 0)
        ratio = (test_power + 1e-12) / (source_power + 1e-12)
        keep = torch.where(self._cycles == 0, 1, ratio.clamp(max=1).sqrt())
        add = torch.where(self._cycles > self.cutoff, (1 - 1 / ratio).clamp(min=0).sqrt(), 0)
        shifted = torch.fft.ifft2(keep * source + add * torch.fft.fft2(roll(donors, rng))).real
        return mix(torch.lerp(partners, shifted, self.strength).clamp(0, 1)), self._targets[rows]

    def loss(self, model: Any, *views: Tensor) -> Tensor:
        images, targets = views
        student, teacher = ((logits / self.temperature).log_softmax(1) for logits in (precise(model(images)), targets))
        return self.temperature * (teacher.exp() * (teacher - student)).sum(1).mean()

    def _ring_mean(self, values: Tensor) -> Tensor:
        """Each value of N x C x H x W spectra, replaced by the mean over its ring of equal frequency."""
        sums = values.new_zeros(*values.shape[:2], len(self._ring_sizes)).index_add(2, self._rings, values.flatten(2))
        return (sums / self._ring_sizes)[:, :, self._rings].view(values.shape)


def power(spectrum: Tensor) -> Tensor:
    return spectrum.real.square() + spectrum.imag.square()


def roll(images: Tensor, rng: Draws) -> Tensor:
    """Shifts each image cyclically by an offset of its own."""
    count, _, height, width = images.shape
    rows, columns = (
        (rng.integers(side, count, 1) + torch.arange(side, device=images.device)) % side for side in (height, width)
    )
    return take(images, rows, columns)
