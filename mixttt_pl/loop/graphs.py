"""Replays an update as a CUDA graph, which spares the host a launch for each kernel."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from mixttt_pl.loop.objective import Views
from mixttt_pl.loop.optimiser import AdaptedWeights

WARM_UP_RUNS = 3
MOST_GRAPHS = 4  # Each keeps its activations' memory. Views of any further shape run eagerly.
Update = Callable[[Views], Any]


def can_capture(device: torch.device) -> bool:
    return device.type == "cuda"


def replayed(update: Update, views: Views, adapted: AdaptedWeights, variant: Any) -> Any:
    """`update(views)`, which may change only the `adapted` tensors. It is captured once for each variant and shape."""
    key = (variant, *((view.shape, view.dtype) for view in views))
    if key not in adapted.graphs:
        if len(adapted.graphs) == MOST_GRAPHS:
            return update(views)
        adapted.graphs[key] = _captured(update, views, adapted)
    return adapted.graphs[key](views)


def _captured(update: Update, views: Views, adapted: AdaptedWeights) -> Update:
    inputs = tuple(view.clone() for view in views)
    before = [tensor.clone() for tensor in adapted.tensors()]
    replay, outputs = record(lambda: update(inputs), adapted.weights.device)
    for number, tensor in enumerate(adapted.tensors()):  # Warming up took steps, and made the optimiser's state.
        tensor.copy_(before[number] if number < len(before) else torch.zeros_like(tensor))

    def run(views: Views) -> Any:
        for fixed, view in zip(inputs, views, strict=True):
            fixed.copy_(view)
        replay()
        return tree_map_only(Tensor, Tensor.clone, outputs)

    return run


def record(function: Callable[[], Any], device: torch.device) -> tuple[Callable[[], None], Any]:
    """Gives a call that runs the function's kernels again, and the tensors into which they write its result."""
    with torch.cuda.device(device):
        stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(WARM_UP_RUNS):
                function()
        torch.cuda.current_stream().wait_stream(stream)
        with torch.cuda.graph(graph, stream=stream):
            outputs = function()
    return graph.replay, outputs
