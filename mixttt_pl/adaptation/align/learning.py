"""The learning in `auto`: self-training on partly erased views, where a shift calls for it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from mixttt_pl.adaptation.align.moments import MomentAlignment
from mixttt_pl.adaptation.align.window import clusters
from mixttt_pl.adaptation.augment import each, erase
from mixttt_pl.adaptation.draws import Draws
from mixttt_pl.adaptation.inputs import check_range
from mixttt_pl.adaptation.memory import step_bytes
from mixttt_pl.adaptation.model import PrivateModel
from mixttt_pl.adaptation.objectives.base import Mix, Objective, Views
from mixttt_pl.adaptation.stages.base import Predict, Stage
from mixttt_pl.adaptation.step import Step

if TYPE_CHECKING:
    from mixttt_pl.adaptation.static import Frozen

CHECK_EVERY = 4
MOST_BROKEN = 0.15


def learning_pays(model: PrivateModel) -> bool:
    return bool(model.adapted) and not (model.norms or model.scripted)


@dataclass
class SelfTraining(Objective):
    """Give a partly erased view the target that a stage supplies for its image.

    The view moves no pixel. A crop would shift the blocks of JPEG or pixelation against a transformer's patches, and
    so train it for another shift than the stream's.
    """

    batchable = False
    optional = True

    def views(self, images: Tensor, mix: Mix, rng: Draws) -> Views:
        return (mix(erase(images, rng)),)

    def loss(self, model: Any, *views: Tensor) -> Tensor:
        images, target, weight = views
        return -(weight * (target * model(images).log_softmax(1)).sum(1)).mean()


@dataclass
class SelfTeacher(Stage):
    """Makes targets of the stream's own predictions, and decides when to learn.

    It learns only where a model has neither BatchNorm nor GroupNorm: with those, aligning leaves little to gain, and
    steps under fixed statistics are unstable. It learns only on images of a cluster with a clear shift, and a new
    shift starts from the source weights. If learning overturns too many predictions that the aligned model is sure
    of, the weights return to the source's, and it stops until the shift changes.

    Args:
        temperature: Sharpens the targets.
        mixing: Mix each view with a source image, if there are any, at up to this weight. It tends to do harm.
        decay: The share of the way back to the source weights after each update.
    """

    temperature: float = 0.5
    mixing: float = 0.0
    decay: float = 0.01

    name = "teacher"
    uses_source = True
    outlives_weights = True
    in_place = False

    def __post_init__(self) -> None:
        check_range("teacher.temperature", self.temperature, 0.01)
        check_range("teacher.mixing", self.mixing, 0, 1)
        check_range("teacher.decay", self.decay, 0, 1)

    def predict(self, step: Step, images: Tensor, inner: Predict) -> Tensor:
        logits = inner(images)
        self.memory["logits"] = [*self.memory.get("logits", []), logits]
        return logits

    def batches(self, step: Step, batches: Iterable[Tensor]) -> Iterator[Tensor]:
        predicted = self.memory.pop("logits", [])
        if "changed" in step.notes:
            self.memory = {}
            return
        if self.memory.get("stopped") or not self.can_learn(step):
            return
        if not (weight := self._weights(step)).any():
            step.weights.lerp_(step.source_weights, 10 * self.decay)
            return
        if "groups" in step.notes or sum(map(len, predicted)) != len(step.images):  # The corrections are new.
            predicted = [step.predict()]
            self.memory.pop("logits")
        logits = torch.cat(predicted)
        self._check(step, logits)
        step.notes[self.name] = self._targets(step, logits), weight * logits.softmax(1).amax(1)
        for images in batches:
            if (pool := step.source.pool) is not None and self.mixing:
                rng = step.draws(self.name)
                partners = pool[rng.integers(len(pool), len(images))]
                images = images.lerp(partners, each(rng.uniform(len(images), high=self.mixing)).to(images.dtype))
            yield images

    def targets(self, step: Step, images: Tensor) -> Views:
        return step.notes[self.name]

    def after_update(self, step: Step) -> None:
        step.weights.lerp_(step.source_weights, self.decay)

    def wants_reset(self, step: Step) -> bool:
        return "harm" in step.notes or ("changed" in step.notes and not step.weights.equal(step.source_weights))

    def export(self, step: Step, frozen: "Frozen") -> None:
        """What it has taught is in the weights."""

    def can_learn(self, step: Step) -> bool:
        fits = step_bytes(step.model, step.images, len(step.images)) <= step.method.memory_limit * 2**30
        return fits and learning_pays(step.model) and step.model.reaches_weights(step.images)

    def _weights(self, step: Step) -> Tensor:
        """For each image, how clear its cluster's shift is."""
        moments, numbers = step.stage(MomentAlignment), clusters(step)[0]
        shifted = moments.shifted(step) if moments else step.images.new_zeros(0)
        return torch.cat([shifted, shifted.new_zeros(1)])[numbers]  # ALONE takes the last.

    def _targets(self, step: Step, logits: Tensor) -> Tensor:
        """Sharpened, after dividing by how much more often than in the source each class has been predicted."""
        moments, prior = step.stage(MomentAlignment), step.source.summary.prior
        assert moments is not None
        followed = max(one["followed"] for one in moments.memory["clusters"])
        usual = self.memory["usual"] = self.memory.get("usual", prior).lerp(logits.softmax(1).mean(0), 0.1)
        floor = 0.1 / len(prior)
        balanced = logits - (1 - followed) * ((usual + floor) / (prior + floor)).log()
        return (balanced / self.temperature).softmax(1)

    def _check(self, step: Step, logits: Tensor) -> None:
        self.memory["updates"] = self.memory.get("updates", 0) + 1
        if self.memory["updates"] % CHECK_EVERY == 0:
            confidence, aligned = step.logits(step.filtered, step.source_weights).softmax(1).max(1)
            sure = confidence > 0.8
            counts = [int(sure.sum()), int((sure & (aligned != logits.argmax(1))).sum())]
            total, broken = (0.8 * old + new for old, new in zip(self.memory.get("sure", [0, 0]), counts, strict=True))
            self.memory["sure"] = [total, broken]
            if broken > MOST_BROKEN * total + 3:
                self.memory["stopped"] = step.notes["harm"] = True
