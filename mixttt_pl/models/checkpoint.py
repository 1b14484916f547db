"""Checkpoints: Lightning's layout, holding tensors and plain values only."""

import hashlib
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from mixttt_pl.models.architecture import USER_CLASS, Architecture
from mixttt_pl.models.backbones.build import build, example_for
from mixttt_pl.models.backbones.cutting import logits_of
from mixttt_pl.models.network import Layout, Network, around
from mixttt_pl.models.static import HOOKED, add_hooks
from mixttt_pl.models.user_code import UserClass
from mixttt_pl.models.weights.state_dicts import check_finite, fill, tensor_keys
from mixttt_pl.storage.migrations import FORMAT_VERSION, migrated
from mixttt_pl.storage.presets import shipped_checkpoints
from mixttt_pl.storage.tensors import read_tensors, write_tensors

PREFIX = "network."
SPLIT = ("holdout", "source_count", "held_out")


def rebuild(content: dict[str, Any], path: Path, user_class: UserClass | None = None) -> Network:
    """The network that a checkpoint's `content` describes. Only the caller can name a user's class."""
    if content.get("hyper_parameters", {}) is None:
        raise ValueError(f"{path} holds a model of your own. Build it, adapt it, and call the adapter's `restore`.")
    try:
        architecture = Architecture(**content["hyper_parameters"])
        weights = {name.removeprefix(PREFIX): value for name, value in content["state_dict"].items()}
        layout = Layout(**content["layout"]) if content.get("layout") else None
    except (TypeError, KeyError, AttributeError) as error:
        raise ValueError(f"{path} does not describe a network: {error}") from error
    if architecture.backbone == USER_CLASS and user_class is None:
        raise ValueError(f"{path} holds a model of your own class. Name that class with --module.")
    if architecture.backbone != USER_CLASS and user_class is not None:
        raise ValueError(f"{path} says what its network is: leave out --module.")
    with torch.random.fork_rng(devices=[]):
        if user_class is None:
            network = build(architecture)
        else:
            model = user_class.with_saved(architecture.config or {}).make(nn.Module).float().eval()
            read_logits, _ = logits_of(model, example_for(architecture, 2), architecture.task)
            network = around(model, architecture, read_logits)
    fill(network, weights, {name: name for name in weights}, f"The weights in {path} do not fit")
    check_finite(network, path)
    network.layout, network.split = layout, {key: content[key] for key in SPLIT if key in content} or None
    network.rates = content.get("rates", {})
    beside = path.with_suffix(".summary")
    shipped = path in shipped_checkpoints().values() and beside.exists()
    network.summary = read_tensors(beside) if shipped else content.get("summary")
    for rest in content.get("hooked", []):
        add_hooks(network, rest)
    return network.eval()


def save(model: nn.Module, path: Path, **record: Any) -> None:
    """Writes the weights and architecture, with any tensors and plain values in `record`."""
    weights = {PREFIX + name: _on_cpu(value) for name, value in model.state_dict().items()}
    write_tensors({**header(model), **record, "state_dict": weights}, path)


def header(model: nn.Module) -> dict[str, Any]:
    """What a checkpoint says about its model."""
    if not isinstance(model, Network) or model.architecture is None:
        return {"format_version": FORMAT_VERSION, "hyper_parameters": None}
    described = {"format_version": FORMAT_VERSION, "hyper_parameters": model.architecture.describe()}
    described |= {"hooked": getattr(model, HOOKED)} if hasattr(model, HOOKED) else {}
    described |= {"rates": dict(model.rates)} if model.rates else {}
    return described | (model.split or {}) | ({"layout": asdict(model.layout)} if model.layout else {})


def read(path: Path) -> dict[str, Any]:
    path = path.expanduser()
    content = read_tensors(path)
    if not is_checkpoint(content):
        raise ValueError(
            f"{path} is not a mixttt checkpoint. The commands take a state dict with --model.backbone or --module, "
            "and `mixttt import` converts those of TTT and TTT++."
        )
    return migrated(content, "checkpoint", path)


def is_checkpoint(content: dict[str, Any]) -> bool:
    """Whether mixttt wrote this. Others' files may have a `format_version` too."""
    return "format_version" in content and ("hyper_parameters" in content or not tensor_keys(content))


def fingerprint(model: nn.Module) -> str:
    """The SHA-256 of a model's weights and buffers."""
    digest = hashlib.sha256()
    for name, value in sorted([*model.named_parameters(), *model.named_buffers()], key=lambda item: item[0]):
        if not name.endswith("class_subset"):  # That is part of the architecture.
            digest.update(name.encode())
            digest.update(value.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().tobytes())
    return digest.hexdigest()


def _on_cpu(value: Any) -> Any:
    return value.detach().cpu().contiguous() if isinstance(value, Tensor) else value
