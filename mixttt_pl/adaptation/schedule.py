"""Cuts a call into steps, as the method's protocol says."""

import warnings

import torch
from torch import Tensor

from mixttt_pl.adaptation.draws import ORDER
from mixttt_pl.adaptation.episodes import Episodes
from mixttt_pl.adaptation.memory import Budget
from mixttt_pl.adaptation.recent import content_key
from mixttt_pl.adaptation.step import Context, Step

STUDIED_AT_ONCE = 64


class Schedule:
    """Each of its public methods takes N x C x H x W images with their indices."""

    def __init__(self, context: Context) -> None:
        self.context, self.state, self.method = context, context.state, context.state.method
        self.budget = Budget(context.model, self.method)
        self._side_by_side: dict[int, Episodes] = {}

    def logits(self, images: Tensor, indices: list[int]) -> Tensor:
        run = {"image": self._each_image, "batch": self._batch, "stream": self._stream, "set": self._whole_set}
        run["sample"] = self._sampled
        return run[self.method.protocol.unit](images, indices)

    def next_epoch(self, images: Tensor, indices: list[int]) -> bool:
        """Takes one offline pass. False if none is left."""
        state, method, objective = self.state, self.method, self.state.objective
        if objective is None or not method.steps or state.epoch == method.epochs:
            return False
        if state.epoch == 0 and not method.protocol.carries_state:
            state.restart()
        size = min(method.offline_batch_size, len(images))
        rng = Step(self.context, images, indices).keyed_draws(indices[:1], ORDER, state.epoch)
        batches = rng.permutation(len(images)).split(size)
        objective.start_epoch(state.epoch, images, size, rng)
        for rows in batches:
            if len(rows) == size or not objective.offline_only:
                step = Step(self.context, images[rows], indices[:1] * len(rows))
                step.observe()
                step.learn(first=state.episode.steps)
        state.epoch += 1
        return True

    def study(self, batch: Tensor) -> None:
        """Shows the stages the next images of a sample."""
        first = self.state.count
        Step(self.context, batch, list(range(first, first + len(batch)))).observe()
        self.state.count += len(batch)

    def _sampled(self, images: Tensor, indices: list[int]) -> Tensor:
        """Without an earlier study, the sample is of this call. Contents choose it, so the order changes nothing."""
        if not self.state.studied:
            self.state.reset()
            self.state.note_shape(images)
            rows = sorted(range(len(images)), key=lambda row: content_key(images[row]))[: self.method.sample]
            for start in range(0, len(rows), STUDIED_AT_ONCE):
                self.study(images[rows[start : start + STUDIED_AT_ONCE]])
        batches = torch.arange(len(images)).split(self.method.offline_batch_size)
        return torch.cat(
            [Step(self.context, images[rows], [indices[row] for row in rows]).answer() for rows in batches]
        )

    def _each_image(self, images: Tensor, indices: list[int]) -> Tensor:
        logits: dict[int, Tensor] = {}
        left = list(range(len(images)))
        whole = Step(self.context, images, indices)
        for stage in () if self.context.diagnose or not self.method.learns else self.state.stages:
            if (skipped := stage.skips(whole)) is not None:
                logits |= {row: whole.unadapted[row] for row in skipped.nonzero().flatten().tolist()}
                left = [row for row in left if row not in logits]
        while left:
            rows = left[: self.budget.chunk(images)]
            self.state.restart()
            try:
                step = Step(self.context, images[rows], [indices[row] for row in rows], self._episodes(len(rows)))
                logits |= zip(rows, step.run(), strict=True)
                left = left[len(rows) :]
            except RuntimeError as error:
                if len(rows) == 1 or not self.method.learns or isinstance(error, torch.OutOfMemoryError):
                    raise
                warnings.warn(f"This model cannot be batched, so episodes run singly: {error}", stacklevel=2)
                self.budget.batchable = False
        self.state.restart()
        return torch.stack([logits[row] for row in range(len(images))])

    def _episodes(self, count: int) -> Episodes:
        if count == 1 or not self.method.learns:
            return self.state.episode
        if count not in self._side_by_side:  # The full chunk's stay, for the sake of their CUDA graphs.
            kept = dict(sorted(self._side_by_side.items())[-1:])
            self._side_by_side = kept | {count: Episodes(self.context.model, self.method, count)}
        self._side_by_side[count].reset()
        return self._side_by_side[count]

    def _batch(self, images: Tensor, indices: list[int]) -> Tensor:
        if not self.method.protocol.carries_state:
            self.state.restart()
        step = Step(self.context, images, indices)
        logits = step.run()
        self._reset_if_wanted(step)
        return logits

    def _stream(self, images: Tensor, indices: list[int]) -> Tensor:
        """Cuts the stream where its updates fall, whatever the calls' sizes."""
        state, interval = self.state, self.method.protocol.interval or 1
        if interval == 1:
            return torch.cat([self._batch(image[None], [index]) for image, index in zip(images, indices, strict=True)])
        if state.waiting and state.waiting[0].shape[1:] != images.shape[1:]:
            shapes = f"{tuple(state.waiting[0].shape[1:])}, and these are {tuple(images.shape[1:])}"
            raise ValueError(f"The stream's images so far are {shapes}. Give them one shape, or call reset().")
        logits, start = [], 0
        while start < len(images):
            due = interval - sum(map(len, state.waiting))
            part, stop = images[start : start + due], start + due
            logits.append(Step(self.context, part, indices[start:stop]).answer())
            state.waiting.append(part.clone())
            if len(part) == due:
                group, state.waiting = torch.cat(state.waiting), []
                step = Step(self.context, group, [indices[stop - 1]] * interval)
                step.observe()
                step.learn()
                self._reset_if_wanted(step)
            start = stop
        return torch.cat(logits)

    def _whole_set(self, images: Tensor, indices: list[int]) -> Tensor:
        if not self.method.learns:
            return Step(self.context, images, indices).answer()
        while self.next_epoch(images, indices):
            pass
        self.state.epoch = 0
        rng = Step(self.context, images, indices).keyed_draws(indices[:1], ORDER, self.method.epochs)
        order = rng.permutation(len(images))
        batches = (rows.tolist() for rows in order.split(self.method.offline_batch_size))
        logits = [Step(self.context, images[rows], [indices[row] for row in rows]).answer() for rows in batches]
        return torch.cat(logits)[order.argsort()]

    def _reset_if_wanted(self, step: Step) -> None:
        if self.method.learns and self.state.objective and self.state.objective.wants_reset():
            self.state.episode.reset()
        elif any(stage.wants_reset(step) for stage in self.state.stages):
            self.state.restart()
        else:
            return
        self.context.trace.resets += 1
