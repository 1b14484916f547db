"""Reads a benchmark's finished rows, and writes tables into the manual."""

import argparse
import re
from dataclasses import replace
from pathlib import Path

from mixttt_pl.evaluation.benchmark import Benchmark, Column, Row, cells_of, column_folder
from mixttt_pl.reports.groups import Group, read_groups
from mixttt_pl.reports.paired import Difference
from mixttt_pl.storage.claims import RESULTS
from mixttt_pl.storage.presets import find_config, read_yaml

DOCS = Path(__file__).parents[1] / "docs"
PAGE = DOCS / "results.md"
BLOCK = re.compile(r"<!-- table (\w+) -->(.*?)<!-- end -->", re.DOTALL)
Columns = dict[str, dict[str, Group]]
"""By column, then by row."""


def from_command_line(preset: str, description: str) -> Columns:
    """What is finished of the run that the command line names."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("run", type=Path, help="the benchmark's --out")
    parser.add_argument("--root", default="data", help="its --root")
    options = parser.parse_args()
    return finished(preset, options.run, options.root)


def finished(preset: str, out: Path, root: str) -> Columns:
    """Each of the preset's columns, with the rows that have all their cells in `out`."""
    config = read_yaml(find_config(preset, "benchmarks"))
    rows, columns = [Row(**row) for row in config["methods"]], [Column(**column) for column in config["columns"]]
    table = Benchmark(**config | {"methods": rows, "columns": columns, "root": root})
    found: Columns = {column.name: {} for column in columns}
    for column, groups in found.items():
        for begun in sorted((column_folder(out, column) / "cells").glob("*")):
            folders = [cell.folder for cell in cells_of(replace(table, only=[begun.name], only_columns=[column]), out)]
            if folders and all((folder / RESULTS).exists() for folder in folders):
                (groups[begun.name],) = read_groups(folders)
    return found


def shown(difference: Difference | None, digits: int = 1) -> str:
    assert difference is not None
    mean, low, high = (round(value or 0, digits) + 0.0 for value in (difference.mean, difference.low, difference.high))
    return with_minus(f"{mean:+.{digits}f} [{low:.{digits}f}, {high:.{digits}f}]")


def with_minus(numbers: str) -> str:
    return numbers.replace("-", "\N{MINUS SIGN}")


def read_table(page: Path, name: str) -> list[list[str]]:
    """Its header and its rows."""
    lines = dict(BLOCK.findall(page.read_text(encoding="utf-8")))[name].strip().splitlines()
    return [line[2:-2].split(" | ") for line in lines[:1] + lines[2:]]


def rewrite(page: Path, tables: dict[str, list[list[str]]]) -> None:
    def block(old: re.Match[str]) -> str:
        return f"<!-- table {old[1]} -->\n\n{_markdown(tables[old[1]])}\n<!-- end -->" if old[1] in tables else old[0]

    page.write_text(BLOCK.sub(block, page.read_text(encoding="utf-8")), encoding="utf-8")


def _markdown(rows: list[list[str]]) -> str:
    header, *body = rows
    numeric = [all(re.match(r"[*+\N{MINUS SIGN}\d]|$", row[place]) for row in body) for place in range(len(header))]
    lines = [header, ["--:" if right else "---" for right in numeric], *body]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)
