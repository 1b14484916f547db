"""Imports run one way."""

import ast
from pathlib import Path

import mixttt_pl

ROOT = Path(mixttt_pl.__file__).parent
# From the bottom up. A part may import those of its own row and of the rows before it.
LAYERS = [
    "differences files text preprocessing presets processors",
    "storage",
    "adaptation",
    "models",
    "data",
    "checking",
    "adapter heads methods sources summaries",
    "modules",
    "runs",
    "reports",
    "cli api __init__ __main__",
]
RANK = {part: rank for rank, parts in enumerate(LAYERS) for part in parts.split()}


def imports(file):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def test_no_part_imports_one_above_it():
    upward = []
    for file in ROOT.rglob("*.py"):
        own = RANK[file.relative_to(ROOT).parts[0].removesuffix(".py")]
        ours = [name for name in imports(file) if name.startswith("mixttt_pl.")]
        upward += [f"{file.name}: {name}" for name in ours if RANK[name.split(".")[1]] > own]
    assert not upward


def test_adaptation_knows_no_lightning_and_the_loop_no_rival():
    assert not [name for file in (ROOT / "adaptation").rglob("*.py") for name in imports(file) if "lightning" in name]
    core = "".join((ROOT / "adaptation" / f"{name}.py").read_text().lower() for name in ("loop", "schedule", "step"))
    assert not [name for name in ("lame", "cotta", "eata", "deyo", "rotta", "roid") if name in core]
