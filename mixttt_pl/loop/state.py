"""All that a stream has changed: reset, saved, loaded and rolled back in one way for every part."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

from torch import Tensor
from torch.utils._pytree import tree_map_only

from mixttt_pl.loop.budget import Budget
from mixttt_pl.loop.graphs import Graphs
from mixttt_pl.loop.optimiser import AdaptedWeights, adapted_names
from mixttt_pl.loop.parts import Parts
from mixttt_pl.loop.pictures import holds_pictures
from mixttt_pl.loop.recent import Recent
from mixttt_pl.loop.small_calls import Noted
from mixttt_pl.loop.trace import Trace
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
        self.graphs = Graphs(model, parts.hardware.cuda_graph)
        self.names = adapted_names(model.original_layout, parts.objective, parts.optimiser)
        self.reset()

    def reset(self) -> None:
        """Forgets the stream."""
        self.model.select(self.names)
        self.graphs.clear()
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
