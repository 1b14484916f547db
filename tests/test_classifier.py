"""AdaptiveClassifier in a plain Trainer."""

import pytest
import torch
from helpers import pictures, tiny
from lightning import Callback, Trainer
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from torchmetrics.classification import MulticlassAccuracy
from torchvision.transforms import Normalize

from mixttt_pl import AdaptiveClassifier, Network, adapt

MEAN, STD = [0.5, 0.4, 0.3], [0.2, 0.25, 0.3]
NORMALISE = Normalize(MEAN, STD)
IMAGES, LABELS = pictures(16, dtype=torch.float32), torch.arange(16) % 5
SOURCE = (pictures(12, seed=2) * 255).round().float() / 255


def trainer(**flags):
    return Trainer(accelerator="cpu", logger=False, enable_progress_bar=False, enable_checkpointing=False, **flags)


def model():
    return tiny("batch", dtype=torch.float32)


def loader(images, shows_transform=False):
    dataset = TensorDataset(images, LABELS)
    dataset.transform = NORMALISE if shows_transform else None
    return DataLoader(dataset, 8)


def streamed(adapter):
    return torch.cat([adapter(batch) for batch in IMAGES.split(8)])


def test_each_loader_gets_a_fresh_stream_its_scores_and_its_outputs():
    outputs = []

    class Collect(Callback):
        def on_test_batch_end(self, trainer, module, step_outputs, *_, **__):
            outputs.append(step_outputs)

    adapter = adapt(model(), "tent", lr=0.1)
    expected, unadapted = streamed(adapter), adapter.unadapted(IMAGES)
    classifier = AdaptiveClassifier(model(), "tent", lr=0.1, metrics={"top2": MulticlassAccuracy(5, 2, "micro")})
    scores = trainer(callbacks=Collect()).test(classifier, {"a": loader(IMAGES), "b": loader(IMAGES)}, verbose=False)
    torch.testing.assert_close(torch.cat([step["logits"] for step in outputs]), expected.repeat(2, 1))
    assert torch.cat([step["labels"] for step in outputs]).equal(LABELS.repeat(2))
    wanted = {
        "error": 100 * (expected.argmax(1) != LABELS).float().mean().item(),
        "source_error": 100 * (unadapted.argmax(1) != LABELS).float().mean().item(),
        "top2": (expected.topk(2).indices == LABELS[:, None]).any(1).float().mean().item(),
    }
    for number in (0, 1):
        assert {name: scores[number][f"{name}/dataloader_idx_{number}"] for name in wanted} == pytest.approx(wanted)


@pytest.mark.parametrize(("name", "told"), [("mixtent", "flags"), ("mixttt_online", "transform"), ("tent", "not")])
def test_a_normalising_loader_gives_what_normalising_inside_gives(name, told):
    plain = model()
    inside = Network(nn.Sequential(NORMALISE, plain.encoder), plain.classifier, dict(plain.heads))
    expected = streamed(adapt(inside, name, source=SOURCE))
    stated = {"mean": MEAN, "std": STD} if told == "flags" else {}
    classifier = AdaptiveClassifier(plain, name, source=TensorDataset(NORMALISE(SOURCE)), **stated)
    logits = trainer().predict(classifier, loader(NORMALISE(IMAGES), shows_transform=told == "transform"))
    torch.testing.assert_close(torch.cat(logits), expected, atol=1e-4, rtol=0)


def test_a_model_with_16_bit_weights_takes_a_normalising_loader():
    classifier = AdaptiveClassifier(model().bfloat16(), "source", mean=MEAN, std=STD)
    logits = trainer().predict(classifier, loader(NORMALISE(IMAGES).bfloat16()))
    torch.testing.assert_close(torch.cat(logits), model()(NORMALISE(IMAGES)), atol=0.05, rtol=0)


@pytest.mark.parametrize(
    ("name", "arguments", "flags", "cause"),
    [
        ("spectral", {}, {}, r"mean=\["),
        ("tent", {"mean": [0.0], "std": [0.5]}, {}, r"not in \[0, 1\]"),
        ("tent_offline", {}, {}, "in one batch"),
        ("tent", {}, {"precision": "bf16-true"}, "use bf16-mixed"),
    ],
)
def test_refusals(name, arguments, flags, cause):
    with pytest.raises(ValueError, match=cause):
        trainer(**flags).test(AdaptiveClassifier(model(), name, source=SOURCE, **arguments), loader(NORMALISE(IMAGES)))


def test_several_devices_are_refused():
    classifier = AdaptiveClassifier(model(), "tent")
    classifier.trainer = trainer(devices=2)
    with pytest.raises(ValueError, match="devices=1"):
        classifier.setup("test")


def test_without_the_normalisation_health_and_export_say_what_to_pass():
    classifier = AdaptiveClassifier(model(), "tent")
    trainer().predict(classifier, loader(NORMALISE(IMAGES)))
    for call in (classifier.adapter.health, classifier.adapter.export):
        with pytest.raises(ValueError, match="pass its mean= and std="):
            call()
