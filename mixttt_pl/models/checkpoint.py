"""Checkpoints: Lightning's layout, holding tensors and plain values only."""

import hashlib
import pickle
import zipfile
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from mixttt_pl.files import check_version, replacing
from mixttt_pl.models.architecture import Architecture
from mixttt_pl.models.build import build
from mixttt_pl.models.network import Network
from mixttt_pl.presets import find_checkpoint

FORMAT_VERSION = 1
PREFIX = "network."
LIBRARIES = ("timm/", "torchvision/")


def load(checkpoint: str | Path) -> Network:
    """A network on the CPU and in eval mode.

    Args:
        checkpoint: A file, a shipped checkpoint's name, or timm/NAME or torchvision/NAME for pretrained weights.
    """
    return load_with_record(checkpoint)[0]


def load_with_record(checkpoint: str | Path) -> tuple[Network, dict[str, Any]]:
    """The network, and all else that the file holds."""
    if isinstance(checkpoint, str) and checkpoint.startswith(LIBRARIES) and not Path(checkpoint).is_file():
        network = build(Architecture(checkpoint), pretrained=True).eval()
        if not network.architecture or not network.architecture.classes:
            raise ValueError(f"{checkpoint} has no pretrained classifier: train one with `mixttt fit`.")
        return network, {}
    path = find_checkpoint(checkpoint)
    content = read(path)
    if content.get("hyper_parameters", {}) is None:
        raise ValueError(f"{path} holds a model of your own. Build it, adapt it, and call the adapter's `restore`.")
    try:
        with torch.random.fork_rng(devices=[]):
            network = build(Architecture(**content["hyper_parameters"]))
        weights = {name.removeprefix(PREFIX): value for name, value in content.pop("state_dict").items()}
    except (TypeError, KeyError, AttributeError) as error:
        raise ValueError(f"{path} does not describe a network: {error}") from error
    fill(network, weights, path)
    return network.eval(), content


def save(model: nn.Module, path: Path, **record: Any) -> None:
    """Writes the weights and architecture, with any tensors and plain values in `record`."""
    weights = {PREFIX + name: value.detach().cpu().contiguous() for name, value in model.state_dict().items()}
    write_tensors({**header(model), **record, "state_dict": weights}, path)


def header(model: nn.Module) -> dict[str, Any]:
    architecture = model.architecture if isinstance(model, Network) else None
    return {"format_version": FORMAT_VERSION, "hyper_parameters": architecture and asdict(architecture)}


def read(path: Path) -> dict[str, Any]:
    content = read_tensors(path)
    if "format_version" not in content:
        raise ValueError(f"{path} is not a mixttt checkpoint. `mixttt import` converts those of TTT and TTT++.")
    check_version(content, FORMAT_VERSION, path)
    return content


def read_tensors(path: Path) -> dict[str, Any]:
    """A dictionary that torch.save wrote, read without running any code from it."""
    with path.open("rb") as file:
        if file.read(512).lstrip().startswith((b"<", b"{", b"version https://git-lfs")):
            raise ValueError(f"{path} is text, not a checkpoint: a download may have saved an error page.")
    try:
        content = torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, LookupError, OSError, ValueError) as error:
        unsafe = _unsafe_types(path)
        cause = f"it holds {', '.join(unsafe)}, which could run code" if unsafe else "it is damaged, or no checkpoint"
        raise ValueError(f"{path} cannot be loaded: {cause}.") from error
    if not isinstance(content, dict):
        raise ValueError(f"{path} holds a {type(content).__name__}, not a checkpoint.")
    return content


def write_tensors(content: dict[str, Any], path: Path) -> None:
    with replacing(path) as scratch, scratch.open("wb") as file:
        try:
            torch.save(content, file)
        except RuntimeError as error:  # How torch reports a failed write, with the real cause chained to it.
            raise OSError(f"Cannot write {path}: {error.__context__ or error}") from error


def fill(model: nn.Module, weights: dict[str, Tensor], path: Path) -> None:
    """Loads weights that must fit exactly."""
    try:
        model.load_state_dict(weights)
    except RuntimeError as error:
        raise ValueError(f"The weights in {path} do not fit. {error}") from error


def fingerprint(model: nn.Module) -> str:
    """The SHA-256 of a model's weights and buffers."""
    digest = hashlib.sha256()
    for name, value in sorted([*model.named_parameters(), *model.named_buffers()], key=lambda item: item[0]):
        digest.update(name.encode())
        digest.update(value.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().tobytes())
    return digest.hexdigest()


def _unsafe_types(path: Path) -> list[str]:
    try:
        return torch.serialization.get_unsafe_globals_in_checkpoint(path) if zipfile.is_zipfile(path) else []
    except (ValueError, RuntimeError, pickle.UnpicklingError):
        return []
