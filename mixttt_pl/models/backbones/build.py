"""Builds a Network from its Architecture."""

from copy import deepcopy
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor, nn

from mixttt_pl.models.architecture import TRANSFORMERS, Architecture, Head
from mixttt_pl.models.backbones.cutting import cut, with_outputs
from mixttt_pl.models.backbones.resnet import Norm, preactivation_resnet, resnet50
from mixttt_pl.models.network import BACKBONE, DEPTHS, Layout, Network, around, assembled, check_task
from mixttt_pl.tasks.outputs import ReadLogits

PROJECTION_WIDTH = 128


def default_architecture(backbone: str) -> Architecture:
    """A backbone's own input, and the class names of its pretrained weights."""
    if backbone in DEPTHS:
        return Architecture(backbone, image_size=32, mean=[0.5] * 3, std=[0.5] * 3)
    from mixttt_pl.models.backbones.libraries import library_architecture  # timm is slow to import.

    return library_architecture(backbone)


def build(architecture: Architecture, pretrained: bool = False) -> Network:
    """A network whose `architecture` has every default filled in."""
    if architecture.backbone == TRANSFORMERS:
        from mixttt_pl.models.backbones.huggingface import configured_network

        return configured_network(architecture).train()
    defaults = default_architecture(architecture.backbone)
    check_task(architecture, defaults)
    missing = [name for name in ("image_size", "mean", "std", "classes") if getattr(architecture, name) is None]
    architecture = replace(architecture, **{name: getattr(defaults, name) for name in missing})
    if architecture.backbone in DEPTHS:
        if pretrained:
            raise ValueError(f"{architecture.backbone} has no pretrained weights: name a torchvision/ or timm/ model.")
        return assembled(architecture, *_built_in(architecture)).train()
    from mixttt_pl.models.backbones.libraries import library_model

    model = library_model(architecture, pretrained).eval()
    if architecture.task == "segmentation":
        return around(model, architecture, ReadLogits("out")).train()
    shapes = {key: list(value.shape) for key, value in model.state_dict().items()}
    classifier, places = cut(model, example_for(architecture))
    heads = pooled_heads(architecture.head, classifier.in_features)
    other_outputs = architecture.output_count != classifier.out_features
    other_names = architecture.classes != defaults.classes and not architecture.subset
    if architecture.classes and (other_outputs or other_names):
        classifier = with_outputs(classifier, architecture.output_count)
    network = assembled(architecture, [("backbone", model)], classifier, heads, _gains_by_channels_last(model))
    network.layout = Layout({key: BACKBONE + key for key in model.state_dict()})
    for name, value in classifier.state_dict().items():
        part, _, kind = name.rpartition(".")
        network.layout.keys[key := f"{places[part]}.{kind}"] = f"classifier.{name}"
        if key in shapes:  # A fresh classifier has a bias, also where the model's had none.
            network.layout.shapes[key] = [len(value), *shapes[key][1:]]
    return network.train()


def example_for(architecture: Architecture, count: int = 1) -> Tensor:
    """`count` images of the shape that the network takes."""
    channels, height, width = architecture.preprocessing.shape
    return torch.linspace(0, 1, width).expand(count, channels, height, width).contiguous()


def pooled_heads(head: Head | None, width: int) -> dict[str, nn.Module]:
    """The auxiliary head for an encoder that gives one vector an image."""
    if head is None:
        return {}
    outputs = {"rotation": 4, "projection": PROJECTION_WIDTH}[head]
    return {head: nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, outputs))}


def _gains_by_channels_last(model: nn.Module) -> bool:
    """Only for a library's model: a user's own may `view` its activations, which that layout does not allow."""
    layers = list(model.modules())
    batch, group = (any(isinstance(layer, kind) for layer in layers) for kind in (nn.BatchNorm2d, nn.GroupNorm))
    # oneDNN's backward pass overruns a buffer for a strided 1 x 1 convolution of few channels, as in MobileOne.
    pointwise = (layer for layer in layers if isinstance(layer, nn.Conv2d) and layer.kernel_size == (1, 1))
    crashes = any(layer.stride != (1, 1) and layer.weight.shape[1] < 16 for layer in pointwise)
    return batch and not group and not crashes


def _built_in(architecture: Architecture) -> tuple[list[tuple[str, nn.Module]], nn.Module, dict[str, nn.Module]]:
    if not architecture.classes:
        raise ValueError("The architecture needs its class names.")
    norm: Norm = nn.BatchNorm2d if architecture.norm == "batch" else partial(nn.GroupNorm, 8)
    depth, channels = DEPTHS[architecture.backbone], architecture.channels
    trunk, top, width = resnet50(norm, channels) if depth == 50 else preactivation_resnet(depth, norm, channels)
    linear = nn.Linear(width, architecture.output_count)
    if architecture.head != "rotation":
        return [*trunk.named_children(), *top.named_children()], linear, pooled_heads(architecture.head, width)
    branch = deepcopy(top)
    branch.add_module("fc", nn.Linear(width, 4))
    top.add_module("fc", linear)
    return list(trunk.named_children()), top, {"rotation": branch}
