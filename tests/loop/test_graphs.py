"""What is replayed as a CUDA graph, and that it equals eager work. A tape of CPU operations stands in for the graph."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from helpers import pictures, pool, tiny
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from mixttt_pl import adapt
from mixttt_pl.loop import graphs

CLOSE = {"rtol": 1e-8, "atol": 1e-8}


class Tape(TorchDispatchMode):
    """As a CUDA graph, it changes nothing until it runs its kernels again, on the same tensors and without Python."""

    def __init__(self):
        super().__init__()
        self.calls, self.before = [], []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        assert not any(name in str(func) for name in ("_local_scalar_dense", "nonzero", "aten.equal")), func
        self.before += [(one.untyped_storage(), one.untyped_storage().clone()) for one in tensors(args)]
        result = func(*args, **(kwargs or {}))
        self.calls.append((func, args, kwargs or {}, result))
        return result

    def __exit__(self, *error):
        super().__exit__(*error)
        for storage, content in reversed(self.before):
            storage.copy_(content)

    def replay(self):
        for func, args, kwargs, result in self.calls:
            for old, new in zip(tensors(result), tensors(func(*args, **kwargs)), strict=True):
                if old.data_ptr() != new.data_ptr():
                    old.data.copy_(new)


def tensors(tree):
    return [one for one in tree_leaves(tree) if isinstance(one, torch.Tensor)]


@pytest.fixture
def tapes(monkeypatch):
    made = []

    def record(function, device):
        with Tape() as tape:
            outputs = function()
        made.append(tape)
        return tape.replay, outputs

    monkeypatch.setattr(graphs, "can_capture", lambda device: True)
    monkeypatch.setattr(graphs, "record", record)
    monkeypatch.setattr(graphs, "watched", lambda work, inputs: (work(*inputs), False))
    monkeypatch.setattr(graphs, "EAGER_RUNS", 2)
    return made


def assert_as_eager(name, norm="batch", sizes=(8,) * 5, **settings):
    eager, graphed = (adapt(tiny(norm), name, source=pool(), cuda_graph=on, **settings) for on in (False, True))
    for batch in (pictures(sum(sizes)) / 2).split(sizes):
        assert_close(graphed(batch), eager(batch), **CLOSE)
    assert_close(graphed.trace.steps, eager.trace.steps)
    return eager, graphed


@pytest.mark.parametrize(
    ("name", "norm", "settings", "captures"),
    [
        ("mixttt", "batch", {"steps": 2, "momentum": 0.9, "copies": 4, "sizes": (2, 2)}, 2),
        ("mixttt_fast", "group", {"chunk": 2, "sizes": (4, 4)}, 1),
        ("tent", "batch", {}, 1),
        ("tent", "batch", {"predict": "after"}, 2),
        ("mixtent", "batch", {}, 1),
        ("spectral", "group", {"chunk": 4, "sizes": (8, 8)}, 1),
        ("spectral_online", "group", {"copies": 4}, 2),
    ],
)
def test_replayed_work_reads_nothing_back_and_equals_eager_work(name, norm, settings, captures, tapes):
    assert_as_eager(name, norm, lr=0.05, **settings)
    assert len(tapes) == captures


@pytest.mark.parametrize("name", ["norm", "tent"])
def test_a_small_call_gets_the_statistics_of_replayed_ones(name, tapes):
    assert_as_eager(name, sizes=(8, 8, 8, 8, 8, 2, 2, 2, 2, 8, 1))
    assert len(tapes) == 1


def test_a_layer_that_only_predictions_reach_has_its_statistics_noted_too(tapes):
    model = tiny("batch")
    model.classifier = torch.nn.Sequential(torch.nn.BatchNorm1d(64).double(), model.classifier)
    settings = {"statistics": "batch", "reset": "never", "steps": 1, "copies": 4}
    eager, graphed = (adapt(model, "ttt", cuda_graph=on, **settings) for on in (False, True))
    for batch in pictures(34).split(8):
        assert_close(graphed(batch), eager(batch), **CLOSE)
    assert len(tapes) == 2


def test_a_capture_that_fails_changes_nothing(tapes, monkeypatch):
    def failing(function, device, record=graphs.record):
        record(function, device)
        raise torch.OutOfMemoryError("out of memory")

    monkeypatch.setattr(graphs, "record", failing)
    assert_as_eager("tent", sizes=(8, 8, 8, 8, 2, 8))
    assert len(tapes) == 1


def test_a_pickled_loop_continues_without_its_graphs(tapes):
    eager, graphed = assert_as_eager("tent")
    assert_close(pickle.loads(pickle.dumps(graphed))(pictures(8)), eager(pictures(8)), **CLOSE)


def test_an_objective_that_is_not_capturable_stays_eager(tapes):
    assert_as_eager("sar")
    assert not tapes


def test_calls_from_other_threads_stay_eager(tapes):
    with ThreadPoolExecutor(1) as worker:
        worker.submit(assert_as_eager, "tent").result()
    assert not tapes


def test_large_work_stays_eager(tapes, monkeypatch):
    monkeypatch.setattr(graphs, "device_bytes", lambda device: 2**16)
    assert_as_eager("tent")
    assert not tapes


def test_images_of_another_shape_drop_the_graphs(tapes):
    model = torch.nn.Sequential(*tiny("batch").encoder[:2], torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten())
    adapter = adapt(model, "norm", cuda_graph=True)
    for size in (8, 8, 8, 12, 8, 8, 8):
        adapter(pictures(8, size=size))
    assert len(tapes) == 2
