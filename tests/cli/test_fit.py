import shlex
from pathlib import Path

import pytest
import torch
from helpers import CLASSES, mixttt, refusal, results
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from mixttt_pl import load
from mixttt_pl.models.checkpoint import fingerprint
from mixttt_pl.storage.presets import find_config, presets, read_yaml
from mixttt_pl.training.module import SourceModule
from mixttt_pl.training.recipe import Recipe, orthogonalise


@pytest.fixture
def small(train):
    sizes = ["--model.backbone=resnet8", "--model.image_size=8", "--data.batch_size=8", "--trainer.max_epochs=3"]
    return ["fit", "--data.images", train, "--trainer.accelerator=cpu", *sizes]


@pytest.mark.parametrize("name", presets("fit"))
@pytest.mark.slow
def test_each_preset_takes_steps(name, train, monkeypatch):
    losses, step = [], SourceModule.training_step
    monkeypatch.setattr(SourceModule, "training_step", lambda *args: losses.append(step(*args)) or losses[-1])
    flags = [
        "--model.image_size=16",
        "--data.batch_size=4",
        "--recipe.lr=0.001",  # The presets' rates are for their own batch sizes, and diverge at this one.
        "--data.holdout=0",
        "--trainer.max_steps=2",
        "--pretrained=false",
    ]
    mixttt("fit", "-c", name, "--data.images", train, *flags, "--trainer.enable_checkpointing=false", "--out", "out")
    network, asked = load("out/model.ckpt"), read_yaml(find_config(name, "fit"))["model"]
    Path("out/model.ckpt").unlink()
    assert len(losses) == 2 and all(loss.isfinite() for loss in losses)
    assert all(getattr(network.architecture, key) == value for key, value in (asked | {"image_size": 16}).items())
    assert all(parameter.isfinite().all() for parameter in network.parameters())


def test_the_auxiliary_share_of_a_small_batch_still_trains_batch_norm(train):
    model = ["--model.backbone=timm/test_resnet", "--model.image_size=16", "--model.head=rotation"]
    few = ["--data.batch_size=2", "--recipe.auxiliary_share=0.25", "--trainer.max_steps=2"]
    mixttt("fit", "--data.images", train, *model, *few, "--out", "out")
    assert load("out/model.ckpt").architecture.head == "rotation"


def test_learns_and_prints_a_command_that_works(small, photos, capsys):
    mixttt(*small, "--model.head=rotation", "--trainer.log_every_n_steps=1", "--out", "my model")
    command = shlex.split(capsys.readouterr().out.splitlines()[-1])
    mixttt(*[photos if word == "TEST_FOLDER" else word for word in command[1:]], "--method.steps=1", "--out", "run")
    assert results(Path("run"))["mean"]["source_error"] == 0
    assert load("my model/model.ckpt").architecture.classes == CLASSES
    events = EventAccumulator("my model/tensorboard").Reload()
    assert len(events.Scalars("held_out/error")) == 3 and events.Scalars("train/auxiliary_loss")
    assert events.Scalars("final/held_out/error")[0].value == events.Scalars("held_out/error")[-1].value
    assert b"recipe/lr" in events.PluginTagToContent("hparams")["_hparams_/session_start_info"]


@pytest.mark.parametrize("flags", [[], ["--trainer.max_steps=15"], ["--trainer.precision=64-true"]])
def test_resumes_to_the_weights_of_an_unbroken_run(small, monkeypatch, capsys, flags):
    small = [*small, *flags]
    mixttt(*small, "--out", "whole")
    epochs, step = [], SourceModule.training_step

    def dying(module, *args):
        epochs.append(module.current_epoch)
        if len(epochs) == 12:
            raise OSError("power cut")
        return step(module, *args)

    monkeypatch.setattr(SourceModule, "training_step", dying)
    assert "power cut" in refusal(capsys, *small, "--out", "broken")
    mixttt(*small, "--out", "broken")
    assert epochs[12:] == [2] * 5
    assert fingerprint(load("broken/model.ckpt")) == fingerprint(load("whole/model.ckpt"))
    assert "recipe.lr" in refusal(capsys, *small, "--out", "broken", "--recipe.lr=0.5")


def test_gives_an_existing_classifier_a_head(small, contrastive, capsys):
    flags = ["--model.head=rotation", "--recipe.freeze_encoder=true", "--recipe.class_weight=0"]
    mixttt(*small, "--init_from", contrastive, *flags, "--out", "headed")
    network, images = load("headed/model.ckpt"), torch.rand(3, 3, 8, 8)
    assert list(network.heads) == ["rotation"]
    assert torch.equal(network(images), load(contrastive)(images))
    assert "--init_from" in refusal(capsys, *small, "--ckpt_path", contrastive)


def test_schedules_by_hand():
    assert [Recipe(schedule="steps", milestones=[2, 3]).rate_factor(s, 40, 4) for s in (19, 20, 30)] == pytest.approx(
        [1, 0.1, 0.01]
    )
    assert [Recipe(schedule="cosine").rate_factor(s, 40, 4) for s in (10, 39)] == pytest.approx([0.5005, 0.001])
    assert [Recipe().rate_factor(s, 1000, 4) for s in (0, 500)] == pytest.approx([0.02, 0.5])


def test_muon_evens_the_singular_values():
    values = torch.linalg.svdvals(orthogonalise(torch.diag(torch.tensor([5.0, 1, 0.2]))))
    assert values.min() > 0.6 and values.max() < 1.25
