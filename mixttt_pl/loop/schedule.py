"""Cuts a call into steps, as the method's schedule says. Images are N x C x H x W, each with its index."""

import warnings

import torch
from torch import Tensor

from mixttt_pl.common.draws import ORDER
from mixttt_pl.common.tensors import content_key
from mixttt_pl.loop.state import State
from mixttt_pl.loop.step import Step

STUDIED_AT_ONCE = 64


def scheduled_logits(state: State, images: Tensor, indices: list[int]) -> Tensor:
    run = {"image": _each_image, "batch": _batch, "stream": _stream, "set": _whole_set, "sample": _sampled}
    return run[state.parts.schedule.unit](state, images, indices)


def next_epoch(state: State, images: Tensor, indices: list[int]) -> bool:
    """Takes one offline pass. False if none is left."""
    schedule, objective = state.parts.schedule, state.objective
    if objective is None or not state.parts.learns or state.epoch == schedule.epochs:
        return False
    if state.epoch == 0 and not schedule.carries_state:
        state.restart()
    size = min(schedule.batch_size, len(images))
    rng = Step(state, images, indices).keyed_draws(indices[:1], ORDER, state.epoch)
    batches = rng.permutation(len(images)).split(size)
    objective.start_epoch(state.epoch, images, size, rng)
    for rows in batches:
        if len(rows) == size or not objective.offline_only:
            step = Step(state, images[rows], indices[:1] * len(rows))
            step.observe()
            step.learn(first=state.adapted.steps)
    state.epoch += 1
    return True


def study(state: State, batch: Tensor) -> None:
    """Shows the stages the next images of a sample."""
    state.note_shape(batch)
    Step(state, batch, list(range(state.count, state.count + len(batch)))).observe()
    state.count += len(batch)


def _sampled(state: State, images: Tensor, indices: list[int]) -> Tensor:
    """Without an earlier study, the sample is of this call. Contents choose it, so the order changes nothing."""
    if not state.studied:
        state.reset()
        rows = sorted(range(len(images)), key=lambda row: content_key(images[row]))[: state.parts.schedule.sample]
        for start in range(0, len(rows), STUDIED_AT_ONCE):
            study(state, images[rows[start : start + STUDIED_AT_ONCE]])
    return _answers(state, images, indices, torch.arange(len(images)))


def _whole_set(state: State, images: Tensor, indices: list[int]) -> Tensor:
    if not state.parts.learns:
        return Step(state, images, indices).answer()
    while next_epoch(state, images, indices):
        pass
    state.epoch = 0
    rng = Step(state, images, indices).keyed_draws(indices[:1], ORDER, state.parts.schedule.epochs)
    order = rng.permutation(len(images))
    return _answers(state, images, indices, order)[order.argsort()]


def _answers(state: State, images: Tensor, indices: list[int], order: Tensor) -> Tensor:
    batches = (rows.tolist() for rows in order.split(state.parts.schedule.batch_size))
    return torch.cat([Step(state, images[rows], [indices[row] for row in rows]).answer() for rows in batches])


def _each_image(state: State, images: Tensor, indices: list[int]) -> Tensor:
    logits, rows = dict[int, Tensor](), list[int]()
    whole = Step(state, images, indices)
    for stage in () if state.diagnose or not state.parts.learns else state.stages:
        if (skipped := stage.skips(whole)) is not None:
            logits |= {row: whole.unadapted[row] for row in skipped.nonzero().flatten().tolist()}
    while left := [row for row in range(len(images)) if row not in logits]:
        rows = left[: state.budget.chunk(images)]
        state.restart()
        try:
            step = Step(state, images[rows], [indices[row] for row in rows], state.chunk_weights(len(rows)))
            logits |= zip(rows, answers := step.run(), strict=True)
        except RuntimeError as error:
            exhausted = isinstance(error, torch.OutOfMemoryError) or "out of memory" in str(error)
            if len(rows) == 1 or not (exhausted or state.parts.learns):
                raise
            state.graphs.clear()
            state.budget.largest_chunk = len(rows) // 2 if exhausted else 1
            if not exhausted:
                warnings.warn(f"This model cannot run under vmap, so episodes run singly: {error}", stacklevel=2)
    state.restart()
    return answers if len(rows) == len(images) else torch.stack([logits[row] for row in range(len(images))])


def _batch(state: State, images: Tensor, indices: list[int]) -> Tensor:
    if not state.parts.schedule.carries_state:
        state.restart()
    step = Step(state, images, indices)
    logits = step.run()
    _reset_if_wanted(state, step)
    return logits


def _stream(state: State, images: Tensor, indices: list[int]) -> Tensor:
    """Cuts the stream where its updates fall, whatever the calls' sizes."""
    interval = state.parts.schedule.interval or 1
    if interval == 1:
        return torch.cat([_batch(state, image[None], [index]) for image, index in zip(images, indices, strict=True)])
    if state.waiting and state.waiting[0].shape[1:] != images.shape[1:]:
        shapes = f"{tuple(state.waiting[0].shape[1:])}, and these are {tuple(images.shape[1:])}"
        raise ValueError(f"The stream's images so far are {shapes}. Give them one shape, or call reset().")
    logits, start = [], 0
    while start < len(images):
        due = interval - sum(map(len, state.waiting))
        part, stop = images[start : start + due], start + due
        logits.append(Step(state, part, indices[start:stop]).answer())
        state.waiting.append(part.clone())
        if len(part) == due:
            group, state.waiting = torch.cat(state.waiting), []
            step = Step(state, group, [indices[stop - 1]] * interval)
            step.observe()
            step.learn()
            _reset_if_wanted(state, step)
        start = stop
    return torch.cat(logits)


def _reset_if_wanted(state: State, step: Step) -> None:
    if state.parts.learns and state.objective and state.objective.wants_reset():
        state.adapted.reset()
    elif any(stage.wants_reset(step) for stage in state.stages):
        state.restart()
    else:
        return
    state.trace.resets += 1
