"""`mixttt benchmark`."""

import gc
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any

import yaml
from jsonargparse import ArgumentParser

from mixttt_pl.cli.arguments import resolve_configs
from mixttt_pl.cli.evaluate import Evaluate
from mixttt_pl.cli.lightning import Parser
from mixttt_pl.cli.report import show
from mixttt_pl.data.corruptions.names import ALL, CLEAN, TEST, checked
from mixttt_pl.differences import differences
from mixttt_pl.files import write_text
from mixttt_pl.methods import parse_method
from mixttt_pl.presets import find_config, read_yaml
from mixttt_pl.reports.groups import read_groups
from mixttt_pl.runs.run import RESULTS


@dataclass
class Row:
    """One method of the table.

    Args:
        config: A method's preset or file.
        ckpt_path: Its checkpoint.
        name: Its name in the table. By default the config's.
        method: Changes to the method.
        data: Changes to the data options.
        diagnose: Record error, drift and features by step.
    """

    config: str
    ckpt_path: str
    name: str | None = None
    method: dict[str, Any] = field(default_factory=dict)
    data: dict[str, Any] = field(default_factory=dict)
    diagnose: bool = False


def main(args: list[str]) -> None:
    args, _ = resolve_configs(args, "benchmarks")
    parser = _parser()
    options = parser.instantiate(parser.parse_args(args[1:]))
    out = Path(options.out).expanduser()
    cells = dict(_cells(options, out))
    for number, (folder, request) in enumerate(cells.items(), 1):
        if not _finished(folder, request):
            print(f"[{number}/{len(cells)}] {folder.relative_to(out)}", flush=True)
            _run(folder, request)
            gc.collect()  # A Trainer and its module refer to each other, which keeps the images and GPU memory.
    against = [name for name in options.against if not options.only or name in options.only]
    show(read_groups(list(cells)), out, against)


def _parser() -> ArgumentParser:
    parser = Parser(prog="mixttt benchmark", description="Runs methods x shifts x severities x seeds.")
    parser.add_argument("-c", "--config", action="config", help="A preset or a YAML file.")
    parser.add_argument("--out", type=str, required=True, help="The same command does only the missing cells here.")
    parser.add_argument("--root", type=str, default="data", help="The folder of the built-in data sets.")
    parser.add_argument("--download", action="store_true", help="Download a built-in data set that is missing.")
    parser.add_argument("--methods", type=list[Row], required=True, help="The rows of the table.")
    parser.add_argument("--only", type=list[str], default=[], help="Run just the rows with these names.")
    parser.add_argument("--shifts", type=list[str], default=list(TEST))
    parser.add_argument("--severities", type=list[int], default=[5])
    parser.add_argument("--seeds", type=list[int], default=[0])
    parser.add_argument("--limit", type=int | None, help="Images from each shift, in place of the rows' own limits.")
    parser.add_argument("--against", type=list[str], default=[], help="Also compare every row with these.")
    parser.add_argument("--data", type=dict[str, Any], default={}, help="Data options for all rows.")
    parser.add_argument("--trainer", type=dict[str, Any], default={}, help="Trainer flags for all rows.")
    return parser


def _cells(options: Any, out: Path) -> Iterator[tuple[Path, dict[str, Any]]]:
    """Each cell's folder, and the config of its `mixttt test`."""
    names = [row.name or Path(row.config).stem for row in options.methods]
    if len(set(names)) < len(names) or any(name.startswith(".") or "/" in name or "\\" in name for name in names):
        raise ValueError(f"Each row needs a `name` of its own that can name a folder, and these are {names}.")
    if unknown := {*options.only, *options.against} - set(names):
        raise ValueError(f"No row is named {', '.join(unknown)}. There are {', '.join(names)}.")
    shifts = checked(options.shifts, (*ALL, CLEAN))
    if not (names and shifts and options.severities and options.seeds):
        raise ValueError("A benchmark needs at least one method, shift, severity and seed.")
    for name, row in zip(names, options.methods, strict=True):
        if options.only and name not in options.only:
            continue
        data = {"root": options.root, "download": options.download, **options.data, **row.data}
        data |= {} if options.limit is None else {"limit": options.limit}
        request = _merged(read_yaml(find_config(row.config, "methods")), {"method": row.method, "data": data})
        parse_method(request["method"], f"The row {name}")  # A slip in the last row shows before the first one runs.
        request |= {"name": name, "ckpt_path": row.ckpt_path, "diagnose": row.diagnose, "trainer": options.trainer}
        together = request["data"].get("stream") in ("continual", "mixed")
        for seed, severity, group in product(options.seeds, options.severities, [shifts] if together else shifts):
            cell = "all" if together else group
            folder = out / "cells" / name / f"seed{seed}" / (cell if cell == CLEAN else f"{cell}-{severity}")
            level = {} if cell == CLEAN else {"severity": severity}
            yield folder, _merged(request, {"seed_everything": seed, "data": {"shifts": group, **level}})


def _merged(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    both = {key for key in changes if isinstance(base.get(key), dict) and isinstance(changes[key], dict)}
    return base | {key: _merged(base[key], value) if key in both else value for key, value in changes.items()}


def _finished(folder: Path, request: dict[str, Any]) -> bool:
    """A finished cell with any other request is run again, so that `test` can accept it or say what differs."""
    stored = folder / "request.yaml"
    return (folder / RESULTS).exists() and stored.exists() and not differences(read_yaml(stored), request)


def _run(folder: Path, request: dict[str, Any]) -> None:
    pending = folder / "pending.yaml"
    write_text(pending, yaml.safe_dump(request))
    args = ["test", f"--config={pending}", f"--out={folder}"]
    try:
        if request["trainer"].get("devices", 1) == 1:
            Evaluate(args, quiet=True)
        # Lightning starts further devices by running the command again, so each cell must be a command.
        elif status := subprocess.run([sys.executable, "-m", "mixttt_pl", *args]).returncode:
            sys.exit(status)
        pending.replace(folder / "request.yaml")
    finally:
        pending.unlink(missing_ok=True)
