"""Runs the Loop from Lightning's validate, test and predict."""

import logging
import time
from collections.abc import Callable
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from lightning import LightningModule
from lightning.pytorch.utilities.exceptions import SIGTERMException
from torch import Tensor, nn

from mixttt_pl.adaptation.loop import Loop
from mixttt_pl.data.streams import ShiftData
from mixttt_pl.runs.journal import FOLDER, Journal, Piece, finished_positions, joined

log = logging.getLogger(__name__)
# Devices that have finished wait for the one with the longest stream.
PATIENCE = timedelta(days=30)


class AdaptedModule(LightningModule):
    """Feeds each batch to the Loop in the smallest units that leave the result unchanged, and journals each.

    Args:
        make_loop: Gives the Loop for the network, once that is on its device.
        out: The run's folder. On several devices, the first one's counts.
    """

    def __init__(self, network: nn.Module, data: ShiftData, make_loop: Callable[[nn.Module], Loop], out: Path) -> None:
        super().__init__()
        self.network, self.data, self.make_loop, self.out = network, data, make_loop, out
        self.outcome: Piece = {}
        """On the first device, after the run: all the journals' pieces, joined."""
        self.advance: Callable[[int], None] = lambda images: None
        self._stream: int | None = None

    def setup(self, stage: str) -> None:
        self._group: Any = dist.new_group(backend="gloo", timeout=PATIENCE) if self.trainer.world_size > 1 else None
        self.journal = Journal(Path(self.trainer.strategy.broadcast(str(self.out))) / FOLDER)
        for piece in self.journal.pieces.values():
            self.data.done[finished_positions(piece).numpy()] = True
        self.trainer.strategy.barrier()  # No device writes before all have read.

    def on_test_start(self) -> None:
        self.loop = self.make_loop(self.network)
        self._first_state = self.loop.state_dict()

    def test_step(self, batch: dict[str, Any], batch_idx: int) -> None:
        positions = torch.tensor(batch["positions"], dtype=torch.int64)
        if len(positions) or batch["unreadable"]:
            self._enter(batch["stream"])
        if unreadable := {place: text for place, text in batch["unreadable"].items() if not self.data.done[place]}:
            for text in unreadable.values():
                log.warning("Skipping %s", text)
            self._finish({"unreadable": unreadable}, len(unreadable))
        if len(positions):
            self._adapt(batch["images"].to(self.dtype) / 255, positions)

    def on_test_end(self) -> None:
        self._save()
        journals: list[Any] = [self.journal.pieces]
        if self._group is not None:
            journals = [None] * self.trainer.world_size
            dist.all_gather_object(journals, self.journal.pieces, self._group)
        self.outcome = joined(list({name: piece for pieces in journals for name, piece in pieces.items()}.values()))

    on_validation_start = on_predict_start = on_test_start
    validation_step = predict_step = test_step
    on_validation_end = on_predict_end = on_test_end

    def _adapt(self, images: Tensor, positions: Tensor) -> None:
        method = self.loop.method
        indices = torch.from_numpy(self.data.index_of)[positions]
        if method.epochs:
            self._passes(images, indices, int(positions[0]))
        unadapted = self.loop.unadapted(images).argmax(1).cpu()
        if method.reset == "sample" and method.objective is not None:
            unit = self.loop.chunk_size(images)
        else:
            unit = method.every or len(images)
        for rows in torch.arange(len(images)).split(unit):
            rows = rows[~torch.from_numpy(self.data.done)[positions[rows]]]
            if not len(rows):
                continue
            started = time.perf_counter()
            confidence, prediction = self.loop(images[rows], indices[rows]).softmax(1).cpu().max(1)
            piece = self._work(int(positions[rows[0]]), started)
            piece["images"] = {
                "position": positions[rows],
                "source_prediction": unadapted[rows],
                "prediction": prediction,
                "confidence": confidence.float(),
            }
            if self.loop.trace.paths:
                piece["paths"] = {"position": positions[rows], **self.loop.trace.summarise_paths()}
            self._finish(piece, len(rows))

    def _passes(self, images: Tensor, indices: Tensor, position: int) -> None:
        started = time.perf_counter()
        while self.loop.next_epoch(images, indices):
            self._finish(self._work(position, started), 0)
            started = time.perf_counter()

    def _work(self, position: int, started: float) -> Piece:
        """What the Loop's latest call cost and met with, booked to the position of its first image."""
        trace, sizes = self.loop.trace, self.loop.fitted_sizes()
        steps = trace.steps
        counts = {"resets": trace.resets, "fallbacks": trace.fallbacks, "skipped_updates": trace.skipped_updates}
        work = {"position": position, "seconds": time.perf_counter() - started, **counts}
        piece: Piece = {"work": {name: torch.tensor([value]) for name, value in work.items()}}
        piece["steps"] = {"position": torch.full((len(steps),), position), "values": steps}
        if sizes:
            piece["sizes"] = {name: torch.tensor([value]) for name, value in {"position": position, **sizes}.items()}
        return piece

    def _finish(self, piece: Piece, images: int) -> None:
        self.journal.add(piece)
        self.advance(images)
        if self.journal.due or self.trainer.received_sigterm:
            self._save()
        if self.trainer.received_sigterm:
            raise SIGTERMException

    def _enter(self, stream: int) -> None:
        if stream != self._stream and self.data.whole_streams:
            self._save()
            self.loop.load_state_dict(self.journal.state(stream) or self._first_state)
        self._stream = stream

    def _save(self) -> None:
        if self._stream is not None:
            self.journal.save(self._stream, self.loop.state_dict() if self.data.whole_streams else None)
