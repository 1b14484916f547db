"""`mixttt_pl.summarise`, and the checks that tie a summary to its model."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from mixttt_pl.common.tensors import full_precision
from mixttt_pl.common.text import differences
from mixttt_pl.models.architecture import recorded
from mixttt_pl.models.batch_hooks import with_batch_hooks
from mixttt_pl.models.copying import eager_copy
from mixttt_pl.models.private import PrivateModel, classify
from mixttt_pl.source.given import Given, indexed_images
from mixttt_pl.source.measuring import measure
from mixttt_pl.source.pool import Reader
from mixttt_pl.source.summary import Summary
from mixttt_pl.storage.migrations import migrated
from mixttt_pl.storage.old_summaries import check_usable, mismatches_by_weights
from mixttt_pl.storage.tensors import read_tensors

IMAGES = 2048
PROBE_CLASSES = 32
# Logits agree within this share of their variation between the probes, plus TF32's rounding of their size.
PROBE_TOLERANCE, ROUNDING = 0.01, 2e-3


@torch.inference_mode(False)
def summarise(
    model: nn.Module, source: Given, *, count: int = IMAGES, seed: int = 0, check: bool = True, task: str | None = None
) -> Summary:
    """The statistics that `align` and `auto` need of the training images. Its `save` writes one small file.

    Args:
        model: Maps N x C x H x W images in [0, 1] to logits.
        source: Training images: a tensor, a Dataset, a DataLoader, or a folder for a model from `load`.
        count: The most images to use.
        seed: Chooses them.
        check: First run the model on a sample of them, and refuse it if it does not fit.
        task: As for `adapt`.
    """
    model = with_batch_hooks(model)
    private, images = PrivateModel(model, task), indexed_images(source, model, count, seed, check, task)
    with full_precision(private.source_weights):
        summary = measure(private, Reader(images, count, seed, private.source_weights))
    identity = _described(model) | _behaviour(model, summary.shape, task)
    return replace(summary, identity=identity, classes=recorded(model, "classes"))


def read_summary(path: str | Path) -> Summary:
    path = Path(path).expanduser()
    content = read_tensors(path)
    if content.get("kind") != "summary":
        raise ValueError(f"{path} is not a summary: `mixttt summarise` writes one.")
    content = migrated(content, "summary", path)
    try:
        return Summary.from_dict(content)
    except (KeyError, TypeError) as error:
        raise ValueError(f"{path} is damaged: it lacks a part ({error}).") from error


def summary_for(
    model: nn.Module, given: Summary | str | Path | None, has_images: bool, task: str | None = None
) -> Summary | None:
    """The given summary, which must be this model's; or, without images, the model's own if it still fits."""
    if given is None:
        stored = None if has_images else getattr(model, "summary", None)
        summary = Summary.from_dict(stored) if isinstance(stored, dict) and stored.get("kind") == "summary" else None
        return summary if summary and not mismatches(summary, model, task) else None
    summary = given if isinstance(given, Summary) else read_summary(given)
    if faults := mismatches(summary, model, task):
        raise ValueError(
            f"The summary was made for another model ({'; '.join(faults[:4])}). Summarise the source again."
        )
    check_usable(summary.identity)
    return summary


def mismatches(summary: Summary, model: nn.Module, task: str | None = None) -> list[str]:
    """Why a summary is not this model's. What only one side knows, such as a bare module's resizing, is not compared.

    A model is known by what it computes, so that it does not matter how it is wrapped or where it normalises.
    """
    stored, own = summary.identity, _described(model)
    shared = own.keys() & stored.keys()
    faults = differences({key: stored[key] for key in shared}, {key: own[key] for key in shared})
    if faults or "probes" not in stored:
        return faults or mismatches_by_weights(stored, model)
    try:
        own = _behaviour(model, summary.shape, task)
    except (RuntimeError, AssertionError):
        return [f"this one cannot take its {tuple(summary.shape)} images"]
    if faults := differences(own | stored | {"probes": None}, stored | own | {"probes": None}):
        return faults
    before, now = torch.tensor(stored["probes"]), torch.tensor(own["probes"])
    tolerance = PROBE_TOLERANCE * before.std(0).mean() + ROUNDING * before.abs().mean()
    return [] if (now - before).abs().mean() <= tolerance else ["its logits differ: other weights or normalisation"]


def _described(model: nn.Module) -> dict[str, Any]:
    if recorded(model, "image_size") is None:
        return {}
    inputs = {"preprocessing": recorded(model, "preprocessing").describe(), "bgr": recorded(model, "bgr")}
    return {"class_subset": recorded(model, "subset"), **inputs}


@torch.inference_mode(False)
@torch.no_grad()
def _behaviour(model: nn.Module, shape: list[int], task: str | None) -> dict[str, Any]:
    """In float32: the logits of a few drawn images, and the norm layers that ran, which a summary knows by number."""
    private, ran = PrivateModel(eager_copy(model).float(), task), set()
    for norm in private.norms:
        norm.layer.register_forward_pre_hook(lambda *_, key=norm.key: ran.add(int(key)))
    with full_precision(private.source_weights), torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)  # For a model that keeps its dropout on.
        probes = _probes(*shape).float().to(private.device)
        private.inspect(probes)
        logits = torch.cat([private.task.thinned(private.run(classify, probe[None])) for probe in probes])
    centred = logits - logits.mean(1, keepdim=True)
    centred = (centred.mean((2, 3)) if private.task.spatial else centred.flatten(1))[:, :PROBE_CLASSES]
    task, outputs = private.task.name, private.classes
    return {"task": task, "outputs": outputs, "norm_layers": sorted(ran), "probes": centred.tolist()}


def _probes(channels: int, height: int, width: int) -> Tensor:
    """Four images of crossing waves, from dark and coarse to bright and fine."""
    rows, columns = torch.linspace(0, 1, height)[:, None], torch.linspace(0, 1, width)
    phase, number = torch.arange(channels)[:, None, None], torch.arange(1, 5)[:, None, None, None]
    waves = (5 * number * rows + 2 * phase).sin() * (3 * number**2 * columns + 4 * rows + phase).cos()
    return (0.2 * number + 0.4 * waves).clamp(0, 1)
