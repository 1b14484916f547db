"""What `fit`, `validate`, `test` and `predict` add to LightningCLI."""

import logging
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from typing import Any, NoReturn

import yaml
from lightning import Trainer
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI
from lightning.pytorch.utilities.exceptions import MisconfigurationException, SIGTERMException

from mixttt_pl.cli.arguments import resolve_configs
from mixttt_pl.training.signals import TERMINATED
from mixttt_pl.training.trainer import full_precision_name, trainer_for_parsing

QUIET = [
    "LightningCLI's args parameter",
    ".*does not have many workers",
    ".*LeafSpec",
    ".*smaller than the logging interval",
    ".*exists and is not empty",
    r"Found \d+ module\(s\) in eval mode",
    ".*It is recommended to use `self.log",
    "predict returned None",
    ".*it is recommended to use `Trainer",
    ".*Total length of .* is zero",
    "Precision bf16-mixed is not supported by the model summary",
    "The `srun` command is available",
]


@contextmanager
def lightning_for_people() -> Iterator[None]:
    """Silences the advice that does not apply to these commands, and turns Lightning's exits into ours."""
    for name in ("lightning.pytorch.utilities.rank_zero", "lightning.fabric.utilities", "lightning.pytorch"):
        logging.getLogger(name).setLevel(logging.WARNING)
    with warnings.catch_warnings():
        for message in QUIET:
            warnings.filterwarnings("ignore", message)
        try:
            yield
        except SIGTERMException:  # Lightning would exit with status 0.
            sys.exit(TERMINATED)
        except MisconfigurationException as error:
            raise ValueError(str(error)) from error


class Parser(LightningArgumentParser):
    def parse_args(self, *args: Any, **kwargs: Any) -> Any:
        """Also refuses `name:` without a value where null has no meaning, which jsonargparse lets through."""
        options = super().parse_args(*args, **kwargs)
        for name, default in self.get_defaults().items():
            if default is not None and options.get(name, default) is None and not name.startswith("trainer."):
                self.error(f"{name} is empty. Give it a value, or leave it out to get {default!r}.")
        return options

    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        if not self.exit_on_error:
            super().error(message, ex)
        unknown = re.findall(r"(?<!\S)--[A-Za-z][\w.-]*", message) if message.lower().startswith("unrecognized") else []
        known = self._flags()
        hints = [_suggestion(flag, known) for flag in unknown if flag not in known]
        self.exit(2, f"mixttt: error: {' '.join(' '.join([message, *hints]).split())}\n")

    def _flags(self) -> set[str]:
        parsers = self._subcommands_action.choices.values() if self._subcommands_action else [self]
        return {flag for parser in parsers for flag in parser._option_string_actions if not flag.endswith("+")}


def _suggestion(flag: str, known: set[str]) -> str:
    """A question that names the likeliest flags, or nothing."""
    name = flag.removeprefix("--").rpartition(".")[2].replace("-", "_")
    in_other_group = sorted(other for other in known if other.removeprefix("--").rpartition(".")[2] == name)
    likely = get_close_matches(flag, known, 1, 0.85) or in_other_group or get_close_matches(flag, known, 1, 0.75)
    return f"Did you mean {' or '.join(likely)}?" if likely else ""


class Command(LightningCLI):
    """Runs one subcommand. A subclass adds its options and defines the method of that name."""

    def __init__(self, args: list[str], presets: str) -> None:
        self.name = args[0]
        args, self.config_names = resolve_configs(args, presets)
        with lightning_for_people():
            super().__init__(
                args=args,
                parser_class=Parser,
                parser_kwargs={"prog": "mixttt"},
                save_config_callback=None,
                seed_everything_default=0,
                auto_configure_optimizers=False,
                load_from_checkpoint_support=False,
            )

    def subcommands(self) -> dict[str, set[str]]:  # type: ignore[override]
        return {self.name: LightningCLI.subcommands()[self.name] | {"weights_only", "verbose", "return_predictions"}}

    def add_core_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_lightning_class_args(trainer_for_parsing(), "trainer")
        parser.set_defaults({"trainer.use_distributed_sampler": False, "trainer.devices": 1})
        parser.add_argument("--out", type=str | None, help="The output folder. The same command resumes in it.")

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        super().parse_arguments(parser, args)
        self.options = self.config[self.name]
        # LightningCLI would parse the checkpoint's hyperparameters as options, and import any class they name.
        self.checkpoint, self.options.ckpt_path = self.options.ckpt_path, None
        self.precision = full_precision_name(self.options.trainer.precision)

    def instantiate_classes(self) -> None:
        self.config_init = self.parser.instantiate(self.config)
        self.settings = self.config_init[self.name]
        self.seed = int(self.options.seed_everything)
        # The subcommand builds these once it has read the checkpoint. LightningCLI only looks them up.
        self.model = self.datamodule = None
        self.trainer: Any = Trainer

    def options_for(self, request: Any) -> dict[str, Any]:
        """The value of each field of a request's dataclass."""
        own = {"ckpt_path": self.checkpoint, "seed_everything": self.seed, "trainer": vars(self.settings.trainer)}
        return {name: self.settings.get(name) for name in request.__dataclass_fields__} | own

    def resolved_config(self) -> dict[str, Any]:
        """Every option, in the form that -c takes."""
        parser = self._parser(self.name)
        return yaml.safe_load(parser.dump(self.options, skip_unset=False)) | {"ckpt_path": self.checkpoint}
