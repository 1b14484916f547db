"""Stored files: written whole or not at all, and marked with a format version."""

import errno
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from uuid import uuid4


@contextmanager
def replacing(path: Path, overwrite: bool = True) -> Iterator[Path]:
    """Yields a scratch path of its own, which takes the place of `path` if the block succeeds.

    Args:
        overwrite: If false, the name must still be free when the block ends, so only one of two writers succeeds.
    """
    path = path.expanduser()
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{uuid4().hex}.partial")
    try:
        yield scratch
        with scratch.open("r+b") as file:
            os.fsync(file.fileno())
        if not overwrite:
            try:
                path.touch(exist_ok=False)
            except FileExistsError:
                raise ValueError(f"{path} exists already. Choose another --out.") from None
        scratch.replace(path)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise OSError(error.errno, f"Cannot write {path}: {error.strerror}") from error
        raise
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


def read_json(path: Path, newest: int) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"{path} is not valid JSON: {error}") from error
    check_version(content if isinstance(content, dict) else {}, newest, path)
    return content


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    write_text(path, json.dumps(content, indent=1, allow_nan=False, default=str) + "\n")


def png_count(folder: Path) -> int:
    """Of those below it that are not hidden."""
    return sum(1 for _ in folder.rglob("[!.]*.png"))
