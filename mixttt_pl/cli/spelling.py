"""Suggests the flag that was meant. It reads the options' source files, since importing them takes seconds."""

import ast
import re
from difflib import get_close_matches
from functools import cache
from importlib.util import find_spec
from pathlib import Path

PACKAGE = Path(__file__).parents[1]
# The files whose dataclasses give each group its flags.
GROUPS = {
    "method": ["methods/method.py"],
    "data": ["data/options.py"],
    "model": ["models/architecture.py", "models/options.py"],
    "recipe": ["training/recipe.py"],
}
LIGHTNING_FLAGS = {"--config", "--help", "--print_config", "--seed_everything", "--ckpt_path"}


def check_spelling(args: list[str]) -> None:
    """Refuses a flag that no command has and that resembles one. The command's parser judges the rest."""
    for flag in (arg.partition("=")[0].removesuffix("+") for arg in args):
        if flags_in(flag) == [flag] and not _is_known(flag) and (hint := suggestion(flag)):
            raise ValueError(f"There is no option {flag}. {hint}")


def flags_in(text: str) -> list[str]:
    return re.findall(r"(?<!\S)--[A-Za-z][\w.-]*", text)


def suggestion(flag: str, known: set[str] | None = None) -> str:
    """A question that names the likeliest flags, or nothing."""
    known = (known or _known_flags()) - {flag}
    name = flag.removeprefix("--").rpartition(".")[2].replace("-", "_")
    in_other_group = sorted(other for other in known if other.removeprefix("--").rpartition(".")[2] == name)
    likely = get_close_matches(flag, known, 1, 0.85) or in_other_group or get_close_matches(flag, known, 1, 0.75)
    return f"Did you mean {' or '.join(likely)}?" if likely else ""


def _is_known(flag: str) -> bool:
    """Also true of an abbreviation, and of a flag below a known one, such as --method.objective.copies."""
    if flag.startswith("--method.") and flag.count(".") > 1:  # It may name a stage.
        return True
    return any(known.startswith(flag) or _is_below(flag, known) for known in _known_flags())


def _is_below(flag: str, known: str) -> bool:
    return flag.startswith(f"{known}.") and known[2:] not in (*GROUPS, "trainer")


@cache
def _known_flags() -> set[str]:
    flags = set(LIGHTNING_FLAGS)
    for path in [*PACKAGE.glob("cli/*.py"), *PACKAGE.glob("evaluation/*.py")]:
        flags.update(re.findall(r'"(--[\w.-]+)"', path.read_text("utf-8")))
    for group, files in GROUPS.items():
        members = [member for file in files for kind in _classes(PACKAGE / file) for member in kind.body]
        flags.update(f"--{group}.{ast.unparse(m.target)}" for m in members if isinstance(m, ast.AnnAssign))
    fields = [
        m for kind in _classes(PACKAGE / "evaluation/benchmark.py") for m in kind.body if isinstance(m, ast.AnnAssign)
    ]
    flags.update(f"--{ast.unparse(field.target)}" for field in fields)
    lightning = find_spec("lightning")
    assert lightning is not None and lightning.origin is not None
    (trainer,) = _classes(Path(lightning.origin).parent / "pytorch/trainer/trainer.py")
    init = next(member for member in trainer.body if getattr(member, "name", None) == "__init__")
    return flags | {f"--trainer.{argument.arg}" for argument in init.args.kwonlyargs}  # type: ignore[attr-defined]


def _classes(path: Path) -> list[ast.ClassDef]:
    return [node for node in ast.parse(path.read_bytes()).body if isinstance(node, ast.ClassDef)]
