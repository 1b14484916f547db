"""A summary is accepted wherever it fits, and nowhere else."""

from dataclasses import replace
from pathlib import Path

import pytest
import torch
from digit_models import MEAN, NORMALISE, STD, Hooked, loader, normalising, pixels, trained
from helpers import mixttt, refusal, results
from lightning import Trainer
from torch import nn
from torch.testing import assert_close
from torchvision.transforms import Normalize

from mixttt_pl import AdaptiveClassifier, adapt, summarise
from mixttt_pl.source import pool
from mixttt_pl.source.summarise import read_summary

NORMALISED = [f"--model.mean={MEAN}", f"--model.std={STD}"]


@pytest.fixture(scope="module")
def summary():
    return summarise(normalising(), pixels(True)[0])


def nudged():
    model = normalising()
    model[1].body[3].weight.data[0] *= 1.5
    return model


@pytest.mark.parametrize(
    "other",
    [
        lambda: nn.Sequential(Normalize([0.5] * 3, [0.5] * 3), trained()),
        lambda: nn.Sequential(Normalize([0.481, 0.458, 0.408], [0.269, 0.261, 0.276]), trained()),
        trained,
        nudged,
    ],
)
def test_another_normalisation_or_other_weights_are_refused(summary, other):
    with pytest.raises(ValueError, match="made for another model"):
        adapt(other(), summary=summary)


def test_it_serves_the_same_model_however_it_is_wrapped(summary, module, unseen, capsys):
    images, labels = pixels(False, 50)
    expected = adapt(normalising(), "align", summary=summary)(images)
    classifier = AdaptiveClassifier(trained(), "align", summary=summary, mean=MEAN, std=STD)
    trainer = Trainer(accelerator="cpu", logger=False, enable_progress_bar=False)
    assert_close(trainer.predict(classifier, loader(NORMALISE(images), labels))[0], expected, atol=1e-3, rtol=0)
    assert_close(adapt(trained(Hooked()), "align", summary=summary)(images), expected)
    assert_close(adapt(normalising().double(), "align", summary=summary)(images).float(), expected, atol=1e-3, rtol=0)
    summary.save("source.summary")
    flags = ["test", "-c", "align", *module(), "--data.summary=source.summary", "--data.images", unseen]
    mixttt(*flags, *NORMALISED, "--trainer.accelerator=cpu", "--trainer.logger=false", "--out=run")
    assert results(Path("run"))["mean"]["error"] < 15
    assert "made for another model" in refusal(capsys, *flags)


def test_summarise_replaces_only_its_own_models_summary(module, source, capsys):
    flags = ["--data.source", source, "--out=source.summary", "--trainer.accelerator=cpu"]
    mixttt("summarise", *module(), *NORMALISED, *flags)
    mixttt("summarise", *module(), *NORMALISED, *flags, "--data.limit=50")
    before = Path("source.summary").read_bytes()
    assert "the summary of another model" in refusal(capsys, "summarise", *module(feed="none"), *flags)
    assert Path("source.summary").read_bytes() == before and read_summary("source.summary").count == 50
    assert adapt(normalising(), "align", summary="source.summary")(pixels(False, 8)[0]).shape == (8, 10)


def test_a_summary_needs_no_pool(module, source, summary, monkeypatch):
    monkeypatch.setattr(pool, "MAX_POOL_BYTES", 1000)
    mixttt("summarise", *module(), *NORMALISED, "--data.source", source, "--out=s", "--trainer.accelerator=cpu")
    assert read_summary("s").count == 108
    for given in (pixels(True)[0], loader(*pixels(True))):
        assert summarise(normalising(), given).digest() == summary.digest()


def test_a_stored_summary_of_probabilities_is_refused(summary):
    logits = normalising()(pixels(True)[0]).detach()
    for name, values in {"logits": logits, "shares": logits.softmax(1)}.items():
        layers = summary.layers | {"logits": {"mean": values.mean(0), "variance": values.var(0, correction=0)}}
        torch.save(replace(summary, identity={}, layers=layers).to_dict() | {"format_version": 1}, name)
    assert adapt(normalising(), summary="logits")(pixels(False, 8)[0]).shape == (8, 10)
    with pytest.raises(ValueError, match="took the model's probabilities for its logits"):
        adapt(normalising(), summary="shares")
