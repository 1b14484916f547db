"""Finds presets and shipped checkpoints by name, and reads configs."""

from importlib.resources import files
from pathlib import Path
from typing import Any

import yaml


def presets(kind: str) -> dict[str, Path]:
    """The presets of one kind (`methods`, `fit` or `benchmarks`) by name."""
    return _shipped("mixttt_pl.configs", f"{kind}/*.yaml")


def shipped_checkpoints() -> dict[str, Path]:
    return _shipped("mixttt_pl.checkpoints", "*.ckpt")


def find_config(name: str | Path, kind: str) -> Path:
    return _find(name, presets(kind), f"a preset under '{kind}'")


def find_checkpoint(name: str | Path) -> Path:
    return _find(name, shipped_checkpoints(), "a shipped checkpoint")


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        content = yaml.safe_load(path.read_bytes())
    except yaml.YAMLError as error:
        raise ValueError(f"{path} is not valid YAML: {error}") from error
    if not isinstance(content, dict):
        raise ValueError(f"{path} must hold `name: value` lines.")
    return content


def _shipped(package: str, pattern: str) -> dict[str, Path]:
    return {path.stem: path for path in sorted(Path(str(files(package))).glob(pattern))}


def _find(name: str | Path, known: dict[str, Path], what: str) -> Path:
    if isinstance(name, str) and name in known:
        return known[name]
    path = Path(name).expanduser()
    if not path.is_file():
        raise ValueError(f"'{name}' is neither a file nor {what} ({', '.join(known)}).")
    return path
