"""Methods from presets and YAML files."""

from copy import deepcopy
from dataclasses import fields, is_dataclass, replace
from pathlib import Path
from typing import Any

from jsonargparse import ArgumentError, ArgumentParser

from mixttt_pl.adaptation.method import Method
from mixttt_pl.presets import find_config, read_yaml


def read_method(name: str | Path) -> Method:
    """The `method` section of a preset or file. The other sections are the command line's."""
    path = find_config(name, "methods")
    content = read_yaml(path)
    if "method" not in content:
        raise ValueError(f"{path} has no `method` section.")
    return parse_method(content["method"], str(path))


def parse_method(section: Any, where: str) -> Method:
    parser = ArgumentParser(exit_on_error=False)
    parser.add_class_arguments(Method, "method")
    try:
        return parser.instantiate(parser.parse_object({"method": deepcopy(section)})).method
    except (ArgumentError, ValueError) as error:
        raise ValueError(f"{where}: {error}") from error


def changed(method: Method, settings: dict[str, Any]) -> Method:
    """The method with other settings. Those of its objective and its mixup go by their own names too."""
    rest = dict(settings)
    own = _taken(rest, method)
    for name in ("objective", "mixup"):
        part = own.get(name, getattr(method, name))
        if theirs := _taken(rest, part):
            own[name] = replace(part, **theirs)
    if rest:
        known = [name for part in (method, method.objective, method.mixup) for name in _names(part)]
        raise TypeError(f"Unknown setting {', '.join(rest)}. This method has {', '.join(known)}.")
    return replace(method, **own)


def setting(method: Method, name: str) -> Any:
    """The value that `changed` would replace."""
    return next(getattr(part, name) for part in (method, method.objective, method.mixup) if name in _names(part))


def _taken(settings: dict[str, Any], part: Any) -> dict[str, Any]:
    return {name: settings.pop(name) for name in _names(part) if name in settings}


def _names(part: Any) -> list[str]:
    return [field.name for field in fields(part)] if is_dataclass(part) else []
