"""Gives each device its journal, and gathers the devices' work at the end."""

import logging
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from lightning import LightningModule

from mixttt_pl.evaluation.scoring import Cases
from mixttt_pl.loop.pictures import StateDict
from mixttt_pl.storage.journal import FOLDER, Journal, Piece, discard, finished_positions, joined, selected
from mixttt_pl.storage.run_files import CLAIM

# Devices that have finished wait for the one with the longest stream.
PATIENCE = timedelta(days=30)

log = logging.getLogger(__name__)


class JournalKeeper(LightningModule):
    """A node that does not see the first device's folder journals in one of its own, named after the run's identity.

    Args:
        out: The run's folder. On several devices, the first one's counts.
        digest: Of the run's identity.
        finished: True on the first device if nothing is left to do, which the others cannot always see.
    """

    def __init__(self, cases: Cases, out: Path, digest: str, finished: bool) -> None:
        super().__init__()
        self.cases, self.data, self.task = cases, cases.data, cases.task
        self._out, self._digest, self._finished = out, digest, finished
        self.listeners: list[Callable[[Piece], None]] = []
        """Each is called with every piece, as soon as that is finished."""
        self.outcome: Piece = {}
        self._states_elsewhere: dict[int, StateDict] = {}

    def last_state(self, stream: int) -> StateDict | None:
        """During the run, from this device's journal. After it, from whichever device had the stream."""
        return self._states_elsewhere.get(stream) or self.journal.state(stream)

    def setup(self, stage: str) -> None:
        self._group: Any = dist.new_group(backend="gloo", timeout=PATIENCE) if self.trainer.world_size > 1 else None
        views = self._gathered((self._digest, self._out, self._finished, _claim_text(self._out)))
        digest, out, finished, claim_text = views[0]
        if any(other != digest for other, *_ in views):
            raise ValueError("The devices were given different images, weights or settings. Give every node the same.")
        self._shared = _claim_text(out) == claim_text
        self.journal = Journal(out / (FOLDER if self._shared else f"{FOLDER}-{digest[:16]}"))
        self.data.done[:] = finished
        for piece in self.journal.pieces.values():
            self.data.done[finished_positions(piece).numpy()] = True
        self.trainer.strategy.barrier()  # No device writes before all have read.

    def on_test_end(self) -> None:
        """Joins all the devices' pieces as `outcome`. Where several have a position, the first one's work counts."""
        pieces, counted = [], torch.zeros(len(self.data.done), dtype=torch.bool)
        for piece in self._gathered(joined(list(self.journal.pieces.values()))):
            new = torch.zeros_like(counted)
            new[finished_positions(piece)] = True
            pieces.append(selected(piece, new & ~counted))
            counted |= new
        self.outcome = joined(pieces)
        streams = {span.stream for span in self.data.spans}
        own_states = {} if self._shared else {stream: self.journal.state(stream) for stream in streams}
        for states in self._gathered(own_states):
            self._states_elsewhere |= {stream: state for stream, state in states.items() if state}
        self._group = None  # So that its threads can end.
        if not self._shared and self.local_rank == 0:
            discard(self.journal.folder)
            if self.task.folders:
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
