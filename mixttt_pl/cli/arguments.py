"""Command lines, read and printed."""

import argparse
import re
import shlex
from collections.abc import Callable
from typing import Any

import yaml
from jsonargparse import get_loader

from mixttt_pl.storage.configs import config_with_todays_stages
from mixttt_pl.storage.presets import find_config, read_yaml


def resolve_configs(args: list[str], kind: str) -> tuple[list[str], list[str]]:
    """Reads each -c and moves it before the flags, which therefore win. Also gives the configs' names."""
    parser = argparse.ArgumentParser(prog=f"mixttt {args[0]}", add_help=False, allow_abbrev=False)
    parser.add_argument("-c", "--config", action="append", default=[])
    found, rest = parser.parse_known_args(args[1:])
    paths = [find_config(name, kind) for name in found.config]
    contents = [config_with_todays_stages(read_yaml(path)) for path in paths]
    # Given a path, the parser would decode by the locale, and its message for a slip would not name the file.
    configs = [f"--config={yaml.safe_dump(content, sort_keys=False)}" for content in contents]
    return [args[0], *configs, *rest], [path.stem for path in paths]


def take_stage_settings(args: list[str], is_stage: Callable[[str], bool]) -> tuple[list[str], dict[str, Any]]:
    """The arguments without each --method.STAGE.SETTING, which the parser cannot know, and those settings."""
    rest, settings, words = [], {}, iter(args)
    for word in words:
        found = re.fullmatch(r"--method\.((\w+)\.\w+)(=.*)?", word, re.DOTALL)
        if not (found and is_stage(found[2])):
            rest.append(word)
        elif text := found[3][1:] if found[3] else next(words, ""):
            try:
                settings[found[1]] = get_loader("yaml")(text)
            except yaml.YAMLError as error:
                raise ValueError(f"--method.{found[1]} cannot be {text!r}.") from error
        else:
            raise ValueError(f"--method.{found[1]} needs a value.")
    return rest, settings


def command_line(*words: Any, program: str = "mixttt") -> str:
    return shlex.join([program, *map(str, words)])


def method_for(heads: Any) -> str:
    """The method to suggest for a network with these auxiliary heads."""
    return "mixttt" if "rotation" in heads else "mixtttpp" if "projection" in heads else "auto"
