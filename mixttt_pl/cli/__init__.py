"""The `mixttt` command. This file imports nothing heavy, so that --help answers at once."""

import argparse
import gc
import logging
import os
import signal
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.metadata import version
from io import TextIOWrapper
from pathlib import Path
from types import ModuleType

from mixttt_pl.common.text import printable

COMMANDS = {
    "demo": ("demo", "train, corrupt and adapt on small digits, offline"),
    "configs": ("configs", "list the presets, or print one"),
    "corrupt": ("corrupt", "generate the corrupted copies of CIFAR or of a folder"),
    "fit": ("fit", "train a network with its auxiliary head"),
    "validate": ("evaluate", "adapt and score on the held-out training images"),
    "test": ("evaluate", "adapt and score on shifted images"),
    "predict": ("evaluate", "adapt and predict, without labels"),
    "tune": ("tune", "choose a method's settings without test labels"),
    "benchmark": ("benchmark", "run methods x shifts x severities x seeds"),
    "report": ("report", "compare runs in a page and in tables"),
    "summarise": ("summarise", "write a small file that stands in for the source images"),
    "export": ("export", "write a run's last state as a static model"),
    "import": ("importing", "convert a checkpoint of the TTT or TTT++ release"),
}
ALLOCATION_FAILURES = ("can't allocate memory", "out of memory", "bad_alloc")
OUT_OF_MEMORY = "Out of memory. Lower --data.batch_size, --method.chunk or --method.pool_size."


def main(args: list[str] | None = None) -> None:
    args = sys.argv[1:] if args is None else args
    parser = argparse.ArgumentParser(
        prog="mixttt", description="Test-time training with mixup. `mixttt COMMAND --help` gives a command's options."
    )
    parser.add_argument("--version", action="version", version=f"mixttt-pl {version('mixttt-pl')}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, (_, summary) in COMMANDS.items():
        commands.add_parser(name, help=summary)
    command = parser.parse_args(args[:1] or ["--help"]).command
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, TextIOWrapper) and stream.errors != "backslashreplace":
            stream.reconfigure(errors="backslashreplace")  # A console may lack the characters of a name.
    if logging.lastResort:
        logging.lastResort.setFormatter(_PlainLog())
    try:
        with _plain_warnings():
            run = _imported(f"mixttt_pl.cli.{COMMANDS[command][0]}").main
            if str(Path.cwd()) not in sys.path:  # For users' classes. It comes last, so that it hides no library.
                sys.path.append(str(Path.cwd()))
            run(args)
    except (ValueError, OSError, MemoryError, RuntimeError) as error:
        exhausted = isinstance(error, MemoryError) or any(words in str(error) for words in ALLOCATION_FAILURES)
        if os.environ.get("MIXTTT_DEBUG") or (isinstance(error, RuntimeError) and not exhausted):
            raise
        parser.exit(1, f"mixttt {command}: error: {OUT_OF_MEMORY if exhausted else _one_line(error)}\n")
    except KeyboardInterrupt:
        parser.exit(128 + signal.SIGINT, "Interrupted.\n")


def user_path(text: str) -> Path:
    """For argparse. A shell leaves the ~ in --out=~/runs alone."""
    return Path(text).expanduser()


def _imported(name: str) -> ModuleType:
    """The libraries make many lasting objects as they load, which the garbage collector need never walk."""
    if "torch" in sys.modules or not gc.isenabled():  # The process is another program's.
        return import_module(name)
    gc.disable()
    try:
        return import_module(name)
    finally:
        gc.freeze()
        gc.enable()


def _one_line(message: object) -> str:
    """A file's name may hold a terminal's control codes."""
    return " ".join(printable(str(message)).split())


class _PlainLog(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        return printable(record.message)


@contextmanager
def _plain_warnings() -> Iterator[None]:
    """Shows each warning once, as a sentence without the line of code that gave it."""
    shown: set[str] = set()

    def format_once(message: Warning | str, *_: object, **__: object) -> str:
        text = _one_line(message)
        repeated = text in shown
        shown.add(text)
        return "" if repeated else f"Warning: {text}\n"

    before, warnings.formatwarning = warnings.formatwarning, format_once
    try:
        yield
    finally:
        warnings.formatwarning = before
