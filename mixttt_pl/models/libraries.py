"""Backbones from torchvision and timm, by name."""

import difflib
from typing import Any

import timm
import torchvision
from timm.data import ImageNetInfo, infer_imagenet_subset
from torch import nn

# Their pretrained forms preprocess differently from their plain ones, so a checkpoint could not be rebuilt.
TORCHVISION_REFUSED = ("googlenet", "inception_v3")


def library_defaults(backbone: str) -> dict[str, Any]:
    """The image size, normalisation and class names that go with the pretrained weights."""
    library, name = _checked(backbone)
    if library == "torchvision":
        transform = torchvision.models.get_model_weights(name)["DEFAULT"].transforms()
        size, mean, std, count, subset = transform.crop_size[0], transform.mean, transform.std, 1000, "imagenet-1k"
    else:
        config: Any = timm.get_pretrained_cfg(name)
        size, mean, std, count = config.input_size[1], config.mean, config.std, config.num_classes
        subset = infer_imagenet_subset(config.to_dict()) or ""
    if subset:
        info = ImageNetInfo(subset)
        classes = [f"{wnid} {info.label_name_to_description(wnid)}" for wnid in info.label_names()]
    else:
        classes = [str(number) for number in range(count)]
    return {"image_size": size, "mean": list(mean), "std": list(std), "classes": classes}


def library_model(backbone: str, pretrained: bool, image_size: int) -> nn.Module:
    library, name = _checked(backbone)
    try:
        if library == "torchvision":
            return torchvision.models.get_model(name, weights="DEFAULT" if pretrained else None)
        config: Any = timm.get_pretrained_cfg(name)
        resized = config.fixed_input_size and image_size != config.input_size[1]
        arguments: dict[str, Any] = {"img_size": image_size} if resized else {}
        return timm.create_model(name, pretrained, num_classes=config.num_classes or 2, **arguments)
    except Exception as error:
        if not pretrained:
            raise
        raise OSError(f"Cannot get the pretrained weights of {backbone}: {error}") from error


def _checked(backbone: str) -> tuple[str, str]:
    """Only registered names pass, so that a checkpoint cannot point at a repository or a folder."""
    library, _, name = backbone.partition("/")
    if library == "timm":
        known = timm.list_models() + timm.list_pretrained()
    elif library == "torchvision":
        known = [name for name in torchvision.models.list_models(torchvision.models) if name not in TORCHVISION_REFUSED]
    else:
        raise ValueError(
            f"Unknown backbone {backbone!r}: use resnet8, 14, 20, 26 or 50, torchvision/NAME or timm/NAME."
        )
    if name not in known:
        raise ValueError(f"{backbone!r} is not available. The nearest names: {difflib.get_close_matches(name, known)}.")
    return library, name
