"""Says how two descriptions differ."""

from typing import Any


def differences(old: Any, new: Any, name: str = "") -> list[str]:
    """A line for each value that differs between two nests of plain values. A missing key counts as None."""
    if isinstance(old, dict) and isinstance(new, dict):
        return [line for key in {**old, **new} for line in differences(old.get(key), new.get(key), f"{name}.{key}")]
    return [] if old == new else [f"{name[1:]} was {old!s:.40}, is now {new!s:.40}"]
