"""Files of tensors, read without running any code from them."""

import argparse
import json
import pickle
import re
import warnings
import zipfile
from contextlib import suppress
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any

import numpy as np
import safetensors.torch
import torch
from safetensors import SafetensorError
from torch.serialization import get_unsafe_globals_in_checkpoint, safe_globals

from mixttt_pl.storage.files import replacing

# What training scripts commonly keep beside their weights: options, paths, and scores as NumPy values.
SCALAR, ARRAY = np.float64(0).__reduce__()[0], np.empty(0).__reduce__()[0]
HARMLESS: list[Any] = [argparse.Namespace, np.ndarray, np.dtype, SCALAR, ARRAY]
HARMLESS += [(SCALAR, "numpy.core.multiarray.scalar"), (ARRAY, "numpy.core.multiarray._reconstruct")]
HARMLESS += [
    (kind, f"{module}.{name}")
    for module in ("pathlib", "pathlib._local")  # Python 3.13 writes the second.
    for kind in (PurePosixPath, PureWindowsPath)
    for name in (kind.__name__, kind.__name__.removeprefix("Pure"))
]
HARMLESS += [type(np.dtype(code)) for code in "?bBhHiIlLqQefdU"]
HARMLESS += [(dict, f"{name}.utilities.data.AttributeDict") for name in ("lightning.fabric", "lightning_fabric")]
HARMLESS += [(dict, f"{name}.utilities.parsing.AttributeDict") for name in ("lightning.pytorch", "pytorch_lightning")]
UNREADABLE = pickle.UnpicklingError, SafetensorError, RuntimeError, EOFError, LookupError, OSError, ValueError
PLAIN = (str, int, float, bool, type(None))
CURE = 'Where you trust it, load it in Python and save just the weights: torch.save(model.state_dict(), "weights.pth")'


def read_tensors(path: Path) -> dict[str, Any]:
    """A dictionary that torch.save or safetensors wrote."""
    with path.open("rb") as file:
        start = file.read(512)
    is_safetensors = _is_safetensors(start)
    if not is_safetensors and start.lstrip().startswith((b"<", b"{", b"version https://git-lfs")):
        raise ValueError(f"{path} is text, not a checkpoint: a download may have saved an error page.")
    try:
        if is_safetensors:
            # Copies, since Windows cannot delete or replace a file while tensors map it.
            return {key: value.clone() for key, value in safetensors.torch.load_file(path).items()}
        with path.open("rb") as file, safe_globals(HARMLESS), warnings.catch_warnings(action="ignore"):
            content = torch.load(file, map_location="cpu", weights_only=True)
    except UNREADABLE as error:
        raise ValueError(f"{path} cannot be loaded: {_cause(path, error)}.") from error
    if not isinstance(content, dict):
        raise ValueError(f"{path} holds a {type(content).__name__}, not a checkpoint.")
    return content


def read_metadata(path: Path) -> dict[str, Any]:
    """The text that a safetensors file holds beside its tensors, decoded where it is JSON. Other files have none."""
    with path.open("rb") as file:
        if not _is_safetensors(file.read(9)):
            return {}
    with safetensors.safe_open(path, "pt") as stored:
        metadata: dict[str, Any] = stored.metadata() or {}
    for key, text in metadata.items():
        with suppress(ValueError):
            metadata[key] = json.loads(text)
    return metadata


def write_tensors(content: dict[str, Any], path: Path) -> None:
    with replacing(path) as scratch, scratch.open("wb") as file:
        try:
            torch.save(content, file)
        except RuntimeError as error:  # How torch reports a failed write, with the real cause chained to it.
            raise OSError(f"Cannot write {path}: {error.__context__ or error}") from error


def is_plain(value: Any) -> bool:
    """Whether a value is made of text, numbers, lists and dictionaries alone."""
    if type(value) is dict:
        return all(map(is_plain, [*value, *value.values()]))
    return all(map(is_plain, value)) if type(value) in (list, tuple) else type(value) in PLAIN


def _is_safetensors(start: bytes) -> bool:
    return start[4:9] == b"\0\0\0\0{"  # The length of its header as 8 bytes, then the header.


def _cause(path: Path, error: Exception) -> str:
    if "TorchScript" in str(error):
        return f"it is a TorchScript model, which is code. {CURE}"
    unsafe = []
    with suppress(ValueError, RuntimeError, pickle.UnpicklingError), safe_globals(HARMLESS):
        unsafe = get_unsafe_globals_in_checkpoint(path) if zipfile.is_zipfile(path) else []
    if unsafe := unsafe or re.findall(r"GLOBAL (\S+)", str(error))[:1]:
        return f"it holds {', '.join(sorted(unsafe)[:5])}, which could run code. {CURE}"
    return "it is damaged, or no checkpoint"
