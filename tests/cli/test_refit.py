"""`fit` into a folder that holds work, from other weights, and when things go wrong."""

import shutil
from pathlib import Path

import pytest
import timm
import torch
import yaml
from helpers import CLASSES, mixttt, refusal
from lightning.pytorch.callbacks import Timer

from mixttt_pl import load
from mixttt_pl.models.checkpoint import fingerprint
from mixttt_pl.training.module import SourceModule


@pytest.fixture
def fit(train):
    """The flags of the `rotation` checkpoint."""
    sizes = ["--model.backbone=resnet8", "--model.image_size=8", "--data.batch_size=8", "--trainer.max_epochs=3"]
    return ["fit", "--data.images", train, "--trainer.accelerator=cpu", *sizes, "--model.head=rotation"]


@pytest.mark.parametrize("flag", ["fast_dev_run=true", "overfit_batches=1", "devices=2"])
def test_a_folder_is_refused_for_other_trainer_flags(fit, rotation, flag, capsys):
    shutil.copytree(rotation.parent, "out")
    assert flag.partition("=")[0] in refusal(capsys, *fit, f"--trainer.{flag}", "--out=out")


def test_a_time_limit_in_mid_epoch_resumes_to_the_unbroken_weights(fit, rotation, monkeypatch, capsys):
    def run_out(timer, trainer):
        trainer.should_stop |= trainer.global_step == 7

    monkeypatch.setattr(Timer, "_check_time_remaining", run_out)
    mixttt(*fit, "--trainer.max_time=00:01:00:00", "--out=out")
    assert "stopped before its end" in capsys.readouterr().out
    mixttt(*fit, "--out=out")
    assert "stopped" not in capsys.readouterr().out
    assert fingerprint(load("out/model.ckpt")) == fingerprint(load(rotation))


def test_the_weights_to_start_from_count_by_content(fit, rotation, capsys):
    fit = [*fit, "--trainer.max_steps=1", "--out=out"]
    mixttt(*fit, "--init_from", rotation)
    mixttt(*fit, "--init_from", shutil.copy(rotation, "moved.ckpt"))
    shutil.copy("out/model.ckpt", "moved.ckpt")
    assert "start was" in refusal(capsys, *fit, "--init_from=moved.ckpt")
    assert "was made with resnet8" in refusal(capsys, *fit, "--init_from", rotation, "--model.backbone=resnet14")


def test_the_finetune_presets_backbone_gives_way_to_init_from(train, rotation):
    mixttt(
        "fit", "-c", "finetune", "--data.images", train, "--init_from", rotation, "--trainer.max_steps=1", "--out=out"
    )
    assert yaml.safe_load(Path("out/config.yaml").read_text())["model"]["backbone"] == "resnet8"


def test_starts_from_a_users_grey_weights_with_oblong_pictures(train):
    model = timm.create_model("test_resnet", num_classes=3, in_chans=1)
    torch.save(model.state_dict(), "weights.pth")
    flags = ["--model.backbone=timm/test_resnet", "--model.image_size=[8,12]", "--model.head=projection"]
    flags += ["--recipe.lr=0", "--trainer.max_steps=1"]
    mixttt("fit", "--data.images", train, "--init_from=weights.pth", *flags, "--out=out")
    network = load("out/model.ckpt")
    assert torch.equal(network.classifier.weight, model.fc.weight) and network.architecture.classes == CLASSES
    assert str(network.architecture.preprocessing) == "8 x 12 grey (resize shorter, bilinear, crop_pct 0.95)"


@pytest.mark.parametrize("released", [False, True])
def test_another_fits_checkpoint_resumes_only_that_fit(fit, rotation, train, released, capsys):
    content = torch.load(rotation.with_name("last.ckpt"))
    old = {key: value for key, value in content.items() if key != "fit"} | {"format_version": 1}
    torch.save(old if released else content, "last.ckpt")
    fit = [*fit, "--ckpt_path=last.ckpt", "--out=out"]
    shutil.copytree(train, "other")
    Path("other/red").rename("other/yellow")
    assert "network.classes" in refusal(capsys, *fit, "--data.images=other")
    assert "recipe.lr" in refusal(capsys, *fit, "--recipe.lr=0.5")
    assert "batch" in refusal(capsys, *fit, "--trainer.max_epochs=4", "--data.batch_size=16")
    mixttt(*fit, "--trainer.max_epochs=4")
    assert torch.load("out/last.ckpt")["global_step"] == 20


def test_a_full_disk_leaves_the_last_checkpoint(fit, monkeypatch, capsys):
    save, written = torch.save, []

    def filling(content, file):
        written.append(Path(file.name).parent.resolve())
        if len(written) == 2:
            file.write(b"PK")
            raise OSError("No space left on device")
        save(content, file)

    monkeypatch.setattr(torch, "save", filling)
    assert "No space" in refusal(capsys, *fit, "--out=out")
    assert written == [Path("out").resolve()] * 2 and torch.load("out/last.ckpt")["epoch"] == 0


def test_a_diverged_fit_fails_and_saves_nothing(fit, capsys):
    assert "diverged in epoch 1" in refusal(capsys, *fit, "--recipe.optimizer=sgd", "--recipe.lr=1e30", "--out=out")
    assert not list(Path("out").glob("*.ckpt"))


@pytest.mark.parametrize("epoch", [0, 2])
def test_stale_statistics_fail_a_fit_only_at_its_end(fit, epoch, monkeypatch, capsys):
    def lag(module, *_):
        for name, buffer in module.named_buffers():
            if name.endswith("running_mean"):
                buffer.fill_(-3e38 if module.current_epoch == epoch else 0)

    monkeypatch.setattr(SourceModule, "on_train_batch_end", lag)
    if epoch:
        assert "diverged in epoch 3" in refusal(capsys, *fit, "--model.norm=batch", "--out=out")
        assert not Path("out/model.ckpt").exists() and torch.load("out/last.ckpt")["epoch"] == 1
    else:
        mixttt(*fit, "--model.norm=batch", "--out=out")
        assert load("out/model.ckpt").eval()(torch.rand(2, 3, 8, 8)).isfinite().all()


def test_dropout_draws_the_same_after_resuming(fit, monkeypatch):
    draws, loss = [], SourceModule._loss
    monkeypatch.setattr(SourceModule, "_loss", lambda *args: draws.append(torch.rand(()).item()) or loss(*args))
    fit = [*fit, "--trainer.limit_train_batches=1"]
    mixttt(*fit, "--trainer.max_epochs=2", "--out=whole")
    mixttt(*fit, "--trainer.max_epochs=1", "--out=half")
    mixttt(*fit, "--trainer.max_epochs=2", "--ckpt_path=half/last.ckpt", "--out=rest")
    assert draws[:2] == draws[2:] and draws[0] != draws[1]
