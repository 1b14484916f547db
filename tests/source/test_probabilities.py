"""A model that returns probabilities behaves as the one that returns their logits."""

from pathlib import Path

import pytest
import torch
from digit_models import Squashing, loader, pixels, trained
from helpers import mixttt, predictions
from lightning import Trainer
from torch import nn
from torch.testing import assert_close

from mixttt_pl import AdaptiveClassifier, adapt, summarise

ENDINGS = [("sigmoid", 1), ("sigmoid", 10), ("softmax", 10), ("pair", 10)]


def models(ending, outputs):
    return trained(Squashing(ending, outputs), feed="none", outputs=outputs), trained(feed="none", outputs=outputs)


@pytest.mark.parametrize(("ending", "outputs"), ENDINGS)
def test_in_python(ending, outputs):
    images, labels = pixels(False, 50)

    def outcomes(model):
        adapter, trainer = adapt(model, "tent"), Trainer(accelerator="cpu", logger=False, enable_progress_bar=False)
        logits = [adapter(images), adapter(images), adapter.export()(images)]
        logits += trainer.predict(AdaptiveClassifier(model, "tent"), loader(images, labels))
        return torch.cat(logits).softmax(1), summarise(model, pixels(True, 64)[0]).prior

    assert_close(*map(outcomes, models(ending, outputs)), atol=2e-3, rtol=0)


@pytest.mark.filterwarnings("ignore")
def test_as_a_last_layer_in_half_precision_and_in_torchscript():
    (images, _), plain = pixels(False, 50), trained(feed="none", outputs=1)
    expected = adapt(plain, "source")(images).softmax(1)
    model = nn.Sequential(plain, nn.Sigmoid())
    assert_close(adapt(torch.jit.script(model), "source")(images).softmax(1), expected)
    assert_close(adapt(model, "source", precision="bf16-mixed")(images).softmax(1), expected, atol=0.05, rtol=0)


def test_small_logits_are_left_alone():
    model, images = nn.Sequential(nn.Flatten(), nn.Linear(768, 1)), pixels(False, 8)[0]
    model[1].weight.data /= 100
    nn.init.constant_(model[1].bias, 0.5)
    assert_close(adapt(model, "source")(images)[:, 1:], model(images))


def test_a_sigmoid_that_cannot_be_seen_is_refused():
    with pytest.raises(ValueError, match="Let it return the logits"):
        adapt(models("written out", 1)[0], source=pixels(True)[0])


@pytest.mark.parametrize(("ending", "outputs"), [ENDINGS[0], ENDINGS[3]])
def test_in_a_run_and_its_export(module, unseen, ending, outputs):
    flags = [*module("Squashing", feed="none", outputs=outputs), f"--module.ending={ending}", "--data.images", unseen]
    mixttt("predict", "-c", "norm", *flags, "--trainer.accelerator=cpu", "--trainer.logger=false", "--out=run")
    images = pixels(False, 64)[0]
    expected = adapt(models(ending, outputs)[1], "norm")(images).softmax(1)
    confidences = sorted(float(row["confidence"]) for row in predictions(Path("run")))
    assert confidences == pytest.approx(sorted(expected.amax(1).tolist()), abs=2e-3)
    mixttt("export", "run", "--module=digit_models.Squashing", "--out=model.pt2")
    assert_close(torch.export.load("model.pt2").module()(images).softmax(1), expected, atol=0.02, rtol=0)
