"""Image classifiers of the transformers library, from the hub or a folder."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn

from mixttt_pl.models.architecture import TRANSFORMERS, Architecture, numbered, size_of
from mixttt_pl.models.cutting import unwrap_logits
from mixttt_pl.models.options import ModelOptions
from mixttt_pl.models.tensors import read_tensors
from mixttt_pl.preprocessing import crop_share

try:
    import transformers
except ImportError as error:
    raise ValueError('A transformers model needs an extra: pip install "mixttt-pl[transformers]".') from error

# Entries of a configuration that could name code or another repository, and those that are stored as class names.
LEFT_OUT = ("backbone", "auto_map", "architectures", "quantization_config", "dtype", "id2label", "label2id")
LEVIT_CROP_SHARE = 224 / 256
CONVNEXT_SQUASHES_FROM = 384


def pretrained_model(name: str, options: ModelOptions) -> tuple[nn.Module, Architecture]:
    """The model in a repository or folder, with its class names and its processor's preprocessing."""
    try:
        with _quiet():
            config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
            stored = _plain_config(config.model_type, config.to_dict())
            model, report = transformers.AutoModelForImageClassification.from_pretrained(
                name,
                config=_config(stored, config.num_labels),
                dtype=torch.float32,
                trust_remote_code=False,
                output_loading_info=True,
            )
            architecture = _input_of(name, config, options)
    except (OSError, RuntimeError) as error:
        raise OSError(f"Cannot load {name} with transformers: {error}") from error
    if missing := sorted(report["missing_keys"]):
        raise ValueError(
            f"{name} lacks {', '.join(missing[:8])}. Without a trained classifier it gives embeddings, not classes."
        )
    if unexpected := sorted(report["unexpected_keys"]):
        raise ValueError(f"{name} does not fit {type(model).__name__}: {', '.join(unexpected[:8])} are unexpected.")
    model.register_forward_hook(unwrap_logits)
    classes = _class_names([config.id2label[number] for number in range(config.num_labels)])
    return model, replace(architecture, classes=classes, config=stored)


def configured_model(architecture: Architecture) -> nn.Module:
    """The same model with random weights, made without the hub."""
    stored = architecture.config or {}
    config = _config(_plain_config(stored["model_type"], stored), architecture.output_count)
    model = transformers.AutoModelForImageClassification.from_config(config, trust_remote_code=False)
    model.register_forward_hook(unwrap_logits)
    return model


def saved_weights(model: Any) -> dict[str, Tensor]:
    """The weights under the keys that transformers writes, which may differ from those that it has in memory."""
    with TemporaryDirectory() as folder, _quiet():
        model.save_pretrained(folder)
        files = [read_tensors(path) for path in Path(folder).glob("*.safetensors")]
        return {key: value.clone() for tensors in files for key, value in tensors.items()}


def with_saved_weights(model: Any, weights: Mapping[str, Tensor]) -> nn.Module:
    """A model like this one, loaded from weights under the keys that transformers writes."""
    with _quiet():
        loaded = type(model).from_pretrained(None, config=model.config, state_dict=dict(weights))
    loaded.register_forward_hook(unwrap_logits)
    return loaded


def _plain_config(model_type: str, values: dict[str, Any]) -> dict[str, Any]:
    """Only the settings that the model type declares, so that a checkpoint can point at no code and no repository."""
    if model_type == "timm_wrapper":
        raise ValueError("This is a timm model: name it as timm/NAME, or give its weights file with --model.backbone.")
    kind = transformers.CONFIG_MAPPING[model_type] if model_type in transformers.CONFIG_MAPPING else None  # noqa: SIM401
    if kind is None or kind not in transformers.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING:
        raise ValueError(f"transformers has no image classifier of the type {model_type!r}.")
    return json.loads(json.dumps(_declared(values, kind().to_dict())))


def _declared(values: dict[str, Any], defaults: dict[str, Any]) -> dict[str, Any]:
    names = [name for name in values if name in defaults and name not in LEFT_OUT and not name.startswith("_")]
    return {
        name: _declared(values[name], defaults[name] or {}) if isinstance(values[name], dict) else values[name]
        for name in names
    }


def _config(stored: dict[str, Any], outputs: int) -> Any:
    return transformers.AutoConfig.for_model(**stored, num_labels=outputs)


def _class_names(labels: list[str]) -> list[str]:
    """ImageNet's classes get their WordNet ids, and placeholders count as no names."""
    if labels == [f"LABEL_{number}" for number in range(len(labels))]:
        return numbered(len(labels))
    if len(labels) == 1000:
        from mixttt_pl.models.libraries import imagenet_classes

        imagenet = imagenet_classes()
        if sum(label.split(",")[0] in name for label, name in zip(labels, imagenet, strict=True)) > 950:
            return imagenet
    return labels


def _input_of(name: str, config: Any, options: ModelOptions) -> Architecture:
    channels = getattr(config, "num_channels", 3)
    if Path(name).is_dir() and not any(Path(name).glob("*processor_config.json")):
        size = options.image_size or getattr(config, "image_size", None)
        if size is None or options.mean is None or options.std is None:
            raise ValueError(
                f"{name} has no preprocessor_config.json. Save the image processor there too, or give "
                "--model.image_size, --model.mean and --model.std."
            )
        return Architecture(TRANSFORMERS, image_size=size, channels=channels)
    processor = transformers.AutoImageProcessor.from_pretrained(name, trust_remote_code=False)

    def processed(colour: str) -> Tensor:
        picture = Image.new("RGB", (96, 64), colour).convert("RGB" if channels == 3 else "L")
        return processor(picture, return_tensors="pt")["pixel_values"][0].double()

    # Processors scale, normalise and order the channels in many ways. Plain colours show what it all comes to.
    height, width = processed("black").shape[1:]
    black, white, red = (processed(colour)[:, height // 2, width // 2] for colour in ("black", "white", "red"))
    mean, std = -black / (white - black), 1 / (white - black)
    resize, share = _geometry(processor, height)
    return Architecture(
        TRANSFORMERS,
        image_size=size_of(height, width),
        mean=[round(value, 6) for value in mean.tolist()],
        std=[round(value, 6) for value in std.tolist()],
        channels=channels,
        bgr=channels == 3 and bool(red[0] == black[0]),
        resize=resize,
        crop_share=share,
        interpolation=_interpolation(processor.resample),
        library="transformers",
    )


def _geometry(processor: Any, height: int) -> tuple[Any, float]:
    """The `resize` and `crop_share` of a processor whose output has this height."""
    kind, size = type(processor).__name__, dict(processor.size)
    shortest, share = size.get("shortest_edge"), getattr(processor, "crop_pct", None)
    if kind.startswith("ConvNext") and height >= CONVNEXT_SQUASHES_FROM:
        return "squash", 1.0
    if shortest and kind.startswith("Levit"):
        shortest = int(shortest / LEVIT_CROP_SHARE)
    side = shortest or size["height"]
    return "shorter" if shortest else "squash", crop_share(height, int(side / (share or 1)))


def _interpolation(resample: Any) -> Any:
    named = Image.Resampling(resample) if isinstance(resample, int) else resample
    return named.name.lower().removesuffix("_exact")


@contextmanager
def _quiet() -> Iterator[None]:
    """Holds back the library's reports, whose findings are raised here as errors."""
    verbosity, bars = transformers.logging.get_verbosity(), transformers.logging.is_progress_bar_enabled()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        yield
    finally:
        transformers.logging.set_verbosity(verbosity)
        if bars:
            transformers.logging.enable_progress_bar()
