"""Keeps a run's finished work on disk, so that a second start repeats almost none of it."""

import shutil
import time
from pathlib import Path
from typing import Any
from uuid import uuid4

import torch
from torch import Tensor

from mixttt_pl.storage.migrations import FORMAT_VERSION, read
from mixttt_pl.storage.tensors import write_tensors

Piece = dict[str, dict[Any, Any]]
"""Some finished work. Named tables, each of equally long columns with `position` among them, and "unreadable",
which maps a position to a message."""
FOLDER = "journal"
SAVE_SECONDS = 3.0
# Saves that take longer than this are spaced further apart, so that they stay near a tenth of the time.
SLOW_SAVE_SECONDS = 0.3


class Journal:
    """A folder of pieces, and of the latest state of each stream.

    A state's file also holds the piece that led to it, and is written first. State and predictions therefore agree
    whenever the process dies.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.pieces: dict[str, Piece] = {path.stem: _read(path) for path in sorted(folder.glob("*.piece"))}
        for path in folder.glob("*.state"):
            stored = _read(path)
            self.pieces[stored["name"]] = stored["piece"]
        self._unsaved: list[Piece] = []
        self._due_at = time.monotonic() + SAVE_SECONDS

    @property
    def due(self) -> bool:
        return time.monotonic() >= self._due_at

    def add(self, piece: Piece) -> None:
        self._unsaved.append(piece)

    def save(self, stream: int, state: dict[str, Any] | None) -> None:
        started = time.monotonic()
        if self._unsaved:
            name, piece = uuid4().hex, joined(self._unsaved)
            if state is not None:
                _write({"name": name, "piece": piece, "loop": state}, self.folder / f"{stream}.state")
            _write(piece, self.folder / f"{name}.piece")
            self.pieces[name], self._unsaved = piece, []
        ended = time.monotonic()
        self._due_at = ended + SAVE_SECONDS * max(1, (ended - started) / SLOW_SAVE_SECONDS)

    def state(self, stream: int) -> dict[str, Any] | None:
        path = self.folder / f"{stream}.state"
        if not path.exists():
            return None
        stored = _read(path)
        if not (own := self.folder / f"{stored['name']}.piece").exists():
            _write(stored["piece"], own)  # The next state will take the place of its only copy.
        return stored["loop"]


def discard(folder: Path) -> None:
    """Renames the journal before it deletes it, since half a journal would pass for an unfinished run."""
    if folder.exists():
        shutil.rmtree(folder.rename(folder.with_name(f".discarded-{uuid4().hex}")))


def joined(pieces: list[Piece]) -> Piece:
    """Each table has the columns that all its parts have."""
    whole: Piece = {}
    for table in {table for piece in pieces for table in piece}:
        parts = [piece[table] for piece in pieces if table in piece]
        if table == "unreadable":
            whole[table] = {position: value for part in parts for position, value in part.items()}
        else:
            columns = [column for column in parts[0] if all(column in part for part in parts)]
            whole[table] = {column: torch.cat([part[column] for part in parts]) for column in columns}
    return whole


def selected(piece: Piece, wanted: Tensor) -> Piece:
    """The part of a piece at the positions where the mask `wanted` is true."""
    return {
        name: {position: value for position, value in table.items() if wanted[position]}
        if name == "unreadable"
        else {column: values[wanted[table["position"]]] for column, values in table.items()}
        for name, table in piece.items()
    }


def _write(content: dict[str, Any], path: Path) -> None:
    write_tensors({"format_version": FORMAT_VERSION, "content": content}, path)


def _read(path: Path) -> dict[str, Any]:
    return read(path, "journal")["content"]


def finished_positions(piece: Piece) -> Tensor:
    unreadable = torch.tensor(list(piece.get("unreadable", {})), dtype=torch.int64)
    return torch.cat([piece["images"]["position"], unreadable]) if "images" in piece else unreadable
