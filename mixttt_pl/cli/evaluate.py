"""`mixttt validate`, `test` and `predict`."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from lightning.pytorch.cli import LightningArgumentParser

from mixttt_pl.cli.lightning import Command, add_model_arguments, take_stage_settings
from mixttt_pl.common.text import printable
from mixttt_pl.data.options import ShiftOptions
from mixttt_pl.evaluation.evaluate import evaluate
from mixttt_pl.evaluation.request import Request, is_stage, with_stage_settings
from mixttt_pl.methods.method import Method
from mixttt_pl.reports.printing import print_run
from mixttt_pl.storage.claims import new_folder


class Evaluate(Command):
    def __init__(self, args: list[str], quiet: bool = False) -> None:
        self.quiet = quiet
        args, self.stage_settings = take_stage_settings(args, is_stage)
        super().__init__(args, "methods")

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_class_arguments(Method, "method")
        parser.add_class_arguments(ShiftOptions, "data")
        add_model_arguments(parser)
        parser.add_argument("--name", type=str | None, help="The method's name in reports. By default the configs'.")
        for flag, kind, default, summary in (
            ("--health", bool, True, "State without labels whether there is a shift, and what adapting has done."),
            ("--diagnose", bool, False, "Per-image methods: record error, drift and features by step."),
            ("--save_adapted", bool | None, None, "Write adapted.ckpt: the static models, and one stream's state."),
            ("--save_pictures", bool, False, "Allow test pictures in adapted.ckpt, the journal and TensorBoard."),
            ("--continue_from", str | None, None, "Start each stream from this adapted.ckpt."),
        ):
            parser.add_argument(flag, type=kind, default=default, help=summary)

    def test(self, **_: Any) -> None:
        self.options.name = self.options.name or "+".join(self.config_names) or "source"
        request = Request(**self.options_for(Request) | {"name": self.options.name})
        request = replace(request, method=with_stage_settings(request.method, self.stage_settings))
        out = Path(self.options.out or new_folder("runs", "_".join(self.config_names) or self.name)).expanduser()
        config = self.resolved_config()
        if self.stage_settings:
            config["method"]["stages"] = request.method.describe()["stages"]
        results = evaluate(request, out, self.name, config, self._say)  # type: ignore[arg-type]
        if results is not None and not self.quiet:
            print_run(results, out)

    validate = predict = test

    def _say(self, line: str) -> None:
        if not self.quiet:
            print(*map(printable, line.splitlines()), sep="\n", flush=True)


def main(args: list[str]) -> None:
    Evaluate(args)
