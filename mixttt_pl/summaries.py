"""`mixttt_pl.summarise`, and the checks that tie a summary to its model."""

import hashlib
from dataclasses import asdict, replace
from itertools import chain
from pathlib import Path
from typing import Any

import torch
from torch import nn

from mixttt_pl.adaptation.model import PrivateModel
from mixttt_pl.adaptation.objectives.base import full_precision
from mixttt_pl.adaptation.pool import Pool
from mixttt_pl.adaptation.summary import FORMAT_VERSION, Summary, measure
from mixttt_pl.differences import differences
from mixttt_pl.files import check_version
from mixttt_pl.models.architecture import Architecture
from mixttt_pl.models.tensors import read_tensors
from mixttt_pl.sources import Given, source_images

IMAGES = 2048


@torch.inference_mode(False)
def summarise(model: nn.Module, source: Given, *, count: int = IMAGES, seed: int = 0) -> Summary:
    """The statistics that `align` and `auto` need of the training images. Its `save` writes one small file.

    Args:
        model: Maps N x C x H x W images in [0, 1] to logits.
        source: Unlabelled training images: a tensor, a Dataset, a DataLoader, or a folder for a model from `load`.
        count: The most images to use.
        seed: Chooses them.
    """
    private, images = PrivateModel(model), source_images(source, model, count, seed)
    if callable(images) and not isinstance(images, torch.utils.data.Dataset):
        raise ValueError("This model does not say what size it takes: give a Dataset or tensor in place of the folder.")
    with full_precision(private.source_weights):
        summary = measure(private, Pool(images, count, seed, private.source_weights))  # type: ignore[arg-type]
    architecture = getattr(model, "architecture", None)
    return replace(summary, identity=_identity(model), classes=getattr(architecture, "classes", None))


def read_summary(path: str | Path) -> Summary:
    path = Path(path).expanduser()
    content = read_tensors(path)
    if content.get("kind") != "summary":
        raise ValueError(f"{path} is not a summary: `mixttt summarise` writes one.")
    check_version(content, FORMAT_VERSION, path)
    try:
        return Summary.from_dict(content)
    except KeyError as error:
        raise ValueError(f"{path} is damaged: it lacks {error}.") from error


def summary_for(model: nn.Module, given: Summary | str | Path | None, has_images: bool) -> Summary | None:
    """The given summary, which must be this model's; or, without images, the model's own if it still fits."""
    if given is None:
        stored = None if has_images else getattr(model, "summary", None)
        summary = Summary.from_dict(stored) if isinstance(stored, dict) and stored.get("kind") == "summary" else None
        return summary if summary and not _mismatches(summary, model) else None
    summary = given if isinstance(given, Summary) else read_summary(given)
    if faults := _mismatches(summary, model):
        raise ValueError(
            f"The summary was made for another model ({'; '.join(faults[:4])}). Summarise the source again."
        )
    return summary


def _mismatches(summary: Summary, model: nn.Module) -> list[str]:
    """What only one side knows, such as a bare module's preprocessing, is not compared."""
    own = _identity(model)
    shared = own.keys() & summary.identity.keys()
    return differences({key: summary.identity[key] for key in shared}, {key: own[key] for key in shared})


def _identity(model: nn.Module) -> dict[str, Any]:
    """The weights go by their values in float32, so that wrapping, moving or widening the model changes nothing."""
    digest = hashlib.sha256()
    for value in chain(model.parameters(), model.buffers()):
        if value.is_floating_point():
            digest.update(value.detach().to("cpu", torch.float32).contiguous().numpy().tobytes())
    architecture = getattr(model, "architecture", None)
    if not isinstance(architecture, Architecture) or architecture.image_size is None:
        return {"weights": digest.hexdigest()}
    inputs = {"preprocessing": asdict(architecture.preprocessing), "bgr": architecture.bgr}
    return {"weights": digest.hexdigest(), "class_subset": architecture.subset, **inputs}
