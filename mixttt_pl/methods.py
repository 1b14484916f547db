"""Methods from presets and YAML files."""

from copy import deepcopy
from dataclasses import fields, is_dataclass, replace
from pathlib import Path
from typing import Any

from jsonargparse import ArgumentError, ArgumentParser

from mixttt_pl.adaptation import auto, rivals  # noqa: F401  Presets name their classes.
from mixttt_pl.adaptation.method import Method
from mixttt_pl.presets import find_config, read_yaml
from mixttt_pl.storage.configs import config_with_todays_stages

# Where an objective has a setting of one of these names, which Method gained later, the name stays the objective's.
LATER_NAMES = ("stages", "cuda_graph", "sample", "small_call")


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
        return parser.instantiate(parser.parse_object(config_with_todays_stages({"method": deepcopy(section)}))).method
    except (ArgumentError, ValueError) as error:
        raise ValueError(f"{where}: {error}") from error


def changed(method: Method, settings: dict[str, Any]) -> Method:
    """The method with other settings.

    Those of its objective and its mixup go by their own names too, and a stage's as `filter.strength`.
    """
    rest = dict(settings)
    own = {name: rest.pop(name) for name in _own_names(method) if name in rest}
    for name in ("objective", "mixup"):
        part = own.get(name, getattr(method, name))
        if theirs := _taken(rest, part):
            own[name] = replace(part, **theirs)
    stages = own.get("stages", method.stages)
    if any("." in name for name in rest):
        own["stages"] = [_changed_stage(stage, rest) for stage in stages]
    if rest:
        raise TypeError(f"Unknown setting {', '.join(rest)}. This method has {', '.join(_settings(method))}.")
    return replace(method, **own)


def setting(method: Method, name: str) -> Any:
    """The value that `changed` would replace."""
    return _settings(method)[name]


def _settings(method: Method) -> dict[str, Any]:
    found = {name: getattr(method, name) for name in _own_names(method)}
    named = [
        (f"{name}.", part) for stage in method.stages for name, part in [(stage.name, stage), *_groups(stage).items()]
    ]
    for prefix, part in [("", method.objective), ("", method.mixup), *named]:
        for name in _names(part):
            found.setdefault(prefix + name, getattr(part, name))
    return found


def _changed_stage(stage: Any, settings: dict[str, Any]) -> Any:
    new = _taken(settings, stage, f"{stage.name}.")
    for name, group in _groups(stage).items():
        if theirs := _taken(settings, group, f"{name}."):
            new[name] = replace(group, **theirs)
    return replace(stage, **new) if new else stage


def _groups(stage: Any) -> dict[str, Any]:
    """A stage's fields that are dataclasses of settings. Each goes by its own name."""
    return {name: getattr(stage, name) for name in _names(stage) if is_dataclass(getattr(stage, name))}


def _own_names(method: Method) -> list[str]:
    return [name for name in _names(method) if name not in LATER_NAMES or name not in _names(method.objective)]


def _taken(settings: dict[str, Any], part: Any, prefix: str = "") -> dict[str, Any]:
    return {name: settings.pop(prefix + name) for name in _names(part) if prefix + name in settings}


def _names(part: Any) -> list[str]:
    return [field.name for field in fields(part)] if is_dataclass(part) else []
