"""A PyTorch device that computes on the CPU and keeps an accelerator's rules.

Mixed devices raise, reads by the host are counted, and it can refuse float64 and replay a captured graph. Importing it
changes the whole process. STANDIN_LIBRARY names the library that was built from standin.cpp.
"""

import contextlib
import ctypes
import os
import warnings
from collections import Counter
from types import SimpleNamespace

import torch
from lightning.pytorch.accelerators import Accelerator, AcceleratorRegistry
from lightning.pytorch.strategies import SingleDeviceStrategy
from lightning.pytorch.trainer.connectors.accelerator_connector import _AcceleratorConnector as Connector

from mixttt_pl.loop import graphs


class Module(torch.utils.backend_registration._DummyBackendModule):
    def get_amp_supported_dtype(self):
        return [torch.float16, torch.bfloat16]

    def get_rng_state(self, *_):
        return torch.zeros(1, dtype=torch.uint8)

    def set_rng_state(self, *_):
        pass

    def device(self, *_):
        return contextlib.nullcontext()

    def synchronize(self, *_):
        pass


library = ctypes.CDLL(os.environ["STANDIN_LIBRARY"])
library.install()
torch.utils.rename_privateuse1_backend("standin")
torch._register_device_module("standin", Module())
DEVICE = torch.device("standin", 0)
events = Counter()
"""By kind: read, upload, upload_async and capture."""
sync_debug = SimpleNamespace(mode=0)


@ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_char_p)
def note(kind, _):
    events[kind.decode()] += 1
    if sync_debug.mode == "warn" and kind in (b"read", b"upload"):
        warnings.warn("called a synchronizing CUDA operation", stacklevel=1)


def configure(without_float64=False):
    events.clear()
    library.configure(note, without_float64, False, False, False)


class Graph:
    def replay(self):
        library.replay(self.number)


@contextlib.contextmanager
def capturing(graph, **_):
    graph.number = library.begin_capture()
    events["capture"] += 1
    try:
        yield
    finally:
        library.end_capture()


def use_graphs(monkeypatch):
    """Runs our own `graphs.record`, with the stream and graph calls of torch.cuda answered here."""
    answers = {"Stream": lambda: None, "CUDAGraph": Graph, "graph": capturing}
    answers["get_sync_debug_mode"] = lambda: sync_debug.mode
    answers["set_sync_debug_mode"] = lambda mode: setattr(sync_debug, "mode", mode)
    for name, answer in (answers | dict.fromkeys(("device", "stream"), lambda _: contextlib.nullcontext())).items():
        monkeypatch.setattr(torch.cuda, name, answer)
    monkeypatch.setattr(graphs, "can_capture", lambda device: device == DEVICE)


class Standin(Accelerator):
    parse_devices = staticmethod(lambda devices: 1)
    get_parallel_devices = staticmethod(lambda devices: [DEVICE])
    auto_device_count = staticmethod(lambda: 1)
    is_available = staticmethod(lambda: True)
    name = staticmethod(lambda: "standin")

    def setup_device(self, device):
        pass

    def teardown(self):
        pass


def use_in_lightning(monkeypatch):
    """Makes accelerator=auto choose it."""
    AcceleratorRegistry.register("standin", Standin, description="standin", override=True)
    choose = Connector._choose_strategy

    def strategy(connector):
        return SingleDeviceStrategy(DEVICE) if connector._accelerator_flag == "standin" else choose(connector)

    monkeypatch.setattr(Connector, "_choose_auto_accelerator", staticmethod(lambda: "standin"))
    monkeypatch.setattr(Connector, "_choose_strategy", strategy)
