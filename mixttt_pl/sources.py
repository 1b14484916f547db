"""Turns whatever a caller gives as `source` into images for the Loop."""

from functools import partial
from os import PathLike
from pathlib import Path

from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset

from mixttt_pl.adaptation.source import Images, LazyImages
from mixttt_pl.data.given import folder_source, loader_source
from mixttt_pl.models.architecture import Architecture

Given = Tensor | Dataset | DataLoader | str | PathLike[str]


def source_images(source: Given, model: nn.Module, count: int, seed: int) -> Images | LazyImages:
    """A folder is read with the model's own preprocessing, or else at the size of the first test images."""
    if isinstance(source, DataLoader):
        return loader_source(source, count, seed)
    if not isinstance(source, str | PathLike):
        return source
    if not Path(source).expanduser().is_dir():
        raise ValueError(f"{source} is not a folder.")
    architecture = getattr(model, "architecture", None)
    if isinstance(architecture, Architecture) and architecture.image_size:
        return folder_source(source, architecture.preprocessing, count, seed)
    return partial(folder_source, source, count=count, seed=seed)
