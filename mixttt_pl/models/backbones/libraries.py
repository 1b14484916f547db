"""Backbones from torchvision and timm, by name."""

import difflib
import re
from typing import Any

import timm
import torchvision
from timm.data import ImageNetInfo, infer_imagenet_subset
from torch import nn

from mixttt_pl.data.preprocessing import TIMM_CROP_MODES, crop_share
from mixttt_pl.models.architecture import Architecture, numbered, sides, size_of

# Their pretrained forms preprocess differently from their plain ones, so a checkpoint could not be rebuilt.
TORCHVISION_REFUSED = ("googlenet", "inception_v3")
SEGMENTERS = torchvision.models.list_models(torchvision.models.segmentation)
# Image towers of image-text models, whose last layer projects to the space that they share with text.
EMBEDDING_FAMILIES = ("clip", "_pe_core_")


def library_architecture(backbone: str) -> Architecture:
    """The input and the class names that go with the pretrained weights."""
    library, name = _checked(backbone)
    if library == "torchvision" and name in SEGMENTERS:
        weights = torchvision.models.get_model_weights(name)["DEFAULT"]
        transform = weights.transforms()
        (height,) = (width,) = transform.resize_size
        mean, std, classes = transform.mean, transform.std, list(weights.meta["categories"])
        steps: dict[str, Any] = {"task": "segmentation", "resize": "squash", "interpolation": "bilinear"}
    elif library == "torchvision":
        transform = torchvision.models.get_model_weights(name)["DEFAULT"].transforms()
        height = width = transform.crop_size[0]
        mean, std, classes = transform.mean, transform.std, imagenet_classes()
        share = crop_share(height, transform.resize_size[0])
        steps = {"resize": "shorter", "crop_share": share, "interpolation": transform.interpolation.value}
    else:
        config: Any = timm.get_pretrained_cfg(name)
        (_, height, width), mean, std = config.input_size, config.mean, config.std
        subset = infer_imagenet_subset(config.to_dict())
        classes = imagenet_classes(subset) if subset else numbered(config.num_classes)
        resize = TIMM_CROP_MODES[config.crop_mode or "center"]
        steps = {"resize": resize, "crop_share": config.crop_pct, "interpolation": config.interpolation}
    size = size_of(height, width)
    return Architecture(backbone, image_size=size, mean=list(mean), std=list(std), classes=classes, **steps)


def imagenet_classes(subset: str = "imagenet-1k") -> list[str]:
    info = ImageNetInfo(subset)
    return [f"{wnid} {info.label_name_to_description(wnid)}" for wnid in info.label_names()]


def gives_embeddings(architecture: Architecture) -> bool:
    """Whether the pretrained weights end in an embedding, which has the shape of logits and names no class."""
    unnamed = architecture.classes == numbered(architecture.output_count)
    return unnamed and any(family in architecture.backbone for family in EMBEDDING_FAMILIES)


def library_model(architecture: Architecture, pretrained: bool) -> nn.Module:
    """The whole model, with the classifier of its pretrained form."""
    library, name = _checked(architecture.backbone)
    assert architecture.image_size is not None
    height, width = sides(architecture.image_size)
    try:
        if library == "torchvision":
            settings: dict[str, Any] = {"image_size": height} if name.startswith("vit_") else {}
            if name in SEGMENTERS:
                settings = {"num_classes": architecture.output_count, "weights_backbone": None}
            model = torchvision.models.get_model(name, **{"weights": "DEFAULT"} if pretrained else settings)
            if hasattr(model, "aux_classifier"):  # It serves only in training.
                model.aux_classifier = None
            return model if architecture.channels == 3 else _for_grey(model)
        config: Any = timm.get_pretrained_cfg(name)
        arguments: dict[str, Any] = {} if architecture.channels == 3 else {"in_chans": architecture.channels}
        if config.fixed_input_size and (height, width) != tuple(config.input_size[1:]):
            arguments["img_size"] = height if height == width else (height, width)
        arguments["num_classes"] = config.num_classes or 2
        return timm.create_model(name, pretrained, **_layer_settings(architecture.config or {}) | arguments)
    except Exception as error:
        if pretrained:
            raise OSError(f"Cannot get the pretrained weights of {architecture.backbone}: {error}") from error
        raise ValueError(f"{architecture.backbone} cannot be built for {height} x {width} images: {error}") from error


def _layer_settings(arguments: dict[str, Any]) -> dict[str, Any]:
    """Refuses any argument that could name a file or a repository, since these come from a checkpoint."""
    for name, value in arguments.items():
        items = value if isinstance(value, list | tuple) else [value]
        simple = all(
            re.fullmatch(r"\w*", item) if isinstance(item, str) else isinstance(item, int | float | None)
            for item in items
        )
        if not simple or name.startswith(("pretrained", "checkpoint", "cache")):
            raise ValueError(f"its argument {name} is not taken from a file. Build the model yourself, with --module")
    return arguments


def _for_grey(model: nn.Module) -> nn.Module:
    """Sums the first convolution over its input channels, as timm does."""
    first = next(layer for layer in model.modules() if isinstance(layer, nn.Conv2d))
    first.weight, first.in_channels = nn.Parameter(first.weight.detach().sum(1, keepdim=True)), 1
    return model


def _checked(backbone: str) -> tuple[str, str]:
    """Only registered names pass, so that a checkpoint cannot point at a repository or a folder."""
    library, _, name = backbone.partition("/")
    if library == "timm":
        known = timm.list_models() + timm.list_pretrained()
    elif library == "torchvision":
        known = [name for name in torchvision.models.list_models(torchvision.models) if name not in TORCHVISION_REFUSED]
        known += SEGMENTERS
    else:
        raise ValueError(
            f"Unknown backbone {backbone!r}: use resnet8, 14, 20, 26 or 50, torchvision/NAME or timm/NAME."
        )
    if name not in known:
        raise ValueError(f"{backbone!r} is not available. The nearest names: {difflib.get_close_matches(name, known)}.")
    return library, name
