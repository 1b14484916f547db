"""RoTTA: Robust Test-Time Adaptation in Dynamic Scenarios (Yuan, Xie and Li, 2023)."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from mixttt_pl.common.checks import bounded
from mixttt_pl.common.draws import Draws
from mixttt_pl.loop.objective import Mix, Objective, Views
from mixttt_pl.loop.stage import Frozen, Predict, Stage
from mixttt_pl.loop.step import Step
from mixttt_pl.methods.shared import AveragedTeacher, soft_cross_entropy, strong
from mixttt_pl.models.norms import Affine, Correction, NormLayer, channel_moments


@dataclass
class RottaConsistency(Objective):
    """On a strong augmentation of the stored images, agree with the teacher, the more the younger an image is.

    Args:
        flip: Mirror half the augmented batches. Turn it off for digits and text.
    """

    flip: bool = True

    batchable = False

    def views(self, images: Tensor, mix: Mix, rng: Draws) -> Views:
        return (mix(strong(images, rng, self.flip)),)

    def loss(self, model: Any, *views: Tensor) -> Tensor:
        images, target, timeliness = views
        return (soft_cross_entropy(model(images), target) * timeliness).mean()


@dataclass
class RottaTeacher(AveragedTeacher):
    """Predicts and gives the targets. It and the student each keep BatchNorm statistics, which their updates move.

    Args:
        statistics_rate: The share of the way to the batch's statistics.
    """

    statistics_rate: float = bounded(0.05, low=0, high=1)

    name = "teacher"

    def observe(self, step: Step) -> None:
        step.model.require_statistics("rotta")

    def correction(self, step: Step) -> Correction:
        return partial(self._normalise, "student", self.statistics_rate)

    def predict(self, step: Step, images: Tensor, inner: Predict) -> Tensor:
        step.notes[self.name] = step.logits(images, self.weights(step), partial(self._normalise, "teacher", 0))
        return step.notes[self.name]

    def targets(self, step: Step, images: Tensor) -> Views:
        return (step.logits(images, self.weights(step), partial(self._normalise, "teacher", self.statistics_rate)),)

    def export(self, step: Step, frozen: Frozen) -> None:
        super().export(step, frozen)
        for norm in step.model.norms:
            if stored := self.memory.get(f"teacher {norm.name}"):
                frozen.corrections[norm.name] = norm.normalising_by(*stored)

    def _normalise(self, owner: str, rate: float, norm: NormLayer, values: Tensor) -> Affine | None:
        if not norm.stores_statistics:
            return None
        key = f"{owner} {norm.name}"
        moments = self.memory.get(key, [norm.layer.running_mean, norm.layer.running_var])
        if rate:
            pairs = zip(moments, channel_moments(values), strict=True)
            moments = [old.to(new.dtype).lerp(new, rate) for old, new in pairs]
            self.memory[key] = [moment.detach() for moment in moments]
        return norm.normalising_by(*moments)


@dataclass
class RottaBank(Stage):
    """Keeps recent, confident images, evenly by predicted class, and updates on them each time that many have come.

    Args:
        size: The images that it holds.
    """

    size: int = bounded(64, low=1)

    name = "bank"
    in_place = False

    def batches(self, step: Step, batches: Iterable[Tensor]) -> Iterator[Tensor]:
        for images in batches:
            probabilities = (step.notes["teacher"] if "teacher" in step.notes else step.logits(images)).softmax(1)
            doubts = -(probabilities * (probabilities + 1e-6).log()).sum(1) / math.log(step.classes)
            for image, label, doubt in zip(images, probabilities.argmax(1).tolist(), doubts.tolist(), strict=True):
                seen = self.memory.get("seen", 0)
                self._offer({"image": image, "label": label, "doubt": doubt, "arrival": seen}, step.classes)
                self.memory["seen"] = seen + 1
                if self.memory["seen"] % self.size == 0:
                    yield torch.stack([item["image"] for item in self.memory["items"]])

    def targets(self, step: Step, images: Tensor) -> Views:
        return (torch.sigmoid(-images.new_tensor([self._age(item) for item in self.memory["items"]])),)

    def _offer(self, new: dict[str, Any], classes: int) -> None:
        items = self.memory["items"] = list(self.memory.get("items", []))
        counts = Counter(item["label"] for item in items)
        over_quota = counts[new["label"]] >= self.size / classes
        if over_quota or len(items) == self.size:
            fullest = max(counts.values())
            labels = {new["label"]} if over_quota else {label for label, count in counts.items() if count == fullest}
            rivals = [row for row, item in enumerate(items) if item["label"] in labels]
            badness, worst = max((self._badness(items[row]), row) for row in rivals)
            if not badness > self._badness(new):
                return
            del items[worst]
        items.append(new | {"image": new["image"].clone()})
        items.sort(key=lambda item: item["label"])

    def _age(self, item: dict[str, Any]) -> float:
        return (self.memory.get("seen", 0) - item["arrival"]) / self.size

    def _badness(self, item: dict[str, Any]) -> float:
        return 1 / (1 + math.exp(-self._age(item))) + item["doubt"]
