"""A small call stacks the trial's passes, which must change nothing but the rounding."""

from copy import deepcopy

import pytest
import torch
from digit_streams import digit_images, shifted, shifts_of, streamed, trained
from shapes import hazy, scenes, segmenter
from torch import nn
from torch.testing import assert_close

from mixttt_pl import adapt
from mixttt_pl.methods.auto import constants


class WithMirror(nn.Module):
    """Runs its layers a second time, on twice as many rows as there are images. A summary leaves those out."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, images):
        return self.model(images) + sum(self.model(torch.cat([images, images.flip(3)])).chunk(2)) / 8


def case(name):
    if name == "masks":
        return deepcopy(segmenter()).double(), scenes(64)[0].double(), hazy(scenes(36, seed=1)[0]).double()
    model = deepcopy(trained("group" if name == "group" else "batch")).double()
    source = None if name in ("no source", "more rows") else digit_images(True)[0][:256].double()
    images = shifted(digit_images(False)[0][:36], "contrast").double()
    return WithMirror(model).eval() if name == "more rows" else model, source, images


@pytest.mark.parametrize("size", [1, 3])
@pytest.mark.parametrize("name", ["batch", "group", "no source", "masks", "more rows"])
def test_stacked_passes_give_the_logits_and_the_trial_of_single_ones(name, size, monkeypatch):
    model, source, images = case(name)
    stacked, single = (adapt(model, source=source, check=False) for _ in range(2))
    logits = streamed(stacked, images, size)
    monkeypatch.setattr(constants, "STACKED_VALUES", 0)
    assert_close(logits, streamed(single, images, size), rtol=1e-9, atol=1e-9)
    ours, theirs = shifts_of(stacked)[0], shifts_of(single)[0]
    assert ours.choice == theirs.choice and ours.trial.count > 16
    assert ours.trial.agreement == pytest.approx(theirs.trial.agreement, abs=1e-9)


def test_a_single_image_on_trial_takes_at_most_four_passes():
    model, source, images = case("batch")
    rows = []
    model.register_forward_hook(lambda _, given, __: rows.append(len(given[0])))
    adapter = adapt(model, source=source, check=False)
    adapter(images[:-1])
    rows.clear()
    adapter(images[-1:])
    assert shifts_of(adapter)[0].on_trial and len(rows) <= 4 and sum(rows) >= 8
