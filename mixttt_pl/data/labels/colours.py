"""Reads --data.colours: a class on each line, and the colour or the grey value that stands for it in masks."""

import re
from pathlib import Path

import numpy as np

from mixttt_pl.data.classes import ClassNames, match_classes, whole_number
from mixttt_pl.data.images import UNLABELLED
from mixttt_pl.data.labels.table import explained, read_lines

COLOUR = 1 << 24
"""A colour's code is this plus 0xRRGGBB. A grey's is its value, whether it is stored in one channel or in three."""
VOID = ClassNames(["void", "ignore", "ignored", "unlabeled", "unlabelled", "255", "-1"])
HEX = r"(?:#|0x)[0-9a-fA-F]{6}"
NUMBER = r"-?(?:\d(?:\.\d+)?[eE]\+\d\d|\d+(?:\.0+)?)"
CELL = re.compile(r'[\s{]*"([^"]*)"|([^,;:|=\t]+)')
NUMBERS = re.compile(rf"(?:rgb)?[\s(\[]*(?:{NUMBER}(?![\d.])[\s,;)\]]*)+")
# On a line with only spaces between its parts.
SPACED = re.compile(rf"({HEX}|(?:\d+ +){{2,3}}\d+|\d+) +(\D.*)|(.+?) +({HEX}|\d+ +\d+ +\d+|\d+)")
VALUE_HEADINGS = ("value", "grey", "gray", "pixel", "id")


def colour_codes(rgb: np.ndarray) -> np.ndarray:
    """From ... x 3 values."""
    red, green, blue = np.moveaxis(rgb.astype(np.int64), -1, 0)
    return np.where((red == green) & (green == blue), red, COLOUR | red << 16 | green << 8 | blue)


def code_name(code: int) -> str:
    return str(code) if code < COLOUR else ",".join(map(str, (code % COLOUR).to_bytes(3)))


def ignored_codes(ignore: list[str], has_table: bool) -> list[int]:
    """The values and colours in --data.ignore. The rest are names in the table."""
    codes = []
    for item in ignore:
        numbers = _numbers(_cells(item))
        if len(numbers) in (1, 3) and not _names(_cells(item)):
            codes.append(_code(numbers))
        elif not has_table:
            raise ValueError(f"--data.ignore {item!r} is no value or colour, and no --data.colours names it.")
    return codes


def read_colours(table: Path, classes: list[str], ignore: list[str]) -> tuple[dict[int, int], bool]:
    """Each code's class number or UNLABELLED, and whether the table lists colours rather than values."""
    known, ignored = ClassNames(classes), ClassNames(ignore)
    with explained(f"{table}: "):
        entries, by_colour = _entries(read_lines(table), known)
        skipped = ignored_codes(ignore, True)
        scored = [
            name
            for name, code in entries.values()
            if not (code in skipped or ignored.named(name) or (VOID.named(name) and not known.meant(name)))
        ]
        with explained(after=" --model.classes names the model's, and --data.ignore leaves others out."):
            by_name, numbers = match_classes(dict.fromkeys(scored), classes, "classes in this file"), dict[int, int]()
        for line, (name, code) in entries.items():
            if numbers.setdefault(code, number := by_name.get(name, UNLABELLED)) != number:
                raise ValueError(f"Line {line} gives {code_name(code)} to {name!r}, and another class has it already.")
    return numbers, by_colour


