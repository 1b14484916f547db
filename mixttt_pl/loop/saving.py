"""What a stream leaves behind: the records that static models are made from, and what it may be continued with."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from mixttt_pl.common.tensors import evenly
from mixttt_pl.common.text import differences
from mixttt_pl.loop.parts import Described
from mixttt_pl.loop.recent import FEWEST_IMAGES
from mixttt_pl.loop.stage import Frozen, overrides
from mixttt_pl.loop.state import State
from mixttt_pl.loop.step import Step
from mixttt_pl.models import checkpoint
from mixttt_pl.models.norms import PRIOR_IMAGES, Affine, NormLayer, channel_moments
from mixttt_pl.models.private import Overrides, classify
from mixttt_pl.models.static import NOT_GATHERED, Record, Records, static_model
from mixttt_pl.source.given import Source
from mixttt_pl.storage.identity import code_digests
from mixttt_pl.tasks.outputs import task_named

MAIN_SHARE = 2 / 3
COMPARED_IMAGES, COMPARED_AT_ONCE, COMPARED_VALUES = 200, 8, 2**22


def freeze(state: State, recent: Tensor) -> Records:
    """`recent` are some of the stream's images, or none. Changes no state."""
    model, parts = state.model, state.parts
    by_batch = model.has_batch_norm and parts.statistics in ("batch", "prior")
    exporting = [stage for stage in state.stages if overrides(stage, "export")]
    if parts.schedule.unit == "image":
        return "This method treats each image on its own and keeps nothing, so there is nothing to export."
    if not (parts.learns or by_batch or exporting):
        return "This method changes neither weights nor statistics, so there is nothing to export."
    if (by_batch or exporting) and not (state.count or len(recent)):
        return "The stream has seen no image yet, so there is nothing to export."
    if by_batch and len(recent) < min(FEWEST_IMAGES, state.count):
        return NOT_GATHERED
    step, found = Step(state, recent, [0] * len(recent)), [Frozen(state.adapted.weights, images=state.count)]
    for stage in exporting:
        found = [one for frozen in found for one in stage.export(step, frozen) or [frozen]]
    hooks = ("filter_input", "correction", "predict")
    left_out = [s.name for s in state.stages if s not in exporting and any(overrides(s, hook) for hook in hooks)]
    shared = {"logits_key": model.logits_key, "left_out": left_out, "task": model.task.name}
    records, total = [], sum(frozen.images for frozen in found)
    for number, frozen in enumerate(found, 1):
        if by_batch:
            frozen.corrections = _batch_statistics(state, frozen.weights, recent)
        learnt = parts.learns and not frozen.weights.equal(model.source_weights)
        own = vars(frozen) | {"weights": (model.unflatten(frozen.weights) if learnt else {}) | state.adapted.buffers}
        own = tree_map_only(Tensor, lambda value: value.to("cpu", copy=True), own)
        records.append(Record(str(number), frozen.images >= MAIN_SHARE * total, **own, **shared))
    return records


def with_agreement(record: Record, model: nn.Module, images: Tensor, predictions: Tensor) -> Record:
    """With how often its static model gives some of the stream's images the classes that they got."""
    own = range(len(images)) if record.rows is None else record.rows
    if not (rows := [own[place] for place in evenly(len(own), COMPARED_IMAGES)]):
        return record
    static, task = static_model(model, record).to(images.device), task_named(record.task)
    size = max(1, min(COMPARED_AT_ONCE, COMPARED_VALUES // images[0].numel()))
    classes = torch.cat([task.predictions(task.read(static(part))).cpu() for part in images[rows].split(size)])
    agreeing = (classes == predictions[rows].cpu()).reshape(len(rows), -1).double().mean(1).sum().item()
    return replace(record, agreement=[round(agreeing, 2), len(rows)])


def _batch_statistics(state: State, weights: Tensor, images: Tensor) -> dict[str, Affine]:
    """What BatchNorm would use if the images came as one batch."""
    share, found = 1 if state.parts.statistics == "batch" else 1 / (PRIOR_IMAGES + 1), {}

    def normalise(norm: NormLayer, values: Tensor) -> Affine | None:
        if norm.stores_statistics and norm.name not in found and values.numel() > values.shape[1]:
            pairs = zip((norm.layer.running_mean, norm.layer.running_var), channel_moments(values), strict=True)
            found[norm.name] = norm.normalising_by(*(stored.to(own.dtype).lerp(own, share) for stored, own in pairs))
        return found.get(norm.name)

    state.model.run(classify, images, overrides=Overrides(weights, correction=normalise))
    return found


class Origin:
    """The model, method and source that a saved stream rests on. Static models are made from that model."""

    def __init__(self, model: nn.Module, method: Described, source: Source) -> None:
        self._model, self._method, self._source = model, method, source
        self._weights = checkpoint.fingerprint(model)

    @property
    def model(self) -> nn.Module:
        if checkpoint.fingerprint(self._model) != self._weights:
            raise ValueError("The model has changed since `adapt` copied it, so the adapted weights no longer fit it.")
        return self._model

    def describe(self) -> dict[str, Any]:
        """The source is left out while it is a folder of unknown image size."""
        parts, source = self._method.parts, self._source
        origin = {"weights": self._weights, "method": self._method.describe(), "code": code_digests(parts.members)}
        if not parts.uses_source or (source.has_images and source.reader is None):
            return origin
        given = source.reader or source.given_summary
        return origin | {"source_images": given.digest() if given else None}

    def check_same(self, stored: dict[str, Any], path: Path) -> None:
        """On what both record. What small calls do may change in mid-stream, since the state is the same."""
        stored, own = (side | {"method": side["method"] | {"small_call": None}} for side in (stored, self.describe()))
        shared = stored.keys() & own.keys()
        if changes := differences({key: stored[key] for key in shared}, {key: own[key] for key in shared}):
            raise ValueError(f"{path} comes from another source model or method ({'; '.join(changes[:6])}).")
