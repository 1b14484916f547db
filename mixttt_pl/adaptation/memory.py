"""The memory that steps need."""

import torch
from torch import Tensor

from mixttt_pl.adaptation.inputs import check_memory
from mixttt_pl.adaptation.method import Method
from mixttt_pl.adaptation.working import WorkingModel, activation_bytes

ACCELERATOR_CHUNK = 64
WEIGHT_COPIES = 4  # The weights, their gradient, and Adam's two moments.


def keep_freed_memory() -> None:
    """Saves a CPU step the page faults of getting its activations' memory back from the system.

    glibc keeps twice as much free memory as the largest block that it has seen freed, among those below 32 MiB.
    """
    torch.empty(31 * 2**20, dtype=torch.uint8, device="cpu")


class Budget:
    """Estimates a step's memory from one pass over one image, before the step is tried."""

    def __init__(self, model: WorkingModel, method: Method) -> None:
        self.model, self.method = model, method
        self.batchable = bool(method.objective and method.objective.batchable) and model.statistics in (
            "source",
            "batch",
        )
        self._row_bytes: dict[tuple[int, ...], int] = {}

    def chunk(self, images: Tensor) -> int:
        """How many per-sample episodes run side by side."""
        if not self.batchable or self.method.reset != "sample":
            return 1
        if self.method.chunk is not None or images.device.type == "cpu":
            return self.method.chunk or 1
        return max(1, min(ACCELERATOR_CHUNK, int(self.method.memory_limit * 2**30 / 2 / self._episode(images, 1))))

    def check(self, images: Tensor) -> None:
        method = self.method
        if method.objective is None:
            return
        if method.reset == "sample":
            count = min(self.chunk(images), len(images))
            needed, what, option = count * self._episode(images, 1), "chunk", "chunk or the objective's copies"
        else:
            count = min(method.offline_batch_size if method.epochs else method.every or len(images), len(images))
            needed, what, option = self._episode(images, count), "batch", "the batch size"
        cure = f"Lower {option}, or raise memory_limit."
        check_memory(needed, method.memory_limit * 2**30, f"A step on a {what} of {count}", cure)

    def _episode(self, images: Tensor, count: int) -> int:
        assert self.method.objective is not None
        shape = tuple(images.shape[1:])
        if shape not in self._row_bytes:
            self._row_bytes[shape] = self.model.run(activation_bytes, images[:1])
        return self.method.objective.rows(count) * self._row_bytes[shape] + WEIGHT_COPIES * self.model.source.nbytes
