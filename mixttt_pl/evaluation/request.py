"""What a run is asked to do."""

from copy import deepcopy
from dataclasses import dataclass, field, fields
from functools import cache
from typing import Any, Literal

from jsonargparse import ArgumentError, ArgumentParser

from mixttt_pl.data.options import ShiftOptions
from mixttt_pl.methods.method import Method
from mixttt_pl.methods.settings import changed
from mixttt_pl.models.options import ModelOptions
from mixttt_pl.storage.configs import config_with_todays_stages
from mixttt_pl.training.trainer import trainer_for_parsing

Command = Literal["validate", "test", "predict"]
ClassPath = str | dict[str, Any] | None
"""A class's import path, alone or as {class_path, init_args}."""


@dataclass(frozen=True, kw_only=True)
class Request:
    """Each field is the command line's option of that name, and `trainer` holds the Trainer's arguments."""

    ckpt_path: str | None
    method: Method = field(default_factory=Method)
    data: ShiftOptions = field(default_factory=ShiftOptions)
    model: ModelOptions = field(default_factory=ModelOptions)
    module: ClassPath = None
    datamodule: ClassPath = None
    check: bool = True
    seed_everything: int = 0
    trainer: dict[str, Any] = field(default_factory=dict)
    name: str = "source"
    health: bool = True
    diagnose: bool = False
    save_adapted: bool | None = None
    save_pictures: bool = False
    continue_from: str | None = None


def is_stage(name: str) -> bool:
    """Whether a name in the method's section is a stage's, as in `method.filter.strength`."""
    return name not in {setting.name for setting in fields(Method)}


def with_stage_settings(method: Method, settings: dict[str, Any]) -> Method:
    try:
        return changed(method, settings)
    except TypeError as error:
        raise ValueError(str(error)) from error


def parse_request(config: dict[str, Any], where: str) -> Request:
    """From plain values, in the layout of a config file for `mixttt test`."""
    parser, config = _parser(), config_with_todays_stages(deepcopy(config))
    by_stage: dict[str, Any] = {}
    section = config.setdefault("method", {})
    for name in [name for name in section if is_stage(name.partition(".")[0])]:
        value = section.pop(name)
        by_stage |= {f"{name}.{key}": v for key, v in value.items()} if isinstance(value, dict) else {name: value}
    try:
        options = parser.instantiate(parser.parse_object(deepcopy(config)))
        options.method = with_stage_settings(options.method, by_stage)
    except (ArgumentError, ValueError) as error:
        raise ValueError(f"{where}: {error}") from error
    trainer = {name: options.trainer[name] for name in config.get("trainer", {})}
    return Request(trainer=trainer, **{name: options[name] for name in config if name != "trainer"})


@cache
def _parser() -> ArgumentParser:
    parser = ArgumentParser(exit_on_error=False)
    parser.add_class_arguments(Request, skip={"trainer"})
    parser.add_class_arguments(trainer_for_parsing(), "trainer", instantiate=False)
    return parser
