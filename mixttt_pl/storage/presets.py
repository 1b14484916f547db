"""Finds presets and shipped checkpoints by name, and reads configs."""

from importlib.resources import files
from pathlib import Path
from typing import Any

import yaml


def presets(kind: str, studies: bool = True) -> dict[str, Path]:
    """The presets of one kind (`methods`, `fit` or `benchmarks`) by name, with or without those of our studies."""
    return _shipped("mixttt_pl.configs", f"**/{kind}/*.yaml" if studies else f"{kind}/*.yaml")


def shipped_checkpoints() -> dict[str, Path]:
    return _shipped("mixttt_pl.checkpoints", "*.ckpt")


def find_config(name: str | Path, kind: str) -> Path:
    return _find(name, presets(kind), f"a preset under '{kind}'")


def find_checkpoint(name: str | Path) -> Path:
    return _find(name, shipped_checkpoints(), "a shipped checkpoint")


def read_yaml(path: Path) -> dict[str, Any]:
    """A config. One that names a method preset as its `base` holds only what it adds or changes."""
    try:
        content = yaml.safe_load(path.read_bytes())
    except yaml.YAMLError as error:
        raise ValueError(f"{path} is not valid YAML: {error}") from error
    if not isinstance(content, dict):
        raise ValueError(f"{path} must hold `name: value` lines.")
    if (base := content.pop("base", None)) is None:
        return content
    if str(base) not in presets("methods"):
        raise ValueError(f"The base in {path} must be a method preset, not {base!r}. `mixttt configs` lists them.")
    return merged(read_yaml(presets("methods")[base]), content)


def merged(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    both = {key for key in changes if isinstance(base.get(key), dict) and isinstance(changes[key], dict)}
    return base | {key: merged(base[key], value) if key in both else value for key, value in changes.items()}


def _shipped(package: str, pattern: str) -> dict[str, Path]:
    return {path.stem: path for path in sorted(Path(str(files(package))).glob(pattern))}


def _find(name: str | Path, known: dict[str, Path], what: str) -> Path:
    if isinstance(name, str) and name in known:
        return known[name]
    path = Path(name).expanduser()
    if not path.is_file():
        raise ValueError(f"'{name}' is neither a file nor {what} ({', '.join(known)}).")
    return path
