import numpy as np
import pytest
import timm
import torch
import torchvision
from helpers import pictures
from PIL import Image

from mixttt_pl.models.architecture import Architecture
from mixttt_pl.models.backbones.build import build, default_architecture
from mixttt_pl.models.backbones.libraries import library_model
from mixttt_pl.models.network import CHANNELS_LAST_CRASHES
from mixttt_pl.training.start import start_from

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


@pytest.mark.parametrize(
    ("name", "channels_last"), [("test_resnet", True), ("test_efficientnet_gn", False), ("mobileone_s0", False)]
)
def test_a_library_backbone_gets_channels_last_only_where_that_is_safe_and_fast(name, channels_last):
    network = build(Architecture(f"timm/{name}", image_size=32)).eval()
    images = pictures(2, size=32, dtype=torch.float32).contiguous()
    given = network.encoder.normalise(images)
    assert given.is_contiguous() != (channels_last and not CHANNELS_LAST_CRASHES)
    torch.testing.assert_close(network.encoder(images), network.encoder.backbone(given.contiguous()))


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


@pytest.mark.parametrize("name", ["resnetv2_18", "dla46x_c", "deit_tiny_distilled_patch16_224"])
def test_a_backbone_that_ends_in_a_convolution_or_two_heads_is_cut_without_changing_it(name):
    architecture = Architecture(f"timm/{name}", head="rotation", image_size=32, mean=[0] * 3, std=[1] * 3, classes=TEN)
    network, images = build(architecture).eval(), pictures(2, size=32, dtype=torch.float32)
    for parameter in network.classifier.parameters():
        parameter.data.normal_()
    whole = timm.create_model(name, num_classes=10, **({"img_size": 32} if "deit" in name else {})).eval()
    whole.load_state_dict(network.layout.renamed(network.state_dict()))
    torch.testing.assert_close(network(images), whole(images), atol=1e-4, rtol=1e-4)
    assert network.heads["rotation"](network.encoder(images)).shape == (2, 4)


def test_vit_h_14_is_rebuilt_at_the_size_of_its_pretrained_weights():
    architecture = default_architecture("torchvision/vit_h_14")
    with torch.device("meta"):
        model = library_model(architecture, pretrained=False)
    assert architecture.image_size == 518 and model.encoder.pos_embedding.shape[1] == 37 * 37 + 1


@pytest.mark.parametrize(
    "backbone", ["timm/resnet18.a1_in1k", "timm/convnext_tiny.fb_in22k_ft_in1k_384", "torchvision/resnet50"]
)
def test_a_backbone_gets_its_librarys_pixels(backbone):
    library, name = backbone.split("/")
    if library == "timm":
        transform = timm.data.create_transform(**timm.data.resolve_data_config(timm.get_pretrained_cfg(name).to_dict()))
    else:
        transform = torchvision.models.get_model_weights(name).DEFAULT.transforms()
    picture = Image.fromarray(np.random.default_rng(0).integers(0, 256, (301, 410, 3), np.uint8))
    architecture = default_architecture(backbone)
    ours = (architecture.preprocessing(picture) / 255 - architecture.mean) / architecture.std
    np.testing.assert_allclose(ours, transform(picture).permute(1, 2, 0), atol=1e-5)
