"""`mixttt validate`, `test` and `predict`."""

from pathlib import Path

from lightning.pytorch.cli import LightningArgumentParser

from mixttt_pl.cli.lightning import Command, add_model_arguments, filled, lightning_for_people, take_stage_settings
from mixttt_pl.common.text import say
from mixttt_pl.data.options import ShiftOptions
from mixttt_pl.evaluation.evaluate import Evaluation
from mixttt_pl.evaluation.request import Request, is_stage, with_stage_settings
from mixttt_pl.methods.method import Method
from mixttt_pl.reports.printing import print_run
from mixttt_pl.storage.claims import new_folder


class Evaluate(Command):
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


@lightning_for_people()
def main(args: list[str]) -> None:
    args, stage_settings = take_stage_settings(args, is_stage)
    command = Evaluate(args, "methods")
    options, names, config = command.options, command.config_names, command.resolved_config()
    options.name = config["name"] = options.name or "+".join(names) or "source"
    options.method = with_stage_settings(options.method, stage_settings)
    if stage_settings:
        config["method"]["stages"] = options.method.describe()["stages"]
    out = Path(options.out or new_folder("runs", "_".join(names) or args[0])).expanduser()
    if results := Evaluation(filled(Request, options), out, args[0]).run(config, _say):  # type: ignore[arg-type]
        print_run(results, out)


def _say(text: str) -> None:
    for line in text.splitlines():
        say(line)
