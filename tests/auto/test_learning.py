"""When auto's self-training starts and ends, and what it leaves of a stream's classes."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from digit_streams import adapter_for, digit_images, error, shifted, shifts_of, streamed, trained
from torch import nn
from torch.testing import assert_close

from mixttt_pl import adapt, summarise
from mixttt_pl.methods.auto.learning import overshoot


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


def test_only_a_share_beyond_both_the_frozen_models_and_the_sources_is_pushed_back():
    prior, frozen = torch.full([4], 0.25), torch.tensor([0.7, 0.1, 0.1, 0.1])
    assert not overshoot(prior.lerp(frozen, 0.6), frozen, prior).any()
    pushed = overshoot(torch.tensor([0.85, 0.1, 0.05, 0.0]), frozen, prior)
    assert_close(pushed.exp(), torch.tensor([0.875 / 0.725, 1, 0.075 / 0.125, 0.025 / 0.125]))


def test_a_model_of_many_classes_gains_on_a_stream_of_three():
    torch.manual_seed(0)
    halves = F.interpolate(torch.rand(200, 3, 7, 4), scale_factor=2)
    patterns = torch.cat([halves, halves.flip(3)], 3)
    model = nn.Sequential(nn.Flatten(), nn.Linear(672, 64), nn.LayerNorm(64), nn.Linear(64, 200, bias=False)).eval()
    with torch.no_grad():
        model[1].bias -= model[:2](patterns).mean(0)
        model[3].weight.copy_(0.2 * model[:3](patterns))

    def noisy(labels, noise):
        return (patterns[labels] + noise * torch.randn_like(patterns[labels])).clamp(0, 1)

    summary = summarise(model, noisy(torch.arange(200).repeat(3), 0.05), check=False)
    images = noisy(labels := torch.arange(3).repeat(200), 0.7)
    frozen, learnt = (
        error(streamed(adapt(model, name, summary=summary), images), labels) for name in ("align", "auto")
    )
    assert learnt < frozen - 4
