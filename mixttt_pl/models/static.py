"""Makes a model that no longer adapts from the record of a stream's shift."""

import math
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from mixttt_pl.common.spectrum import Spectrum, gain_at
from mixttt_pl.common.tensors import full_precision, precise
from mixttt_pl.models.copying import device_of, dtype_of, eager_copy, is_scripted
from mixttt_pl.models.norms import Affine, apply_affine, folded, is_batch_norm
from mixttt_pl.tasks.classification import Classification
from mixttt_pl.tasks.outputs import ReadLogits, task_named


@dataclass(frozen=True)
class Record:
    """What a static model of one shift is made of, as `Frozen` describes it. Checkpoints store its fields.

    Args:
        name: The shift's.
        main: Whether it is the stream's main shift.
        weights: The adapted parameters and buffers, by name.
        logits_key: As in `ReadLogits`.
        left_out: The stages whose work it lacks.
        logit_shift: Added to a classifier's logits.
        mirror: Whether a classifier averages with the mirror image.
        agreement: With the stream's own predictions, as [agreeing, compared] images, if that was measured. For a
            task with several places an image, each image counts by the share of its places that agree.
    """

    name: str
    main: bool
    weights: dict[str, Tensor]
    corrections: dict[str, Affine]
    filter: dict[str, Any] | None
    images: int
    rows: list[int] | None
    logits_key: Any
    left_out: list[str]
    task: str
    logit_shift: Tensor | None = None
    mirror: bool = False
    agreement: list[float] | None = None

    @property
    def contents(self) -> str:
        parts = {
            "adapted weights": bool(self.weights),
            "corrected statistics": bool(self.corrections),
            "an input filter": self.filter is not None,
            "a shift of the logits": self.logit_shift is not None,
            "the average with the mirror image": self.mirror,
        }
        return ", ".join(part for part, present in parts.items() if present) or "no correction"


Records = list[Record] | str | None
"""A record for each shift, or why there is nothing to export. None in a file that has neither."""
Rest = dict[str, Any]
"""The fields of a Record that no state dict can hold."""
NOT_GATHERED = (
    "This state was saved without the stream's statistics, which a static model needs. Continue the stream with a few "
    "hundred images (--continue_from, or restore), and export that."
)
HOOKED = "mixttt_hooked"
"""The attribute in which a model lists each Rest that its hooks do, since its state dict does not show that."""


def stored_records(records: Records) -> Any:
    return [vars(record) for record in records] if isinstance(records, list) else records


def records_in(checkpoint: Mapping[str, Any]) -> Records:
    stored = checkpoint.get("export")
    return [Record(**plain) for plain in stored] if isinstance(stored, list) else stored


def chosen(records: Records, name: str | int | None = None) -> Record:
    """The record of this name, or else that of the main shift."""
    if not isinstance(records, list):
        raise ValueError(records or NOT_GATHERED)
    for record in records:
        if record.main if name is None else record.name == str(name):
            return record
    fault = "There are several shifts, and one static model suits only one" if name is None else f"No shift is {name}"
    choices = "; ".join(f"{record.name} ({record.images} images, with {record.contents})" for record in records)
    raise ValueError(f"{fault}. Choose with `mixttt export --shift`, or shift= in Python: {choices}.")


def static_model(model: nn.Module, record: Record) -> nn.Module:
    """A copy of `model` as the record describes it. It maps N x C x H x W images in [0, 1] to logits."""
    copy = eager_copy(model)
    static = StaticModel(copy, record.logits_key, record.task).eval()
    add_hooks(static, fold(copy, record) | {"logits_key": None}, layers_of=copy)
    return static


def made_static(model: nn.Module, record: Record) -> nn.Module:
    """As `static_model`, but it changes `model` itself, which keeps its class, its keys and the form of its output."""
    if is_scripted(model):  # It takes no hooks.
        return static_model(model, record)
    add_hooks(model, fold(model, record))
    return model


def fold(model: nn.Module, record: Record) -> Rest:
    """Gives `model` the adapted weights, and BatchNorm statistics that stand for corrections. Gives the rest."""
    weights, unfolded = dict(record.weights), {}
    for name, affine in record.corrections.items():
        if is_batch_norm(layer := model.get_submodule(name)):
            on_device = (part.to(layer.running_mean.device) for part in affine)  # type: ignore[arg-type]
            weights |= {f"{name}.{key}": value for key, value in folded(layer, *on_device).items()}
        else:
            unfolded[name] = affine
    model.load_state_dict(weights, strict=False)
    rest = {key: getattr(record, key) for key in ("filter", "logit_shift", "mirror", "logits_key")}
    return rest | {"corrections": unfolded}


