"""Slips, presets and consoles."""

import io
import logging
import shutil
import sys
from pathlib import Path

import pytest
import yaml
from helpers import mixttt, refusal

from mixttt_pl.methods.settings import read_method


@pytest.mark.parametrize(
    ("command", "meant"),
    [
        ("test --data.limt=3", "--data.limit"),
        ("test --lr 1", "--method.lr"),
        ("predict --limit=3", "--data.limit"),
        ("fit --trainer.max_epocs=2", "--trainer.max_epochs"),
        ("export run --out=a.pt2 --shfit=1", "--shift"),
    ],
)
def test_a_misspelt_flag_gets_a_suggestion(command, meant, capsys):
    assert f"Did you mean {meant}?" in refusal(capsys, *command.split())


def test_studies_are_listed_on_request_and_found_by_name(capsys):
    for flags in ([], ["--all"]):
        mixttt("configs", *flags)
        names = {line.split()[0] for line in capsys.readouterr().out.splitlines()}
        assert {"auto", "finetune", "leaderboard"} < names
        assert ("cifar10_ttt" in names) == ("cifar10c_seeds" in names) == bool(flags)
    mixttt("configs", "cifar10_ttt")
    assert yaml.safe_load(capsys.readouterr().out)["model"]["head"] == "rotation"


def test_a_config_is_its_base_with_changes(capsys):
    Path("mine.yaml").write_text("base: mixttt\nmethod: {objective: {init_args: {copies: 4}}}")
    method = read_method("mine.yaml")
    assert (method.steps, method.objective.copies, method.mixup) == (10, 4, read_method("mixttt").mixup)
    mixttt("configs", "mixtent")
    printed = yaml.safe_load(capsys.readouterr().out)
    assert printed["data"] == {"batch_size": 200} and "mixup" in printed["method"] and "base" not in printed
    Path("mine.yaml").write_text("base: mine.yaml")
    with pytest.raises(ValueError, match="must be a method preset"):
        read_method("mine.yaml")


def test_a_name_that_the_console_lacks_is_escaped(rotation, photos, monkeypatch):
    console = io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True)
    monkeypatch.setattr(sys, "stdout", console)
    mixttt("predict", "--ckpt_path", rotation, "--data.images", photos, "--data.limit=2", "--out=猫")
    assert rb"\u732b" in console.buffer.getvalue()


def test_a_files_name_sends_the_terminal_no_control_code(rotation, photos, monkeypatch, capsys):
    monkeypatch.setattr(logging.getLogger("mixttt_pl"), "propagate", False)  # Past pytest's own handlers.
    Path(shutil.copytree(photos, "mine"), "red/a\x1b[2J.png").write_text("no picture")
    mixttt("predict", "--ckpt_path", rotation, "--data.images=mine")
    assert "Skipping mine/red/a [2J.png" in capsys.readouterr().err
    assert "a [2J is not a folder" in refusal(capsys, "predict", "--ckpt_path", rotation, "--data.images=a\x1b[2J")
