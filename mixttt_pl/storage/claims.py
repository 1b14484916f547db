"""Ownership of an output folder."""

import json
import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from mixttt_pl.common.differences import differences
from mixttt_pl.storage.files import check_version, write_text
from mixttt_pl.storage.journal import discard
from mixttt_pl.storage.migrations import FORMAT_VERSION, migrated

CLAIM = "run.json"
WORK = ("results.json", "predictions.csv", "diagnostics.npz", "tuned.yaml", "trials.json", "*.ckpt", "journal/*")
OUTPUTS = ("config.yaml", *WORK)
Identity = dict[str, Any]
log = logging.getLogger(__name__)


def new_folder(parent: str, name: str) -> Path:
    return Path(parent) / f"{name}-{datetime.now():%Y%m%d-%H%M%S-%f}"


def recorded_part(stored: Identity, wanted: Identity) -> Identity:
    """`wanted` without the keys, at any depth, that `stored` lacks."""
    return {
        key: recorded_part(stored[key], value) if isinstance(value, dict) and isinstance(stored[key], dict) else value
        for key, value in wanted.items()
        if key in stored
    }


@contextmanager
def claim(
    folder: Path, identity: Mapping[str, Any], comparable: Callable[[Identity, Identity], Identity] = recorded_part
) -> Iterator[None]:
    """Holds a folder for the run that `identity` describes. Once it holds work, only the same run may come back.

    Args:
        comparable: Release 0.1 recorded less. Given its identity and this one, gives what to compare with its own.
    """
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / ".lock").acquire(blocking=False)
    except Timeout:
        raise ValueError(f"Another run is writing to {folder}.") from None
    with lock:
        path, wanted = folder / CLAIM, json.loads(json.dumps(identity, default=str))
        if path.exists() and _holds_work(folder):
            stored = _read_claim(folder)
            if not stored.get("complete"):
                wanted = comparable(stored["identity"], wanted)
            changed = differences(stored["identity"], wanted)
            unfinished = (folder / "journal").exists() and not (folder / "results.json").exists()
            if changed and unfinished and all(line.startswith("revisions") for line in changed):
                log.warning("%s was begun by an earlier revision of this method, so the run starts again.", folder)
                discard(folder / "journal")
                _write_claim(folder, wanted)
            elif changed:
                raise ValueError(f"{folder} holds a different run ({'; '.join(changed[:6])}). Choose another --out.")
        elif path.exists():
            read_json(path, FORMAT_VERSION)  # Refuses a user's file of this name.
            _write_claim(folder, wanted)
        elif taken := [file.name for pattern in OUTPUTS for file in folder.glob(pattern)]:
            raise ValueError(f"{folder} already holds {', '.join(taken)}. Choose another --out.")
        else:
            _write_claim(folder, wanted)
        try:
            yield
        except BaseException:
            if not _holds_work(folder):
                for name in ("config.yaml", CLAIM):
                    (folder / name).unlink(missing_ok=True)
            raise


def complete_claim(folder: Path, identity: Mapping[str, Any]) -> None:
    """Records the whole identity in a claimed folder, before more work is added to what release 0.1 did there."""
    if begun_on_release(folder):
        _write_claim(folder, identity, begun_on="0.1")


def begun_on_release(folder: Path) -> bool:
    """Whether the folder holds work of release 0.1."""
    if not ((folder / CLAIM).exists() and _holds_work(folder)):
        return False
    stored = read_json(folder / CLAIM, FORMAT_VERSION)
    return not stored.get("complete") or "begun_on" in stored


def has_legacy_order(folder: Path) -> bool:
    """Whether the folder holds work of a run that took its pictures in the order of their paths as text."""
    if not ((folder / CLAIM).exists() and _holds_work(folder)):
        return False
    return "file_order" not in read_json(folder / CLAIM, FORMAT_VERSION)["identity"]


def uses_own_statistics(folder: Path) -> bool:
    """Whether the folder holds work of a run of version 1 with batch statistics, whose small calls had no others."""
    return has_legacy_order(folder) and _read_claim(folder)["identity"].get("method", {}).get("small_call") == 0


def _read_claim(folder: Path) -> dict[str, Any]:
    return migrated(read_json(folder / CLAIM, FORMAT_VERSION), "claim", folder / CLAIM)


def read_json(path: Path, newest: int) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"{path} is not valid JSON: {error}") from error
    check_version(content if isinstance(content, dict) else {}, newest, path)
    return content


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    write_text(path, json.dumps(content, indent=1, allow_nan=False, default=str) + "\n")


def _write_claim(folder: Path, identity: Mapping[str, Any], **marks: str) -> None:
    write_json(folder / CLAIM, {"format_version": FORMAT_VERSION, "complete": True, **marks, "identity": identity})


def _holds_work(folder: Path) -> bool:
    return any(file for pattern in WORK for file in folder.glob(pattern))
