"""Each method's cost as a multiple of plain inference, and its latency for one image a call."""

import statistics
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

import mixttt_pl
from mixttt_pl.loop.graphs import EAGER_RUNS
from mixttt_pl.methods.settings import read_method
from mixttt_pl.reports.tables import Cell, Table
from mixttt_pl.source.summary import Summary
from mixttt_pl.storage.presets import presets

BATCH = 64
SETTLING = ("auto", "align", "auto_video", "auto_offline")
"""Their cost depends on the stream's age, so auto_costs.py measures it."""


def noisy_images(root: Path) -> Tensor:
    """CIFAR-10-C's gaussian_noise at severity 5 if it is there, and else random pixels."""
    path = root / "CIFAR-10-C" / "gaussian_noise.npy"
    if not path.exists():
        print(f"{path} is missing, so the costs are for random pixels.")
        return torch.rand(10000, 3, 32, 32)
    return torch.from_numpy(np.load(path, mmap_mode="r")[-10000:].transpose(0, 3, 1, 2).copy()) / 255


def seconds(call: Callable[[Tensor], Tensor], images: Tensor) -> float:
    started = time.perf_counter()
    call(images).cpu()
    return time.perf_counter() - started


def cost(name: str, checkpoint: str, images: Tensor, device: str, precision: str) -> list[Cell]:
    """The method and the bare model take turns on the same batches."""
    network, method = mixttt_pl.load(checkpoint).to(device), read_method(name)
    source = {} if name.startswith("align") else {"source": torch.rand(256, 3, 32, 32)}
    summary = {"summary": Summary.from_dict(network.summary)}
    adapter = mixttt_pl.adapt(network, name, precision=precision, check=False, cuda_graph=True, **source, **summary)

    @torch.inference_mode()
    def plain(images: Tensor) -> Tensor:
        with torch.autocast(device, torch.bfloat16, enabled=precision == "bf16-mixed"):
            return network(images)

    slow = (
        method.parts.learns and (method.protocol.unit == "image" or method.protocol.interval == 1) and device == "cpu"
    )
    start, stop = (2, 6) if slow else (BATCH, (2 if name == "cotta" else 5) * BATCH)
    if device != "cpu":  # Graphs are captured first.
        start, stop = start + EAGER_RUNS * BATCH, stop + EAGER_RUNS * BATCH
    images = images.to(device)
    for batch in images[:start].split(BATCH):
        adapter(batch), plain(images[:BATCH])
    times = [
        (seconds(adapter, batch), seconds(plain, images[:BATCH]) / BATCH) for batch in images[start:stop].split(BATCH)
    ]
    own, bare = sum(one for one, _ in times) / (stop - start), statistics.median(one for _, one in times)
    latencies = [1000 * seconds(adapter, image) for image in images[: 3 if slow or name == "cotta" else 64].split(1)]
    return [name, checkpoint, stop - start, 1000 * own, own / bare, statistics.median(latencies), max(latencies)]


def cost_table(names: list[str] | None, root: Path, device: str, precision: str) -> Table:
    """By default every preset that predicts in one pass, without the mixed twins."""
    methods = {name: read_method(name) for name in names or presets("methods") if names or not name.startswith("mix")}
    images, rows = noisy_images(root), []
    for name, method in methods.items():
        if not method.protocol.whole_set and name not in SETTLING:
            checkpoint = "cifar10_rotation" if method.objective and method.objective.head else "cifar10_contrastive"
            rows.append(cost(name, checkpoint, images, device, precision))
    header = ["method", "checkpoint", "images", "ms an image", "x inference", "median ms, batch 1", "longest"]
    return Table(f"Cost at batch {BATCH}, in {precision}", header, rows, digits=2)
