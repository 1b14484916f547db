"""Runs the Loop from Lightning's validate, test and predict."""

import logging
import time
from pathlib import Path
from typing import Any

import torch
from lightning import Callback
from lightning.pytorch.utilities.model_helpers import is_overridden
from torch import Tensor

from mixttt_pl.common.tensors import as_floats, precise
from mixttt_pl.evaluation.inputs import Inputs
from mixttt_pl.evaluation.keeper import JournalKeeper
from mixttt_pl.evaluation.references import References
from mixttt_pl.evaluation.review import compared_sample
from mixttt_pl.evaluation.scoring import Cases
from mixttt_pl.loop.schedule import STUDIED_AT_ONCE
from mixttt_pl.storage.journal import Piece

log = logging.getLogger(__name__)


class AdaptedModule(JournalKeeper):
    """Feeds each batch to the Loop in the smallest units that leave the result unchanged, and journals each.

    Each step gives callbacks `logits`, `unadapted_logits`, `labels` (-1 where unknown) and `positions` in the stream,
    for the batch's images that no earlier start finished.

    `predict` on images without labels records the unadapted model's answer for a random sample only. It runs that
    model on the other images only if a user's callback takes the outputs; otherwise their `unadapted_logits` are NaN.
    """

    dtype: torch.dtype

    def __init__(self, inputs: Inputs, cases: Cases, out: Path, digest: str, finished: bool) -> None:
        super().__init__(cases, out, digest, finished)
        self.inputs, self.network, self.schedule = inputs, inputs.network, inputs.method.protocol
        self._stream: int | None = None
        self._shape = torch.Size()
        self._references = None if inputs.request.save_pictures else References(self.data)

    def on_test_start(self) -> None:
        request, unit = self.inputs.request, self.schedule.unit
        self.loop = self.inputs.loop(self.inputs.method, self.trainer.precision)
        self.loop.diagnose = request.diagnose
        if request.continue_from:
            self.loop.restore(Path(request.continue_from).expanduser())
        self._first_state = self.loop.state_dict()
        # A method that carries nothing still gathers statistics, which are the stream's if one device sees all of it.
        gathers = unit != "image" and self.trainer.world_size == 1
        self._keeps_state = self.data.whole_streams or gathers or unit == "sample"
        count = len(self.data.done)
        sampled = self.trainer.predicting and not self.cases.have_labels
        self._compared = torch.from_numpy(compared_sample(count, self.inputs.seed, self.task.one_label) | (not sampled))
        self._outputs_wanted = any(map(_takes_predictions, self.trainer.callbacks))  # type: ignore[attr-defined]

    def test_step(self, batch: dict[str, Any], batch_idx: int) -> dict[str, Tensor]:
        positions = torch.tensor(batch["positions"], dtype=torch.int64)
        if len(positions) or batch["unreadable"]:
            self._enter(batch["stream"])
        if unreadable := {place: text for place, text in batch["unreadable"].items() if not self.data.done[place]}:
            for text in unreadable.values():
                log.warning("Skipping %s", text)
            self._finish({"unreadable": unreadable})
        left = ~torch.from_numpy(self.data.done)[positions]
        logits = unadapted = torch.empty(0, len(self.data.shifts[0].images.classes), device=self.device)
        if left.any():
            logits, unadapted = self._adapt(as_floats(batch["images"], self.dtype), positions, left)
        labels = torch.from_numpy(self.data.label_of(positions[left].numpy())).to(self.device)
        return {"logits": logits, "unadapted_logits": unadapted, "labels": labels, "positions": positions[left]}

    def on_test_epoch_end(self) -> None:
        self._save()

    on_validation_start = on_predict_start = on_test_start
    validation_step = predict_step = test_step
    on_validation_epoch_end = on_predict_epoch_end = on_test_epoch_end

    def load_stream(self, stream: int) -> bool:
        """Gives the Loop the stream's last state, or else the one that each stream starts from. Tells if it had one."""
        state, references = self.last_state(stream), self._references or References(self.data)
        self.loop.load_state_dict(references.resolved(state) if state else self._first_state)
        return bool(state)

    def _adapt(self, images: Tensor, positions: Tensor, left: Tensor) -> tuple[Tensor, Tensor]:
        """The adapted and the unadapted logits of the rows that are `left`."""
        indices = torch.from_numpy(self.data.index_of)[positions]
        compared = self._compared[positions]
        if not self._shape:  # The Loop's first call also studies the source images.
            self._shape = self.loop.unadapted(images[:1]).shape[1:]
        if self.schedule.whole_set:
            self._passes(images, indices, positions)
        logits: list[Tensor] = []
        for unit in torch.arange(len(images)).split(self.loop.unit_size(images)):
            rows = unit[left[unit]]
            if not len(rows):
                continue
            started = time.perf_counter()
            logits.append(self.loop(_rows_of(images, rows), indices[rows]))
            if self._references and self._keeps_state and self.loop.holds_pictures():
                self._references.note(_rows_of(images, rows), positions[rows])
            _wait_for(logits[-1])
            piece = self._work(int(positions[rows[0]]), started)
            if len(logits) == 1:  # Only now, so that large masks are not held while the method works.
                unadapted, seconds_each = self._unadapted(images, compared | self._outputs_wanted)
            both = self.task.read(logits[-1]), self.task.read(_rows_of(unadapted, rows))
            cases = (self.cases.at(position, self.journal.folder.parent) for position in positions[rows].tolist())
            tallies = self.task.tally(*both, compared[rows], cases)  # Its files are whole before they are journalled.
            piece["images"] = {"position": positions[rows], **tallies}
            if seconds_each is not None:
                piece["inference"] = {"position": positions[rows], "seconds": torch.full((len(rows),), seconds_each)}
            if self.loop.trace.paths:
                piece["paths"] = {"position": positions[rows], **self.loop.trace.summarise_paths()}
            self._finish(piece)
        return logits[0] if len(logits) == 1 else torch.cat(logits), unadapted if left.all() else unadapted[left]

    def _unadapted(self, images: Tensor, wanted: Tensor) -> tuple[Tensor, float | None]:
        """The source model's logits, NaN where not `wanted`. If all are, also the seconds that they took an image."""
        if not wanted.all():
            logits = precise(images.new_full((), torch.nan)).expand(len(images), *self._shape)
            if wanted.any():
                logits = logits.clone()
                logits[wanted] = self.loop.unadapted(images[wanted]).to(logits.dtype)
            return logits, None
        started = time.perf_counter()
        logits = self.loop.unadapted(images)
        _wait_for(logits)
        return logits, (time.perf_counter() - started) / len(images)

    def _passes(self, images: Tensor, indices: Tensor, positions: Tensor) -> None:
        started = time.perf_counter()
        while self.loop.next_epoch(images, indices):
            if self._references and self.loop.holds_pictures():
                self._references.note(images, positions)
            self._finish(self._work(int(positions[0]), started))
            started = time.perf_counter()

    def _work(self, position: int, started: float) -> Piece:
        """What the Loop's latest call cost and met with, booked to the position of its first image."""
        trace, sizes = self.loop.trace, self.loop.trace.sizes
        steps = trace.steps
        counts = {"resets": trace.resets, "fallbacks": trace.fallbacks, "skipped_updates": trace.skipped_updates}
        work = {"position": position, "seconds": time.perf_counter() - started, **counts}
        piece: Piece = {"work": {name: torch.tensor([value]) for name, value in work.items()}}
        piece["steps"] = {"position": torch.full((len(steps),), position), "values": steps}
        if sizes:
            piece["sizes"] = {name: torch.tensor([value]) for name, value in {"position": position, **sizes}.items()}
        return piece

    def _finish(self, piece: Piece) -> None:
        self.journal.add(piece)
        if self.journal.due:
            self._save()
        for listener in self.listeners:
            listener(piece)

    def _enter(self, stream: int) -> None:
        if stream != self._stream and self._keeps_state:
            self._save()
            begun = self.load_stream(stream)
            if self.schedule.sample and not begun:  # Every device studies the same sample, and comes to the same model.
                started, position = time.perf_counter(), next(s.start for s in self.data.spans if s.stream == stream)
                batches = self.data.sample(stream, self.schedule.sample, self.inputs.batch_size(STUDIED_AT_ONCE))
                self.loop.study(as_floats(batch, self.dtype) for batch in batches)
                self.journal.add(self._work(position, started))
        self._stream = stream

    def _save(self) -> None:
        if self._stream is not None:
            state = self.loop.state_dict() if self._keeps_state else None
            self.journal.save(self._stream, self._references.referring(state) if state and self._references else state)


def _takes_predictions(callback: Callback) -> bool:
    """Whether it is a user's, and reads what `predict_step` gives."""
    ours = type(callback).__module__.startswith("mixttt_pl.")
    return not ours and is_overridden("on_predict_batch_end", callback, Callback)


def _wait_for(values: Tensor) -> None:
    """Until the device has computed them."""
    values[(0,) * values.ndim].item()


def _rows_of(images: Tensor, rows: Tensor) -> Tensor:
    """Indexing would copy a whole batch."""
    return images if len(rows) == len(images) else images[rows]
