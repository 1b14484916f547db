import pytest
import torch
from helpers import pictures

from mixttt_pl.models.architecture import Architecture
from mixttt_pl.models.build import build
from mixttt_pl.models.transfer import start_from

TEN = list("0123456789")


def count(module):
    return sum(parameter.numel() for parameter in module.parameters())


def test_resnet26_has_the_ttt_releases_sizes():
    network = build(Architecture("resnet26", "group", "rotation", classes=TEN))
    assert [count(part) for part in (network.encoder, network.classifier, network.heads)] == [88_720, 278_218, 277_828]


def test_resnet50_has_the_tttpp_releases_sizes():
    network = build(Architecture("resnet50", "batch", "projection", classes=TEN))
    assert [count(network.encoder), count(network.heads)] == [23_500_352, 4_458_624]


@pytest.mark.parametrize("backbone", ["torchvision/shufflenet_v2_x0_5", "timm/test_vit.r160_in1k"])
def test_a_library_backbone_brings_its_normalisation_and_classes(backbone):
    network = build(Architecture(backbone, head="rotation", image_size=32)).eval()
    images = pictures(2, size=32, dtype=torch.float32)
    assert network(images).shape == (2, 1000)
    assert network.heads["rotation"](network.encoder(images)).shape == (2, 4)
    assert network.architecture.classes[0] == "n01440764 tench, Tinca tinca"
    assert network.architecture.mean[0] == (0.485 if "torchvision" in backbone else 0.5)


@pytest.mark.parametrize(("norm", "side"), [("group", 8), ("group", 7), ("batch", 8)])
def test_a_narrowing_shortcut_is_average_pooling_with_zero_channels_after(norm, side):
    block = build(Architecture("resnet8", norm, classes=TEN)).encoder.layer2[0]
    block.conv2.weight.data.zero_()
    x = torch.rand(2, 16, side, side)
    pooled = torch.nn.functional.avg_pool2d(x, 2, ceil_mode=True)
    torch.testing.assert_close(block(x), torch.cat([pooled, 0 * pooled], 1))


def test_starting_from_a_network_that_is_cut_elsewhere_keeps_its_predictions():
    donor, network = (build(Architecture("resnet8", "batch", head, classes=TEN)).eval() for head in (None, "rotation"))
    start_from(network, donor)
    images = pictures(2, dtype=torch.float32)
    assert torch.equal(network(images), donor(images))
