"""Image classifiers of the transformers library, from the hub or a folder."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from mixttt_pl.data.preprocessing import crop_share
from mixttt_pl.data.processors import Processor
from mixttt_pl.models.architecture import TRANSFORMERS, Architecture, numbered, size_of
from mixttt_pl.models.backbones.build import around
from mixttt_pl.models.network import Network
from mixttt_pl.models.options import ModelOptions
from mixttt_pl.models.weights.state_dicts import MERGE_ADAPTER, check_finite
from mixttt_pl.storage.tensors import read_tensors
from mixttt_pl.tasks.outputs import ReadLogits

try:
    import transformers
except ImportError as error:
    raise ValueError('A transformers model needs an extra: pip install "mixttt-pl[transformers]".') from error

# Entries of a configuration that could name code or another repository, and those that are stored as class names.
LEFT_OUT = ("backbone", "auto_map", "architectures", "quantization_config", "dtype", "id2label", "label2id")
LEVIT_CROP_SHARE = 224 / 256
CONVNEXT_SQUASHES_FROM = 384
# Heights and widths of the pictures on which our preprocessing must equal a processor's.
PROBE_SHAPES = ((67, 101), (331, 250), (45, 38))


def pretrained_network(name: str, options: ModelOptions) -> Network:
    """The model in a repository or folder, with its class names and its processor's preprocessing."""
    try:
        with _quiet():
            if transformers.utils.find_adapter_config_file(name):
                raise ValueError(f"{name} holds a PEFT adapter, such as LoRA. {MERGE_ADAPTER}")
            config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
            _check_task(name, config)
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
    model.register_forward_hook(ReadLogits())
    classes = _class_names([config.id2label[number] for number in range(config.num_labels)])
    options.check_against(architecture, name, ["channels"])
    check_finite(model, name)
    return around(model, replace(options.applied_to(architecture), classes=classes, config=stored))


def configured_model(architecture: Architecture) -> nn.Module:
    """The same model with random weights, made without the hub."""
    stored = architecture.config or {}
    config = _config(_plain_config(stored["model_type"], stored), architecture.output_count)
    model = transformers.AutoModelForImageClassification.from_config(config, trust_remote_code=False)
    model.register_forward_hook(ReadLogits())
    return model


def saved_weights(model: Any) -> dict[str, Tensor]:
    """The weights under the keys that transformers writes, which may differ from those that it has in memory."""
    with TemporaryDirectory() as folder, _quiet():
        model.save_pretrained(folder)
        return {key: value for path in Path(folder).glob("*.safetensors") for key, value in read_tensors(path).items()}


def with_saved_weights(model: Any, weights: Mapping[str, Tensor]) -> nn.Module:
    """A model like this one, loaded from weights under the keys that transformers writes."""
    with _quiet():
        loaded = type(model).from_pretrained(None, config=model.config, state_dict=dict(weights))
    loaded.register_forward_hook(ReadLogits())
    return loaded


def _check_task(name: str, config: Any) -> None:
    """A multi-label model with a single output is a classifier of two classes."""
    task = getattr(config, "problem_type", None)
    if task == "regression" or (task == "multi_label_classification" and config.num_labels > 1):
        raise ValueError(
            f"The problem_type of {name} is {task}, and mixttt adapts only classifiers that give a picture one class."
        )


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
        from mixttt_pl.models.backbones.libraries import imagenet_classes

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
    processor = Processor(transformers.AutoImageProcessor.from_pretrained(name, trust_remote_code=False), channels)
    architecture = Architecture(
        TRANSFORMERS,
        mean=[round(value, 6) for value in processor.mean.tolist()],
        std=[round(value, 6) for value in processor.std.tolist()],
        channels=channels,
        bgr=processor.bgr,
        interpolation=_interpolation(processor.processor.resample),
        library="transformers",
    )
    rng = np.random.default_rng(0)
    probes = [Image.fromarray(rng.integers(0, 256, (*shape, 3), np.uint8)) for shape in PROBE_SHAPES]
    expected = [processor.pixels(probe) for probe in probes]
    if len({pixels.shape for pixels in expected}) > 1:
        if options.image_size is None:
            raise ValueError(
                f"The processor of {name} does not bring pictures to one size, which a batch needs. Give the size that "
                "the model saw in training, as --model.image_size 224 or '[HEIGHT,WIDTH]'."
            )
        return replace(architecture, image_size=options.image_size, resize="shorter")
    height, width, _ = expected[0].shape
    resize, share = _geometry(processor.processor, height)
    copy = replace(architecture, image_size=size_of(height, width), resize=resize, crop_share=share)
    gaps = [
        abs(copy.preprocessing(probe).astype(int) - pixels).max()
        for probe, pixels in zip(probes, expected, strict=True)
    ]
    return copy if max(gaps) <= 1 else replace(copy, processor=processor.settings())


def _geometry(processor: Any, height: int) -> tuple[Any, float]:
    """The `resize` and `crop_share` that most likely copy a processor whose output has this height."""
    kind, size = type(processor).__name__, dict(processor.size or {})
    shortest = size.get("shortest_edge") or getattr(processor, "resize_short", None)
    share = getattr(processor, "crop_pct", None)
    if kind.startswith("ConvNext") and height >= CONVNEXT_SQUASHES_FROM:
        return "squash", 1.0
    if shortest and kind.startswith("Levit"):
        shortest = int(shortest / LEVIT_CROP_SHARE)
    side = (shortest or size.get("height") or height) if processor.do_resize else height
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
