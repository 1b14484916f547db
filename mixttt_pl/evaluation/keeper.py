"""Gives each device its journal, and gathers their work at the end."""

import logging
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from lightning import Callback, Trainer

from mixttt_pl.evaluation.module import finished_positions
from mixttt_pl.storage.claims import CLAIM
from mixttt_pl.storage.journal import FOLDER, Journal, Piece, discard, joined, selected

# Devices that have finished wait for the one with the longest stream.
PATIENCE = timedelta(days=30)
log = logging.getLogger(__name__)


class JournalKeeper(Callback):
    """A node that does not see the first device's folder journals in one of its own, named after the run's identity.

    Args:
        out: The run's folder. On several devices, the first one's counts.
    """

    def __init__(self, out: Path) -> None:
        self.out = out
        self.digest = ""
        """Of the run's identity. Set before the run starts."""
        self.finished = False
        """Set on the first device if nothing is left to do, which the others cannot always see."""
        self.outcome: Piece = {}
        """After the run: all the devices' pieces, joined."""
        self._states_elsewhere: dict[int, dict[str, Any]] = {}

    def last_state(self, stream: int) -> dict[str, Any] | None:
        """After the run, whichever device had the stream."""
        return self._states_elsewhere.get(stream) or self.journal.state(stream)

    def setup(self, trainer: Trainer, pl_module: Any, stage: str) -> None:
        self._group: Any = dist.new_group(backend="gloo", timeout=PATIENCE) if trainer.world_size > 1 else None
        views = self._gathered((self.digest, self.out, self.finished, _claim_text(self.out)))
        if any(digest != self.digest for digest, *_ in views):
            raise ValueError("The devices were given different images, weights or settings. Give every node the same.")
        _, out, self.finished, claim_text = views[0]
        self._shared = _claim_text(out) == claim_text
        pl_module.journal = self.journal = Journal(out / (FOLDER if self._shared else f"{FOLDER}-{self.digest[:16]}"))
        pl_module.data.done[:] = self.finished
        for piece in self.journal.pieces.values():
            pl_module.data.done[finished_positions(piece).numpy()] = True
        trainer.strategy.barrier()  # No device writes before all have read.

    def on_test_end(self, trainer: Trainer, pl_module: Any) -> None:
        """Where several devices have a position, the first one's work counts."""
        pieces, counted = [], torch.zeros(len(pl_module.data.done), dtype=torch.bool)
        for piece in self._gathered(joined(list(self.journal.pieces.values()))):
            new = torch.zeros_like(counted)
            new[finished_positions(piece)] = True
            pieces.append(selected(piece, new & ~counted))
            counted |= new
        self.outcome = joined(pieces)
        streams = {span.stream for span in pl_module.data.spans}
        for states in self._gathered(
            {} if self._shared else {stream: self.journal.state(stream) for stream in streams}
        ):
            self._states_elsewhere |= {stream: state for stream, state in states.items() if state}
        if not self._shared and trainer.local_rank == 0:
            discard(self.journal.folder)
            if pl_module.task.folders:
                log.warning("The masks of this node's devices stay in its own %s.", self.journal.folder.parent)

    on_validation_end = on_predict_end = on_test_end

    def _gathered(self, own: Any) -> list[Any]:
        if self._group is None:
            return [own]
        everyones = [None] * dist.get_world_size(self._group)
        dist.all_gather_object(everyones, own, self._group)
        return everyones


def _claim_text(folder: Path) -> bytes | None:
    return (folder / CLAIM).read_bytes() if (folder / CLAIM).exists() else None
