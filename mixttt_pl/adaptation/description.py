"""The one form in which a method is stored and compared."""

import hashlib
import inspect
import json
import types
from collections.abc import Iterator, Mapping
from dataclasses import asdict, fields, is_dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mixttt_pl.adaptation.protocol import Protocol, protocol

if TYPE_CHECKING:
    from mixttt_pl.adaptation.method import Method

# These change how a result is computed, not the result.
UNDESCRIBED = ("chunk", "memory_limit", "cuda_graph")
# Settings added after format version 1 are left out at these defaults, so that earlier descriptions stay equal.
LATER_SETTINGS: dict[str, Any] = {"stages": [], "sample": None, "small_call": 8}
LATER_INIT_ARGS: dict[str, dict[str, Any]] = {
    "MarginalEntropy": {"augmentations": "pillow"},
}


def describe(method: "Method") -> dict[str, Any]:
    plain = {field.name: getattr(method, field.name) for field in fields(method)}
    if method.mixup is not None:
        plain["mixup"] = asdict(method.mixup) | {"test_weight": list(method.mixup.test_weight)}
    if method.objective is not None:
        plain["objective"] = _part(method.objective)
    return canonical(plain | {"stages": [_part(stage) for stage in method.stages]})


def canonical(description: Mapping[str, Any]) -> dict[str, Any]:
    """A description from any release, in the form that today's `describe` would give it."""
    plain = _without({name: value for name, value in description.items() if name not in UNDESCRIBED}, LATER_SETTINGS)
    if objective := plain.get("objective"):
        plain["objective"] = _canonical_part(objective)
    if stages := plain.get("stages"):
        plain["stages"] = list(map(_canonical_part, stages))
    return plain


def protocol_of(description: Mapping[str, Any]) -> Protocol:
    """Works from the stored values alone, and imports no class that they name."""
    settings = {name: description[name] for name in ("reset", "every", "epochs", "statistics")}
    learns = description["objective"] is not None and description["steps"] > 0
    return protocol(learns=learns, staged=bool(description.get("stages")), sample=description.get("sample"), **settings)


def revisions(method: "Method") -> dict[str, int] | None:
    """Of each of our own stages that has been rewritten, by name. None if all are at their first."""
    return {stage.name: stage.revision for stage in method.stages if stage.revision > 1} or None


def code_digests(method: "Method") -> dict[str, str]:
    """For each objective and stage that is not ours, a SHA-256 of its code and of the settings outside its fields.

    The code is the files that define the class and its bases; without a file, as in a notebook, its functions.
    """
    digests = {}
    for part in (method.objective, *method.stages):
        if part is not None and not _ours(type(part)):
            settings = {} if is_dataclass(part) else _settings(part)
            digest = hashlib.sha256(json.dumps(settings, sort_keys=True).encode())
            for kind in type(part).__mro__:
                if not _ours(kind) and kind.__module__ not in ("builtins", "abc"):
                    digest.update(_code(kind))
            digests[_class_path(type(part))] = digest.hexdigest()
    return digests


def _part(part: Any) -> dict[str, Any]:
    return {"class_path": _class_path(type(part)), "init_args": asdict(part) if is_dataclass(part) else {}}  # type: ignore[arg-type]


def _canonical_part(part: dict[str, Any]) -> dict[str, Any]:
    return part | {"init_args": _without(part.get("init_args", {}), LATER_INIT_ARGS.get(part["class_path"], {}))}


def _settings(part: Any) -> dict[str, Any]:
    return {name: value for name, value in vars(part).items() if isinstance(value, int | float | str | None)}


def _ours(kind: type) -> bool:
    return kind.__module__.startswith("mixttt_pl.")


def _class_path(kind: type) -> str:
    return kind.__name__ if _ours(kind) else f"{kind.__module__}.{kind.__qualname__}"


def _without(values: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if name not in defaults or value != defaults[name]}


def _code(kind: type) -> bytes:
    file = getattr(inspect.getmodule(kind), "__file__", None)
    if file and kind.__module__ != "__main__" and Path(file).is_file():
        return Path(file).read_bytes()
    functions = [value for value in vars(kind).values() if inspect.isfunction(value)]
    return b"".join(part for function in functions for part in _bytecode(function.__code__))


def _bytecode(code: types.CodeType) -> Iterator[bytes]:
    yield code.co_code + repr(code.co_names).encode()
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _bytecode(constant)
        else:
            yield repr(sorted(map(repr, constant)) if isinstance(constant, frozenset) else constant).encode()
