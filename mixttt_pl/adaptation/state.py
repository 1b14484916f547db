"""All that a stream has changed: reset, saved, loaded and rolled back in one way for every part."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

from torch import Tensor
from torch.utils._pytree import tree_map_only

from mixttt_pl.adaptation.episodes import Episodes
from mixttt_pl.adaptation.method import Method
from mixttt_pl.adaptation.model import PrivateModel
from mixttt_pl.adaptation.pictures import holds_pictures
from mixttt_pl.adaptation.recent import Recent
from mixttt_pl.adaptation.selection import adapted_names
from mixttt_pl.adaptation.small_calls import Noted
from mixttt_pl.storage.migrations import FORMAT_VERSION

PLAIN_PARTS = ("count", "epoch", "waiting", "shapes", "statistics", "studied")


class State:
    """A method's live parts: the episode, and private copies of the objective and the stages. Each has a `memory`."""

    def __init__(self, model: PrivateModel, method: Method) -> None:
        self.model, self.method = model, method
        self.objective, self.stages = deepcopy(method.objective), deepcopy(method.all_stages)
        self._names = adapted_names(model.original_layout, method)
        self.reset()

    def reset(self) -> None:
        """Forgets the stream."""
        self.model.select(self._names)
        self.count = self.epoch = 0
        self.waiting: list[Tensor] = []
        """The images since a stream's last update."""
        self.shapes: list[list[int]] = []
        """Those of its images, the latest last."""
        self.statistics: Noted = {}
        """Those of the latest calls, for a small one."""
        self.studied = False
        """Whether the stages have been given a sample that stands for all later calls."""
        self.episode, self.recent = Episodes(self.model, self.method), Recent()
        for stage in self.stages:
            stage.memory = {}
        self.restart()

    def restart(self) -> None:
        """Returns to the source weights, and empties the memories that go with them."""
        self.episode.reset()
        for part in (self.objective, *(stage for stage in self.stages if not stage.outlives_weights)):
            if part is not None:
                part.memory = {}

    def note_shape(self, images: Tensor) -> None:
        if [shape := list(images.shape[1:])] != self.shapes[-1:]:
            self.shapes = [*(other for other in self.shapes if other != shape), shape]

    def state_dict(self) -> dict[str, Any]:
        """Tensors and plain values. The tensors are the live ones, not copies."""
        stages = {stage.name: stage.saved_memory() for stage in self.stages}
        return self._own_parts() | {"format_version": FORMAT_VERSION, "stages": stages}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Takes over the tensors themselves."""
        if state["episode"]["names"] is None:
            names = adapted_names(self.model.original_layout, self.method, torch_norms_only=True)
            state = state | {"episode": state["episode"] | {"names": names}}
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
        protocol, before = self.method.protocol, None
        if undo or protocol.carries_state or protocol.unit in ("set", "sample"):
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
        memories = {"episode": self.episode.memory, "memory": self.objective.memory if self.objective else {}}
        return {name: getattr(self, name) for name in PLAIN_PARTS} | memories

    def _load_own_parts(self, state: dict[str, Any]) -> None:
        self.episode.memory = state["episode"]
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
