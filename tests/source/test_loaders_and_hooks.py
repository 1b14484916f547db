"""A model gets from us what it would get from its own loader and hooks, and a loader's order gives nothing away."""

from itertools import cycle
from pathlib import Path

import numpy as np
import pytest
import torch
from digit_models import MEAN, STD, Dividing, Hooked, loader, normalising, pixels, tinted, trained
from helpers import mixttt, predictions, results
from lightning import Trainer
from torch import nn
from torch.testing import assert_close
from torch.utils.data import DataLoader, IterableDataset
from torchvision.transforms import v2

from mixttt_pl import AdaptiveClassifier, adapt, summarise
from mixttt_pl.models.network import Normalise

QUICK = ["--trainer.accelerator=cpu", "--trainer.logger=false", "--health=false"]


def trainer():
    return Trainer(accelerator="cpu", logger=False, enable_progress_bar=False)


class Stream(IterableDataset):
    def __init__(self, images, labels):
        self.items = list(zip(images, labels, strict=True))

    def __iter__(self):
        return iter(self.items)


def by_class(images, labels):
    return images[labels.argsort(stable=True)], labels.sort().values


@pytest.mark.parametrize(
    "model",
    [
        lambda: trained(Dividing()),
        normalising,
        lambda: nn.Sequential(Normalise(MEAN, STD), trained()),
        lambda: nn.Sequential(v2.ToDtype(torch.float32, scale=True), normalising()),
    ],
)
def test_a_uint8_loader_suits_a_model_on_either_scale(model):
    images, labels = (part[:50] for part in tinted(False))
    classifier = AdaptiveClassifier(model(), "tent", source=tinted(True)[0][:64])
    (logits,) = trainer().predict(classifier, loader(images, labels))
    assert_close(logits, adapt(normalising(), "tent")(images / 255), atol=1e-3, rtol=0)


def test_a_lightning_modules_batch_hook_is_run():
    images, labels = pixels(False, 50)
    expected, model = adapt(normalising(), "tent")(images), trained(Hooked())
    (logits,) = trainer().predict(AdaptiveClassifier(model, "tent"), loader(images, labels))
    assert_close(logits, expected)
    adapter = adapt(model, "tent", source=pixels(True)[0])
    assert_close(adapter(images), expected)
    assert adapter.export()(images).argmax(1).eq(labels).float().mean() > 0.85
    assert_close(model(images), trained()(images))


@pytest.mark.parametrize("more", [[], [f"--model.mean={MEAN}", f"--model.std={STD}"]])
def test_the_commands_run_that_hook_once_and_export_it(module, unseen, more):
    mixttt("test", "-c", "norm", *module("Hooked"), *more, "--data.images", unseen, *QUICK, "--out=run")
    assert results(Path("run"))["mean"]["source_error"] < 15
    if not more:
        mixttt("export", "run", "--module=digit_models.Hooked", "--out=model.pt2")
        images, labels = pixels(False, 64)
        assert torch.export.load("model.pt2").module()(images).argmax(1).eq(labels).float().mean() > 0.85


def test_attributes_named_mean_and_std_are_no_normalisation():
    images, labels = pixels(True)
    marked = loader(images, labels)
    marked.dataset.mean, marked.dataset.std = MEAN, STD
    assert summarise(normalising(), marked).digest() == summarise(normalising(), images).digest()
    classifier = AdaptiveClassifier(normalising(), "source")
    trainer().predict(classifier, marked)
    assert_close(classifier.adapter.unadapted(images), normalising()(images))


@pytest.mark.parametrize("wrap", [lambda stream: DataLoader(stream, 50), lambda stream: stream])
def test_a_class_sorted_iterable_source_is_sampled_throughout(wrap):
    summary = summarise(normalising(), wrap(Stream(*by_class(*pixels(True, 1000)))), count=200)
    assert summary.count == 200 and summary.prior.min() > 0.04


def test_a_class_sorted_data_module_gets_the_score_of_a_shuffled_one(module, unseen):
    flags = ["test", "-c", "norm", *module(feed="none"), *QUICK, "--data.batch_size=8", "--data.limit=40"]
    mixttt(*flags, "--data.images", unseen, "--out=folder")
    mixttt(*flags, "--datamodule=digit_models.Folders", "--datamodule.root", unseen, "--out=module")
    folder, data = ([(r["label"], r["prediction"]) for r in predictions(Path(run))] for run in ("folder", "module"))
    assert data == folder and len({label for label, _ in data}) == 10


@pytest.mark.parametrize("copies", [1, 3])
def test_a_class_sorted_loader_gets_the_score_of_a_shuffled_one(copies):
    parts = [by_class(*(part[start::copies] for part in pixels(False, 300))) for start in range(copies)]
    images, labels = (torch.cat(part) for part in zip(*parts, strict=True))

    def error(data, **more):
        return trainer().test(AdaptiveClassifier(normalising(), "norm", **more), data, verbose=False)[0]["error"]

    rows = torch.tensor(np.random.default_rng(0).permutation(300))
    assert error(loader(images, labels, 20)) == pytest.approx(error(loader(images[rows], labels[rows], 20)))
    assert error(loader(images, labels, 20), class_order="stored") > error(loader(images, labels, 20))
    with pytest.raises(ValueError, match="one class after another"):
        error(DataLoader(Stream(images, labels), 20))


def test_an_endless_source_ends_unless_it_is_sorted(monkeypatch):
    class Endless(Stream):
        def __iter__(self):
            return cycle(self.items)

    monkeypatch.setattr("mixttt_pl.data.loaders.batches.MOST_READ", 300)
    assert summarise(normalising(), Endless(*pixels(True)), count=100).count == 100
    with pytest.raises(ValueError, match="one class after another"):
        summarise(normalising(), Endless(*by_class(*pixels(True, 500))), count=100)


def test_a_data_module_whose_training_images_are_elsewhere_still_tests(module, unseen):
    data = ["--datamodule=digit_models.FoldersWithSource", "--datamodule.root", unseen, "--datamodule.source=gone"]
    mixttt("test", "-c", "norm", *module(feed="none"), *data, *QUICK, "--out=run")
    assert results(Path("run"))["mean"]["error"] < 15
