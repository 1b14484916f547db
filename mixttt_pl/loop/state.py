"""All that a stream has changed: reset, saved, loaded and rolled back in one way for every part."""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from mixttt_pl.common.tensors import as_bytes
from mixttt_pl.loop.budget import Budget
from mixttt_pl.loop.optimiser import AdaptedWeights, adapted_names
from mixttt_pl.loop.parts import Parts
from mixttt_pl.loop.pictures import holds_pictures
from mixttt_pl.loop.small_calls import Noted
from mixttt_pl.models.private import PrivateModel
from mixttt_pl.source.given import Source
from mixttt_pl.storage.migrations import FORMAT_VERSION

PLAIN_PARTS = ("count", "epoch", "waiting", "shapes", "statistics", "studied")


class State:
    """What a Loop's steps share. The adapted weights, and the copies of the objective and stages, have a `memory`."""

    def __init__(self, model: PrivateModel, parts: Parts, source: Source, seed: int) -> None:
        self.model, self.parts, self.source, self.seed = model, parts, source, seed
        self.objective, self.stages = deepcopy(parts.objective), deepcopy(parts.stages)
        self.budget, self.trace, self.diagnose = Budget(model, parts), Trace(), False
        self.names = adapted_names(model.original_layout, parts.objective, parts.optimiser)
        self.reset()

    def reset(self) -> None:
        """Forgets the stream."""
        self.model.select(self.names)
        self.count = self.epoch = 0
        self.waiting: list[Tensor] = []
        """The images since a stream's last update."""
        self.shapes: list[list[int]] = []
        """Those of its images, the latest last."""
        self.statistics: Noted = {}
        """Those of the latest calls, for a small one."""
        self.studied = False
        """Whether the stages have been given a sample that stands for all later calls."""
        self.adapted, self.recent = self.new_weights(), Recent()
        self._chunks: dict[int, AdaptedWeights] = {}
        for stage in self.stages:
            stage.memory = {}
        self.restart()

    def restart(self) -> None:
        """Returns to the source weights, and empties the memories that go with them."""
        self.adapted.reset()
        for part in (self.objective, *(stage for stage in self.stages if not stage.outlives_weights)):
            if part is not None:
                part.memory = {}

    def new_weights(self, episodes: int = 1) -> AdaptedWeights:
        parts = self.parts
        return AdaptedWeights(self.model, parts.optimiser, parts.objective, parts.statistics == "running", episodes)

    def chunk_weights(self, episodes: int) -> AdaptedWeights:
        """The source weights for so many episodes under `vmap`. The largest chunk's stay, with their CUDA graphs."""
        if episodes == 1 or not self.parts.learns:
            return self.adapted
        if episodes not in self._chunks:
            limit = self.budget.largest_chunk
            kept = {count: own for count, own in sorted(self._chunks.items())[-1:] if count <= (limit or count)}
            self._chunks = kept | {episodes: self.new_weights(episodes)}
        self._chunks[episodes].reset()
        return self._chunks[episodes]

    def note_shape(self, images: Tensor) -> None:
        if [shape := list(images.shape[1:])] != self.shapes[-1:]:
            self.shapes = [*(other for other in self.shapes if other != shape), shape]

    def state_dict(self) -> dict[str, Any]:
        """Tensors and plain values. The tensors are the live ones, not copies."""
        stages = {stage.name: stage.saved_memory() for stage in self.stages}
        return self._own_parts() | {"format_version": FORMAT_VERSION, "stages": stages}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Takes over the tensors themselves."""
        self._load_own_parts(state)
        for stage in self.stages:
            stage.load_memory(state["stages"].get(stage.name, {}))
        self.recent = Recent()
        if state.get("recent"):
            self.recent.add(*state["recent"])

    def holds_pictures(self) -> bool:
        memories = [part.memory for part in (self.objective, *self.stages) if part]
        return holds_pictures([self.waiting, *memories], self.shapes)

    @contextmanager
    def transaction(self, undo: bool = False) -> Iterator[None]:
        """Puts everything back if the block raises, or with `undo` in any case."""
        schedule, before = self.parts.schedule, None
        if undo or schedule.carries_state or schedule.offline:
            before = self._own_parts() | {"waiting": list(self.waiting)}
            before |= {key: _copy(before[key]) for key in ("episode", "memory") if self.objective}
            memories, recent = [(_copy if s.in_place else dict)(s.memory) for s in self.stages], self.recent
        succeeded = False
        try:
            yield
            succeeded = not undo
        finally:
            if not succeeded and before is None:
                self.restart()
            elif not succeeded and before is not None:
                self._load_own_parts(before)
                self.recent = recent
                for stage, memory in zip(self.stages, memories, strict=True):
                    stage.memory = memory

    def _own_parts(self) -> dict[str, Any]:
        memories = {"episode": self.adapted.memory, "memory": self.objective.memory if self.objective else {}}
        return {name: getattr(self, name) for name in PLAIN_PARTS} | memories

    def _load_own_parts(self, state: dict[str, Any]) -> None:
        self.adapted.memory = state["episode"]
        vars(self).update({name: state[name] for name in PLAIN_PARTS})
        if self.objective:
            self.objective.memory = state["memory"]


def _copy(value: Any) -> Any:
    """With a clone of every tensor. It runs at each call, where a general tree walk would cost more than the clones."""
    if type(value) is dict:
        return {key: _copy(part) for key, part in value.items()}
    if type(value) in (list, tuple):
        return type(value)([part if type(part) is str else _copy(part) for part in value])
    if value is None or isinstance(value, int | float):
        return value
    return value.clone() if isinstance(value, Tensor) else tree_map_only(Tensor, Tensor.clone, value)


MOST_BYTES, MOST_IMAGES, FEWEST_IMAGES = 40_000_000, 512, 12


class Recent:
    """The latest images with their predictions, for `health` and `export`. They are never saved.

    It keeps up to 512 as bytes: fewer if they are large, and only those of the latest shape.
    """

    def __init__(self) -> None:
        self._parts: deque[tuple[Tensor, Tensor]] = deque()
        self._count = 0

    def add(self, images: Tensor, classes: Tensor) -> None:
        room, parts = room_for(images.shape[1:]), self._parts
        if parts and parts[0][0].shape[1:] != images.shape[1:]:
            parts.clear()
            self._count = 0
        parts.append((as_bytes(images[-room:]), classes[-room:].int()))
        self._count += len(parts[-1][1])
        while self._count - len(parts[0][1]) >= room:
            self._count -= len(parts.popleft()[1])

    def latest(self, dtype: torch.dtype) -> tuple[Tensor, Tensor] | None:
        """N x C x H x W images in [0, 1] and their predicted classes, oldest first."""
        if not self._parts:
            return None
        images, classes = (torch.cat(column) for column in zip(*self._parts, strict=True))
        room = room_for(images.shape[1:])
        return images[-room:].to(dtype) / 255, classes[-room:].long()


def room_for(shape: torch.Size) -> int:
    return max(FEWEST_IMAGES, min(MOST_IMAGES, MOST_BYTES // torch.Size(shape).numel()))


@dataclass
class Trace:
    """What happened during one call of the Loop. It stays on the device until it is read."""

    resets: int = 0
    """Returns to the source weights that a guard or the objective asked for."""
    fallbacks: int = 0
    """Images that got the source model's prediction, because the adapted one was not finite."""
    known_finite: int = 0
    """Images whose logits a stage has seen to be finite, in a read from the device that it made anyway."""
    sizes: dict[str, int] = field(default_factory=dict)
    """Those that the objective fitted to the data."""
    paths: list[tuple[Tensor, Tensor, Tensor]] = field(default_factory=list)
    """With `Loop.diagnose`: for each chunk, the logits, features and weight drift, as images x (steps + 1) x ..."""
    _steps: list[Tensor] = field(default_factory=list)

    def note_step(self, step: int, loss: Tensor, drift: Tensor, finite: Tensor) -> None:
        self._steps.append(torch.stack([torch.full_like(drift, step), loss.view(-1), drift, finite], 1).float())

    @property
    def steps(self) -> Tensor:
        """A row for each step of each episode: its number from 1, the loss, the weight drift, and 1 if finite."""
        return torch.cat(self._steps).cpu() if self._steps else torch.empty(0, 4)

    @property
    def skipped_updates(self) -> int:
        return int((self.steps[:, 3] == 0).sum())

    def summarise_paths(self) -> dict[str, Tensor]:
        """By image and step: the prediction, and both drifts. The features are kept after each third of the steps."""
        logits, features, drift = (torch.cat(parts).float().cpu() for parts in zip(*self.paths, strict=True))
        moved = (features - features[:, :1]).norm(dim=2) / features[:, :1].norm(dim=2).clamp(min=1e-12)
        kept = features[:, kept_steps(features.shape[1] - 1)]
        return {"prediction": logits.argmax(2), "weight_drift": drift, "feature_drift": moved, "features": kept}


def kept_steps(steps: int) -> list[int]:
    return sorted({-(-steps * third // 3) for third in (1, 2, 3)})
