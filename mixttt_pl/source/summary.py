"""What `auto` needs to know of the source images. It holds statistics, and no image."""

import hashlib
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

from mixttt_pl.common.spectrum import Spectrum
from mixttt_pl.common.tensors import on_host
from mixttt_pl.storage.migrations import FORMAT_VERSION
from mixttt_pl.storage.tensors import write_tensors

UNKNOWN_CLASS_SHARE = 0.5
"""The share of the variance between images that is put down to their classes, where it cannot be measured."""
Moments = dict[str, Tensor]
"""Of a vector that each image has: its `mean`, its `variance` between images, the part of that which lies `between`
classes, and where there are enough images each class's `offsets` from the mean."""


@dataclass
class Summary:
    """Statistics of unlabelled source images under one model. Classes are those that the model predicts.

    Args:
        count: The images. With 0 it is a stand-in made from BatchNorm's stored statistics.
        shape: Their channels, height and width.
        pixels: Their colour `axes`, mean `colour` and mean `power`; the `centre`, principal `components` and
            standard `deviations` of their signatures; and the variance of the whitened signatures `between` classes.
        layers: By the norm layer's number, the Moments of its input's channel means and mean squares.
        prior: The share of each class.
        mirror_agreement: The share of images whose mirror image gets the same class.
        identity: Of the model: its logits for a few probes, and its preprocessing where that is known.
        classes: The class names, where they are known.
        mirror_counts: For each class, how many of its images kept it in the mirror, and how many were tried.
        translation_agreement: The share of those that kept it when moved by a few pixels.
    """

    count: int
    shape: list[int]
    pixels: dict[str, Tensor]
    layers: dict[str, Moments]
    prior: Tensor
    mirror_agreement: float
    identity: dict[str, Any] = field(default_factory=dict)
    classes: list[str] | None = None
    mirror_counts: list[list[int]] | None = None
    translation_agreement: float | None = None

    @cached_property
    def spectrum(self) -> Spectrum:
        return Spectrum.of(self.pixels["axes"], *self.shape[1:])

    @cached_property
    def floored_variances(self) -> dict[str, Tensor]:
        return {key: floored(moments["variance"]) for key, moments in self.layers.items()}

    @cached_property
    def host_prior(self) -> np.ndarray:
        return on_host(self.prior)

    @cached_property
    def _all_layers(self) -> Moments:
        """Their means, and any offsets, concatenated."""
        layers = self.layers.values()
        names = [name for name in ("mean", "offsets") if all(name in moments for moments in layers)]
        return {name: torch.cat([moments[name] for moments in layers], -1) for name in names}

    @property
    def knows_classes(self) -> bool:
        return "offsets" in self._all_layers

    def means_at(self, offsets: Tensor) -> dict[str, Tensor]:
        """By layer, the mean at each label distribution that lies by a row of `offsets` from the prior, if known."""
        means = self._all_layers["mean"]
        means = means + offsets @ self._all_layers["offsets"] if self.knows_classes else means
        widths = [moments["mean"].shape[0] for moments in self.layers.values()]
        return dict(zip(self.layers, means.split(widths, -1), strict=True))

    def whitened(self, signatures: Tensor) -> Tensor:
        """In units in which the source's signatures have mean 0 and variance 1 in every direction."""
        return (signatures - self.pixels["centre"]) @ self.pixels["components"] / self.pixels["deviations"]

    def resized(self, shape: list[int]) -> "Summary":
        """For images that show more or less of such scenes. The power at so many cycles a pixel stays the same."""
        power = self.pixels["power"].clone()
        power[:, 0, 0] = power[:, 0, 1]  # The mean colour must not leak into its neighbours.
        power = F.interpolate(power[None].clamp(min=1e-12).log(), shape[1:], mode="bilinear")[0].exp()
        resized = replace(self, shape=shape, pixels=self.pixels | {"power": power})
        if resized.spectrum.bands != self.spectrum.bands:
            sizes = f"the source's are {tuple(self.shape)}, and these {tuple(shape)}"
            raise ValueError(f"Images below 20 pixels a side must have the size of the source images: {sizes}.")
        return resized

    def to(self, device: torch.device | str, dtype: torch.dtype) -> "Summary":
        moved = tree_map_only(Tensor, lambda value: value.to(dtype).to(device, copy=True), self._values())
        return self.from_dict(moved)

    def to_dict(self) -> dict[str, Any]:
        """As tensors and plain values."""
        return {"format_version": FORMAT_VERSION, "kind": "summary", **self.to("cpu", torch.float32)._values()}

    @classmethod
    def from_dict(cls, content: dict[str, Any]) -> "Summary":
        return cls(**{field.name: content[field.name] for field in fields(cls) if field.name in content})

    def save(self, path: str | Path) -> None:
        """Writes the file that `adapt` takes as `summary`, and the commands as --data.summary."""
        write_tensors(self.to_dict(), Path(path))

    def digest(self) -> str:
        """A SHA-256 of the statistics."""
        leaves = (value for value in tree_leaves(self.to_dict()) if isinstance(value, Tensor))
        return hashlib.sha256(b"".join(value.contiguous().numpy().tobytes() for value in leaves)).hexdigest()

    def _values(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}


def floored(variance: Tensor) -> Tensor:
    """Safe to divide by: a dead channel has no variance. The floor follows each row's median."""
    return variance + 1e-3 * variance.sort().values[..., (variance.shape[-1] - 1) // 2, None] + 1e-12
