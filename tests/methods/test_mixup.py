from copy import deepcopy

import pytest
import torch
from helpers import pictures, pool, tiny
from torch.testing import assert_close
from torch.utils.data import TensorDataset

from mixttt_pl import Entropy, Loop, Method, Mixup, Rotation, adapt
from mixttt_pl.common.draws import Draws
from mixttt_pl.loop.objective import unmixed
from mixttt_pl.source.pool import Pool


def mixed_rows(mixup):
    """By step and row: the test image's weight and the partner, read from the pixels."""
    seen = []

    class Spy(Entropy):
        def views(self, images, mix, rng):
            seen.append(mix(images)[:, :2, 0, 0])
            return (images,)

    images, partners = torch.zeros(6, 3, 8, 8), torch.zeros(50, 3, 8, 8, dtype=torch.uint8)
    images[:, 0], partners[:, 1] = 1, torch.arange(50).view(-1, 1, 1)
    Loop(tiny(), Method(objective=Spy(), mixup=mixup, steps=20), source=partners)(images)
    weight, rest = torch.stack(seen).unbind(2)
    return weight, (255 * rest / (1 - weight)).round()


def test_the_range_is_the_test_images_weight_and_is_drawn_at_each_step():
    weight, partner = mixed_rows(Mixup((0.7, 0.9)))
    assert 0.7 <= weight.min() < 0.75 and 0.85 < weight.max() <= 0.9
    assert (weight == weight[:, :1]).all() and len(weight.unique()) == 20
    assert len(partner[:, 0].unique()) > 10 and len(partner[0].unique()) > 1


def test_a_ratio_for_each_row_and_fixed_partners():
    weight, partner = mixed_rows(Mixup((0.7, 0.9), ratio="row", partners="fixed"))
    assert len(weight.unique()) == weight.numel()
    assert (partner == partner[0]).all() and len(partner[0].unique()) > 1


def test_the_papers_first_order_expansion():
    model, task, source = tiny(), Rotation(), Pool(pool(1), 1, 0, pictures(1))
    test, turns = pictures(1).requires_grad_(), torch.zeros(1, dtype=torch.long)
    plain = task.loss(model, test, turns)
    slope = ((source[:] - test) * torch.autograd.grad(plain, test)[0]).sum()

    def remainder(share):
        rng = Draws([(0,)], test.device)
        mixed = Mixup((1 - share, 1 - share)).blend(test, source, rng, rng)
        return abs(task.loss(model, mixed, turns) - plain - share * slope).item()

    assert remainder(2**-12) < 0.01 * 2**-12 * abs(slope)
    assert remainder(2**-12) / remainder(2**-13) == pytest.approx(4, rel=0.01)


def test_rotation_mixes_before_it_turns():
    partner, rng = pictures(1, seed=3), Draws([(0,)], torch.device("cpu"))
    rows, turns = Rotation(8).views(pictures(1), lambda images: partner.expand_as(images), deepcopy(rng))
    assert all(torch.equal(row, partner[0].rot90(int(k), (1, 2))) for row, k in zip(rows, turns, strict=True))
    assert Rotation(8, balanced=True).views(pictures(1), unmixed, rng)[1].bincount().tolist() == [2] * 4


@pytest.mark.parametrize("source", [pool() / 255, TensorDataset(pool() / 255, torch.arange(12)), TensorDataset(pool())])
def test_each_kind_of_source_gives_one_result(source):
    expected = adapt(tiny(), "mixttt", source=pool(), steps=1)(pictures(2))
    assert_close(adapt(tiny(), "mixttt", source=source, steps=1)(pictures(2)), expected, rtol=0, atol=0)


def test_the_pool_has_the_asked_size_in_bytes():
    kept = Pool(pictures(12), 5, 0, pictures(1)).images
    assert (kept.shape, kept.dtype) == ((5, 3, 8, 8), torch.uint8)
