"""Skewed predictions: are the classes uneven, or has the shift pushed the images into one of them?"""

from functools import cache

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from digit_streams import error, shifts_of, streamed
from scipy.stats import sem
from torch import nn

from mixttt_pl import adapt, summarise
from mixttt_pl.methods.auto.correction import Weight
from mixttt_pl.methods.auto.labels import Confidence


def parts(count, seed, defective=0.3, grain=0.0):
    """Grey plates, some with dark stains. A coarse `grain` looks like stains."""
    rng = torch.Generator().manual_seed(seed)
    labels = (torch.rand(count, generator=rng) < defective).long()

    def texture(side):
        return F.interpolate(torch.randn(count, 1, side, side, generator=rng), 16, mode="bilinear")

    plates = 0.5 + 0.05 * texture(16) + 0.08 * texture(2) + grain * texture(8)
    stains = 0.3 * labels.view(-1, 1, 1, 1) * (texture(6) - 0.5).relu()
    return (plates - stains).expand(-1, 3, -1, -1).clamp(0, 1), labels


@cache
def inspector():
    images, labels = parts(1500, seed=0)
    torch.manual_seed(0)
    blocks = [(nn.Conv2d(a, b, 3, 2, 1), nn.BatchNorm2d(b), nn.ReLU()) for a, b in ((3, 8), (8, 16), (16, 16))]
    model = nn.Sequential(*sum(blocks, ()), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, 2))
    optimizer = torch.optim.Adam(model.parameters(), 5e-3)
    for rows in torch.cat([torch.randperm(len(images)) for _ in range(4)]).split(64):
        optimizer.zero_grad()
        F.cross_entropy(model(images[rows]), labels[rows], label_smoothing=0.2).backward()
        optimizer.step()
    return model.eval(), summarise(model, images, check=False)


@pytest.mark.parametrize(("defective", "size", "most"), [(0.3, 64, 20), (0.3, 4, 40), (0.05, 64, 35)])
def test_false_alarms_from_a_new_texture_are_not_taken_for_more_defects(defective, size, most):
    """Calls of 4 err on 17 to 34%, depending on the images and on the CPU that trained the model."""
    (model, summary), (images, labels) = inspector(), parts(384, 1, defective, grain=0.12)
    logits = streamed(adapt(model, summary=summary), images, size)
    assert error(model(images), labels) > 60 and error(logits, labels) < most
    assert logits.argmax(1)[labels == 1].float().mean() > 0.7


@pytest.mark.parametrize("lacking", ["the confidence", "its mean"])
def test_a_stream_that_an_earlier_revision_saved_continues(lacking):
    (model, summary), (images, labels) = inspector(), parts(384, 1, grain=0.12)
    adapter = adapt(model, summary=summary)
    adapter(images[:64])
    saved = (stage := adapter._state.stages[0]).saved_memory()
    for candidate in saved["shifts"][0]["candidates"].values():
        del candidate["statistics"]["confidence"]["mean"]
        if lacking == "the confidence":
            del candidate["statistics"]["confidence"], candidate["statistics"]["following"]
    stage.load_memory(saved)
    assert error(streamed(adapter, images[64:]), labels[64:]) < 20 and shifts_of(adapter)[0].count > 320


@pytest.mark.parametrize(
    ("errors", "left", "blamed"), [(-4, 0, False), (1.4, 0, False), (1.6, 0, True), (9, 0.2, True), (9, 0.3, False)]
)
def test_a_skew_is_the_shifts_if_aligning_removes_most_of_it_and_raises_the_confidence(errors, left, blamed):
    prior, shares = np.array([0.6, 0.4]), np.array([0.9, 0.1])
    gains = np.random.default_rng(0).normal(scale=0.01, size=200)
    gains += errors * sem(gains) - gains.mean()
    aligned = np.tile(prior + left * (shares - prior), (200, 1))
    found = Confidence().with_rows(aligned - gains[:, None] * [1, -1], aligned, Weight.of(0, 200))
    assert found.blames_shift(shares, prior, 200) == blamed
