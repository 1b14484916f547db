"""Weights as other programs save them."""

import argparse
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import torchvision
from helpers import pictures
from lightning.fabric.utilities import AttributeDict
from safetensors.torch import save_file
from torch import nn
from torch.testing import assert_close

from mixttt_pl import load
from mixttt_pl.models import checkpoint
from mixttt_pl.models.load import open_model
from mixttt_pl.models.network import around
from mixttt_pl.models.options import ModelOptions

IMAGES = pictures(2, size=16, dtype=torch.float32)
RAW = {"image_size": 16, "mean": 0, "std": 1}


@pytest.fixture(scope="module")
def resnet():
    return timm.create_model("test_resnet", num_classes=7).eval()


def opened(content, module=None, folders=(), name="weights.pth", **options):
    (save_file if name.endswith("safetensors") else torch.save)(content, name)
    backbone = {} if module else {"backbone": "timm/test_resnet"}
    return open_model(name, ModelOptions(**backbone | RAW | options), module, lambda: list(folders))


@pytest.mark.parametrize(
    ("wrapper", "prefix", "name"),
    [
        ([], "", "w.safetensors"),
        ([], "_orig_mod.module.", "w.bin"),
        (["model"], "module.", "w.pt"),
        (["model_ema"], "", "w.pth"),
        (["state_dict"], "net._orig_mod.", "epoch=9.ckpt"),
    ],
)
def test_a_state_dict_in_the_usual_wrappers(resnet, wrapper, prefix, name):
    content = weights = resnet.state_dict(prefix=prefix)
    if wrapper:
        optimizer = {"state": {0: {"exp_avg": torch.ones(1)}}}
        rest = {
            "args": argparse.Namespace(out=Path("x")),
            "best": np.float32(1),
            "log": np.ones(2),
            "loss": torch.ones(()),
        }
        content = {wrapper[0]: weights, "optimizer": optimizer, **rest}
    model = opened(content, name=name)
    assert_close(model.network(IMAGES), resnet(IMAGES))
    assert model.classes == list("0123456") and model.network.layout.wrapper == wrapper
    assert_close(model.network.layout.renamed(model.network.state_dict()), dict(weights))


@pytest.mark.parametrize("nested", [True, False])
def test_two_sets_of_weights_ask_which(resnet, nested):
    other = timm.create_model("test_resnet", num_classes=7).eval()
    content = {"model": resnet.state_dict(), "ema": other.state_dict()}
    content = content if nested else resnet.state_dict(prefix="model.") | other.state_dict(prefix="ema.module.")
    with pytest.raises(ValueError, match=r"--model\.key model or --model\.key ema"):
        opened(content)
    assert_close(opened(content, key="ema").network(IMAGES), other(IMAGES))


def test_a_mismatch_names_the_keys(resnet):
    weights = resnet.state_dict() | {"extra.weight": torch.ones(1), "bn1.bias": torch.ones(1)}
    del weights["fc.bias"]
    with pytest.raises(ValueError, match=r"bn1.bias is \(1,\), not .*; fc.bias is missing; extra.weight is unexpected"):
        opened(weights)
    beside = resnet.state_dict(prefix="net.") | {"loss.weight": torch.ones(7)}
    with pytest.raises(ValueError, match=r"loss\.weight lie beside .* --model\.key net\."):
        opened(beside)
    assert list(opened(beside, key="net").network.layout.others) == ["loss.weight"]
    with pytest.raises(ValueError, match="NaN or infinite values"):
        opened(resnet.state_dict() | {"fc.bias": torch.full([7], torch.inf)})
    with pytest.raises(ValueError, match=r"--model\.backbone timm/NAME"):
        opened(resnet.state_dict(), backbone=None)


@pytest.mark.parametrize("zipped", [True, False])
def test_a_pickled_model_is_refused_with_the_line_that_saves_its_weights(zipped):
    torch.save(nn.Linear(1, 1), "whole.pth", _use_new_zipfile_serialization=zipped)
    with pytest.raises(ValueError, match=r"Linear, which could run code.*torch.save\(model.state_dict\(\)"):
        open_model("whole.pth", ModelOptions("resnet8"))


