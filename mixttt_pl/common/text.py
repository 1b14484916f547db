"""Text for people: differences, and names that stay text in spreadsheets, LaTeX, Markdown and terminals."""

import re
from itertools import zip_longest
from typing import Any

SHOWN = 40
"""The characters of a value that a difference shows."""
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$"}
LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}", "*": "{*}"}


def csv_text(text: str) -> str:
    """An apostrophe before what a spreadsheet would take for a formula."""
    return f"'{text}" if text.lstrip(" ").startswith(FORMULA_STARTS) else text


def csv_path(path: str) -> str:
    """The same guard in a form that still names the file."""
    return f"./{path}" if csv_text(path) != path else path


def latex_text(text: str) -> str:
    return "".join(LATEX.get(c, f"\\{c}" if c in "&%$#_{}" else c) for c in printable(text))


def markdown_text(text: str) -> str:
    return re.sub(r"([\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_]))", r"\\\1", printable(text))


def printable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def say(line: str) -> None:
    print(printable(line), flush=True)


def differences(old: Any, new: Any, name: str = "") -> list[str]:
    """A line for each value that differs between two nests of plain values. A missing key counts as None."""
    if isinstance(old, dict) and isinstance(new, dict):
        return [line for key in {**old, **new} for line in differences(old.get(key), new.get(key), f"{name}.{key}")]
    if old == new:
        return []
    was, now = str(old), str(new)
    shared = next((place for place, (one, other) in enumerate(zip_longest(was, now)) if one != other), 0)
    if shared >= SHOWN:  # Their starts would read alike.
        was, now = (f"...{text[shared - SHOWN // 2 :]}" for text in (was, now))
    return [f"{name[1:]} was {was[:SHOWN]}, is now {now[:SHOWN]}"]