def _entries(lines: list[str], known: ClassNames) -> tuple[dict[int, tuple[str, int]], bool]:
    """Each line's name and code, and whether these are colours. Titles, comments and a header may stand above them."""
    if len(lines) == 1:  # A JSON object.
        lines = re.split(r',(?=\s*"[^"]*"\s*:)', lines[0])
    rows = {line: _cells(text) for line, text in enumerate(lines, 1) if not re.match(r"\s*#(?![0-9a-fA-F]{6}\b)", text)}
    least = 3 if any(len(_numbers(cells)) >= 3 for cells in rows.values()) else 1
    counts = {line: len(_numbers(cells)) for line, cells in rows.items() if _numbers(cells)}
    start = next((line for line in counts if counts[line] >= least or any(map(known.named, _names(rows[line])))), None)
    if start is None:
        raise ValueError("No line holds a class and its colour, such as 'road,128,64,128' or 'road #804080'.")
    header = [cell.casefold() for cell in next((rows[n] for n in reversed(rows) if n < start and rows[n]), [])]
    rows = {line: cells for line, cells in rows.items() if line >= start and line in counts}
    if all(len(cells) == 2 and not _names(cells) for cells in rows.values()) and least == 1:
        # Two numbers: the class comes first, unless the header or the numbers say otherwise.
        classes_first = all(known.meant(cells[0]) or VOID.named(cells[0]) for cells in rows.values())
        if not classes_first or (header and header[0] in VALUE_HEADINGS and header[-1] not in VALUE_HEADINGS):
            rows = {line: cells[::-1] for line, cells in rows.items()}
        header = []
    return {line: _entry(line, cells, header, least, known) for line, cells in rows.items()}, least == 3


def _entry(line: int, cells: list[str], header: list[str], count: int, known: ClassNames) -> tuple[str, int]:
    """Of a line whose colour has `count` numbers."""
    names, numbers = _names(cells), _numbers(cells)
    column = dict(zip(header, cells, strict=True)) if len(header) == len(cells) else {}
    layouts = [("r", "g", "b"), ("red", "green", "blue")] if count == 3 else [(name,) for name in VALUE_HEADINGS]
    headed = next(([column[name] for name in layout] for layout in layouts if {*layout} <= column.keys()), [])
    if stated := _numbers([cell for cell in cells if re.fullmatch(HEX, cell)] or headed):
        colour = stated
    else:  # A class number may come first.
        colour = numbers[1:] if len(numbers) == count + 1 and cells[0] not in names else numbers
    if len(colour) != count or not (names or len(numbers) > count):
        raise ValueError(
            f"Line {line} is not a class and its {'colour' if count == 3 else 'value'}. Write it like "
            f"{'road,128,64,128' if count == 3 else 'road,7'}, or head the columns name,{','.join(layouts[0])}."
        )
    if count == 3 and not 0 <= min(colour) <= max(colour) <= 255:
        raise ValueError(f"On line {line}, red, green and blue must be from 0 to 255.")
    index = [cell for cell in cells if cell not in (*names, *headed) and whole_number(cell) is not None][:1]
    fitting = [name for name in names if known.named(name) or VOID.named(name)]
    # A model without class names can only go by the number.
    numbered = index if len(numbers) > count and not _names(known.classes) else []
    return (fitting or numbered or names or cells)[0], _code(colour)


def _cells(line: str) -> list[str]:
    """Names, numbers and hex codes."""
    cells = [cell for quoted, bare in CELL.findall(line) if (cell := (quoted or bare).strip(" \r\n'{}\xa0"))]
    if len(cells) == 1 and not NUMBERS.fullmatch(cells[0]) and (spaced := SPACED.fullmatch(cells[0])):
        cells = [part for part in spaced.groups() if part]
    return [part for cell in cells for part in (re.findall(NUMBER, cell) if NUMBERS.fullmatch(cell) else [cell])]


def _names(cells: list[str]) -> list[str]:
    return [cell for cell in cells if not re.fullmatch(f"{NUMBER}|{HEX}", cell)]


def _numbers(cells: list[str]) -> list[int]:
    """A hex code gives three."""
    numbers: list[int] = []
    for cell in cells:
        if re.fullmatch(HEX, cell):
            numbers += bytes.fromhex(cell[-6:])
        elif re.fullmatch(NUMBER, cell):
            numbers.append(int(float(cell)))
    return numbers


def _code(numbers: list[int]) -> int:
    return numbers[0] if len(numbers) == 1 else int(colour_codes(np.array(numbers)))
