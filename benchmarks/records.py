"""The rows of the manual's tables, as they are kept in docs/results.jsonl.

A record names its `table`, and has a value for each heading: text, a number, a list of numbers, a difference or None.
Names that start with an underscore are kept but not shown.
"""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from mixttt_pl.reports.intervals import Difference

Record = dict[str, Any]
NAMED_BY = {"cells": 2, "streams": 2, "field streams": 3, "pairs": 2, "overshoot": 3}
"""How many first values tell a table's rows apart, if more than one."""


def read(file: Path) -> list[Record]:
    return [json.loads(line) for line in file.read_text(encoding="utf-8").splitlines()]


def write(file: Path, records: Iterable[Record]) -> None:
    file.write_text("".join(json.dumps(record) + "\n" for record in records), encoding="utf-8")


def merged(old: Iterable[Record], new: Iterable[Record]) -> list[Record]:
    """A new row takes the place of the old one of its name, or else joins the end of its table."""
    rows = {tuple(row.values())[: 1 + NAMED_BY.get(row["table"], 1)]: row for row in (*old, *new)}.values()
    tables = list(dict.fromkeys(row["table"] for row in rows))
    return sorted(rows, key=lambda row: tables.index(row["table"]))


def of_table(records: Iterable[Record], name: str) -> list[Record]:
    return [record for record in records if record["table"] == name]


def difference(found: Difference | None, digits: int = 1, sign: int = 1, **more: str) -> Record:
    """With a `sign` of -1 it is in points of a score, where higher is better. `of` names the shift that it is of."""
    assert found is not None and found.low is not None and found.high is not None
    mean, *bounds = (round(sign * value, digits) + 0.0 for value in (found.mean, found.low, found.high))
    return {"mean": mean, "low": min(bounds), "high": max(bounds), "digits": digits, **more}


def shown(value: Any) -> str:
    if isinstance(value, dict):
        mean, low, high = (format(value[name], f".{value['digits']}f") for name in ("mean", "low", "high"))
        text = f"{'+' * (value['mean'] >= 0)}{mean} [{low}, {high}]".replace("-", "\N{MINUS SIGN}")
        return f"{text}, {value['of'].replace('_', ' ')}" if "of" in value else text
    if isinstance(value, list):
        return ", ".join(map(shown, value))
    if isinstance(value, float):
        return f"{value:.1f}".replace("-", "\N{MINUS SIGN}")
    return "" if value is None else f"{value:,}" if isinstance(value, int) else value
