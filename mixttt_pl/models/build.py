"""Builds a Network from its Architecture."""

from collections import OrderedDict
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from mixttt_pl.models.architecture import Architecture, Head
from mixttt_pl.models.network import Network, Normalise
from mixttt_pl.models.resnet import Norm, preactivation_resnet, resnet50

DEPTHS = {f"resnet{depth}": depth for depth in (8, 14, 20, 26, 50)}
PROJECTION_WIDTH = 128


def build(architecture: Architecture, pretrained: bool = False) -> Network:
    """A network whose `architecture` has every default filled in."""
    if architecture.backbone in DEPTHS:
        if pretrained:
            raise ValueError(f"{architecture.backbone} has no pretrained weights: name a torchvision/ or timm/ model.")
        architecture = _fill(architecture, image_size=32, mean=[0.5] * 3, std=[0.5] * 3)
        layers, classifier, heads = _built_in(architecture)
    else:
        from mixttt_pl.models.libraries import library_defaults, library_model  # timm is slow to import.

        defaults = library_defaults(architecture.backbone)
        architecture = _fill(architecture, **defaults)
        size = architecture.image_size or 0
        model = library_model(architecture.backbone, pretrained, size).eval()
        linear = detach_classifier(model, torch.linspace(0, 1, size).expand(1, 3, size, size))
        layers, heads = [("backbone", model)], pooled_heads(architecture.head, linear.in_features)
        classifier = linear
        if architecture.classes != defaults["classes"] and architecture.classes:
            classifier = nn.Linear(linear.in_features, len(architecture.classes))
    norm = architecture.norm if architecture.backbone in DEPTHS else None
    normalise = Normalise(architecture.mean or [], architecture.std or [], norm)
    network = Network(nn.Sequential(OrderedDict([("normalise", normalise), *layers])), classifier, heads)
    network.architecture = architecture
    return network.train()


def default_image_size(backbone: str) -> int:
    if backbone in DEPTHS:
        return 32
    from mixttt_pl.models.libraries import library_defaults

    return library_defaults(backbone)["image_size"]


@torch.no_grad()
def detach_classifier(model: nn.Module, example: Tensor) -> nn.Linear:
    """Takes the last Linear layer out of a model in eval mode, which then gives features."""
    model.register_forward_hook(_unwrap)
    linears = [(name, layer) for name, layer in model.named_modules() if isinstance(layer, nn.Linear) and name]
    try:
        logits = model(example)
    except (RuntimeError, AssertionError) as error:
        raise ValueError(f"{type(model).__name__} cannot take {tuple(example.shape[1:])} images: {error}") from error
    if linears:
        name, linear = linears[-1]
        model.set_submodule(name, nn.Identity())
        with suppress(RuntimeError):
            if torch.allclose(linear(model(example)), logits, atol=1e-4):
                return linear
    raise ValueError(f"{type(model).__name__} does not end in one Linear layer, so it cannot be cut in two.")


def _unwrap(_: nn.Module, __: object, output: Any) -> Tensor:
    return getattr(output, "logits", output)


def pooled_heads(head: Head | None, width: int) -> dict[str, nn.Module]:
    """The auxiliary head for an encoder that gives one vector an image."""
    if head is None:
        return {}
    outputs = {"rotation": 4, "projection": PROJECTION_WIDTH}[head]
    return {head: nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, outputs))}


def _built_in(architecture: Architecture) -> tuple[list[tuple[str, nn.Module]], nn.Module, dict[str, nn.Module]]:
    if not architecture.classes:
        raise ValueError("The architecture needs its class names.")
    norm: Norm = nn.BatchNorm2d if architecture.norm == "batch" else partial(nn.GroupNorm, 8)
    depth = DEPTHS[architecture.backbone]
    trunk, top, width = resnet50(norm) if depth == 50 else preactivation_resnet(depth, norm)
    linear = nn.Linear(width, len(architecture.classes))
    if architecture.head != "rotation":
        return [*trunk.named_children(), *top.named_children()], linear, pooled_heads(architecture.head, width)
    branch = deepcopy(top)
    branch.add_module("fc", nn.Linear(width, 4))
    top.add_module("fc", linear)
    return list(trunk.named_children()), top, {"rotation": branch}


def _fill(architecture: Architecture, **defaults: object) -> Architecture:
    missing = {name: value for name, value in defaults.items() if getattr(architecture, name) is None}
    return replace(architecture, **missing)  # type: ignore[arg-type]
