"""The stages that a method's `average`, `skip_above` and `guard` stand for."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from mixttt_pl.common.augment import crop
from mixttt_pl.common.draws import VIEWS
from mixttt_pl.loop.stage import Predict, Stage
from mixttt_pl.loop.step import Step


@dataclass
class AverageViews(Stage):
    """The log of the mean probabilities for the images, their mirror images, and then random crops of the two."""

    views: int = 2

    name = "average"
    batchable = True
    any_task = True

    def predict(self, step: Step, images: Tensor, inner: Predict) -> Tensor:
        if step.task.spatial and self.views > 2:
            raise ValueError(
                "A mask can be averaged with its mirror image's alone, since crops move it: use average 2."
            )
        views = [images.flip(3) if view % 2 else images for view in range(self.views)]
        for view in range(2, self.views):
            views[view] = crop(views[view], step.keyed_draws(step.indices, VIEWS, view), flip=False)
        parts = step.parts
        alone = all(stage.name in (self.name, "skip") for stage in parts.stages)
        if parts.learns and len(images) == 1 and parts.statistics in ("source", "running") and alone:
            passes = inner(torch.cat(views)).split(1)  # A pass over a single image is mostly overhead.
        else:
            passes = tuple(map(inner, views))
        logits = torch.stack([step.task.unflipped(one) if view % 2 else one for view, one in enumerate(passes)])
        return logits.log_softmax(2).logsumexp(0) - math.log(self.views)


@dataclass
class SkipConfident(Stage):
    """Leaves unadapted the images whose top probability reaches `confidence`."""

    confidence: float = 0.9

    name = "skip"
    batchable = True
    touches_pixels = False

    def skips(self, step: Step) -> Tensor:
        return ~(step.unadapted.softmax(1).amax(1) < self.confidence)


INTERVAL = 200
PROBE_SIZE = 128
LEAST_SHARE = 1 / 3


@dataclass
class CollapseGuard(Stage):
    """Every 200 images, compares how many classes the adapted and the source weights predict on a probe.

    The probe is source images where there are any, since those keep their variety when the stream is sorted by class,
    and else the latest test images.
    """

    name = "guard"
    outlives_weights = True
    uses_source = True
    any_task = True
    in_place = False
    touches_pixels = False

    def wants_reset(self, step: Step) -> bool:
        memory, images, pool = self.memory, step.images, step.source.pool
        memory["unchecked"] = memory.get("unchecked", 0) + len(images)
        if pool is None:
            same_shape = memory.get("recent") is not None and memory["recent"].shape[1:] == images.shape[1:]
            memory["recent"] = (torch.cat([memory["recent"], images]) if same_shape else images)[-PROBE_SIZE:].clone()
        if memory["unchecked"] < INTERVAL:
            return False
        memory["unchecked"] = 0
        # A stride, since a source tensor may be sorted by class.
        probe = memory["recent"] if pool is None else pool[:: -(-len(pool) // PROBE_SIZE)]
        now = effective_classes(step.task.rows(step.logits(probe)))
        before = effective_classes(step.task.rows(step.logits(probe, step.source_weights)))
        return now - 1 < LEAST_SHARE * (before - 1) and before >= 1.5


def effective_classes(logits: Tensor) -> float:
    """The exponential of the entropy of the predicted classes' shares."""
    return torch.special.entr(logits.argmax(1).bincount() / len(logits)).sum().exp().item()
