"""Command lines, read and printed."""

import argparse
import shlex
from typing import Any

import yaml

from mixttt_pl.presets import find_config, read_yaml


def resolve_configs(args: list[str], kind: str) -> tuple[list[str], list[str]]:
    """Reads each -c and moves it before the flags, which therefore win. Also gives the configs' names."""
    parser = argparse.ArgumentParser(prog=f"mixttt {args[0]}", add_help=False, allow_abbrev=False)
    parser.add_argument("-c", "--config", action="append", default=[])
    found, rest = parser.parse_known_args(args[1:])
    paths = [find_config(name, kind) for name in found.config]
    # Given a path, the parser would decode by the locale, and its message for a slip would not name the file.
    configs = [f"--config={yaml.safe_dump(read_yaml(path), sort_keys=False)}" for path in paths]
    return [args[0], *configs, *rest], [path.stem for path in paths]


def command_line(*words: Any, program: str = "mixttt") -> str:
    return shlex.join([program, *map(str, words)])


def method_for(heads: Any) -> str:
    """The method to suggest for a network with these auxiliary heads."""
    return "mixttt" if "rotation" in heads else "mixtttpp" if "projection" in heads else "spectral"
