"""`adapt`, and methods from presets, YAML files and changed settings."""

from copy import deepcopy
from dataclasses import fields, is_dataclass, replace
from pathlib import Path
from typing import Any

from jsonargparse import ArgumentError, ArgumentParser
from torch import nn

from mixttt_pl.loop.loop import Loop

# A config names a class by its name alone, once its module is imported.
from mixttt_pl.methods import cotta, deyo, eata, lame, memo, roid, rotta, sar, spectral, tent, ttt, tttpp  # noqa: F401
from mixttt_pl.methods.auto import single, votes  # noqa: F401
from mixttt_pl.methods.method import Method
from mixttt_pl.models.batch_hooks import with_batch_hooks
from mixttt_pl.source.given import Given, given_images
from mixttt_pl.source.summary import Summary
from mixttt_pl.storage.configs import config_with_todays_stages
from mixttt_pl.storage.presets import find_config, read_yaml


def adapt(
    model: nn.Module,
    method: str | Path | Method = "auto",
    *,
    source: Given | None = None,
    summary: Summary | str | Path | None = None,
    seed: int = 0,
    precision: str | None = None,
    check: bool = True,
    task: str | None = None,
    **settings: Any,
) -> Loop:
    """Gives a Loop: a callable that adapts a copy of `model` to unlabelled images and returns their logits.

    Args:
        model: Maps N x C x H x W images in [0, 1] to logits.
        method: A preset's name, a YAML file or a Method.
        source: Unlabelled training images: a float or uint8 tensor, a Dataset, a DataLoader or a folder.
        summary: What `summarise` made of them, or its file. It serves align, auto and `health` in their place.
        seed: Keys the randomness, together with each image's index.
        precision: 32-true, bf16-mixed or 16-mixed. By default the caller's autocast, or else the model's own type.
        check: First run the model on a sample of the source images, and refuse it if it does not fit them.
        task: classification, multilabel or segmentation. By default it follows from the shape of the logits.
        settings: Override the method's, its objective's or its mixup's, such as steps=3, copies=8; a stage's go as
            `**{"filter.strength": 0.5}`.
    """
    method = changed(method if isinstance(method, Method) else read_method(method), settings)
    model = with_batch_hooks(model)
    images = None if source is None else given_images(source, model, method.pool_size, seed, check, task=task)
    return Loop(model, method, source=images, summary=summary, seed=seed, precision=precision, task=task)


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
    own = _taken(rest, method)
    for name in ("objective", "mixup"):
        part = own.get(name, getattr(method, name))
        if theirs := _taken(rest, part):
            own[name] = replace(part, **theirs)
    if any("." in name for name in rest):
        own["stages"] = [_changed_stage(stage, rest) for stage in own.get("stages", method.stages)]
    if rest:
        raise TypeError(f"Unknown setting {', '.join(rest)}. This method has {', '.join(_settings(method))}.")
    return replace(method, **own)


def setting(method: Method, name: str) -> Any:
    """The value that `changed` would replace."""
    return _settings(method)[name]


def _settings(method: Method) -> dict[str, Any]:
    found = {name: getattr(method, name) for name in _names(method)}
    parts: list[tuple[str, Any]] = [("", method.objective), ("", method.mixup)]
    for stage in method.stages:
        parts += [(f"{stage.name}.", stage), *((f"{name}.", getattr(stage, name)) for name in _names(stage))]
    for prefix, part in parts:
        for name in _names(part):
            found.setdefault(prefix + name, getattr(part, name))
    return found


def _changed_stage(stage: Any, settings: dict[str, Any]) -> Any:
    new = _taken(settings, stage, f"{stage.name}.")
    for name in _names(stage):  # A field that is itself a dataclass of settings goes by its own name.
        if theirs := _taken(settings, group := getattr(stage, name), f"{name}."):
            new[name] = replace(group, **theirs)
    return replace(stage, **new) if new else stage


def _taken(settings: dict[str, Any], part: Any, prefix: str = "") -> dict[str, Any]:
    return {name: settings.pop(prefix + name) for name in _names(part) if prefix + name in settings}


def _names(part: Any) -> list[str]:
    return [field.name for field in fields(part)] if is_dataclass(part) else []
