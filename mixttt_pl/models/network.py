"""A classifier cut into an encoder and the heads that share it, with its normalisation in front."""

import re
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any

import torch
from torch import Tensor, nn

from mixttt_pl.models.architecture import Architecture
from mixttt_pl.models.batch_hooks import with_batch_hooks
from mixttt_pl.tasks.outputs import ReadLogits

CHANNELS_LAST_CRASHES = torch.__version__ < "2.14"
"""In GroupNorm's backward pass on a CPU, where only the layer's own weights need a gradient."""

DEPTHS = {f"resnet{depth}": depth for depth in (8, 14, 20, 26, 50)}
BACKBONE = "encoder.backbone."
"""What the keys of a library's model, or of a user's, start with in a Network."""


@dataclass(frozen=True)
class Layout:
    """Maps a file's keys to a network's, so that adapted weights can be written as they came.

    Args:
        keys: The network's key for each of the file's.
        wrapper: The keys of the dictionaries around them, from the outside in.
        shapes: The shapes in the file, for those of its tensors that may have another in the network.
        others: The tensors beside them that are not the network's.
    """

    keys: dict[str, str]
    wrapper: list[str] = field(default_factory=list)
    shapes: dict[str, list[int]] = field(default_factory=dict)
    others: dict[str, Tensor] = field(default_factory=dict)

    def renamed(self, weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """A network's state dict under the file's keys."""
        renamed = {key: weights[name] for key, name in self.keys.items()}
        return renamed | {key: renamed[key].reshape(shape) for key, shape in self.shapes.items()} | self.others


class Network(nn.Module):
    """Classifies N x C x H x W images in [0, 1]. Auxiliary `heads` read the encoder's output too."""

    architecture: Architecture | None = None
    """How to build it again; None for a network put together by hand."""
    layout: Layout | None = None
    """The keys that its weights have outside mixttt; None if they have no others."""
    split: dict[str, Any] | None = None
    """Which of its training images were held out, if that is known."""
    rates: Mapping[str, float] = MappingProxyType({})
    """The learning rates that were tuned for these weights, by the class name of the objective."""
    summary: dict[str, Any] | None = None
    """A summary of its training images, in plain form, if its checkpoint has one."""
    class_subset: Tensor | None

    def __init__(self, encoder: nn.Module, classifier: nn.Module, heads: Mapping[str, nn.Module] | None = None) -> None:
        super().__init__()
        self.encoder = encoder
        self.classifier = classifier
        self.heads = nn.ModuleDict(heads)
        self.register_buffer("class_subset", None, persistent=False)

    def set_architecture(self, architecture: Architecture) -> None:
        """Its subset becomes a buffer, so that no pass copies an index from the host."""
        self.architecture = architecture
        self.class_subset = torch.tensor(architecture.subset) if architecture.subset else None

    def forward(self, images: Tensor) -> Tensor:
        logits = self.classifier(self.encoder(images))
        return logits if self.class_subset is None else logits.index_select(1, self.class_subset)


class Normalise(nn.Module):
    """Also lays the images out in memory as suits a built-in ResNet with that `norm`.

    Args:
        cpu_channels_last: For any other network: put the channels last on a CPU, unless under autocast.
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self,
        mean: Sequence[float],
        std: Sequence[float],
        norm: str | None = None,
        bgr: bool = False,
        cpu_channels_last: bool = False,
    ) -> None:
        super().__init__()
        self.norm, self.bgr, self.cpu_channels_last = norm, bgr, cpu_channels_last
        self.register_buffer("mean", torch.tensor(mean).view(-1, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(std).view(-1, 1, 1), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        images = ((images.flip(1) if self.bgr else images) - self.mean) / self.std
        if images.is_cpu and self.norm != "batch" and CHANNELS_LAST_CRASHES:
            return images.contiguous()
        # Convolutions are faster with channels last and GroupNorm is slower: on a CPU, float32 gains, bfloat16 loses.
        plain_cpu = images.is_cpu and not torch.is_autocast_enabled("cpu")
        channels_last = self.norm == "batch" or (plain_cpu and (self.norm == "group" or self.cpu_channels_last))
        # By permutation, since `vmap` knows no memory formats.
        return images.movedim(1, 3).contiguous().movedim(3, 1) if channels_last else images


def around(model: nn.Module, architecture: Architecture, read_logits: ReadLogits | None = None) -> Network:
    """A Network that normalises its input and runs `model` uncut. A Network inside it keeps its parts."""
    model.register_forward_hook(read_logits or ReadLogits())
    model = with_batch_hooks(model, architecture.mean, architecture.std)
    if isinstance(model, Network) and type(model).forward is Network.forward:
        network = assembled(architecture, [("backbone", model.encoder)], model.classifier, dict(model.heads.items()))
        keys = {key: re.sub(r"^encoder\.", BACKBONE, key) for key in model.state_dict()}
    else:
        network = assembled(architecture, [("backbone", model)], nn.Identity(), {})
        keys = {key: BACKBONE + key for key in model.state_dict()}
    network.layout = Layout(keys)
    return network


def assembled(
    architecture: Architecture,
    layers: list[tuple[str, nn.Module]],
    classifier: nn.Module,
    heads: dict[str, nn.Module],
    cpu_channels_last: bool = False,
) -> Network:
    norm = architecture.norm if architecture.backbone in DEPTHS else None
    normalise = Normalise(architecture.mean or [], architecture.std or [], norm, architecture.bgr, cpu_channels_last)
    network = Network(nn.Sequential(OrderedDict([("normalise", normalise), *layers])), classifier, heads)
    network.set_architecture(architecture)
    return network


def check_task(asked: Architecture, own: Architecture) -> None:
    if (asked.task == "segmentation") != (own.task == "segmentation"):
        raise ValueError(f"This {own.backbone} model is one for {own.task}, so its task cannot be {asked.task}.")
