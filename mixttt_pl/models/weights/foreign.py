"""Networks from weights that mixttt did not write, and what their training script saved beside them."""

import json
import re
from argparse import Namespace
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any, get_args

import numpy as np
from torch import Tensor, nn

from mixttt_pl.data.classes import timm_key
from mixttt_pl.data.preprocessing import TIMM_CROP_MODES, Interpolation, crop_share
from mixttt_pl.models.architecture import MAX_IMAGE_SIZE, MIN_IMAGE_SIZE, USER_CLASS, Architecture, numbered
from mixttt_pl.models.backbones.build import build, default_architecture, example_for
from mixttt_pl.models.backbones.cutting import logits_of
from mixttt_pl.models.network import BACKBONE, DEPTHS, Network, around
from mixttt_pl.models.options import ModelOptions
from mixttt_pl.models.user_code import UserClass
from mixttt_pl.models.weights.state_dicts import StateDict, file_keys, find_weights, load_found, tensor_keys, unwrapped
from mixttt_pl.storage.tensors import is_plain, read_metadata
from mixttt_pl.tasks.outputs import task_of

# The dictionaries in which scripts keep their settings, in lower case.
SECTIONS = ("args", "opt", "config", "cfg", "data_config", "pretrained_cfg", "meta", "metadata", "dataset_meta")
INIT_ARGUMENTS = ("hyper_parameters", "hparams")
# Those that state each class's number come first.
CLASS_KEYS = (
    *("class_to_idx", "class_to_index", "class2idx", "class_indices", "label_to_idx", "label2idx", "label2id"),
    *("idx_to_class", "index_to_class", "idx2class", "idx_to_label", "idx2label", "id2label"),
    *("classes", "class_names", "classnames", "label_names"),
)
SIZE_KEYS = ("val_crop_size", "input_size", "img_size", "image_size")


def with_backbone(file: "WeightsFile", options: ModelOptions) -> Network:
    """The weights in a named backbone, with as many classes and channels as they have."""
    assert options.backbone is not None
    defaults, keys = default_architecture(options.backbone), tensor_keys(file.content)
    if options.backbone.startswith("timm/"):
        defaults = replace(defaults, config=file.timm_arguments() or None)
    head = options.head or next((h for h in ("rotation", "projection") if any(f"heads.{h}." in k for k in keys)), None)
    defaults = replace(defaults, head=head)  # type: ignore[arg-type]
    if options.backbone in DEPTHS and any(key.endswith("running_mean") for key in keys):
        defaults = replace(defaults, norm="batch")
    # A state dict may also come from a Network, as `mixttt_pl.load` gives it.
    from_network = any(BACKBONE in key for key in keys) and any("classifier." in key for key in keys)

    def built(options: ModelOptions, classes: list[str]) -> Network:
        network = build(options.applied_to(replace(defaults, classes=classes)))
        network.layout = None if from_network else network.layout
        return network

    network = built(options, defaults.classes or numbered(2))
    found = find_weights(file.content, network, options.key, file.path)
    outputs, channels = _sizes(network, found)
    assert network.architecture is not None
    if (outputs, options.channels or channels) != (network.architecture.output_count, network.architecture.channels):
        network = built(replace(options, channels=options.channels or channels), numbered(outputs))
    load_found(network, found, options.key is not None, f"{file.path} does not fit {options.backbone}")
    return network.eval()


def with_class(file: "WeightsFile", options: ModelOptions, user_class: UserClass) -> Network:
    """The weights in a user's class, which gets pixels in [0, 1] unless the options give a mean and a std."""
    if options.backbone or options.head or options.norm:
        raise ValueError("--module says what the network is: leave out --model.backbone, norm and head.")
    if options.image_size is None:
        raise ValueError(f"Give the size of the images that {user_class.path} takes, as --model.image_size 224.")
    model = user_class.make(nn.Module).float().eval()
    first = next((layer.in_channels for layer in model.modules() if isinstance(layer, nn.Conv2d)), 3)
    options = replace(options, channels=options.channels or (1 if first == 1 else 3))
    config = {name: value for name, value in user_class.arguments.items() if is_plain(value)}
    plain = Architecture(USER_CLASS, mean=[0.0] * 3, std=[1.0] * 3, config=config or None)
    read_logits, logits = logits_of(model, example_for(options.applied_to(plain), 2), options.task)
    architecture = replace(options, task=task_of(logits, options.task).name).applied_to(plain)  # type: ignore[arg-type]
    if len(logits) != 2:
        raise ValueError(f"{user_class.path} must return logits for each image, and for 2 it gave {len(logits)}.")
    network = around(model, replace(architecture, classes=numbered(logits.shape[1])), read_logits).eval()
    found = find_weights(file.content, network, options.key, file.path)
    load_found(network, found, options.key is not None, f"{file.path} does not fit {user_class.path}")
    return network


