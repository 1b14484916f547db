"""Makes a model that no longer adapts from the record of a stream's shift."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from mixttt_pl.adaptation.copying import eager_copy, is_scripted
from mixttt_pl.adaptation.norms import apply_affine, folded, is_batch_norm
from mixttt_pl.adaptation.outputs import logits_of
from mixttt_pl.adaptation.spectrum import Spectrum, gain_at

Record = dict[str, Any]
"""The fields of a Frozen as tensors and plain values, with the `weights` by name. Also its `name`; whether it is the
stream's `main` shift; and its `agreement` with the stream's own predictions, as [agreeing, compared], if measured."""
Records = list[Record] | str | None
"""A record for each shift, or why there is nothing to export. None in a file that has neither."""
NOT_GATHERED = (
    "This state was saved without the stream's statistics, which a static model needs. Continue the stream with a few "
    "hundred images (--continue_from, or restore), and export that."
)
HOOKED = "hooked"
"""The attribute in which a model lists what its hooks do, since its state dict does not show that."""


def chosen(records: Records, name: str | int | None = None) -> Record:
    """The record of this name, or else that of the main shift."""
    if not isinstance(records, list):
        raise ValueError(records or NOT_GATHERED)
    for record in records:
        if record["main"] if name is None else record["name"] == str(name):
            return record
    fault = "There are several shifts, and one static model suits only one" if name is None else f"No shift is {name}"
    choices = "; ".join(f"{record['name']} ({record['images']} images, with {contents(record)})" for record in records)
    raise ValueError(f"{fault}. Choose with `mixttt export --shift`, or shift= in Python: {choices}.")


def contents(record: Record) -> str:
    parts = {
        "adapted weights": bool(record["weights"]),
        "corrected statistics": bool(record["corrections"]),
        "an input filter": record["filter"] is not None,
        "a shift of the logits": record["logit_shift"] is not None,
        "the average with the mirror image": record["mirror"],
    }
    return ", ".join(part for part, present in parts.items() if present) or "no correction"


def static_model(model: nn.Module, record: Record) -> nn.Module:
    """A copy of `model` as the record describes it. It maps N x C x H x W images in [0, 1] to N x classes logits."""
    copy = eager_copy(model)
    static = StaticModel(copy, record["logits_key"]).eval()
    add_hooks(static, fold(copy, record) | {"logits_key": None}, layers_of=copy)
    return static


def made_static(model: nn.Module, record: Record) -> nn.Module:
    """As `static_model`, but it changes `model` itself, which keeps its class, its keys and the form of its output."""
    if is_scripted(model):  # It takes no hooks.
        return static_model(model, record)
    add_hooks(model, fold(model, record))
    return model


def fold(model: nn.Module, record: Record) -> Record:
    """Gives `model` the adapted weights, and BatchNorm statistics that stand for corrections. Gives the rest."""
    weights, unfolded = dict(record["weights"]), {}
    for name, affine in record["corrections"].items():
        if is_batch_norm(layer := model.get_submodule(name)):
            on_device = (part.to(layer.running_mean.device) for part in affine)  # type: ignore[arg-type]
            weights |= {f"{name}.{key}": value for key, value in folded(layer, *on_device).items()}
        else:
            unfolded[name] = affine
    model.load_state_dict(weights, strict=False)
    return {key: record[key] for key in ("filter", "logit_shift", "mirror", "logits_key")} | {"corrections": unfolded}


def beyond_weights(rest: Record) -> list[str]:
    """What is in the rest that `fold` gives, and so in no state dict."""
    parts = {
        "the input filter": rest["filter"] is not None,
        "the statistics of the GroupNorm layers": bool(rest["corrections"]),
        "the shift of the logits": rest["logit_shift"] is not None,
        "averaging with the mirror image": rest["mirror"],
    }
    return [part for part, present in parts.items() if present]


def add_hooks(model: nn.Module, rest: Record, layers_of: nn.Module | None = None) -> None:
    """Makes `model` do the rest that `fold` gave."""
    if not beyond_weights(rest):
        return
    setattr(model, HOOKED, [*getattr(model, HOOKED, []), rest])
    if rest["filter"]:
        model.register_forward_pre_hook(_Filter(**rest["filter"]).before, prepend=True)
    for name, affine in rest["corrections"].items():
        (layers_of or model).get_submodule(name).register_forward_pre_hook(_Correction(*affine).before, prepend=True)
    if rest["mirror"] or rest["logit_shift"] is not None:
        model.register_forward_hook(_Output(rest["logits_key"], rest["logit_shift"], rest["mirror"]).after)


class StaticModel(nn.Module):
    """Gives a model its input in the type of its weights, and reads the logits from its output."""

    def __init__(self, model: nn.Module, logits_key: Any) -> None:
        super().__init__()
        self.model, self.logits_key = model, logits_key

    def forward(self, images: Tensor) -> Tensor:
        dtype = next((weight.dtype for weight in self.model.parameters() if weight.is_floating_point()), images.dtype)
        return logits_of(self.model(images.to(dtype, copy=True)), self.logits_key, images.shape[0])


class _Filter:
    def __init__(self, axes: Tensor, gain: Tensor, offset: Tensor, size: list[int] | None = None) -> None:
        self.gain, self.offset = gain_at(gain, size) if size else gain, offset
        self.spectrum = Spectrum(axes, *self.gain.shape[1:])

    def before(self, _: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        images = inputs[0]
        if images.shape[1:] != self.gain.shape:
            raise ValueError(f"The input filter is for {tuple(self.gain.shape)} images, not {tuple(images.shape[1:])}.")
        # A hook's tensors do not move with its model.
        spectrum, gain, offset = self.spectrum, self.gain.to(images.device), self.offset.to(images.device)
        if spectrum.axes.device != images.device:
            spectrum.to(images.device)
        filtered = spectrum.filter(spectrum(images.to(gain.dtype)), gain, offset)
        return filtered.to(images.dtype), *inputs[1:]


class _Correction:
    def __init__(self, scale: Tensor, shift: Tensor) -> None:
        self.scale, self.shift = scale, shift

    def before(self, _: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        return apply_affine(inputs[0], self.scale.to(inputs[0].device), self.shift.to(inputs[0].device)), *inputs[1:]


class _Output:
    def __init__(self, logits_key: Any, shift: Tensor | None, mirror: bool) -> None:
        self.logits_key, self.shift, self.mirror = logits_key, shift, mirror

    def after(self, model: nn.Module, inputs: tuple[Tensor, ...], output: Any) -> Tensor:
        outputs = [output, model.forward(inputs[0].flip(3))] if self.mirror else [output]
        logits = torch.stack([logits_of(one, self.logits_key, inputs[0].shape[0]) for one in outputs])
        logits = logits if self.shift is None else logits + self.shift.to(logits.device)
        return logits.log_softmax(2).logsumexp(0) - math.log(2) if self.mirror else logits[0]
