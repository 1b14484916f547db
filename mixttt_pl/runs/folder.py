"""Ownership of an output folder."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from mixttt_pl.differences import differences
from mixttt_pl.files import check_version, write_text

FORMAT_VERSION = 1
CLAIM = "run.json"
WORK = ("results.json", "predictions.csv", "tuned.yaml", "trials.json", "*.ckpt", "journal/*")
OUTPUTS = ("config.yaml", *WORK)


def new_folder(parent: str, name: str) -> Path:
    return Path(parent) / f"{name}-{datetime.now():%Y%m%d-%H%M%S-%f}"


@contextmanager
def claim(folder: Path, identity: Mapping[str, Any]) -> Iterator[None]:
    """Holds a folder for the run that `identity` describes. Only the same run may come back to it."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / ".lock").acquire(blocking=False)
    except Timeout:
        raise ValueError(f"Another run is writing to {folder}.") from None
    with lock:
        path, wanted = folder / CLAIM, json.loads(json.dumps(identity, default=str))
        if path.exists():
            stored = read_json(path, FORMAT_VERSION)
            if changed := differences(stored["identity"], wanted):
                raise ValueError(f"{folder} holds a different run ({'; '.join(changed[:6])}). Choose another --out.")
        elif taken := [file.name for pattern in OUTPUTS for file in folder.glob(pattern)]:
            raise ValueError(f"{folder} already holds {', '.join(taken)}. Choose another --out.")
        else:
            write_json(path, {"format_version": FORMAT_VERSION, "identity": wanted})
        try:
            yield
        except BaseException:
            if not any(file for pattern in WORK for file in folder.glob(pattern)):
                for name in ("config.yaml", CLAIM):  # Nothing was done, so a corrected command may use the folder.
                    (folder / name).unlink(missing_ok=True)
            raise


def read_json(path: Path, newest: int) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"{path} is not valid JSON: {error}") from error
    check_version(content if isinstance(content, dict) else {}, newest, path)
    return content


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    write_text(path, json.dumps(content, indent=1, allow_nan=False, default=str) + "\n")
