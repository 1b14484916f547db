"""Reads a CSV, JSON Lines or JSON file as rows of text."""

import csv
import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mixttt_pl.data.labels.picture_names import PictureNames

DELIMITERS = ",;\t|"
JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")


@dataclass(frozen=True)
class Row:
    line: int
    cells: list[str]

    def __getitem__(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


def read_lines(path: Path) -> list[str]:
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            return list(file)
    except UnicodeDecodeError as error:
        kind = "" if path.suffix.lower() in JSON_SUFFIXES else "CSV "
        raise ValueError(f'This is not UTF-8 text. Save it as "{kind}UTF-8".') from error


def read_rows(path: Path, pictures: PictureNames) -> list[Row]:
    """The rows that are not empty. The keys of JSON records become a header."""
    return (_json_rows if path.suffix.lower() in JSON_SUFFIXES else _csv_rows)(read_lines(path), pictures)


def _csv_rows(lines: list[str], pictures: PictureNames) -> list[Row]:
    """Split by the delimiter that sets most pictures' names apart."""

    def split(delimiter: str) -> list[Row]:
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        rows = [Row(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
        return [row for row in rows if any(row.cells)]

    def pictures_named(rows: list[Row]) -> int:
        return sum(len(row.cells) > 1 and any(map(pictures.find, row.cells)) for row in rows)

    rows = max(
        (split(delimiter) for delimiter in DELIMITERS if any(delimiter in line for line in lines)),
        key=pictures_named,
        default=[],
    )
    if not pictures_named(rows):
        raise ValueError(
            f"No row names a picture in {pictures.root}. Each should be like '{pictures.files[0]},CLASS', "
            "with a comma, a semicolon or a tab between the two."
        )
    return rows


def _json_rows(lines: list[str], pictures: PictureNames) -> list[Row]:
    records = _records(lines)
    keys = list(dict.fromkeys(key for record in records.values() for key in record))
    rows = [Row(line, [_text(record.get(key)) for key in keys]) for line, record in records.items()]
    if not any(pictures.find(cell) for row in rows for cell in row.cells):
        example = json.dumps({"file_name": pictures.files[0], "label": "CLASS"}, ensure_ascii=False)
        raise ValueError(f"No record names a picture in {pictures.root}. Each should be like {example}.")
    return [Row(0, keys), *rows]


def _records(lines: list[str]) -> dict[int, dict[str, Any]]:
    """By their line, or their place in a list. A lone object without a `file_name` maps pictures to labels."""
    try:
        whole = json.loads("".join(lines))
    except json.JSONDecodeError as error:
        if error.msg != "Extra data":
            raise ValueError(f"This is not valid JSON: {error}.") from error
        records = {number: _parsed(line, number) for number, line in enumerate(lines, 1) if line.strip()}
    else:
        if isinstance(whole, dict) and "file_name" not in whole:
            whole = [
                {"file": name} | (label if isinstance(label, dict) else {"label": label})
                for name, label in whole.items()
            ]
        records = dict(enumerate(whole if isinstance(whole, list) else [whole], 1))
    return {number: record for number, record in records.items() if isinstance(record, dict)}


def _parsed(line: str, number: int) -> Any:
    try:
        return json.loads(line)
    except json.JSONDecodeError as error:
        raise ValueError(f"Line {number} is not valid JSON: {error.msg}.") from error


def _text(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(_text, value))
    return "" if value is None or (isinstance(value, float) and math.isnan(value)) else str(value).strip()
