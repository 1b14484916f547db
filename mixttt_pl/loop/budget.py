"""The memory that steps need."""

import math

import torch
from torch import Tensor

from mixttt_pl.common.checks import check_memory
from mixttt_pl.loop.parts import Parts
from mixttt_pl.models.private import PrivateModel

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


def device_bytes(device: torch.device) -> float:
    """All of an accelerator's memory, where it says how much that is."""
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    return torch.mps.recommended_max_memory() if device.type == "mps" else math.inf


class Budget:
    """Estimates a step's memory from one pass over one image, before the step is tried."""

    def __init__(self, model: PrivateModel, parts: Parts) -> None:
        self.model, self.parts, self.limit = model, parts, parts.hardware.memory_limit * 2**30
        statistics = parts.statistics if model.has_batch_norm else "source"
        batchable = all(member.batchable for member in (parts.members if parts.learns else parts.stages))
        batchable &= statistics in ("source", "batch" if parts.learns else "running")
        self.largest_chunk = (INFERENCE_CHUNK if not parts.learns else parts.hardware.chunk) if batchable else 1
        """None while it follows from the device. It is lowered when a chunk fails."""

    def chunk(self, images: Tensor) -> int:
        """How many images go through a per-image method at once."""
        if self.largest_chunk is not None or images.device.type == "cpu":
            return self.largest_chunk or 1
        room = min(self.limit, device_bytes(images.device)) / 2
        return max(1, min(ACCELERATOR_CHUNK, int(room / self._episode(images, 1))))

    def check(self, images: Tensor) -> None:
        objective, schedule = self.parts.objective, self.parts.schedule
        if not self.parts.learns or (objective and objective.optional):
            return
        if schedule.unit == "image":
            count = min(self.chunk(images), len(images))
            needed, what, option = count * self._episode(images, 1), "chunk", "chunk or the objective's copies"
        else:
            count = min(schedule.batch_size if schedule.whole_set else schedule.interval or len(images), len(images))
            needed, what, option = self._episode(images, count), "batch", "the batch size"
        check_memory(needed, self.limit, f"A step on a {what} of {count}", f"Lower {option}, or raise memory_limit.")

    def _episode(self, images: Tensor, count: int) -> int:
        assert self.parts.objective is not None
        return step_bytes(self.model, images, self.parts.objective.rows(count))
