"""When auto's self-training starts and ends, and what it leaves of a stream's classes."""

from dataclasses import replace
from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from digit_streams import adapter_for, digit_images, error, shifted, shifts_of, streamed, trained
from torch import nn
from torch.testing import assert_close

from mixttt_pl import adapt, summarise
from mixttt_pl.methods.auto.learning import Learner, SelfTraining


def test_learning_waits_until_the_frozen_model_has_lost_its_agreement():
    adapter = adapter_for("layer")
    streamed(adapter, shifted(digit_images(False)[0], "noise"))
    assert adapter.health().correction == "filter"


def test_on_trial_a_call_is_learnt_from_twice_and_later_once():
    hazy, adapter, updates = shifted(digit_images(True)[0], "haze"), adapter_for("layer"), [0]
    for batch in hazy[:384].split(64):
        adapter(batch)
        updates.append(shifts_of(adapter)[0].learner.updates)
    assert np.diff(updates)[[0, -1]].tolist() == [16, 8]


def test_learning_mixes_with_source_images_only_if_asked():
    model, source, images = trained("layer"), digit_images(True)[0], shifted(digit_images(False)[0][:128], "haze")
    plain, mixed = adapt(model, source=source), adapt(model, source=source, **{"teacher.mixing": 0.3})
    assert_close(plain(images), expected := adapter_for("layer")(images), rtol=0, atol=1e-3)
    assert (mixed(images) - expected).abs().max() > 5e-3
    assert "mixed with source images" in mixed.plan and "mixed" not in plain.plan


def test_learning_that_overturns_the_frozen_model_ends():
    images, labels = digit_images(False)
    images, adapter, resets = shifted(images, "haze"), adapter_for("layer", lr=2.0), 0
    for batch in images[:256].split(32):
        adapter(batch)
        resets += adapter.trace.resets
    assert resets == 1 and adapter.health().correction == "filter"
    assert error(adapter(images[256:]), labels[256:]) < 8


@pytest.mark.parametrize(("matches", "starts"), [([0.95, 0.95], False), ([0.6, 0.95], True), ([0.95, 0.6], True)])
def test_learning_starts_if_the_unadapted_model_or_the_winner_has_lost_its_agreement(matches, starts):
    adapter = adapter_for("layer", "align")
    adapter(shifted(digit_images(False)[0][:128], "haze"))
    (shift,) = shifts_of(adapter)
    assert shift.choice == "filter"
    shift = replace(shift, trial=replace(shift.trial, matches=shift.trial.count * np.array(matches)))
    assert shift.needs_learning(SimpleNamespace(of_source_agreement=lambda share: share)) == starts


def test_the_frozen_model_checks_every_call_after_the_trial():
    hazy, adapter = shifted(digit_images(True)[0], "haze"), adapter_for("layer")
    adapter(hazy[:280])
    checked = {shifts_of(adapter)[0].learner.sure}
    for batch in hazy[280:472].split(64):
        adapter(batch)
        checked.add(shifts_of(adapter)[0].learner.sure)
    assert len(checked) == 4


@cache
def matcher():
    """A model that tells 200 symmetric patterns apart, with the patterns and a summary of slightly noisy ones."""
    torch.manual_seed(0)
    halves = F.interpolate(torch.rand(200, 3, 7, 4), scale_factor=2)
    patterns = torch.cat([halves, halves.flip(3)], 3)
    model = nn.Sequential(nn.Flatten(), nn.Linear(672, 64), nn.LayerNorm(64), nn.Linear(64, 200, bias=False)).eval()
    with torch.no_grad():
        model[1].bias -= model[:2](patterns).mean(0)
        model[3].weight.copy_(0.2 * model[:3](patterns))
    return model, patterns, summarise(model, noisy(patterns.repeat(3, 1, 1, 1), 0.05), check=False)


def noisy(images, noise):
    return (images + noise * torch.randn(images.shape, generator=torch.Generator().manual_seed(1))).clamp(0, 1)


def frozen_and_learnt(images):
    model, _, summary = matcher()
    return [streamed(adapt(model, name, summary=summary), images) for name in ("align", "auto")]


def test_a_model_of_many_classes_does_not_learn_to_avoid_the_three_of_its_stream():
    labels = torch.arange(3).repeat(200)
    frozen, learnt = frozen_and_learnt(noisy(matcher()[1][labels], 0.7))
    assert error(learnt, labels) <= error(frozen, labels)


def test_learning_does_not_feed_the_class_that_a_shift_looks_like():
    patterns, labels = matcher()[1], torch.arange(1, 200).repeat(3)
    frozen, learnt = frozen_and_learnt(noisy(patterns[labels].lerp(patterns[0], 0.5), 0.3))
    assert not torch.equal(learnt, frozen)
    assert (learnt.argmax(1) == 0).sum() < 1.05 * (frozen.argmax(1) == 0).sum()
    assert error(learnt, labels) < error(frozen, labels) + 2


@pytest.mark.parametrize(("source_classes", "visible"), [(200, True), (10, False)])
def test_a_moderate_loss_of_agreement_shows_a_shift_only_among_the_sources_classes(source_classes, visible):
    model, patterns, summary = matcher()
    images, prior = patterns[torch.arange(256) % 200], (torch.arange(200) < source_classes) + 1e-6
    images[::4, ..., :8] = images[1::4, ..., :8]
    adapter = adapt(model, "align", summary=replace(summary, prior=prior / prior.sum()))
    adapter(noisy(images, 0.05))
    (shift,) = shifts_of(adapter)
    assert 0.75 < shift.trial.matches[0] / shift.trial.count / summary.mirror_agreement < 0.88
    assert shift.visible == visible


def test_what_all_images_pull_alike_is_soon_left_out_of_the_gradient():
    logits, drift, pulls = torch.tensor([1.0, 0, 0]).repeat(8, 1).requires_grad_(), torch.zeros(3), []
    for _ in range(4):
        loss = SelfTraining().loss(nn.Identity(), logits, 2 * logits.detach(), drift)
        pulls.append(torch.autograd.grad(loss, logits)[0].sum(0))
    whole = logits[0].softmax(0) - (2 * logits[0]).softmax(0)
    assert_close(torch.stack(pulls), torch.tensor([[1 / 2], [1 / 4], [1 / 8], [1 / 16]]) * whole)


@pytest.mark.parametrize(("scale", "bias", "ends"), [(1, 0, False), (2, 0, False), (1, 2, True), (2, 6, True)])
def test_learning_ends_where_one_class_swallows_others_though_nothing_was_sure(scale, bias, ends):
    frozen, nothing = 2 * torch.eye(4).repeat(16, 1), torch.zeros(1)
    learner = Learner(nothing, torch.zeros(2, 4), nothing).checked(scale * frozen + bias * frozen[0] / 2, frozen)
    assert (learner.sure, learner.vetoed) == (0, ends)
