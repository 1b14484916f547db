"""Imports run one way, as docs/development.md says."""

import ast
import re
from graphlib import TopologicalSorter
from pathlib import Path

import mixttt_pl

ROOT = Path(mixttt_pl.__file__).parent
FILES = {".".join(file.relative_to(ROOT.parent).with_suffix("").parts): file for file in ROOT.rglob("*.py")}
MANUAL = (Path(__file__).parents[1] / "docs/development.md").read_text()
LAYERS = re.findall(r"^\| `(\w+)/` \|", MANUAL, re.MULTILINE)


def imports(module):
    """The modules that it imports, anywhere in its file."""
    for node in ast.walk(ast.parse(FILES[module].read_text())):
        if isinstance(node, ast.ImportFrom):
            for alias in node.names:
                yield name if (name := f"{node.module}.{alias.name}") in FILES else node.module
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def imports_of(*parts):
    return {name for module in FILES if module.split(".")[1] in parts for name in imports(module)}


def test_the_manual_names_every_part_and_nothing_lies_loose():
    assert {module.split(".")[1] for module in FILES} == {*LAYERS, "api", "__init__", "__main__"}


def test_no_part_imports_one_above_it():
    for rank, part in enumerate(LAYERS):
        assert not {name.split(".")[1] for name in imports_of(part) if name in FILES} & {*LAYERS[:rank]}, part


def test_the_loop_imports_no_method_and_neither_knows_lightning():
    assert not [name for name in imports_of("loop") if name.startswith("mixttt_pl.methods")]
    assert not [name for name in imports_of("loop", "methods", "tasks") if "lightning" in name]


def test_there_is_no_import_circle():
    graph = {module: {name for name in imports(module) if name in FILES} for module in FILES}
    graph["mixttt_pl.loop.stage"].remove("mixttt_pl.loop.step")  # Only for the type of its hooks' argument.
    assert len(list(TopologicalSorter(graph).static_order())) == len(FILES)
