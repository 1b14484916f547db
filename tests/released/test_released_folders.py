"""Fits that the first and the second release left after one of two epochs, and runs with a user's classes."""

import json
import shutil
import sys
from pathlib import Path

import pytest
import torch
from helpers import mixttt, pictures, predictions, refusal
from lightning import LightningDataModule
from released_cases import STORED, lay_out_pictures
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

from mixttt_pl import Loop, adapt, load

QUIET = ["--trainer.accelerator=cpu", "--trainer.logger=false", "--trainer.enable_progress_bar=false"]
FIT = ["fit", "--data.images=train", "--init_from=model.ckpt", "--recipe.freeze_encoder=true", "--data.batch_size=8"]
FIT += ["--trainer.max_epochs=2", *QUIET]
PARTS = """
from dataclasses import dataclass

import mixttt_pl


@dataclass
class Mirror(mixttt_pl.Objective):
    def views(self, images, mix, rng):
        return images, images.flip(3)

    def loss(self, model, plain, mirrored):
        return (model(plain) - model(mirrored)).square().mean()
"""


@pytest.fixture(autouse=True)
def inputs(isolated):
    lay_out_pictures()
    shutil.copy(STORED / "batchnorm.ckpt", "model.ckpt")


@pytest.mark.parametrize(("release", "flags"), [("first", ["--model.backbone=resnet26"]), ("second", [])])
def test_a_fit_resumes_in_its_folder_and_from_its_checkpoint(release, flags, capsys):
    """The first release took the network from --init_from, whatever the flags said. Both mirrored by default."""
    shutil.copytree(STORED / "fits" / release, "old")
    assert "recipe.lr was 0.02" in refusal(capsys, *FIT, *flags, "--recipe.lr=0.5", "--out=old")
    mixttt(*FIT, *flags, "--ckpt_path=old/last.ckpt", "--out=new")
    for _ in range(2):
        mixttt(*FIT, *flags, "--out=old")
    old, new = (torch.load(f"{name}/last.ckpt") for name in ("old", "new"))
    assert old["global_step"] == 10 and old["fit"]["identity"]["recipe"]["flip"]
    torch.testing.assert_close(old["state_dict"], new["state_dict"])


def test_a_run_with_a_users_objective_is_reused_and_then_knows_its_code(monkeypatch, capsys):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    Path("my_parts.py").write_text(PARTS)
    shutil.copytree(STORED / "own_code", "run")
    test = ["test", "-c=tent", "--method.objective=my_parts.Mirror", "--ckpt_path=model.ckpt", "--data.images=photos"]
    test += ["--data.source=train", "--data.batch_size=4", *QUIET, "--out=run"]
    try:
        with monkeypatch.context() as patch:
            patch.setattr(Loop, "__init__", lambda *_, **__: pytest.fail("It ran again."))
            mixttt(*test, "--save_adapted=false")
        assert "Recall by class" in capsys.readouterr().out
        mixttt(*test)  # Its adapted.ckpt is missing.
    finally:
        sys.modules.pop("my_parts", None)
    pairs = zip(predictions(Path("run")), predictions(STORED / "own_code"), strict=True)
    assert all(float(own["confidence"]) == pytest.approx(float(old["confidence"]), abs=1e-3) for own, old in pairs)
    assert "unknown" not in json.loads(Path("run/run.json").read_text())


class Photos(LightningDataModule):
    def test_dataloader(self):
        return DataLoader(
            datasets.ImageFolder("photos", transforms.Compose([transforms.Resize((8, 8)), transforms.ToTensor()])), 4
        )


@pytest.mark.parametrize(("name", "flags"), [("whole", []), ("limited", ["--data.limit=7"])])
def test_a_run_on_a_data_module_that_is_sorted_by_class_keeps_its_order(name, flags):
    """Its adapted.ckpt is missing, so it runs again."""
    shutil.copytree(STORED / "datamodule" / name, "run")
    mixttt("test", "-c=tent", "--ckpt_path=model.ckpt", f"--datamodule={__name__}.Photos", *flags, *QUIET, "--out=run")
    own, old = (
        [float(row["confidence"]) for row in predictions(run)] for run in (Path("run"), STORED / "datamodule" / name)
    )
    assert Path("run/adapted.ckpt").exists() and own == pytest.approx(old, abs=1e-3)


def test_a_guarded_stream_continues_on_a_model_that_carries_a_summary(contrastive):
    first, second = (adapt(load(contrastive), "tent", guard=True) for _ in range(2))
    first(images := pictures(8).float())
    first.save("stream.ckpt", pictures=True)
    stored = torch.load("stream.ckpt") | {"format_version": 1}
    stored["adapted_from"]["source_images"] = None
    torch.save(stored, "stream.ckpt")
    second.restore("stream.ckpt")
    assert torch.equal(second(images), first(images))
