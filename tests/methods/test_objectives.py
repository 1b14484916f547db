"""Each loss against a formula written out apart from it."""

import math
from copy import deepcopy

import numpy as np
import pytest
import torch
from helpers import pictures, pool, tiny
from torch import nn
from torch.testing import assert_close

from mixttt_pl import AlignedContrastive, Contrastive, MarginalEntropy, Spectral, adapt
from mixttt_pl.common.draws import Draws
from mixttt_pl.loop.objective import unmixed
from mixttt_pl.methods import tttpp as alignment
from mixttt_pl.methods.tent import entropy
from mixttt_pl.source.pool import Pool


def draws():
    return Draws([(0,)], torch.device("cpu"))


def prepared(objective, model, source):
    objective.memory = {}
    objective.prepare(model, Pool(source, 1000, 0, pictures(1)))
    return objective


def test_entropy_by_hand():
    logits = torch.tensor([[0.25, 0.25, 0.5], [1 / 3] * 3]).log()
    assert entropy(logits).tolist() == pytest.approx([1.5 * math.log(2), math.log(3)])


def test_contrastive_by_hand():
    projections = torch.tensor([[3.0, 0], [0, 1], [1, 0], [0, 2]])
    assert Contrastive().agreement(projections).item() == pytest.approx(0.5 / 0.07 * math.log(1 + 2 * math.exp(-2)))


def test_contrastive_is_float32_under_autocast():
    projections = pictures(8, dtype=torch.float32).flatten(1)
    with torch.autocast("cpu", torch.bfloat16):
        loss = Contrastive().agreement(projections)
    assert torch.equal(loss, Contrastive().agreement(projections))


def test_only_the_second_contrastive_view_is_mixed():
    first, second = Contrastive().views(pictures(3), torch.zeros_like, draws())
    assert first.any() and not second.any()


def test_alignment_against_numpy():
    source, test = np.random.default_rng(0).normal(size=(14, 3)), np.random.default_rng(1).normal(1, 2, (6, 3))

    def gaps(a, b):
        return np.array([np.sum((np.cov(a.T) - np.cov(b.T)) ** 2) / 36, np.sum((a.mean(0) - b.mean(0)) ** 2) / 3])

    noise = (gaps(source[:4], source[4:8]) + gaps(source[:4], source[8:12])) / 2
    expected = (gaps(source[4:12], test) / noise) @ [1, 0.5]
    found = alignment.misalignment(alignment.reference(torch.tensor(source), 4), torch.tensor(test))
    assert found.item() == pytest.approx(expected)


def test_the_queue_joins_once_full_and_counts_the_live_batch_twice():
    objective = AlignedContrastive()
    objective.memory = {"sizes": {"queue": 6}}
    seen = [objective._queued(0, torch.full((2, 1), float(step)))[::2, 0].tolist() for step in range(4)]
    assert seen == [[0], [1], [2, 1, 2], [3, 2, 3]]


def test_tttpp_moves_statistics_then_weights_then_aligns():
    def after(epochs, **settings):
        adapter = adapt(tiny("batch"), "tttpp", source=pool(), epochs=epochs, **settings)
        adapter(pictures(6))
        return adapter.adapted_weights()

    source, unaligned = tiny("batch").state_dict(), {"feature_scale": 0, "projection_scale": 0}
    assert torch.equal(after(2)["encoder.0.weight"], source["encoder.0.weight"])
    assert not torch.equal(after(2)["encoder.1.running_mean"], source["encoder.1.running_mean"])
    assert not torch.equal(after(3)["encoder.0.weight"], source["encoder.0.weight"])
    assert torch.equal(after(3)["encoder.0.weight"], after(3, **unaligned)["encoder.0.weight"])
    assert not torch.equal(after(4)["encoder.0.weight"], after(4, **unaligned)["encoder.0.weight"])
    assert all(name.startswith("encoder.") for name in after(4))


def test_one_alignment_pass_moves_the_statistics_as_two_would():
    once, twice = tiny("batch").train(), tiny("batch").train()
    with alignment._counted_twice(once):
        once(pictures(4))
    twice(pictures(4)), twice(pictures(4))
    assert_close(once.encoder[4].running_var, twice.encoder[4].running_var)
    assert once.encoder[4].momentum == 0.1


@pytest.mark.parametrize(("count", "sizes"), [(5, [5, 5]), (20, [8, 16]), (100, [8, 24])])
def test_tttpp_fits_its_sizes_to_the_data(count, sizes):
    adapter = adapt(tiny("batch"), "tttpp", source=pool(50), epochs=4, offline_batch_size=8)
    assert adapter(pictures(count)).isfinite().all()
    assert list(adapter.trace.sizes.values()) == sizes


def test_memo_is_the_entropy_of_the_mean_prediction():
    model, views = tiny(), pictures(6)
    means = model(views).softmax(1).view(2, 3, -1).mean(1)
    assert_close(MarginalEntropy(3).loss(model, views), -(means * means.log()).sum(1).mean())


