import pytest
import torch
import torch.nn.functional as F
from helpers import pictures
from torch.testing import assert_close
from torchvision.transforms.v2.functional import adjust_hue, pil_to_tensor, to_pil_image

from mixttt_pl.common import augment
from mixttt_pl.common.draws import Draws
from mixttt_pl.methods.memo import OPERATIONS, operate, operate_on_device


def draws():
    return Draws([(0,)], torch.device("cpu"))


@pytest.mark.parametrize(("flip", "count"), [(True, 18), (False, 9)])
def test_crop_gives_every_padded_window_and_nothing_else(flip, count):
    image = pictures(1)
    windows = [F.pad(image[0], [1] * 4)[:, r : r + 8, c : c + 8] for r in range(3) for c in range(3)]
    windows += [window.flip(2) for window in windows] if flip else []
    found = augment.crop(image.expand(400, -1, -1, -1), draws(), flip).unique(dim=0)
    assert len(found) == count
    assert torch.equal(found, torch.stack(windows).unique(dim=0))


def test_erasing_fills_a_quarter_with_the_mean_colour_and_moves_no_pixel():
    images = torch.rand(200, 3, 14, 21, generator=torch.Generator().manual_seed(0))
    views = augment.erase(images, draws())
    erased = (views != images).any(1, keepdim=True)
    assert 0.23 < erased.float().mean() < 0.27
    assert torch.equal(views, torch.where(erased, images.mean((2, 3), keepdim=True), images))


def test_hue_is_torchvisions():
    images, turns = pictures(3, dtype=torch.float32), torch.tensor([-0.1, 0.03, 0.1])
    expected = torch.stack([adjust_hue(image, turn.item()) for image, turn in zip(images, turns, strict=True)])
    assert_close(augment.shift_hue(images, turns), expected, rtol=0, atol=1e-5)


def test_resized_crops_span_a_fifth_to_all_of_the_area():
    ramp = torch.linspace(0, 1, 64).expand(64, 64)
    views = augment.resized_crop(torch.stack([ramp, ramp.T, ramp]).expand(500, -1, -1, -1), draws())
    width, height = (views[:, channel].amax((1, 2)) - views[:, channel].amin((1, 2)) for channel in (0, 1))
    assert 0.19 < (width * height).min() < 0.22 and (width * height).max() > 0.9
    assert (width / height).min() > 0.73 and (width / height).max() < 1.36


def test_simclr_makes_a_fifth_grey_and_stays_in_range():
    views = augment.simclr(pictures(1000), draws())
    assert (views[:, 0] == views[:, 1]).flatten(1).all(1).double().mean() == pytest.approx(0.2, abs=0.04)
    assert views.min() >= 0 and views.max() <= 1


@pytest.mark.parametrize("name", OPERATIONS)
@pytest.mark.parametrize("level", [0.1, -0.07])
def test_augmix_on_the_device_is_pillows(name, level):
    coarse = torch.rand(1, 3, 5, 6, generator=torch.Generator().manual_seed(0))
    pixels = (40 + 215 * torch.nn.functional.interpolate(coarse, (40, 48), mode="bilinear")).round()
    expected = pil_to_tensor(operate(to_pil_image(pixels[0].byte()), name, level))
    found = operate_on_device(pixels, torch.tensor([OPERATIONS.index(name)]), torch.tensor([level]))[0]
    assert (found - expected)[:, 4:-4, 4:-4].abs().max() <= 1 < (pixels[0] - expected).abs().max()
