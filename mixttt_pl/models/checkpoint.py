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


def load(checkpoint: str | Path) -> Network:
    """The network in a checkpoint file, or in the shipped checkpoint of that name, on the CPU and in eval mode."""
    path = find_checkpoint(checkpoint)
    content = read(path)
    try:
        with torch.random.fork_rng(devices=[]):
            network = build(Architecture(**content["hyper_parameters"]))
        weights = {name.removeprefix(PREFIX): value for name, value in content["state_dict"].items()}
    except (TypeError, KeyError, AttributeError) as error:
        raise ValueError(f"{path} does not describe a network: {error}") from error
    fill(network, weights, path)
    return network.eval()


def save(network: Network, path: Path, **record: Any) -> None:
    """Writes the weights and architecture alone, with any plain values in `record`."""
    weights = {PREFIX + name: value.detach().cpu().contiguous() for name, value in network.state_dict().items()}
    write_tensors({**header(network), **record, "state_dict": weights}, path)


def header(network: Network) -> dict[str, Any]:
    if network.architecture is None:
        raise ValueError("Only networks built from an architecture go in checkpoints: save this one's state_dict.")
    return {"format_version": FORMAT_VERSION, "hyper_parameters": asdict(network.architecture)}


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
