"""Classifiers, segmenters and image-text models of the transformers library, from the hub or a folder."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from mixttt_pl.data.preprocessing import Processor, crop_share
from mixttt_pl.models.architecture import NO_TEXT_TOWER, TRANSFORMERS, Architecture, numbered, size_of
from mixttt_pl.models.backbones import zero_shot
from mixttt_pl.models.network import Network, around, check_task
from mixttt_pl.models.options import ModelOptions
from mixttt_pl.models.weights.state_dicts import MERGE_ADAPTER, check_finite
from mixttt_pl.storage.tensors import read_tensors

try:
    import transformers
except ImportError as error:
    raise ValueError('A transformers model needs an extra: pip install "mixttt-pl[transformers]".') from error

# Entries of a configuration that could name code or another repository, and those that are stored as class names.
LEFT_OUT = ("backbone", "auto_map", "architectures", "quantization_config", "dtype", "id2label", "label2id")
# Their configurations name a timm model, which may be a repository.
OF_TIMM = ("timm_wrapper", "timm_backbone")
LEVIT_CROP_SHARE = 224 / 256
CONVNEXT_SQUASHES_FROM = 384
# Heights and widths of the pictures on which our preprocessing must equal a processor's.
PROBE_SHAPES = ((67, 101), (331, 250), (45, 38))


def pretrained_network(name: str, options: ModelOptions, source_classes: Callable[[], list[str]]) -> Network:
    """The model in a repository or folder, with its class names and its processor's preprocessing.

    Args:
        source_classes: Gives the class folders for a zero-shot model, if the options name no classes.
    """
    try:
        with _quiet():
            if transformers.utils.find_adapter_config_file(name):
                raise ValueError(f"{name} holds a PEFT adapter, such as LoRA. {MERGE_ADAPTER}")
            config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
            own = _architecture(name, config, options)
            options.check_against(own, name, ["channels"])
            architecture = replace(options, classes=None).applied_to(own)
            check_task(architecture, own)
            if own.prompt is None:
                return around(_weights(name, architecture), architecture)
            classes = options.class_names or zero_shot.classes_of_folders(source_classes())
            return _zero_shot(name, replace(architecture, classes=classes))
    except (OSError, RuntimeError) as error:
        raise OSError(f"Cannot load {name} with transformers: {error}") from error


def configured_network(architecture: Architecture) -> Network:
    """The same network with random weights, made without the hub."""
    # A zero-shot model's text tower is thrown away, so the smallest will do.
    no_text = {"text_config": {"num_hidden_layers": 0, "vocab_size": 1}} if architecture.prompt else {}
    with _quiet():
        config = _config(replace(architecture, config=(architecture.config or {}) | no_text))
        model = _auto_class(architecture, config).from_config(config, trust_remote_code=False)
    return around(model, architecture) if architecture.prompt is None else zero_shot.classifier_of(model, architecture)


def saved_weights(network: Network) -> dict[str, Tensor]:
    """The weights under the keys that transformers writes, which may differ from those that it has in memory."""
    model: Any = network.encoder.backbone
    with TemporaryDirectory() as folder, _quiet():
        model.save_pretrained(folder)
        return {key: value for path in Path(folder).glob("*.safetensors") for key, value in read_tensors(path).items()}


def with_saved_weights(network: Network, weights: dict[str, Tensor]) -> Network:
    """A network like this one, loaded from weights under the keys that transformers writes."""
    model: Any = network.encoder.backbone
    assert network.architecture is not None
    with _quiet():
        return around(type(model).from_pretrained(None, config=model.config, state_dict=weights), network.architecture)


def _architecture(name: str, config: Any, options: ModelOptions) -> Architecture:
    """What the configuration and the processor say. A multi-label model with one output is a classifier of two."""
    saved_as, problem = " ".join(config.architectures or []), getattr(config, "problem_type", None)
    if problem == "regression":
        raise ValueError(f"The problem_type of {name} is regression, and mixttt adapts only models that give classes.")
    stored = _plain_config(config.to_dict())
    if config.model_type in zero_shot.MODEL_TYPES and "ForImageClassification" not in saved_as:
        return replace(_input_of(name, config.vision_config, options), config=stored, prompt=zero_shot.PROMPT)
    if options.prompt is not None:
        raise ValueError(NO_TEXT_TOWER)
    segments = "ForSemanticSegmentation" in saved_as
    task: Any = "multilabel" if problem == "multi_label_classification" and config.num_labels > 1 else "classification"
    classes = _class_names([config.id2label[number] for number in range(config.num_labels)])
    architecture = _input_of(name, config, options, segments)
    return replace(architecture, config=stored, classes=classes, task="segmentation" if segments else task)


def _weights(name: str, architecture: Architecture) -> nn.Module:
    """The whole model, which its files must fill exactly."""
    config = _config(architecture)
    model, report = _auto_class(architecture, config).from_pretrained(
        name, config=config, dtype=torch.float32, trust_remote_code=False, output_loading_info=True
    )
    if missing := sorted(report["missing_keys"]):
        raise ValueError(
            f"{name} lacks {', '.join(missing[:8])}. Without a trained classifier it gives embeddings, not classes."
        )
    if unexpected := sorted(report["unexpected_keys"]):
        raise ValueError(f"{name} does not fit {type(model).__name__}: {', '.join(unexpected[:8])} are unexpected.")
    check_finite(model, name)
    return model


def _zero_shot(name: str, architecture: Architecture) -> Network:
    config = _config(architecture)
    if architecture.image_size != (side := config.vision_config.image_size):
        raise ValueError(f"The image tower of {name} takes only {side} x {side} images, not {architecture.image_size}.")
    texts = zero_shot.prompts(architecture, config.model_type)
    if Path(name).is_dir() and not Path(name, "tokenizer_config.json").is_file():
        raise ValueError(f"{name} has no tokenizer_config.json. Save the model's tokenizer there too.")
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    except ImportError as error:
        raise ValueError(f"The tokenizer of {name} needs a package: {error}") from error
    return zero_shot.embedded(_weights(name, architecture), architecture, tokenizer, texts)


def _auto_class(architecture: Architecture, config: Any) -> Any:
    auto: Any = transformers.AutoModelForImageClassification
    if architecture.prompt is not None:
        auto = transformers.AutoModelForZeroShotImageClassification
    elif architecture.task == "segmentation":
        auto = transformers.AutoModelForSemanticSegmentation
    if type(config) not in auto._model_mapping:
        raise ValueError(
            f"transformers has no image classifier or semantic segmenter of the type {config.model_type!r} with such "
            "weights. Zero-shot models must be of the type clip or siglip."
        )
    return auto


def _config(architecture: Architecture) -> Any:
    stored = _plain_config(architecture.config or {})
    return transformers.AutoConfig.for_model(**stored, num_labels=architecture.output_count)


def _plain_config(values: dict[str, Any], defaults: dict[str, Any] | None = None) -> dict[str, Any]:
    """Only the settings that the model type declares, so that a checkpoint can point at no code and no repository."""
    kind: Any = values.get("model_type")
    if kind in OF_TIMM:
        raise ValueError("This is a timm model: name it as timm/NAME, or give its weights file with --model.backbone.")
    if defaults is None or kind not in (None, defaults.get("model_type")):
        if kind not in transformers.CONFIG_MAPPING:
            raise ValueError(f"transformers has no model of the type {kind!r}.")
        defaults = transformers.CONFIG_MAPPING[kind]().to_dict()
    declared = {
        name: _plain_config(value, defaults[name] or {}) if isinstance(value, dict) else value
        for name, value in values.items()
        if name in defaults and name not in LEFT_OUT and not name.startswith("_")
    }
    return json.loads(json.dumps(declared))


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


def _input_of(name: str, config: Any, options: ModelOptions, segments: bool = False) -> Architecture:
    """A segmenter gets the size that its processor gives, but the whole picture."""
    channels = getattr(config, "num_channels", 3)
    if Path(name).is_dir() and not any(Path(name).glob("*processor_config.json")):
        size = options.image_size or getattr(config, "image_size", None)
        if size is None or options.mean is None or options.std is None:
            raise ValueError(
                f"{name} has no preprocessor_config.json. Save the image processor there too, or give "
                "--model.image_size, --model.mean and --model.std."
            )
        return Architecture(TRANSFORMERS, image_size=size, channels=channels, resize="squash" if segments else "fit")
    processor = Processor(transformers.AutoImageProcessor.from_pretrained(name, trust_remote_code=False), channels)
    resample = processor.processor.resample
    interpolation: Any = (Image.Resampling(resample) if isinstance(resample, int) else resample).name.lower()
    architecture = Architecture(
        TRANSFORMERS,
        mean=[round(value, 6) for value in processor.mean.tolist()],
        std=[round(value, 6) for value in processor.std.tolist()],
        channels=channels,
        bgr=processor.bgr,
        interpolation=interpolation.removesuffix("_exact"),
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
        return replace(architecture, image_size=options.image_size, resize="squash" if segments else "shorter")
    height, width, _ = expected[0].shape
    if segments:
        return replace(architecture, image_size=size_of(height, width), resize="squash")
    resize, share = _geometry(processor.processor, height)
    copy = replace(architecture, image_size=size_of(height, width), resize=resize, crop_share=share)
    ours = np.stack([copy.preprocessing(probe) for probe in probes]).astype(int)
    return copy if abs(ours - np.stack(expected)).max() <= 1 else replace(copy, processor=processor.settings())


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