def test_grey_and_oblong_input_and_a_single_logit_come_from_the_weights():
    model = timm.create_model("test_resnet", num_classes=1, in_chans=1).eval()
    network = opened(model.state_dict(), folders=["no", "yes"], image_size=[16, 24], mean=None, std=None).network
    images = torch.rand(2, 1, 16, 24)
    assert_close(network(images), model((images - 0.5) / 0.5))
    assert network.architecture.preprocessing.shape == (1, 16, 24) and network.architecture.classes == ["no", "yes"]
    checkpoint.save(network, Path("ours.ckpt"))
    assert_close(load("ours.ckpt")(images), network(images))


def test_torchvision_and_built_in_backbones(contrastive):
    model = torchvision.models.shufflenet_v2_x0_5(num_classes=4).eval()
    assert_close(opened(model.state_dict(), backbone="torchvision/shufflenet_v2_x0_5").network(IMAGES), model(IMAGES))
    ours = load(contrastive)
    assert_close(opened(ours.state_dict(), backbone="resnet8", mean=None, std=None).network(IMAGES), ours(IMAGES))


def test_class_names(resnet, caplog):
    names = list("gfedcba")
    Path("names.txt").write_bytes("\r\n".join([*names, ""]).encode("utf-8-sig"))
    assert opened(resnet.state_dict(), folders=sorted(names), classes="names.txt").classes == names
    assert opened(resnet.state_dict(), folders=sorted(names)).classes == sorted(names)
    assert not caplog.text
    assert opened(resnet.state_dict(), folders="ab").classes == list("0123456")
    assert "7 outputs and --data.source has 2 class folders" in caplog.text and "embeddings" in caplog.text
    with pytest.raises(ValueError, match="names 2 classes, and timm/test_resnet has 7 outputs"):
        opened(resnet.state_dict(), classes=["a", "b"])


def test_a_subset_keeps_its_logits_also_when_saved(resnet):
    model = opened(resnet.state_dict(), folders="abcdefg")
    model.restrict([1, 4, 5])
    checkpoint.save(model.network, Path("ours.ckpt"))
    assert model.classes == ["b", "e", "f"]
    assert checkpoint.fingerprint(model.network) == checkpoint.fingerprint(opened(resnet.state_dict()).network)
    assert_close(load("ours.ckpt")(IMAGES), resnet(IMAGES)[:, [1, 4, 5]])


@pytest.mark.parametrize(
    "options", [{"backbone": "resnet14"}, {"image_size": 12}, {"mean": 0.4}, {"classes": ["red", "green", "blue"]}]
)
def test_flags_may_repeat_a_checkpoint_of_ours_but_not_contradict_it(rotation, options):
    assert open_model(str(rotation), ModelOptions("resnet8", image_size=[8, 8], mean=0.5)).record
    with pytest.raises(ValueError, match=f"--model.{next(iter(options))} is .* was made with"):
        open_model(str(rotation), ModelOptions(**options))


def test_a_users_class(mine):
    net = mine.Net(4, outputs=1).eval()
    spec = {"class_path": "my_nets.Net", "init_args": {"width": 4}, "outputs": 1}
    model = opened(net.state_dict(), spec, mean=None, std=None)
    assert_close(model.network(IMAGES)[:, 0], net(IMAGES))
    digest = model.digest()
    Path("my_layers.py").write_text("def activation(x):\n    return x.tanh()\n")
    assert model.digest() != digest
    with pytest.raises(ValueError, match=r"'width'.*--module\.NAME VALUE"):
        opened(net.state_dict(), "my_nets.Net")
    with pytest.raises(ValueError, match="cannot be imported"):
        opened(net.state_dict(), "my_nets.Nett")
    checkpoint.save(model.network, Path("ours.ckpt"))
    with pytest.raises(ValueError, match="Name that class with --module"):
        load("ours.ckpt")
    assert_close(open_model("ours.ckpt", ModelOptions(), "my_nets.Net").network(IMAGES)[:, 0], net(IMAGES))