def test_the_prior_is_sixteen_parts_stored_and_one_the_images():
    model = nn.Sequential(nn.BatchNorm2d(3), nn.Flatten()).double().eval()
    image = pictures(1)
    mean, variance = image.mean((2, 3), keepdim=True) / 17, (16 + image.var((2, 3), keepdim=True)) / 17
    adapter = adapt(model, "memo", lr=0)
    for _ in range(2):
        assert_close(adapter(image), ((image - mean) / (variance + 1e-5).sqrt()).flatten(1))


def test_sar_against_its_algorithm():
    source = tiny()
    source.classifier.weight.data *= 8
    model, average = deepcopy(source), None
    weights = [p for layer in model.modules() if isinstance(layer, nn.GroupNorm) for p in layer.parameters()]
    optimizer, adapter = torch.optim.SGD(weights, 0.05, 0.9), adapt(source, "sar", lr=0.05, depth=1, reset_below=0)
    for batch in pictures(48).split(16):
        logits = model(batch)
        assert_close(adapter(batch), logits.detach())
        first = entropy(logits) < 0.4 * math.log(5)
        assert 0 < first.sum() < 16
        slope = torch.autograd.grad(entropy(logits)[first].mean(), weights)
        climb = [0.05 * g / torch.cat(slope).norm() for g in slope]
        with torch.no_grad():
            torch._foreach_add_(weights, climb)
        again = entropy(model(batch))[first]
        loss = again[again < 0.4 * math.log(5)].mean()
        optimizer.zero_grad()
        loss.backward()
        with torch.no_grad():
            torch._foreach_sub_(weights, climb)
        optimizer.step()
        average = loss.item() if average is None else 0.9 * average + 0.1 * loss.item()
    assert adapter.state_dict()["memory"]["average"] == pytest.approx(average)
    resetting = adapt(source, "sar", reset_below=10)
    resetting(pictures(16))
    assert resetting.trace.resets == 1
    assert torch.equal(resetting.adapted_weights()["encoder.1.weight"], source.encoder[1].weight)


def flat_model():
    return nn.Sequential(nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(12, 3)).double()


@pytest.mark.parametrize("window", [0, 10])
def test_spectral_views_lose_the_contrast_that_the_test_image_lacks(window):
    source = pool(1, size=16)
    clean = source.double() / 255
    mean = clean.mean((2, 3), keepdim=True)
    faded = ((mean + (clean - mean) / 4) * 255).round() / 255
    objective = prepared(Spectral(copies=2, window=window), flat_model(), source)
    objective.observe(faded)
    assert_close(objective.views(faded, unmixed, draws())[0], faded.expand(2, -1, -1, -1), rtol=0, atol=0.01)


@pytest.mark.parametrize("window", [0, 10])
def test_spectral_views_gain_the_test_images_noise_on_any_shape(window):
    source = torch.full((4, 3, 24, 40), 128, dtype=torch.uint8)
    noisy = 0.5 + 0.2 * (torch.rand(1, 3, 24, 40, generator=torch.Generator().manual_seed(0)).double() - 0.5)
    objective = prepared(Spectral(copies=2, window=window), flat_model(), source)
    objective.observe(noisy)
    views = objective.views(noisy, unmixed, draws())[0]
    assert 0.9 < views.std() / noisy.std() < 1.01
    assert not torch.equal(views[0], views[1])


@pytest.mark.parametrize(("margin", "contrast", "moved"), [(5, 1, False), (0, 1, True), (5, 0.25, True)])
def test_the_margin_tells_a_shift_from_the_chance_of_a_sample(margin, contrast, moved):
    images = torch.randint(256, (600, 3, 8, 8), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    stream, views = 0.5 + (images[100:].double() / 255 - 0.5) * contrast, []
    for strength in (0, 1):
        objective = prepared(Spectral(window=500, margin=margin, strength=strength), flat_model(), images[:100])
        objective.observe(stream)
        views.append(objective.views(stream, unmixed, draws())[0])
    assert ((views[0] - views[1]).abs().max() > 1e-6) == moved


def test_spectral_loss_is_the_softened_divergence_from_the_clean_outputs():
    model = tiny()
    objective = prepared(Spectral(copies=3, temperature=4), model, pool(1))
    views = objective.views(pictures(1) / 2, unmixed, draws())
    teacher, student = (model(pool(1).double() / 255) / 4).softmax(1), (model(views[0]) / 4).softmax(1)
    assert_close(objective.loss(model, *views), 4 * (teacher * (teacher / student).log()).sum(1).mean())


def test_the_spectral_control_leaves_the_source_images_unchanged():
    objective = prepared(Spectral(copies=1, strength=0), tiny(), pool(1))
    assert torch.equal(objective.views(pictures(1), unmixed, draws())[0], pool(1).double() / 255)
