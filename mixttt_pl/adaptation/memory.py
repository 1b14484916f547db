"""The memory that steps need."""

import torch
from torch import Tensor

from mixttt_pl.adaptation.inputs import check_memory
from mixttt_pl.adaptation.method import Method
from mixttt_pl.adaptation.model import PrivateModel

ACCELERATOR_CHUNK = 64
INFERENCE_CHUNK = 1024
WEIGHT_COPIES = 4  # The weights, their gradient, and Adam's two moments.


def keep_freed_memory() -> None:
    """Saves a CPU step the page faults of getting its activations' memory back from the system.

    glibc keeps twice as much free memory as the largest block that it has seen freed, among those below 32 MiB.
    """
    torch.empty(31 * 2**20, dtype=torch.uint8, device="cpu")


def step_bytes(model: PrivateModel, images: Tensor, rows: int) -> int:
    """About what one episode's update needs, on so many rows like these images."""
    return rows * model.inspect(images) + WEIGHT_COPIES * model.source_weights.nbytes


class Budget:
    """Estimates a step's memory from one pass over one image, before the step is tried."""

    def __init__(self, model: PrivateModel, method: Method) -> None:
        self.model, self.method = model, method
        statistics = method.statistics if model.has_batch_norm else "source"
        self.batchable = all(stage.batchable for stage in method.all_stages)
        if method.objective is not None and method.learns:
            self.batchable &= method.objective.batchable and statistics in ("source", "batch")
        else:
            self.batchable &= statistics in ("source", "running")

    def chunk(self, images: Tensor) -> int:
        """How many images go through a per-sample method at once."""
        if not self.batchable or self.method.protocol.unit != "image":
            return 1
        if not self.method.learns:
            return INFERENCE_CHUNK
        if self.method.chunk is not None or images.device.type == "cpu":
            return self.method.chunk or 1
        return max(1, min(ACCELERATOR_CHUNK, int(self.method.memory_limit * 2**30 / 2 / self._episode(images, 1))))

    def check(self, images: Tensor) -> None:
        method, protocol = self.method, self.method.protocol
        if not method.learns or (method.objective and method.objective.optional):
            return
        if protocol.unit == "image":
            count = min(self.chunk(images), len(images))
            needed, what, option = count * self._episode(images, 1), "chunk", "chunk or the objective's copies"
        else:
            count = min(
                method.offline_batch_size if protocol.whole_set else protocol.interval or len(images), len(images)
            )
            needed, what, option = self._episode(images, count), "batch", "the batch size"
        cure = f"Lower {option}, or raise memory_limit."
        check_memory(needed, method.memory_limit * 2**30, f"A step on a {what} of {count}", cure)

    def _episode(self, images: Tensor, count: int) -> int:
        assert self.method.objective is not None
        return step_bytes(self.model, images, self.method.objective.rows(count))
