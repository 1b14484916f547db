"""The mark that tells generated corruptions from official ones."""

import json
from pathlib import Path
from typing import Any

from mixttt_pl.storage.files import write_text

MARK = "GENERATED.json"


def is_generated(folder: Path) -> bool:
    return (folder / MARK).exists()


def read_mark(folder: Path) -> dict[str, Any]:
    try:
        return json.loads((folder / MARK).read_bytes())
    except ValueError as error:
        raise ValueError(f"{folder / MARK} is not valid JSON: {error}") from error


def mark_generated(folder: Path, count: int, **settings: Any) -> None:
    """Marks a new folder, or checks that an old one was generated in the same way.

    Args:
        count: How many images each corruption has at each severity when it is whole.
    """
    content = {"format_version": 1, "generator": "mixttt corrupt", **settings}
    if is_generated(folder):
        stored = read_mark(folder)
        if changed := [key for key in content if stored.get(key) != content[key]]:
            raise ValueError(f"{folder} was generated with another {' and '.join(changed)}. Move it away first.")
    elif folder.is_dir() and any(not path.name.startswith(".") for path in folder.iterdir()):
        raise ValueError(f"{folder} holds files that `mixttt corrupt` did not write. Move them, or write elsewhere.")
    write_text(folder / MARK, json.dumps(content | {"count": count}, indent=1) + "\n")
