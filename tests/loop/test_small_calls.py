"""Batch statistics on calls of a few images."""

import pytest
import torch
from digit_streams import error, streamed
from helpers import pictures
from torch import nn
from torch.testing import assert_close

from mixttt_pl import adapt


@pytest.mark.parametrize("name", ["norm", "tent", "sar", "roid"])
@pytest.mark.parametrize("first", [1, 48])
@pytest.mark.parametrize("tint", [0, 0.4])
def test_single_images_keep_their_class_and_lose_a_tint(name, first, tint):
    """The class is the brightest channel, which an image's own statistics would erase."""
    labels = torch.arange(150) % 3
    images = 0.2 * pictures(150) + 0.3 * torch.eye(3)[labels][..., None, None]
    model = nn.Sequential(nn.BatchNorm2d(3, momentum=1), nn.AdaptiveAvgPool2d(1), nn.Flatten()).double()
    model(images)
    images[:, 0] += tint
    adapter = adapt(model.eval(), name)
    logits = torch.cat([adapter(images[:first]), streamed(adapter, images[first:], 1)])
    assert error(logits, labels) <= (5 if tint else 0) and error(model(images), labels) > 100 * tint - 1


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
