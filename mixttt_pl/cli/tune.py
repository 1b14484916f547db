"""`mixttt tune`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from mixttt_pl.cli.lightning import (
    Parser,
    add_model_arguments,
    command_line,
    filled,
    lightning_for_people,
    resolve_configs,
    take_stage_settings,
)
from mixttt_pl.common.text import say
from mixttt_pl.data.options import ShiftOptions
from mixttt_pl.evaluation.request import Request, is_stage, with_stage_settings
from mixttt_pl.evaluation.tune import summary, tune
from mixttt_pl.methods.method import Method
from mixttt_pl.storage.claims import new_folder
from mixttt_pl.storage.run_files import TUNED

# The data options that a test needs as the search had them.
KEPT_DATA = ("dataset", "root", "source", "summary", "holdout", "pixel_range", "class_subset")


@lightning_for_people()
def main(args: list[str]) -> None:
    flags, names = resolve_configs(args, "methods")
    flags, stage_settings = take_stage_settings(flags, is_stage)
    options = _parser().read(flags)
    options.method = with_stage_settings(options.method, stage_settings)
    request = filled(Request, options)
    out = Path(options.out or new_folder("runs", "_".join(["tuned", *names]))).expanduser()
    trials = tune(request, out, options.search, options.minutes, options.trials, say)
    print(f"{summary(trials)}\nTest it with:\n{_test_command(request, out)}")


def _parser() -> Parser:
    parser = Parser(prog="mixttt tune", description="Chooses a method's settings on held-out training images.")
    parser.add_argument("-c", "--config", action="config", help="A method's preset or file.")
    parser.add_argument("--out", type=str | None, help="The output folder. The same command resumes in it.")
    parser.add_argument("--minutes", type=float | None, help="The budget. By default 10, or none with --trials.")
    parser.add_argument("--trials", type=int | None, help="The most trials. The first is the method as given.")
    search = "Such as '{lr: {low: 0.001, high: 0.1}, copies: [8, 16]}'. By default lr, from a tenth to ten times."
    parser.add_argument("--search", type=dict[str, Any] | None, help=search)
    parser.add_argument("--seed_everything", type=int, default=0)
    parser.add_argument("--trainer.precision", type=str, default="32-true")
    parser.add_argument("--trainer.accelerator", type=str, default="auto")
    parser.add_class_arguments(Method, "method")
    parser.add_class_arguments(ShiftOptions, "data", skip={"stream", "repeat"})
    add_model_arguments(parser)
    return parser


def _test_command(request: Request, out: Path) -> str:
    flags: dict[str, Any] = {"ckpt_path": request.ckpt_path, "module": request.module, "datamodule": request.datamodule}
    flags |= {f"model.{name}": value for name, value in asdict(request.model).items()}
    data, default = asdict(request.data), asdict(ShiftOptions())
    flags |= {f"data.{name}": data[name] for name in KEPT_DATA if data[name] != default[name]}
    if (request.data.source or request.data.images) and not request.datamodule:
        flags["data.images"] = "TEST_FOLDER"
    if request.trainer["precision"] != "32-true":
        flags["trainer.precision"] = request.trainer["precision"]
    if not request.check:
        flags["check"] = False
    given = {name: value if isinstance(value, str) else json.dumps(value) for name, value in flags.items()}
    words = [word for name, value in given.items() if flags[name] is not None for word in (f"--{name}", value)]
    return command_line("test", "-c", out / TUNED, *words)
