"""Networks from weights that mixttt did not write."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from mixttt_pl.models.architecture import USER_CLASS, Architecture, numbered
from mixttt_pl.models.backbones.assembly import BACKBONE, DEPTHS, around
from mixttt_pl.models.backbones.build import build, default_architecture, example_for
from mixttt_pl.models.backbones.cutting import give_logits
from mixttt_pl.models.network import Network
from mixttt_pl.models.options import ModelOptions
from mixttt_pl.models.user_code import UserClass
from mixttt_pl.models.weights.state_dicts import StateDict, check_finite, find_weights, load_found, unwrapped
from mixttt_pl.storage.tensors import is_plain
from mixttt_pl.tasks.choice import task_of


def with_backbone(
    content: dict[str, Any], path: Path, options: ModelOptions, timm_arguments: dict[str, Any]
) -> Network:
    """The weights in a named backbone, with as many classes and channels as they have."""
    assert options.backbone is not None
    defaults = default_architecture(options.backbone)
    if options.backbone.startswith("timm/"):
        defaults = replace(defaults, config=timm_arguments or None)
    keys = list(_all_keys(content))
    head = options.head or next((h for h in ("rotation", "projection") if any(f"heads.{h}." in k for k in keys)), None)
    defaults = replace(defaults, head=head)  # type: ignore[arg-type]
    if options.backbone in DEPTHS and any(key.endswith("running_mean") for key in keys):
        defaults = replace(defaults, norm="batch")
    # A state dict may also come from a Network, as `mixttt_pl.load` gives it.
    from_network = any(f"{BACKBONE}" in key for key in keys) and any("classifier." in key for key in keys)

    def built(options: ModelOptions, classes: list[str]) -> Network:
        network = build(options.applied_to(replace(defaults, classes=classes)))
        network.layout = None if from_network else network.layout
        return network

    network = built(options, defaults.classes or numbered(2))
    found = find_weights(content, _file_keys(network), options.key, path)
    outputs, channels = _sizes(network, found)
    assert network.architecture is not None
    if (outputs, options.channels or channels) != (network.architecture.output_count, network.architecture.channels):
        network = built(replace(options, channels=options.channels or channels), numbered(outputs))
    load_found(network, found, options.key is not None, f"{path} does not fit {options.backbone}")
    check_finite(network, path)
    return network.eval()


def with_class(content: dict[str, Any], path: Path, options: ModelOptions, user_class: UserClass) -> Network:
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
    logits = give_logits(model, example_for(options.applied_to(plain), 2), options.task)
    architecture = replace(options, task=task_of(logits, options.task).name).applied_to(plain)  # type: ignore[arg-type]
    if len(logits) != 2:
        raise ValueError(f"{user_class.path} must return logits for each image, and for 2 it gave {len(logits)}.")
    network = around(model, replace(architecture, classes=numbered(logits.shape[1]))).eval()
    found = find_weights(content, _file_keys(network), options.key, path)
    load_found(network, found, options.key is not None, f"{path} does not fit {user_class.path}")
    check_finite(network, path)
    return network


def has_lora(content: dict[str, Any]) -> bool:
    return any("lora_" in key for key in _all_keys(content))


def saved_arguments(content: dict[str, Any]) -> dict[str, Any]:
    """The init arguments that a LightningModule kept with `save_hyperparameters`."""
    saved, name = content.get("hyper_parameters"), content.get("hparams_name")
    if not isinstance(saved, Mapping):
        return {}
    saved = saved.get("init_args", {}) if "_class_path" not in saved and "class_path" in saved else saved
    named = {key: value for key, value in saved.items() if isinstance(key, str) and key}
    return {name: named} if isinstance(name, str) and name != "kwargs" else named


def _file_keys(network: Network) -> list[str]:
    return list(network.layout.keys if network.layout else network.state_dict())


def _all_keys(content: Mapping[Any, Any]) -> list[str]:
    inner = [key for value in content.values() if isinstance(value, Mapping) for key in _all_keys(value)]
    return inner + [key for key, value in content.items() if isinstance(key, str) and isinstance(value, Tensor)]


def _sizes(network: Network, found: StateDict) -> tuple[int, Any]:
    """The outputs of the file's last layer and the channels of its first. Where it has none, the network's own."""
    own, keys = network.state_dict(), found.keys
    file_keys = {name: key for key, name in network.layout.keys.items()} if network.layout else {}

    def size(name: str, axis: int) -> int:
        key = keys.get(unwrapped(file_keys.get(name, name)))
        given = found.tensors[key] if key else own[name]
        return (given if given.ndim > axis else own[name]).shape[axis]

    last = [name for name, value in own.items() if not name.startswith("heads.") and value.ndim > 1][-1]
    first = next((f"{name}.weight" for name, layer in network.named_modules() if isinstance(layer, nn.Conv2d)), "")
    return size(last, 0), 1 if first in own and size(first, 1) == 1 else 3
