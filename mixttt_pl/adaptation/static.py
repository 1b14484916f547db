"""Turns what a stream has learnt into a model that no longer adapts."""

import math
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from mixttt_pl.adaptation.copying import eager_copy
from mixttt_pl.adaptation.model import Setting, classify
from mixttt_pl.adaptation.norms import (
    PRIOR_IMAGES,
    Affine,
    NormLayer,
    apply_affine,
    channel_moments,
    folded,
    is_batch_norm,
)
from mixttt_pl.adaptation.outputs import logits_of
from mixttt_pl.adaptation.spectrum import Spectrum
from mixttt_pl.adaptation.stages.base import overrides
from mixttt_pl.adaptation.step import Context, Step

Record = dict[str, Any] | str | None
"""What `freeze` gives: tensors and plain values, or why there is nothing to export. None in a file that has neither."""
NOT_GATHERED = (
    "This state was saved without the stream's statistics, which a static model needs. Continue the stream with a few "
    "hundred images (--continue_from, or restore), and export that."
)


@dataclass
class Frozen:
    """What a static model is made of. Each stage's `export` may change it.

    Args:
        weights: The adapted weights as one vector.
        corrections: By layer name, the scale and shift for the input of a BatchNorm or GroupNorm.
        filter: The colour `axes`, `gain` and `offset` of a `Spectrum.filter`.
        logit_shift: Added to the logits.
        mirror: Whether to average with the mirror image.
    """

    weights: Tensor
    corrections: dict[str, Affine] = field(default_factory=dict)
    filter: dict[str, Tensor] | None = None
    logit_shift: Tensor | None = None
    mirror: bool = False


def freeze(context: Context, recent: Tensor | None) -> Record:
    """`recent` are the stream's latest images. Changes no state."""
    state, model, method = context.state, context.model, context.state.method
    by_batch = model.has_batch_norm and method.statistics in ("batch", "prior")
    exporting = [stage for stage in state.stages if overrides(stage, "export")]
    if method.protocol.unit == "image":
        return "This method treats each image on its own and keeps nothing, so there is nothing to export."
    if not (method.learns or by_batch or exporting):
        return "This method changes neither weights nor statistics, so there is nothing to export."
    if recent is None and (by_batch or exporting):
        return NOT_GATHERED if state.count else "The stream has seen no image yet, so there is nothing to export."
    frozen = Frozen(state.episode.weights)
    if recent is not None:
        step = Step(context, recent, [0] * len(recent))
        for stage in exporting:
            stage.export(step, frozen)
        if by_batch:
            frozen.corrections = _batch_statistics(context, frozen.weights, recent)
    hooks = ("filter_input", "correction", "predict")
    left_out = [s.name for s in state.stages if s not in exporting and any(overrides(s, hook) for hook in hooks)]
    record = vars(frozen) | {"weights": model.unflatten(frozen.weights) | state.episode.buffers}
    record |= {"logits_key": model.logits_key, "left_out": left_out}
    return tree_map_only(Tensor, lambda value: value.to("cpu", copy=True), record)


def static_model(model: nn.Module, record: Record) -> nn.Module:
    """A copy of `model` as the record describes it. It maps N x C x H x W images in [0, 1] to N x classes logits."""
    record = _checked(record)
    copy = eager_copy(model)
    copy.load_state_dict(_weights(copy, record), strict=False)
    example = next(iter(copy.state_dict().values()))
    return StaticModel(copy, record).to(example.device).eval()


def static_weights(model: nn.Module, record: Record) -> tuple[dict[str, Tensor], list[str]]:
    """The static model's state dict under the keys of `model`, and what those keys cannot hold."""
    record = _checked(record)
    copy = eager_copy(model)
    copy.load_state_dict(_weights(copy, record), strict=False)
    lost = {
        "the input filter": record["filter"] is not None,
        "the statistics of the GroupNorm layers": bool(_unfolded(copy, record)),
        "the shift of the logits": record["logit_shift"] is not None,
        "averaging with the mirror image": record["mirror"],
    }
    return copy.state_dict(), [what for what, present in lost.items() if present]


class StaticModel(nn.Module):
    """The model between a fixed filter and a fixed shift of its logits."""

    logit_shift: Tensor | None

    def __init__(self, model: nn.Module, record: dict[str, Any]) -> None:
        super().__init__()
        self.model, self.logits_key, self.mirror = model, record["logits_key"], record["mirror"]
        self.filter = _Filter(**record["filter"]) if record["filter"] else None
        self.register_buffer("logit_shift", record["logit_shift"])
        self.corrections = nn.ModuleList()
        for name in _unfolded(model, record):
            self.corrections.append(correction := _Correction(*record["corrections"][name]))
            model.get_submodule(name).register_forward_pre_hook(correction.before_layer)

    def forward(self, images: Tensor) -> Tensor:
        images = self.filter(images) if self.filter else images
        if not self.mirror:
            return self._logits(images)
        plain, mirrored = (self._logits(view).log_softmax(1) for view in (images, images.flip(3)))
        return torch.stack([plain, mirrored]).logsumexp(0) - math.log(2)

    def _logits(self, images: Tensor) -> Tensor:
        dtype = next((weight.dtype for weight in self.model.parameters() if weight.is_floating_point()), images.dtype)
        logits = logits_of(self.model(images.to(dtype, copy=True)), self.logits_key, images.shape[0])
        return logits if self.logit_shift is None else logits + self.logit_shift


class _Filter(nn.Module):
    def __init__(self, axes: Tensor, gain: Tensor, offset: Tensor) -> None:
        super().__init__()
        self.spectrum = Spectrum(axes, *gain.shape[1:])
        self.gain, self.offset = nn.Buffer(gain), nn.Buffer(offset)

    def forward(self, images: Tensor) -> Tensor:
        return self.spectrum.filter(self.spectrum(images.to(self.gain.dtype)), self.gain, self.offset)


class _Correction(nn.Module):
    def __init__(self, scale: Tensor, shift: Tensor) -> None:
        super().__init__()
        self.scale, self.shift = nn.Buffer(scale), nn.Buffer(shift)

    def before_layer(self, _: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        return apply_affine(inputs[0], self.scale, self.shift), *inputs[1:]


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


def _checked(record: Record) -> dict[str, Any]:
    if not isinstance(record, dict):
        raise ValueError(record or NOT_GATHERED)
    return record


def _weights(model: nn.Module, record: dict[str, Any]) -> dict[str, Tensor]:
    """The adapted weights, and the BatchNorm statistics that stand for the corrections."""
    weights = dict(record["weights"])
    for name, affine in record["corrections"].items():
        if is_batch_norm(layer := model.get_submodule(name)):
            on_device = (part.to(layer.running_mean.device) for part in affine)  # type: ignore[arg-type]
            weights |= {f"{name}.{key}": value for key, value in folded(layer, *on_device).items()}
    return weights


def _unfolded(model: nn.Module, record: dict[str, Any]) -> list[str]:
    return [name for name in record["corrections"] if not is_batch_norm(model.get_submodule(name))]
