"""Builds a Network from its Architecture."""

from copy import deepcopy
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor, nn

from mixttt_pl.models.architecture import TRANSFORMERS, Architecture, Head
from mixttt_pl.models.backbones.cutting import cut, with_outputs
from mixttt_pl.models.backbones.resnet import Norm, preactivation_resnet, resnet50
from mixttt_pl.models.network import BACKBONE, DEPTHS, Network, around, assembled, check_task
from mixttt_pl.models.weights.layout import Layout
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
        model.register_forward_hook(ReadLogits("out"))
        return around(model, architecture).train()
    shapes = {key: list(value.shape) for key, value in model.state_dict().items()}
    classifier, moved = cut(model, example_for(architecture))
    heads = pooled_heads(architecture.head, classifier.in_features)
    other_outputs = architecture.output_count != classifier.out_features
    other_names = architecture.classes != defaults.classes and not architecture.subset
    if architecture.classes and (other_outputs or other_names):
        has_bias = any(key.endswith("bias") for key in moved)
        classifier = with_outputs(classifier, architecture.output_count)
        shapes |= {key: [architecture.output_count, *shapes[key][1:]] for key in moved.values()}
        if not has_bias:
            moved |= {key.replace("weight", "bias"): name[: -len("weight")] + "bias" for key, name in moved.items()}
    network = assembled(architecture, [("backbone", model)], classifier, heads, _gains_by_channels_last(model))
    keys = {key: BACKBONE + key for key in model.state_dict()} | {
        old: f"classifier.{new}" for new, old in moved.items()
    }
    network.layout = Layout(keys, shapes={key: shapes[key] for key in moved.values() if key in shapes})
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
    return batch and not group and not any(map(_crashes_with_channels_last, layers))


def _crashes_with_channels_last(layer: nn.Module) -> bool:
    """oneDNN's backward pass overruns a buffer for a strided 1 x 1 convolution of few channels, as in MobileOne."""
    strided = isinstance(layer, nn.Conv2d) and layer.kernel_size == (1, 1) and layer.stride != (1, 1)
    return strided and layer.get_parameter("weight").shape[1] < 16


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
