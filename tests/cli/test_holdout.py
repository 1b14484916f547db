"""`validate` and `tune` score only pictures that `fit` did not train on."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import coloured

from mixttt_pl.data.options import DataOptions, ShiftOptions
from mixttt_pl.data.training_images import SourceData
from mixttt_pl.evaluation.inputs import Inputs
from mixttt_pl.evaluation.request import Request
from mixttt_pl.methods.settings import read_method


def inputs(checkpoint, method="source", **options):
    data = ShiftOptions(source="train", **options)
    return Inputs(Request(ckpt_path=str(checkpoint), method=read_method(method), data=data), "validate")


def scored(checkpoint, **options):
    images = inputs(checkpoint, **options).shifts[0].images
    return [Path(images.path(row)) for row in range(len(images))]


@pytest.fixture(autouse=True)
def copy(train):
    shutil.copytree(train, "train")


def test_the_same_pictures_are_held_out_after_the_folder_changes(rotation):
    held = scored(rotation)
    assert len(held) == 4 and scored(rotation, holdout=2) == held[2:]
    coloured("blue", np.random.default_rng(9)).save("train/blue/added.png")
    next(path for path in Path("train/red").iterdir() if path not in held).unlink()
    held[0] = held[0].rename(held[0].with_name("renamed.png"))
    held.pop().unlink()
    assert scored(rotation) == held
    pooled, lazy = (inputs(rotation, name).source for name in ("mixttt", "auto"))
    assert len(pooled.images) == 38 and lazy.record == pooled.record and not torch.is_tensor(lazy.images)
    with pytest.raises(ValueError, match="held out 4 images, and was trained on the rest"):
        scored(rotation, holdout=5)
    for path in held:
        path.unlink()
    with pytest.raises(ValueError, match="None of the 4 images"):
        scored(rotation)


def test_a_checkpoint_with_only_counts_is_refused_once_they_differ(rotation):
    content = torch.load(rotation)
    del content["held_out"]
    torch.save(content | {"format_version": 1}, "released.ckpt")
    assert scored("released.ckpt") == scored(rotation)
    Path("train/red/0.png").unlink()
    with pytest.raises(ValueError, match="trained with 42 images, and there are 41 now"):
        scored("released.ckpt")


def test_a_picture_whose_copy_was_trained_on_does_not_count_as_held_out():
    data = SourceData(DataOptions(source="train"), 8, 0)
    shutil.copy(data.held_out.path(0), data.training.path(0))
    assert SourceData(DataOptions(source="train"), 8, 0).split["held_out"] == data.split["held_out"][1:]