def beyond_weights(rest: Rest) -> list[str]:
    parts = {
        "the input filter": rest["filter"] is not None,
        "the statistics of the GroupNorm layers": bool(rest["corrections"]),
        "the shift of the logits": rest["logit_shift"] is not None,
        "averaging with the mirror image": rest["mirror"],
    }
    return [part for part, present in parts.items() if present]


def add_hooks(model: nn.Module, rest: Rest, layers_of: nn.Module | None = None) -> None:
    """Makes `model` do the rest that `fold` gave."""
    if not beyond_weights(rest):
        return
    earlier, device = getattr(model, HOOKED, []), device_of(model)
    setattr(model, HOOKED, [*earlier, rest])

    def kept(owner: nn.Module, name: str, value: Tensor) -> str:
        """As a buffer that moves with the model, and is in no state dict."""
        owner.register_buffer(key := f"static{len(earlier)}_{name}", value.to(device), persistent=False)
        return key

    if found := rest["filter"]:
        gain = gain_at(found["gain"], found["size"]) if found.get("size") else found["gain"]
        spectrum = Spectrum.of(found["axes"], *gain.shape[1:])
        tensors = {name: getattr(spectrum, name) for name in ("axes", "rows", "columns")}
        keys = [kept(model, *named) for named in (tensors | {"gain": gain, "offset": found["offset"]}).items()]
        model.register_forward_pre_hook(partial(_filtered, keys), prepend=True)
    for name, (scale, shift) in rest["corrections"].items():
        layer = (layers_of or model).get_submodule(name)
        keys = [kept(layer, "scale", scale), kept(layer, "shift", shift)]
        layer.register_forward_pre_hook(partial(_corrected, keys), prepend=True)
    if rest["mirror"] or rest["logit_shift"] is not None:
        key = None if rest["logit_shift"] is None else kept(model, "logit_shift", rest["logit_shift"])
        model.register_forward_hook(partial(_shifted, ReadLogits(rest["logits_key"]), key, rest["mirror"]))


class StaticModel(nn.Module):
    """Gives a model its input in the type of its weights, and reads the logits from its output."""

    def __init__(self, model: nn.Module, logits_key: Any, task: str) -> None:
        super().__init__()
        self.model, self.read_logits, self.task = model, ReadLogits(logits_key), task_named(task)

    def forward(self, images: Tensor) -> Tensor:
        dtype = dtype_of(self.model, images.dtype)
        logits = precise(self.read_logits(self.model, (images,), self.model(images.to(dtype, copy=True))))
        return self.task.read(logits) if self.task.one_label else logits


def _filtered(keys: list[str], model: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    axes, rows, columns, gain, offset = (precise(getattr(model, key)) for key in keys)
    images, spectrum = inputs[0], Spectrum(axes, rows, columns)
    if images.shape[1:] != gain.shape:
        raise ValueError(f"The input filter is for {tuple(gain.shape)} images, not {tuple(images.shape[1:])}.")
    # In 16 bits, the gain would amplify the rounding of the transform.
    with full_precision(images) if torch.is_autocast_enabled(images.device.type) else nullcontext():
        filtered = spectrum.filter(spectrum(images.to(gain.dtype)), gain, offset)
    return filtered.to(images.dtype), *inputs[1:]


def _corrected(keys: list[str], layer: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    return apply_affine(inputs[0], *(getattr(layer, key) for key in keys)), *inputs[1:]


def _shifted(
    read: ReadLogits, key: str | None, mirror: bool, model: nn.Module, inputs: tuple[Tensor, ...], output: Any
) -> Tensor:
    """A classifier's logits with a shift added, and averaged with the mirror image's."""
    outputs = [output, model.forward(inputs[0].flip(3))] if mirror else [output]
    logits = torch.stack([Classification().read(precise(read(model, inputs, one))) for one in outputs])
    logits = logits if key is None else logits + getattr(model, key)
    return logits.log_softmax(2).logsumexp(0) - math.log(2) if mirror else logits[0]
