"""Writes down what a stream has learnt, as the records that static models are made from."""

from dataclasses import dataclass, field
from typing import Any

from torch import Tensor
from torch.utils._pytree import tree_map_only

from mixttt_pl.adaptation.model import Setting, classify
from mixttt_pl.adaptation.norms import PRIOR_IMAGES, Affine, NormLayer, channel_moments
from mixttt_pl.adaptation.recent import FEWEST_IMAGES
from mixttt_pl.adaptation.stages.base import overrides
from mixttt_pl.adaptation.static import NOT_GATHERED, Records
from mixttt_pl.adaptation.step import Context, Step

MAIN_SHARE = 2 / 3


@dataclass
class Frozen:
    """What a static model is made of. Each stage's `export` may change it.

    Args:
        weights: The adapted weights as one vector.
        corrections: By layer name, the scale and shift for the input of a BatchNorm or GroupNorm.
        filter: The colour `axes`, `gain` and `offset` of a `Spectrum.filter`. With a `size`, the gain is for cells.
        logit_shift: Added to the logits.
        mirror: Whether to average with the mirror image.
        images: How many of the stream's images it stands for.
        rows: Where the stream has several shifts, which of the step's images are of this one.
    """

    weights: Tensor
    corrections: dict[str, Affine] = field(default_factory=dict)
    filter: dict[str, Any] | None = None
    logit_shift: Tensor | None = None
    mirror: bool = False
    images: int = 0
    rows: list[int] | None = None


def freeze(context: Context, recent: Tensor) -> Records:
    """`recent` are some of the stream's images, or none. Changes no state."""
    state, model, method = context.state, context.model, context.state.method
    by_batch = model.has_batch_norm and method.statistics in ("batch", "prior")
    exporting = [stage for stage in state.stages if overrides(stage, "export")]
    if method.protocol.unit == "image":
        return "This method treats each image on its own and keeps nothing, so there is nothing to export."
    if not (method.learns or by_batch or exporting):
        return "This method changes neither weights nor statistics, so there is nothing to export."
    if (by_batch or exporting) and not (state.count or len(recent)):
        return "The stream has seen no image yet, so there is nothing to export."
    if by_batch and len(recent) < min(FEWEST_IMAGES, state.count):
        return NOT_GATHERED
    step, found = Step(context, recent, [0] * len(recent)), [Frozen(state.episode.weights, images=state.count)]
    for stage in exporting:
        found = [one for frozen in found for one in stage.export(step, frozen) or [frozen]]
    hooks = ("filter_input", "correction", "predict")
    left_out = [s.name for s in state.stages if s not in exporting and any(overrides(s, hook) for hook in hooks)]
    records, total = [], sum(frozen.images for frozen in found)
    for number, frozen in enumerate(found, 1):
        if by_batch:
            frozen.corrections = _batch_statistics(context, frozen.weights, recent)
        learnt = method.learns and not frozen.weights.equal(model.source_weights)
        weights = (model.unflatten(frozen.weights) if learnt else {}) | state.episode.buffers
        about = {"name": str(number), "main": frozen.images >= MAIN_SHARE * total, "agreement": None}
        records.append(
            vars(frozen) | about | {"weights": weights, "logits_key": model.logits_key, "left_out": left_out}
        )
    return tree_map_only(Tensor, lambda value: value.to("cpu", copy=True), records)


def _batch_statistics(context: Context, weights: Tensor, images: Tensor) -> dict[str, Affine]:
    """What BatchNorm would use if the images came as one batch."""
    share, found = 1 if context.state.method.statistics == "batch" else 1 / (PRIOR_IMAGES + 1), {}

    def normalise(norm: NormLayer, values: Tensor) -> Affine | None:
        if norm.stores_statistics and norm.name not in found and values.numel() > values.shape[1]:
            pairs = zip((norm.layer.running_mean, norm.layer.running_var), channel_moments(values), strict=True)
            found[norm.name] = norm.normalising_by(*(stored.to(own.dtype).lerp(own, share) for stored, own in pairs))
        return found.get(norm.name)

    context.model.run(classify, images, setting=Setting(weights, correction=normalise))
    return found
