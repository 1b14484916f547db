"""Each pipeline against the library that defines it."""

import math

import numpy as np
import pytest
import timm
from PIL import Image, ImageOps
from timm.data import create_transform
from torchvision.models import get_model_weights

from mixttt_pl.data.preprocessing import Preprocessing, crop_share
from mixttt_pl.models.architecture import Architecture
from mixttt_pl.models.backbones.build import default_architecture

RNG = np.random.default_rng(0)
PICTURES = [Image.fromarray(RNG.integers(0, 256, (h, w, 3), np.uint8)) for h, w in [(75, 100), (333, 250), (19, 31)]]


@pytest.mark.parametrize("size", [(32, 32), (24, 40)])
@pytest.mark.parametrize("share", [0.875, 0.95, 1.0, 1.15])
@pytest.mark.parametrize(("mode", "resize"), [("center", "shorter"), ("squash", "squash")])
def test_equals_timm(size, share, mode, resize):
    theirs = create_transform((3, *size), interpolation="bicubic", crop_pct=share, crop_mode=mode, normalize=False)
    for picture in PICTURES:
        np.testing.assert_array_equal(Preprocessing(*size, resize, share)(picture), theirs(picture).permute(1, 2, 0))


@pytest.mark.parametrize("name", ["resnet18", "resnet50", "swin_t", "efficientnet_b3"])
def test_equals_torchvision(name):
    theirs = get_model_weights(name)["DEFAULT"].transforms()
    theirs.mean, theirs.std = [0], [1]
    side, resized = theirs.crop_size[0], theirs.resize_size[0]
    ours = Preprocessing(side, side, "shorter", crop_share(side, resized), theirs.interpolation.value)
    for picture in PICTURES:
        np.testing.assert_array_equal(ours(picture), (theirs(picture) * 255).round().permute(1, 2, 0))


@pytest.mark.slow
def test_equals_transformers():
    transformers = pytest.importorskip("transformers")
    convnext = transformers.ConvNextImageProcessor(size={"shortest_edge": 224}, crop_pct=0.875, resample=3)
    for theirs, ours in [
        (convnext, Preprocessing(224, 224, "shorter", 0.875, library="transformers")),
        (transformers.ViTImageProcessor(), Preprocessing(224, 224, "squash", 1, "bilinear", library="transformers")),
    ]:
        for picture in PICTURES:
            expected = theirs(picture, do_rescale=False, do_normalize=False, return_tensors="pt")["pixel_values"][0]
            np.testing.assert_array_equal(ours(picture), expected.permute(1, 2, 0))


def test_a_bare_side_fits_the_picture_in_one_step():
    for picture in PICTURES:
        expected = ImageOps.fit(picture, (16, 16), Image.Resampling.BICUBIC)
        np.testing.assert_array_equal(Preprocessing.of(16)(picture), expected)


def test_a_picture_of_the_models_size_is_not_cropped_and_grey_has_one_channel():
    picture = PICTURES[0]
    np.testing.assert_array_equal(Preprocessing(75, 100, "shorter", 0.875)(picture), picture)
    np.testing.assert_array_equal(Preprocessing(75, 100, channels=1)(picture)[..., 0], picture.convert("L"))
    assert Preprocessing(8, 12, "squash", channels=1, library="transformers")(picture).shape == (8, 12, 1)


def test_the_share_of_two_sides_gives_the_larger_back():
    pairs = [(crop, resized) for crop in range(200, 400) for resized in range(crop, crop + 64)]
    assert all(math.floor(crop / crop_share(crop, resized)) == resized for crop, resized in pairs)


def test_refuses_a_strip_that_would_fill_the_memory():
    with pytest.raises(ValueError, match="over the limit"):
        Preprocessing(224, 224, "shorter")(Image.new("RGB", (50_000, 1)))


@pytest.mark.parametrize("size", [(32, 32), (24, 40)])
@pytest.mark.parametrize("share", [0.875, 1.0])
def test_padding_equals_timms_border(size, share):
    mean = [0.2, 0.5, 0.7]
    theirs = create_transform((3, *size), mean=mean, crop_pct=share, crop_mode="border", normalize=False)
    ours = Architecture(image_size=list(size), mean=mean, resize="pad", crop_share=share, interpolation="bilinear")
    for picture in PICTURES:
        np.testing.assert_array_equal(ours.preprocessing(picture), theirs(picture).permute(1, 2, 0))


def test_timms_border_models_are_padded():
    name = next(name for name in timm.list_pretrained() if timm.get_pretrained_cfg(name).crop_mode == "border")
    assert default_architecture(f"timm/{name}").resize == "pad"
