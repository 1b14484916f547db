"""`mixttt configs`."""

import argparse
from pathlib import Path

import yaml

from mixttt_pl.storage.presets import presets, read_yaml, shipped_checkpoints

KINDS = {"methods": "Methods, for test, predict, validate and tune", "fit": "For fit", "benchmarks": "For benchmark"}


def main(args: list[str]) -> None:
    parser = argparse.ArgumentParser("mixttt configs", description="Lists the presets, or prints one.")
    parser.add_argument("name", nargs="?")
    parser.add_argument("--all", action="store_true", help="also list our studies, and the recipes that they train")
    options = parser.parse_args(args[1:])
    if options.name is not None:
        known = {name: path for kind in KINDS for name, path in presets(kind).items()}
        if options.name not in known:
            raise ValueError(f"No preset is named {options.name!r}. `mixttt configs --all` lists them.")
        print(_with_its_base(known[options.name]), end="")
        return
    for kind, title in KINDS.items():
        print(f"{title}:")
        for name, path in presets(kind, studies=options.all).items():
            print(f"  {name:28}{path.read_text('utf-8').splitlines()[0].removeprefix('# ')}")
    print(f"Checkpoints, for --ckpt_path: {', '.join(shipped_checkpoints())}")


def _with_its_base(path: Path) -> str:
    comments, has_base, _ = path.read_text("utf-8").partition("\nbase: ")
    if not has_base:
        return comments
    return f"{comments}\n{yaml.safe_dump(read_yaml(path), sort_keys=False, default_flow_style=None)}"
