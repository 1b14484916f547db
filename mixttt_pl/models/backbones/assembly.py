"""Puts a normalisation and a backbone together as a Network."""

import re
from collections import OrderedDict

from torch import nn

from mixttt_pl.models.architecture import Architecture
from mixttt_pl.models.batch_hooks import with_batch_hooks
from mixttt_pl.models.network import Network, Normalise
from mixttt_pl.models.weights.layout import Layout

DEPTHS = {f"resnet{depth}": depth for depth in (8, 14, 20, 26, 50)}
BACKBONE = "encoder.backbone."
"""What the keys of a library's model, or of a user's, start with in a Network."""


def around(model: nn.Module, architecture: Architecture) -> Network:
    """A Network that normalises its input and runs `model` uncut. A Network inside it keeps its parts."""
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
