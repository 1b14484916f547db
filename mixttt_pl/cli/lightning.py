"""Command lines, read and printed; and what `fit`, `validate`, `test` and `predict` add to LightningCLI."""

import argparse
import logging
import re
import shlex
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from typing import Any, NoReturn, TypeVar

import yaml
from jsonargparse import ArgumentParser, Namespace, get_loader
from jsonargparse.typing import register_type
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI
from lightning.pytorch.utilities.exceptions import MisconfigurationException, SIGTERMException

from mixttt_pl.cli import COMMANDS
from mixttt_pl.models.options import ModelOptions
from mixttt_pl.storage.configs import config_with_todays_stages
from mixttt_pl.storage.presets import find_config, read_yaml
from mixttt_pl.training.termination import TERMINATED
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
Record = TypeVar("Record")


def resolve_configs(args: list[str], kind: str) -> tuple[list[str], list[str]]:
    """A command's flags, with each -c read and moved before the others, which therefore win; and the configs' names."""
    parser = argparse.ArgumentParser(prog=f"mixttt {args[0]}", add_help=False, allow_abbrev=False)
    parser.add_argument("-c", "--config", action="append", default=[])
    found, rest = parser.parse_known_args(args[1:])
    paths = [find_config(name, kind) for name in found.config]
    contents = [config_with_todays_stages(read_yaml(path)) for path in paths]
    # Given a path, the parser would decode by the locale, and its message for a slip would not name the file.
    configs = [f"--config={yaml.safe_dump(content, sort_keys=False)}" for content in contents]
    return [*configs, *rest], [path.stem for path in paths]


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


def filled(kind: type[Record], options: Namespace) -> Record:
    """A dataclass whose fields are the options of the same names. A group that is no class becomes a dictionary."""
    given = {name: options[name] for name in vars(kind)["__dataclass_fields__"] if name in options}
    return kind(**{name: vars(value) if isinstance(value, Namespace) else value for name, value in given.items()})


def command_line(*words: Any, program: str = "mixttt") -> str:
    return shlex.join([program, *map(str, words)])


def method_for(heads: Any) -> str:
    """The method to suggest for a network with these auxiliary heads."""
    return "mixttt" if "rotation" in heads else "mixtttpp" if "projection" in heads else "auto"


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
    def read(self, flags: list[str]) -> Namespace:
        return self.instantiate(self.parse_args(flags))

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
        known = {flag for flag in self._option_string_actions if not flag.endswith("+")}
        hints = [_suggestion(flag, known) for flag in unknown if flag not in known]
        self.exit(2, f"mixttt: error: {' '.join(' '.join([message, *hints]).split())}\n")


def _suggestion(flag: str, known: set[str]) -> str:
    """A question that names the likeliest flags, or nothing."""
    name = flag.removeprefix("--").rpartition(".")[2].replace("-", "_")
    in_other_group = sorted(other for other in known if other.removeprefix("--").rpartition(".")[2] == name)
    likely = get_close_matches(flag, known, 1, 0.85) or in_other_group or get_close_matches(flag, known, 1, 0.75)
    return f"Did you mean {' or '.join(likely)}?" if likely else ""


class Command(LightningCLI):
    """Only reads the options: `config` as given, and `options` with their classes made. A subclass adds its own."""

    def __init__(self, args: list[str], presets: str) -> None:
        flags, self.config_names = resolve_configs(args, presets)
        super().__init__(
            args=flags,
            run=False,  # A subcommand would parse the checkpoint's hyperparameters, and import any class they name.
            parser_class=Parser,
            parser_kwargs={"prog": f"mixttt {args[0]}", "description": f"{COMMANDS[args[0]][1].capitalize()}."},
            seed_everything_default=0,
            auto_configure_optimizers=False,
            load_from_checkpoint_support=False,
        )

    def add_core_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_lightning_class_args(trainer_for_parsing(), "trainer")
        parser.set_defaults({"trainer.use_distributed_sampler": False, "trainer.devices": 1})
        parser.add_argument("--out", type=str | None, help="The output folder. The same command resumes in it.")

    def instantiate_classes(self) -> None:
        """All but the Trainer, which is made once the checkpoint has been read."""
        full_precision_name(self.config.trainer.precision)
        self.options = self.parser.instantiate(self.config)
        self.options.seed_everything = int(self.options.seed_everything)

    def resolved_config(self) -> dict[str, Any]:
        """Every option, in the form that -c takes."""
        return yaml.safe_load(self.parser.dump(self.config, skip_unset=False))


class ClassPath(dict):
    """A bare class path as {class_path: ...}, to which later flags such as --module.width add."""

    __slots__ = ()


def _class_path(value: Any) -> ClassPath:
    if not isinstance(value, str):
        raise ValueError("Not a class path.")
    return ClassPath(class_path=value)


# The parser's own handling of classes would demand init arguments that a LightningModule's checkpoint holds.
register_type(ClassPath, dict, _class_path)
CLASS = ClassPath | dict[str, Any] | None


def add_model_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--ckpt_path", type=str | None, help="A checkpoint's file or name.")
    parser.add_class_arguments(ModelOptions, "model")
    add_module_argument(parser)
    summary = "First run the model on a sample of its source images, and refuse it if it does not fit them."
    parser.add_argument("--check", type=bool, default=True, help=summary)
    summary = "A LightningDataModule in place of --data.images, as my_file.MyData. Init arguments: --datamodule.NAME."
    parser.add_argument("--datamodule", type=CLASS, metavar="CLASS", help=summary)


def add_module_argument(parser: ArgumentParser) -> None:
    summary = "The class for your weights, as my_file.MyClass. Give its init arguments as --module.NAME VALUE."
    parser.add_argument("--module", type=CLASS, metavar="CLASS", help=summary)
