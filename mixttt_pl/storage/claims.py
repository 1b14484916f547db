"""Ownership of an output folder."""

import json
import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock, Timeout

from mixttt_pl.common.text import differences
from mixttt_pl.storage.files import read_json, write_json
from mixttt_pl.storage.journal import discard
from mixttt_pl.storage.migrations import FORMAT_VERSION, read
from mixttt_pl.storage.run_files import CLAIM, DIAGNOSTICS, PREDICTIONS, RESULTS, TALLIES, TRIALS, TUNED

WORK = [RESULTS, PREDICTIONS, DIAGNOSTICS, TALLIES, TUNED, TRIALS, "*.ckpt"]
WORK += ["journal/*", "masks/*", "unadapted_masks/*"]
OUTPUTS = ("config.yaml", *WORK)
Identity = dict[str, Any]
Settings = TypeVar("Settings")
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Claim:
    """Which run some work belongs to. Only a migration fills in more than the identity.

    Args:
        identity: All that decides the results, by contents. None if that is not known.
        implied: The settings under which the work goes on as it began, in the layout of a config.
        unknown: The parts of the identity that are not compared, as dotted names.
        expected: What is known in their place: some of a run's identity or of its further facts.
    """

    identity: Identity | None = None
    implied: dict[str, Any] = field(default_factory=dict)
    unknown: list[str] = field(default_factory=list)
    expected: dict[str, Any] = field(default_factory=dict)

    def changes(self, identity: Identity, facts: Mapping[str, Any]) -> list[str]:
        """A line for each way in which a run is not this one."""
        skipped = tuple(name + end for name in self.unknown for end in " .")
        lines = [line for line in differences(self.identity or identity, identity) if not line.startswith(skipped)]
        return lines or differences(self.expected, _part(identity | dict(facts), self.expected))

    def applied_to(self, request: Settings) -> Settings:
        """A dataclass with the implied settings: in its sections, and where one of its own is None."""
        changes = {}
        for name, value in self.implied.items():
            if not hasattr(request, name):  # The claim is of another command, which refuses it.
                continue
            if isinstance(value, dict):
                changes[name] = replace(getattr(request, name), **value)
            elif getattr(request, name) is None:
                changes[name] = value
        return replace(request, **changes)  # type: ignore[type-var]


def new_folder(parent: str, name: str) -> Path:
    return Path(parent) / f"{name}-{datetime.now():%Y%m%d-%H%M%S-%f}"


def read_claim(folder: Path) -> Claim:
    """That of the work in a folder. It is empty if there is none."""
    if not ((folder / CLAIM).exists() and _holds_work(folder)):
        return Claim()
    stored = read(folder / CLAIM, "claim")
    return Claim(**{name: stored[name] for name in Claim.__dataclass_fields__ if name in stored})


def write_claim(folder: Path, identity: Identity, implied: dict[str, Any]) -> None:
    """Call it before adding work to a claimed folder, whose claim may have lacked parts of the identity."""
    write_json(folder / CLAIM, {"format_version": FORMAT_VERSION, "identity": identity, "implied": implied})


@contextmanager
def claim(folder: Path, identity: Identity, **facts: Any) -> Iterator[None]:
    """Holds a folder for the run that `identity` describes. Once it holds work, only the same run may come back.

    Args:
        facts: For a claim that has `expected` values.
    """
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / ".lock").acquire(blocking=False)
    except Timeout:
        raise ValueError(f"Another run is writing to {folder}.") from None
    with lock:
        path, identity = folder / CLAIM, json.loads(json.dumps(identity, default=str))
        if path.exists() and _holds_work(folder):
            stored = read_claim(folder)
            changed = stored.changes(identity, facts)
            unfinished = (folder / "journal").exists() and not (folder / RESULTS).exists()
            if changed and unfinished and all(line.startswith("revisions") for line in changed):
                log.warning("%s was begun by an earlier revision of this method, so the run starts again.", folder)
                discard(folder / "journal")
                write_claim(folder, identity, stored.implied)
            elif changed:
                raise ValueError(f"{folder} holds a different run ({'; '.join(changed[:6])}). Choose another --out.")
        else:
            if path.exists():
                read_json(path, FORMAT_VERSION)  # Refuses a user's file of this name.
            elif taken := sorted({file.relative_to(folder).parts[0] for name in OUTPUTS for file in folder.glob(name)}):
                raise ValueError(f"{folder} already holds {', '.join(taken)}. Choose another --out.")
            write_claim(folder, identity, {})
        try:
            yield
        except BaseException:
            if not _holds_work(folder):
                for name in ("config.yaml", CLAIM):
                    (folder / name).unlink(missing_ok=True)
            raise


def _part(whole: Any, like: Any) -> Any:
    """Of `whole`, the keys that `like` has, at any depth."""
    if isinstance(whole, dict) and isinstance(like, dict):
        return {key: _part(whole.get(key), value) for key, value in like.items()}
    return whole


def _holds_work(folder: Path) -> bool:
    return any(file for pattern in WORK for file in folder.glob(pattern))
