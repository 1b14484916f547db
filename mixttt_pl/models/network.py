"""A classifier cut into an encoder and the heads that share it."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from mixttt_pl.models.architecture import Architecture


class Network(nn.Module):
    """Classifies N x C x H x W images in [0, 1]. Auxiliary `heads` read the encoder's output too."""

    architecture: Architecture | None = None
    """How to build it again; None for a network put together by hand."""

    def __init__(self, encoder: nn.Module, classifier: nn.Module, heads: Mapping[str, nn.Module] | None = None) -> None:
        super().__init__()
        self.encoder = encoder
        self.classifier = classifier
        self.heads = nn.ModuleDict(heads)

    def forward(self, images: Tensor) -> Tensor:
        return self.classifier(self.encoder(images))


class Normalise(nn.Module):
    """Also lays the images out in memory as suits a built-in ResNet with that `norm`."""

    mean: Tensor
    std: Tensor

    def __init__(self, mean: Sequence[float], std: Sequence[float], norm: str | None = None) -> None:
        super().__init__()
        self.norm = norm
        self.register_buffer("mean", torch.tensor(mean).view(-1, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(std).view(-1, 1, 1), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        images = (images - self.mean) / self.std
        # Convolutions are faster with channels last and GroupNorm is slower: on a CPU, float32 gains, bfloat16 loses.
        plain_cpu = images.is_cpu and not torch.is_autocast_enabled("cpu")
        channels_last = self.norm == "batch" or (self.norm == "group" and plain_cpu)
        # By permutation, since `vmap` knows no memory formats.
        return images.movedim(1, 3).contiguous().movedim(3, 1) if channels_last else images
