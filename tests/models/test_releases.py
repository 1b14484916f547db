"""Files in the releases' layouts, from networks that are put together as theirs are."""

import argparse
from collections import OrderedDict

import numpy as np
import pytest
import torch
from helpers import mixttt, pictures, refusal
from torch import nn
from torch.testing import assert_close

from mixttt_pl import load
from mixttt_pl.models.backbones.resnet import preactivation_resnet, resnet50

SLOW = pytest.mark.slow
IMAGES = pictures(2, size=16, dtype=torch.float32)


def ttt_file(norm, with_head, prefix=""):
    trunk, top, _ = preactivation_resnet(14, norm)
    net = nn.Sequential(OrderedDict([*trunk.named_children(), *top.named_children(), ("fc", nn.Linear(64, 10))])).eval()
    head = nn.Sequential(*preactivation_resnet(14, norm)[1], nn.Linear(64, 4)).eval()
    content = {"net": net.state_dict(prefix=prefix), "err_cls": np.float64(0.1), "optimizer": {}}
    return content | ({"head": head.state_dict(prefix=prefix)} if with_head else {}), net, nn.Sequential(trunk, head)


@pytest.mark.parametrize("norm", [nn.BatchNorm2d, lambda width: nn.GroupNorm(8, width)])
@pytest.mark.parametrize(("with_head", "prefix"), [(True, ""), (True, "module."), (False, "")])
def test_ttt(norm, with_head, prefix):
    content, net, rotation = ttt_file(norm, with_head, prefix)
    torch.save(content, "ckpt.pth", _use_new_zipfile_serialization=with_head)
    mixttt("import", "ckpt.pth", "--out", "ours.ckpt")
    network = load("ours.ckpt")
    assert_close(network(IMAGES), net(IMAGES * 2 - 1))
    assert list(network.heads) == ["rotation"] * with_head
    if with_head:
        assert_close(network.heads["rotation"](network.encoder(IMAGES)), rotation(IMAGES * 2 - 1))


@pytest.mark.parametrize(
    ("layout", "classes"),
    [("trained", 10), pytest.param("parallel and headless", 100, marks=SLOW), pytest.param("adapted", 10, marks=SLOW)],
)
def test_tttpp(layout, classes):
    trunk, top, _ = resnet50(nn.BatchNorm2d)
    encoder = nn.Sequential(OrderedDict([*trunk.named_children(), *top.named_children()])).eval()
    fc, head = nn.Linear(2048, classes), nn.Sequential(nn.Linear(2048, 2048), nn.ReLU(), nn.Linear(2048, 128))
    if layout == "adapted":
        content = {
            "net": encoder.state_dict(prefix="ext.") | fc.state_dict(prefix="head.fc."),
            "head": head.state_dict(),
        }
    else:
        model = encoder.state_dict(prefix="encoder." if layout == "trained" else "encoder.module.")
        model |= fc.state_dict(prefix="fc.") | (head.state_dict(prefix="head.") if layout == "trained" else {})
        content = {"model": model, "opt": argparse.Namespace(lr=1.0), "epoch": 500}
    torch.save(content, "ckpt.pth")
    mixttt("import", "ckpt.pth", "--out", "ours.ckpt")
    network = load("ours.ckpt")
    values = (
        [0.4914, 0.4822, 0.4465, 0.2023, 0.1994, 0.2010]
        if classes == 10
        else [0.5071, 0.4867, 0.4408, 0.2675, 0.2565, 0.2761]
    )
    mean, std = torch.tensor(values).view(2, 3, 1, 1)
    features = encoder((IMAGES - mean) / std)
    assert_close(network(IMAGES), fc(features), rtol=1e-3, atol=1e-3)
    assert ("projection" in network.heads) == ("headless" not in layout)
    if network.heads:
        assert_close(network.heads["projection"](features), head(features))


def test_names_the_keys_that_do_not_fit(capsys):
    content = ttt_file(nn.BatchNorm2d, True)[0]
    content["net"] |= {"extra.weight": torch.zeros(1), "conv1.weight": torch.zeros(1)}
    del content["head"]["5.bias"]
    torch.save(content, "ckpt.pth")
    message = refusal(capsys, "import", "ckpt.pth", "--out", "ours.ckpt")
    assert all(
        part in message for part in ("net.extra.weight is unexpected", "net.conv1.weight is (1,)", "fc.bias is missing")
    )


def test_keeps_an_existing_file_and_refuses_other_types(capsys, rotation):
    assert "exists already" in refusal(capsys, "import", "ckpt.pth", "--out", rotation)
    torch.save({"net": nn.Linear(1, 1)}, "ckpt.pth")
    assert "could run code" in refusal(capsys, "import", "ckpt.pth", "--out", "ours.ckpt")
