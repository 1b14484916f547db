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
from mixttt_pl.adaptation.recent import Recent
from mixttt_pl.adaptation.selection import adapted_names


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

    def state_dict(self) -> dict[str, Any]:
        """The live tensors, not copies."""
        return {
            "count": self.count,
            "epoch": self.epoch,
            "waiting": self.waiting,
            "episode": self.episode.memory,
            "memory": self.objective.memory if self.objective else {},
            "stages": {stage.name: stage.memory for stage in self.stages},
            "recent": self.recent.memory,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Takes over the tensors themselves."""
        state = state if "stages" in state else self._from_version_1(state)
        self.episode.memory = state["episode"]
        self.count, self.epoch, self.waiting = state["count"], state["epoch"], state["waiting"]
        self.recent.memory = state.get("recent", {})
        if self.objective:
            self.objective.memory = state["memory"]
        for stage in self.stages:
            stage.memory = state["stages"].get(stage.name, {})

    @contextmanager
    def transaction(self, undo: bool = False) -> Iterator[None]:
        """Puts everything back if the block raises, or with `undo` in any case."""
        state, before = self.state_dict(), None
        if undo or self.method.protocol.carries_state or self.method.protocol.whole_set:
            stages = {stage.name: (_copy if stage.in_place else dict)(stage.memory) for stage in self.stages}
            before = state | {key: _copy(state[key]) for key in ("episode", "memory")}
            before |= {"waiting": list(self.waiting), "stages": stages}
        succeeded = False
        try:
            yield
            succeeded = not undo
        finally:
            if not succeeded and before is None:
                self.restart()
            elif not succeeded and before is not None:
                self.load_state_dict(before)

    def _from_version_1(self, state: dict[str, Any]) -> dict[str, Any]:
        """It had torch.optim's state, a place for the guard, and only torch's own norm layers."""
        optimizer = {
            name: value for name, value in state["episode"]["optimizer"].get(0, {}).items() if value is not None
        }
        if "step" in optimizer:
            optimizer["step"] = optimizer["step"].view(1)
        names = adapted_names(self.model.original_layout, self.method, torch_norms_only=True)
        episode = state["episode"] | {"optimizer": optimizer, "names": names}
        return state | {"episode": episode, "stages": {"guard": state["guard"]}}


def _copy(memory: dict[str, Any]) -> dict[str, Any]:
    return tree_map_only(Tensor, Tensor.clone, memory)