def _sizes(network: Network, found: StateDict) -> tuple[int, Any]:
    """The outputs of the file's last layer and the channels of its first. Where it has none, the network's own."""
    own, keys = network.state_dict(), found.keys
    in_file = {name: key for key, name in file_keys(network).items()}

    def size(name: str, axis: int) -> int:
        key = keys.get(unwrapped(in_file.get(name, name)))
        given = found.tensors[key] if key else own[name]
        return (given if given.ndim > axis else own[name]).shape[axis]

    last = [name for name, value in own.items() if not name.startswith("heads.") and value.ndim > 1][-1]
    first = next((f"{name}.weight" for name, layer in network.named_modules() if isinstance(layer, nn.Conv2d)), "")
    return size(last, 0), 1 if first in own and size(first, 1) == 1 else 3


class WeightsFile:
    """A file's content, and the settings in it and in the config.json that timm writes beside one.

    Args:
        own_class: The weights are for a user's class. A mean among its init arguments may be for its own use.
    """

    def __init__(self, content: Mapping[str, Any], path: Path, own_class: bool) -> None:
        self.content, self.path = content, path
        wrapped = any(isinstance(value, Mapping) for value in content.values())  # Otherwise its tensors are weights.
        top = {key: value for key, value in content.items() if wrapped or not isinstance(value, Tensor)}
        top = _timm_config(path) | read_metadata(path) | top
        self._all = list(_sections(top, SECTIONS + INIT_ARGUMENTS))
        self._of_input = list(_sections(top, SECTIONS)) if own_class else self._all
        self._timm_args = next((section for section in self._all if {"model", "gp"} <= section.keys()), {})

    def classes(self) -> list[str] | None:
        """In the order of the logits."""
        for key in CLASS_KEYS:
            for value in (section.get(key) for section in self._all):
                if isinstance(value, Mapping) and value:
                    return self._by_number(key, value)
                if isinstance(value, list) and value and all(isinstance(name, str | int) for name in value):
                    return [str(name) for name in value]
        return None

    def in_training_order(self, folders: list[str]) -> list[str]:
        """Sorted class folders as the training script numbered them. timm ignores case, and puts 2 before 10."""
        args = self._timm_args
        if not args or args.get("dataset") or args.get("class_map") or folders != sorted(folders):
            return folders
        return sorted(folders, key=timm_key)

    def backbone(self, given: str | None) -> str | None:
        """timm's name for the model, with the tag that chooses its preprocessing, unless another one was given."""
        name = self._timm_args.get("model")
        if not isinstance(name, str) or not re.fullmatch(r"[\w.]+", name):
            return given
        return f"timm/{name}" if given in (None, f"timm/{name.partition('.')[0]}") else given

    def init_arguments(self) -> dict[str, Any]:
        """Those that a LightningModule kept with `save_hyperparameters`."""
        saved, name = self.content.get("hyper_parameters"), self.content.get("hparams_name")
        if not isinstance(saved, Mapping):
            return {}
        saved = saved.get("init_args", {}) if "_class_path" not in saved and "class_path" in saved else saved
        named = {key: value for key, value in saved.items() if isinstance(key, str) and key}
        return {name: named} if isinstance(name, str) and name != "kwargs" else named

    def timm_arguments(self) -> dict[str, Any]:
        """What `timm.create_model` was given that changes the logits and may not show in the weights."""
        args, config = self._timm_args, next((section for section in self._all if "architecture" in section), {})
        named = {"global_pool": args.get("gp") or config.get("global_pool"), "bn_eps": args.get("bn_eps")}
        further = args.get("model_kwargs") or config.get("model_args") or {}
        return {name: value for name, value in named.items() if value is not None} | dict(further)

    def options(self) -> ModelOptions:
        """The preprocessing, and the task that an export of ours notes."""
        size = self._image_size()
        share = next((value for value in self._values("crop_pct") if isinstance(value, int | float)), None)
        for resized in self._values("val_resize_size"):  # torchvision's training script.
            share = crop_share(size, resized) if isinstance(size, int) and isinstance(resized, int) else share
        mean, std = self._normalisation()
        modes = [TIMM_CROP_MODES.get(str(value)) for value in self._values("crop_mode")]
        return ModelOptions(
            image_size=size,
            task="multilabel" if self._all[0].get("task") == "multilabel" else None,
            mean=mean,
            std=std,
            resize=next(filter(None, modes), "shorter" if share and not self._timm_args else None),
            crop_share=share,
            interpolation=next((v for v in self._values("interpolation") if v in get_args(Interpolation)), None),
        )

    def _values(self, key: str) -> list[Any]:
        return [section[key] for section in self._of_input if section.get(key) is not None]

    def _image_size(self) -> int | list[int] | None:
        """From a side, [height, width] or [channels, height, width]."""
        for key, section in product(SIZE_KEYS, self._of_input):
            value = section.get(key)
            if key == "input_size" and isinstance(value, int) and "train_interpolation" not in section:
                continue  # A side in DeiT's script and those derived from it. Elsewhere it often counts features.
            sides: list[Any] = value[-2:] if isinstance(value, list) and len(value) in (2, 3) else [value]
            if all(isinstance(side, int) and MIN_IMAGE_SIZE <= side <= MAX_IMAGE_SIZE for side in sides):
                return sides if len(sides) == 2 else value
        return None

    def _normalisation(self) -> tuple[list[float] | None, list[float] | None]:
        """For pixels in [0, 1]. A lone mean, or a single number beside the weights, is more likely a score."""
        for depth, section in enumerate(self._of_input):
            mean, std = (_per_channel(section.get(key), scalar=depth > 0) for key in ("mean", "std"))
            if mean and std and max(mean) > 1:
                return [value / 255 for value in mean], [value / 255 for value in std]
            if (mean and std) or ("gp" in section and (mean or std)):
                return mean, std
        return None, None

    def _by_number(self, key: str, mapping: Mapping[Any, Any]) -> list[str]:
        pairs = [(str(first), str(second)) for first, second in mapping.items()]
        name_first = re.match(r"idx|index|id2", key) is None and all(second.isdigit() for _, second in pairs)
        names = {number: name for name, number in pairs} if name_first else dict(pairs)
        if names.keys() != {str(number) for number in range(len(pairs))}:
            raise ValueError(
                f"The {key} in {self.path} does not number its {len(pairs)} classes from 0 without a gap. List them in "
                "the order of the logits with --model.classes."
            )
        return [names[str(number)] for number in range(len(pairs))]


def _sections(settings: Mapping[Any, Any], names: tuple[str, ...]) -> Iterator[dict[str, Any]]:
    """The settings, and the sections of these names within them, with keys in lower case and sequences as lists."""
    section = {key.lower(): _listed(value) for key, value in settings.items() if isinstance(key, str)}
    yield section
    for name in names:
        inner = vars(section[name]) if isinstance(section.get(name), Namespace) else section.get(name)
        if isinstance(inner, Mapping):
            yield from _sections(inner, names)


def _listed(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic | Tensor) and value.squeeze().ndim <= 1:
        return value.squeeze().tolist()
    return [_listed(item) for item in value] if isinstance(value, list | tuple) else value


def _per_channel(value: Any, scalar: bool) -> list[float] | None:
    values = [value] if scalar and isinstance(value, float) else value
    listed = isinstance(values, list) and len(values) in (1, 3)
    return values if listed and all(isinstance(one, int | float) for one in values) else None


def _timm_config(weights: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError):
        config = json.loads(weights.with_name("config.json").read_bytes())
        if isinstance(config, dict) and {"architecture", "pretrained_cfg"} <= config.keys():
            return config
    return {}
