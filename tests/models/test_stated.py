"""What a weights file says about itself is believed."""

import json
from argparse import Namespace
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from helpers import mixttt, pictures, refusal
from safetensors.torch import save_file
from torch.testing import assert_close

from mixttt_pl import load
from mixttt_pl.models import checkpoint
from mixttt_pl.models.load import open_model
from mixttt_pl.models.options import ModelOptions

IMAGES = pictures(2, size=16, dtype=torch.float32)
NAMES = ["red", "blue", "green"]
NUMBERS = {"blue": 1, "green": 2, "red": 0}
TIMM_ARGS = {"model": "test_resnet", "gp": None, "mean": None, "std": None, "img_size": None, "interpolation": ""}


@pytest.fixture(scope="module")
def weights():
    return timm.create_model("test_resnet", num_classes=3).state_dict()


def opened(weights, beside, folders=(), **options):
    torch.save({"state_dict": weights, **beside}, "w.pth")
    return open_model("w.pth", ModelOptions(**{"backbone": "timm/test_resnet"} | options), None, lambda: list(folders))


@pytest.mark.parametrize(
    "beside",
    [
        {"class_to_idx": NUMBERS},
        {"classes": NAMES},
        {"classes": sorted(NAMES), "class_to_idx": NUMBERS},
        {"class_names": np.array(NAMES), "classes": 3},
        {"idx_to_class": {2: "green", 0: "red", 1: "blue"}},
        {"config": {"id2label": {"0": "red", "1": "blue", "2": "green"}}},
        {"meta": {"CLASSES": tuple(NAMES)}},
        {"hyper_parameters": {"class_names": NAMES}},
    ],
)
def test_its_class_names_outweigh_the_sorted_folders(weights, beside):
    assert opened(weights, beside, sorted(NAMES)).classes == NAMES


def test_class_names_that_do_not_fit_are_refused_and_a_flag_replaces_them(weights):
    with pytest.raises(ValueError, match="names 2 classes, and its weights have 3"):
        opened(weights, {"classes": NAMES[:2]})
    gap = {"class_to_idx": {"a": 1, "b": 2, "c": 3}}
    with pytest.raises(ValueError, match="from 0 without a gap"):
        opened(weights, gap)
    assert opened(weights, gap, classes=NAMES).classes == NAMES


def test_timms_arguments_give_its_model_and_its_input():
    model = timm.create_model("test_resnet", num_classes=3, global_pool="max", act_layer="gelu").eval()
    args = {"gp": "max", "mean": [0.1], "std": [0.2, 0.3, 0.4], "img_size": 16, "crop_pct": 1.0}
    args |= {"model_kwargs": {"act_layer": "gelu"}}
    found = opened(model.state_dict(), {"args": Namespace(**TIMM_ARGS | args)}, ["Size5", "size10", "size2"])
    checkpoint.save(found.network, Path("ours.ckpt"))
    assert_close(load("ours.ckpt")(IMAGES), model((IMAGES - 0.1) / torch.tensor([0.2, 0.3, 0.4]).view(3, 1, 1)))
    assert (found.architecture.image_size, found.architecture.crop_share) == (16, 1)
    assert found.classes == ["size2", "Size5", "size10"]
    unnamed = open_model("w.pth", ModelOptions(image_size=24))
    assert (unnamed.name, unnamed.architecture.image_size) == ("timm/test_resnet", 24)


def test_timms_arguments_cannot_name_another_file(weights):
    args = Namespace(**TIMM_ARGS, model_kwargs={"checkpoint_path": "other"})
    with pytest.raises(ValueError, match="checkpoint_path is not taken from a file"):
        opened(weights, {"args": args})


@pytest.mark.parametrize(
    "beside",
    [
        {"mean": torch.full((3, 1, 1), 0.2), "std": (0.4, 0.4, 0.4), "image_size": 16},
        {"config": {"mean": 0.2, "std": 0.4, "input_size": (3, 16, 16)}},
        {"meta": {"mean": [51] * 3, "std": [102] * 3, "img_size": [16, 16]}},
    ],
)
def test_other_scripts_preprocessing(weights, beside):
    found = opened(weights, beside).architecture
    assert (found.image_size, found.mean + found.std) == (16, pytest.approx([0.2] * 3 + [0.4] * 3))


def test_scores_and_feature_counts_are_no_preprocessing(weights):
    beside = {"mean": 0.93, "std": 0.01, "input_size": 512, "classes": 3}
    assert opened(weights, beside).architecture == opened(weights, {}).architecture


def test_a_users_class_gets_no_mean_from_its_own_init_arguments(mine):
    saved = {"width": 4, "mean": [0.2] * 3, "std": [0.4] * 3, "class_names": NAMES}
    torch.save({"state_dict": mine.Net(4).state_dict(), "hyper_parameters": saved}, "w.ckpt")
    found = open_model("w.ckpt", ModelOptions(image_size=8), "my_nets.Net")
    assert (found.architecture.mean, found.classes) == ([0, 0, 0], NAMES)


def test_safetensors_with_metadata_or_timms_config(weights):
    save_file(weights, "model.safetensors", {"format": "pt", "classes": json.dumps(NAMES)})
    config = {"input_size": [3, 16, 16], "mean": [0.2] * 3, "std": [0.4] * 3, "crop_mode": "squash"}
    Path("config.json").write_text(json.dumps({"architecture": "test_resnet", "pretrained_cfg": config}))
    found = open_model("model.safetensors", ModelOptions("timm/test_resnet")).architecture
    assert (found.classes, found.image_size, found.mean, found.resize) == (NAMES, 16, [0.2] * 3, "squash")


def test_a_bgr_model(weights):
    rgb, bgr = (opened(weights, {}, image_size=16, mean=[0.1, 0.2, 0.3], bgr=flag).network for flag in (False, True))
    assert_close(bgr(IMAGES), rgb(IMAGES.flip(1)))


def test_a_head_is_added_to_weights_whose_classes_are_in_another_order(weights, train, capsys):
    flags = ["fit", "--init_from=w.pth", "--model.backbone=timm/test_resnet", "--model.head=rotation"]
    flags += ["--recipe.freeze_encoder=true", "--recipe.class_weight=0", "--data.images", train]
    flags += ["--trainer.max_steps=1", "--trainer.accelerator=cpu", "--trainer.logger=false"]
    before = opened(weights, {"classes": NAMES, "img_size": 16}).network
    mixttt(*flags, "--out=fit")
    assert_close(load("fit/model.ckpt")(IMAGES), before(IMAGES)[:, [1, 2, 0]])
    opened(weights, {"classes": ["a", "b", "c"], "img_size": 16})
    assert "would leave untrained" in refusal(capsys, *flags, "--out=other")