def test_a_class_that_returns_its_features_too(mine):
    pair = mine.Pair(4).eval()
    network = opened(pair.state_dict(), {"class_path": "my_nets.Pair", "width": 4}).network
    assert_close(network(IMAGES[:1]), pair(IMAGES)[1][:1])


def test_a_lightning_module_gets_its_saved_arguments_and_imports_none(mine):
    lit = mine.Lit(5).eval()
    saved = {"width": 5, "lr": {"class_path": "no.such.Class"}, "_instantiator": "no.such.function"}
    content = {"state_dict": lit.state_dict(), "hparams_name": "kwargs", "hyper_parameters": AttributeDict(saved)}
    assert_close(opened(content, "my_nets.Lit").network(IMAGES), lit(IMAGES)["logits"])


def test_public_weights_that_give_embeddings_are_refused(monkeypatch):
    monkeypatch.setattr("mixttt_pl.models.load.build", lambda described, pretrained: around(nn.Identity(), described))
    assert len(load("timm/vit_base_patch32_clip_224.openai_ft_in1k").architecture.classes) == 1000
    with pytest.raises(ValueError, match="embeddings, not classes"):
        load("timm/vit_base_patch32_clip_224.openai")


@pytest.mark.parametrize(
    ("kind", "outputs", "task", "classes"),
    [
        ("Segmenter", 3, None, "012"),
        ("Segmenter", 1, None, "01"),
        ("Net", 3, "multilabel", "012"),
        ("Net", 1, "multilabel", "0"),
    ],
)
def test_other_tasks_are_kept_and_not_named_by_folders(mine, kind, outputs, task, classes):
    net, spec = (
        getattr(mine, kind)(4, outputs).eval(),
        {"class_path": f"my_nets.{kind}", "width": 4, "outputs": outputs},
    )
    model = opened(net.state_dict(), spec, folders="abc"[: len(classes)], task=task)
    assert (model.architecture.task, model.classes) == (task or "segmentation", list(classes))
    assert model.architecture.resize == ("fit" if task else "squash")
    checkpoint.save(model.network, Path("ours.ckpt"))
    again = open_model("ours.ckpt", ModelOptions(), spec)
    assert again.architecture == model.architecture
    assert_close(again.network(IMAGES).flatten(), net(IMAGES).flatten())


def test_a_task_must_suit_the_model(mine, resnet):
    weights, spec = mine.Segmenter(4).state_dict(), {"class_path": "my_nets.Segmenter", "width": 4}
    for options in ({"resize": "pad"}, {"resize": "fit"}, {"crop_share": 0.9}):
        with pytest.raises(ValueError, match="never cropped or padded"):
            opened(weights, spec, **options)
    with pytest.raises(ValueError, match="N x classes logits for multilabel"):
        opened(weights, spec, task="multilabel")
    with pytest.raises(ValueError, match="its task cannot be segmentation"):
        opened(resnet.state_dict(), task="segmentation")
    checkpoint.save(opened(resnet.state_dict(), task="multilabel").network, Path("ours.ckpt"))
    assert load("ours.ckpt").architecture.task == "multilabel"


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("lraspp_mobilenet_v3_large", {"num_classes": 1}),
        ("deeplabv3_mobilenet_v3_large", {"num_classes": 3, "aux_loss": True}),
    ],
)
def test_torchvisions_segmenters_by_name(name, settings):
    model = torchvision.models.get_model(name, weights_backbone=None, **settings).eval()
    network = opened(model.state_dict(), backbone=f"torchvision/{name}").network
    assert_close(network.layout.renamed(network.state_dict()), dict(model.state_dict()))
    checkpoint.save(network, Path("ours.ckpt"))
    network = load("ours.ckpt")
    assert network.architecture.task == "segmentation"
    assert_close(network(IMAGES), model(IMAGES)["out"], atol=0, rtol=1e-3)
