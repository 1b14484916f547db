"""What decides a result, by contents and not by names. A stored result is reused only where all of it is unchanged."""

import hashlib
import inspect
import json
import re
import sys
import sysconfig
import types
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

import numpy as np

# The data options that say where things are and how they are fetched, which changes no result.
LOCATIONS = {"dataset", "root", "download", "images", "source", "labels", "masks", "colours", "summary", "num_workers"}
# These enter under names of their own, or through the images that they select.
RECORDED_APART = {"shifts", "severity", "limit", "stream", "batch_size", "holdout", "legacy_order"}


def further_options(data: Any) -> dict[str, Any]:
    """The other data options, unless they are at their defaults: so a new option changes no stored identity."""
    further = [field for field in fields(data) if field.name not in LOCATIONS | RECORDED_APART]
    return {field.name: value for field in further if (value := getattr(data, field.name)) != field.default}


def file_order(data: Any) -> dict[str, str]:
    """A run's entry for the order of a folder's pictures. Format version 1 had another order, and no entry."""
    return {} if data.legacy_order else {"file_order": "natural"}


def digest(plain: Any) -> str:
    return hashlib.sha256(json.dumps(plain, sort_keys=True, default=str).encode()).hexdigest()


def array_digest(array: np.ndarray) -> str:
    return hashlib.sha256(np.ascontiguousarray(array).data).hexdigest()


def file_digest(path: str | None) -> str | None:
    if not path:
        return None
    with Path(path).expanduser().open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def class_path(kind: type) -> str:
    """Our own classes go by their names alone, so that they may move."""
    return kind.__name__ if _is_ours(kind) else f"{kind.__module__}.{kind.__qualname__}"


def code_digests(members: Iterable[Any]) -> dict[str, str]:
    """Of each objective and stage that is not ours, with the settings outside its dataclass fields."""
    digests = {}
    for member in members:
        if not _is_ours(kind := type(member)):
            own = {} if is_dataclass(member) else vars(member)
            settings = {name: value for name, value in own.items() if isinstance(value, int | float | str | None)}
            digests[class_path(kind)] = code_digest(kind.__qualname__, settings, kind.__mro__)
    return digests


def code_digest(name: str, arguments: Mapping[str, Any], makers: Sequence[Any]) -> str:
    """A SHA-256 of a user's classes or functions: of the files that they draw on, and of the arguments.

    In a script or a notebook, where much else may change, it is of their functions alone.
    """
    text = json.dumps(arguments, sort_keys=True, default=lambda value: re.sub(r"0x\w+", "", repr(value)))
    loose = [maker for maker in makers if not _file_of(_module_of(maker)) or maker.__module__ == "__main__"]
    code = [path.read_bytes() for path in _own_files([maker for maker in makers if maker not in loose])]
    functions = [value for maker in loose for value in vars(maker).values() if inspect.isfunction(value)]
    code += [b"".join(_bytecode(function.__code__)) for function in functions]
    hashes = sorted(hashlib.sha256(part).hexdigest() for part in code)
    return digest([name, text, hashes])


def _is_ours(kind: type) -> bool:
    return kind.__module__.startswith("mixttt_pl.")


def _file_of(module: types.ModuleType | None) -> str:
    return (module and vars(module).get("__file__")) or ""


def _own_files(starts: list[Any]) -> set[Path]:
    """The files that define these, and those that they import, leaving out Python's and installed libraries."""
    libraries = [Path(sysconfig.get_path("stdlib")), Path(__file__).parents[1]]
    files: set[Path] = set()
    waiting = [_module_of(start) for start in starts]
    while waiting:
        module = waiting.pop()
        file = Path(_file_of(module))
        installed = {"site-packages", "dist-packages"} & {*file.parts} or any(map(file.is_relative_to, libraries))
        if file.is_file() and file not in files and not installed:
            files.add(file)
            waiting += map(_module_of, vars(module).values())
    return files


def _module_of(value: Any) -> types.ModuleType | None:
    if isinstance(value, types.ModuleType):
        return value
    return sys.modules.get(value.__module__) if inspect.isclass(value) or inspect.isfunction(value) else None


def _bytecode(code: types.CodeType) -> Iterator[bytes]:
    yield code.co_code + repr(code.co_names).encode()
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _bytecode(constant)
        else:
            yield repr(sorted(map(repr, constant)) if isinstance(constant, frozenset) else constant).encode()
