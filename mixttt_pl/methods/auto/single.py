"""`align_single`: corrects each image from its own spectrum and statistics, with no state and so with no trial."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from mixttt_pl.common.checks import bounded
from mixttt_pl.loop.stage import Predict, Stage
from mixttt_pl.loop.step import Step
from mixttt_pl.methods.auto import constants
from mixttt_pl.methods.auto.correction import towards
from mixttt_pl.models.norms import Affine, Correction, NormLayer, image_moments


@dataclass
class Single(Stage):
    """Moves an image's signature to within half a standard deviation of the source's, and its statistics a little.

    Args:
        strength: The exponent of the filter's gain.
        limit: The largest gain.
        moments: The share of the image's own statistics.
        gate: An image is corrected if the mean square of its whitened signature exceeds this; fully from twice this.
    """

    strength: float = bounded(0.85, low=0, high=2)
    limit: float = bounded(8.0, low=1)
    moments: float = bounded(0.15, low=0, high=1)
    gate: float = bounded(1.5, low=0)

    revision = 2
    uses_source = True
    batchable = True
    any_task = True

    def filter_input(self, step: Step, images: Tensor) -> Tensor:
        summary = step.source.summary
        if not summary.count:
            return images
        spectrum, pixels, coefficients = summary.spectrum, summary.pixels, summary.spectrum(images)
        signatures = summary.whitened(spectrum.signatures(coefficients))
        distances = signatures.square().mean(1, keepdim=True)
        shares = (distances / self.gate - 1).clamp(0, 1) if self.gate else torch.ones_like(distances)
        step.notes[self.name] = shares
        moved = (signatures.clamp(-0.5, 0.5) - signatures) * shares
        ratio = spectrum.spread(moved * pixels["deviations"] @ pixels["components"].T)
        gain = (self.strength * ratio / 2).clamp(max=math.log(self.limit)).exp()
        filtered = spectrum.filter(coefficients, gain, torch.zeros_like(pixels["colour"]))
        return torch.where(shares[..., None, None] > 0, filtered, images)

    def correction(self, step: Step) -> Correction:
        def correct(norm: NormLayer, values: Tensor) -> Affine | None:
            source, shares = step.source.summary.layers.get(norm.key), step.notes.get(self.name)
            if source is None or shares is None or len(values) != len(shares):
                return None
            return towards(source["mean"], image_moments(values.detach()), self.moments * shares)

        return correct

    def plan(self, step: Step) -> str:
        if not (step.source.has_images or step.source.has_summary):
            return "Given nothing of the source, it uses nothing. It needs source images or a summary."
        given = "source images" if step.source.has_images else "a summary of the source"
        statistics = ", the norm layers' statistics" if step.model.norms else ""
        return f"Given {given}, it uses: the input filter{statistics}."


@dataclass
class MirrorAverage(Stage):
    """The log of the mean probabilities for the image and its mirror image, where every class allows it.

    Args:
        agreement: Of each class, at least this share of five or more source images must keep it in the mirror.
    """

    agreement: float = bounded(constants.MIRROR_KEEPS, low=0, high=2)

    name = "mirror"
    uses_source = True
    batchable = True
    any_task = True

    def is_on(self, step: Step) -> bool:
        counts = step.source.summary.mirror_counts or [[0, 0]]
        return all(tried >= constants.FEWEST_MIRRORED and kept >= self.agreement * tried for kept, tried in counts)

    def predict(self, step: Step, images: Tensor, inner: Predict) -> Tensor:
        if not self.is_on(step):
            return inner(images)
        mirrored = step.task.unflipped(inner(images.flip(3)))
        return torch.logaddexp(inner(images).log_softmax(1), mirrored.log_softmax(1)) - math.log(2)
