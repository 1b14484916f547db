"""A user's own stage, model and data module go through every command as ours do."""

import errno
import json
import sys
from pathlib import Path

import pytest
import torch
import yaml
from helpers import class_folders, mixttt, predictions, refusal, results

from mixttt_pl.storage import journal

CODE = """
from dataclasses import dataclass
import lightning, mixttt_pl, torch
from torch.utils.data import DataLoader, TensorDataset

@dataclass
class Centre(mixttt_pl.Stage):
    strength: float = 0.0

    def filter_output(self, step, logits):
        self.memory["sum"] = self.memory.get("sum", 0) + logits.sum(0)
        self.memory["count"] = self.memory.get("count", 0) + len(logits)
        return logits - self.strength * self.memory["sum"] / self.memory["count"]

class Net(torch.nn.Linear):
    def __init__(self):
        super().__init__(3, 3)

    def forward(self, images):
        return super().forward(images.mean((2, 3)))

class Colours(lightning.LightningDataModule):
    def test_dataloader(self):
        labels = torch.arange(12) % 3
        images = torch.eye(3).flip(1)[labels][:, :, None, None].expand(-1, -1, 8, 8)
        gains = {"day": 1, "night": 0.1}
        return {name: DataLoader(TensorDataset(images * gain, labels), 6) for name, gain in gains.items()}
"""
MODEL = {"ckpt_path": "net.pth", "module": "own_code.Net", "model": {"image_size": 8, "mean": 0, "std": 1}}


@pytest.fixture(autouse=True)
def files(monkeypatch):
    """The model knows the colours, but has a bias towards blue that the stage can take out."""
    Path("own_code.py").write_text(CODE)
    torch.save({"weight": torch.eye(3).flip(1), "bias": torch.tensor([0.8, 0, 0])}, "net.pth")
    Path("centre.yaml").write_text("method: {reset: never, stages: [{class_path: own_code.Centre}]}")
    Path("model.yaml").write_text(yaml.safe_dump(MODEL))
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    sys.modules.pop("own_code", None)


def test_a_stage_is_tuned_resumed_saved_and_reported(monkeypatch, capsys):
    train, photos = class_folders(Path("train"), 40), class_folders(Path("photos"), 8, seed=1)
    common = ["-c", "model.yaml", "--data.source", train, "--data.batch_size=6", "--check=false"]
    unseen = ["--data.images", class_folders(Path("unseen"), 4, seed=2), "--data.shifts=clean"]
    mixttt("tune", "-c", "centre.yaml", *common, *unseen, "--search={centre.strength: [1.0]}", "--out=tuned")
    assert "--module" in capsys.readouterr().out
    test = ["test", "-c", "tuned/tuned.yaml", *common, "--data.images", photos, "--trainer.logger=false", "--out"]
    mixttt(*test, "whole")
    found = results(Path("whole"))
    assert found["method"]["stages"] == [{"class_path": "own_code.Centre", "init_args": {"strength": 1.0}}]
    assert found["mean"]["error"] < 20 < found["mean"]["source_error"]
    writes, write = [], journal.write_tensors

    def filling(content, path):
        writes.append(path)
        if len(writes) == 5:
            raise OSError(errno.ENOSPC, "No space left on device")
        write(content, path)

    monkeypatch.setattr(journal, "SAVE_SECONDS", 0)
    monkeypatch.setattr(journal, "write_tensors", filling)
    assert "No space" in refusal(capsys, *test, "broken")
    mixttt(*test, "broken")
    assert predictions(Path("broken")) == predictions(Path("whole"))
    mixttt(*test, "further", "--continue_from=broken/adapted.ckpt")
    assert predictions(Path("further")) != predictions(Path("whole"))
    del sys.modules["own_code"]
    mixttt("report", "whole", "--out=report")
    assert ",helped," in Path("report/differences.csv").read_text() and "own_code" not in sys.modules


def test_a_benchmark_takes_a_module_and_a_data_modules_domains():
    rows = [{"config": "centre.yaml", "method": {"centre": {"strength": 1.0}}}]
    flags = [f"--methods={json.dumps(rows)}", "--datamodule=own_code.Colours", "--severities=[1,2]"]
    mixttt("benchmark", *flags, "--ckpt_path=net.pth", "--module=own_code.Net", "--out=table")
    found = {cell.name: results(cell)["mean"] for cell in Path("table/cells/centre/seed0").iterdir()}
    assert {name: (round(mean["source_error"]), mean["error"]) for name, mean in found.items()} == {
        "day": (0, 0),
        "night": (67, 0),
    }
