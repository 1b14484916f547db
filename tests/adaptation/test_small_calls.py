"""Batch statistics on calls of a few images."""

import pytest
import torch
from digit_streams import digit_images, error, shifted, streamed, trained
from helpers import pictures
from torch import nn
from torch.testing import assert_close

from mixttt_pl import adapt


@pytest.mark.parametrize("name", ["norm", "tent"])
@pytest.mark.parametrize("first", [1, 64])
def test_single_images_lose_nothing_on_clean_images_and_gain_on_a_shift(name, first):
    (images, labels), model = (part[:200] for part in digit_images(False)), trained("batch")
    for shift, most in (("none", error(model(images), labels) + 1.5), ("contrast", 35)):
        adapter, stream = adapt(model, name, source=digit_images(True)[0][:64]), shifted(images, shift)
        assert error(torch.cat([adapter(stream[:first]), streamed(adapter, stream[first:], 1)]), labels) <= most


def test_a_small_call_pools_its_statistics_with_the_earlier_ones():
    layer = nn.BatchNorm2d(3).double().eval()
    model, images = nn.Sequential(layer, nn.AdaptiveAvgPool2d(1), nn.Flatten()), pictures(26)
    adapter = adapt(model, "norm")
    adapter(images[:24])
    stored = torch.stack([layer.running_mean, layer.running_var])  # They count as 16 images.
    mean, square = ((16 * old + 26 * images.pow(power).mean((0, 2, 3))) / 42 for power, old in enumerate(stored, 1))
    assert_close(adapter(images[24:]), (images[24:].mean((2, 3)) - mean) / (square - mean**2 + layer.eps).sqrt())
    as_published = adapt(model, "norm", small_call=0)
    assert_close(as_published(images[24:]), nn.Sequential(nn.BatchNorm2d(3).double(), *model[1:])(images[24:]).detach())
