"""Stored files: written whole or not at all, and marked with a format version."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a scratch path that takes the place of `path` if the block succeeds."""
    path = path.expanduser()
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.partial")
    try:
        yield scratch
        with scratch.open("r+b") as file:
            os.fsync(file.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")


def check_version(content: Mapping[str, Any], newest: int, path: Path) -> None:
    version = content.get("format_version")
    if not isinstance(version, int):
        raise ValueError(f"{path} has no format version, so mixttt did not write it.")
    if version > newest:
        raise ValueError(
            f"{path} has format version {version}, and this release reads up to {newest}. Upgrade mixttt-pl."
        )
