"""Replays work that keeps recurring as a CUDA graph, which spares the host a launch for each kernel."""

import gc
import threading
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from mixttt_pl.loop.budget import device_bytes
from mixttt_pl.models.private import PrivateModel

EAGER_RUNS = 4
"""Before a capture. They warm the libraries up, and show that the work recurs."""
REMEMBERED = 4
"""The latest kinds of work, captured or not. Each graph keeps its activations' memory."""
LARGEST_SHARE = 1 / 32
"""Of the card's memory, for a graph's activations. With more, the kernels take longer than their launches."""

Work = Callable[..., Any]


@dataclass
class Recurring:
    """`reads` keeps the tensors alive that a graph points at, and so keeps their ids from being used again."""

    reads: Sequence[object]
    runs: int = 0
    waits: bool = False
    """Whether it waits for the device, as a branch on a tensor's value does. No graph can hold that."""
    replay: Work | None = None


class Graphs:
    """The graphs of one Loop. A copy starts without any."""

    def __init__(self, model: PrivateModel, wanted: bool) -> None:
        self._model, self.enabled = model, wanted and can_capture(model.device)
        self._known: dict[Any, Recurring] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_known": {}}

    def clear(self) -> None:
        self._known.clear()

    def run(self, work: Work, inputs: Sequence[Tensor], variant: Any, reads: Sequence[object], size: int) -> Any:
        """`work(*inputs)`, which must change nothing in Python.

        Args:
            variant: All else that decides which kernels it launches.
            reads: The tensors that it reads or changes in place besides the model's, or objects that hold them.
            size: The bytes of its activations.
        """
        model = self._model
        # A capture breaks if another thread waits for the device, as the workers of a server would.
        in_main_thread = threading.current_thread() is threading.main_thread()
        if not (self.enabled and in_main_thread) or size > LARGEST_SHARE * device_bytes(model.device):
            return work(*inputs)
        reads = (*reads, model.source_weights, *(norm.folded for norm in model.norms))
        key = (variant, model.low_precision, *((one.shape, one.stride(), one.dtype) for one in inputs), *map(id, reads))
        found = self._known[key] = self._known.pop(key, Recurring(reads))
        if len(self._known) > REMEMBERED:
            del self._known[next(iter(self._known))]
        found.runs += 1
        if found.runs == EAGER_RUNS:
            result, found.waits = watched(work, inputs)
            return result
        if found.runs == EAGER_RUNS + 1 and not found.waits:
            with suppress(RuntimeError):  # Such as a lack of memory. A capture runs nothing, so nothing has changed.
                found.replay = _captured(work, inputs, model.device)
        return (found.replay or work)(*inputs)


def can_capture(device: torch.device) -> bool:
    return device.type == "cuda"


def watched(work: Work, inputs: Sequence[Tensor]) -> tuple[Any, bool]:
    """Its result, and whether it waited for the device. Finding that out in a capture would spoil CUDA's state."""
    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            torch.cuda.set_sync_debug_mode("warn")
            result = work(*inputs)
        finally:
            torch.cuda.set_sync_debug_mode(before)
    return result, any("called a synchronizing" in str(warning.message) for warning in caught)


def _captured(work: Work, inputs: Sequence[Tensor], device: torch.device) -> Work:
    fixed = [one.clone() for one in inputs]
    replay, outputs = record(lambda: work(*fixed), device)

    def run(*inputs: Tensor) -> Any:
        for place, one in zip(fixed, inputs, strict=True):
            place.copy_(one)
        replay()
        return tree_map_only(Tensor, Tensor.clone, outputs)

    return run


def record(function: Callable[[], Any], device: torch.device) -> tuple[Callable[[], None], Any]:
    """Gives a call that runs the function's kernels, and the tensors into which they write its result."""
    graph, collecting = torch.cuda.CUDAGraph(), gc.isenabled()
    gc.disable()  # Freeing an old graph would break the capture.
    try:
        with (
            torch.cuda.device(device),
            torch.cuda.stream(stream := torch.cuda.Stream()),  # `graph` stays on its stream if it fails.
            torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"),
        ):
            return graph.replay, function()
    finally:
        if collecting:
            gc.enable()
