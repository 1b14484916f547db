"""The scripts that time and compare the methods still run. Their timings are not tested."""

import importlib
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import class_folders, mixttt, pictures, tiny

BENCHMARKS = Path(__file__).parents[1] / "benchmarks"


@pytest.mark.parametrize("method", ["plain ttt", "mixttt_fast", "tent"])
def test_a_case_of_the_speed_table_predicts(method, monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    assert importlib.import_module("speed").Case(method).build("cpu")(torch.rand(1, 3, 32, 32)).shape == (1, 10)


@pytest.mark.parametrize("method", ["tent", "spectral"])
def test_a_step_is_found_to_equal_the_plain_loops(method, monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    assert importlib.import_module("families").outcome(tiny("batch"), method, pictures(2)) == "adapts"


@pytest.mark.parametrize(
    ("distribution", "counts"),
    [
        ("one class", [100]),
        ("80% one class", [100, 13, 12]),
        ("two classes", [96, 96]),
        ("long tail", [98, 59, 35]),
    ],
)
def test_a_validation_stream_has_its_label_distribution(distribution, counts, monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    labels = np.arange(300) % 3
    rows = importlib.import_module("validation").drawn_rows(labels, distribution, np.random.default_rng(0))
    assert sorted(np.unique(labels[rows], return_counts=True)[1], reverse=True) == counts
    assert len(set(rows)) == len(rows)


def test_validation_counts_a_rise_in_balanced_error_apart(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    validation = importlib.import_module("validation")
    labels, answers = np.array([0] * 8 + [1] * 2), np.array([[0] * 10, [0] * 5 + [1] * 5, [1] * 2 + [0] * 8])
    before, finds_the_rare, only_breaks = (validation.errors(labels, answer) for answer in answers)
    found = [{"unadapted": before, "adapted": after} for after in (before, finds_the_rare, only_breaks)]
    assert validation.row_of("model", found)[1:] == pytest.approx([3, 20, 30, 2, 1, 20])


def test_results_are_collected_from_a_column_whose_model_is_a_class_of_the_working_folder(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    without_the_working_folder = list(sys.path)
    class_folders(Path("photos"), 6, seed=1, size=8)
    Path("column_net.py").write_text("from torch.nn import *\nNet = lambda: Sequential(Flatten(), Linear(192, 3))\n")
    torch.save({"1.weight": torch.randn(3, 192), "1.bias": torch.zeros(3)}, "net.pth")
    Path("table.yaml").write_text(
        "methods: [{config: source}]\ncolumns:\n- {name: own, ckpt_path: net.pth, module: column_net.Net, "
        "model: {image_size: 8, classes: [blue, green, red]}, data: {images: photos}}\n"
    )
    mixttt("benchmark", "-c", "table.yaml", "--out", "runs")
    sys.path[:] = without_the_working_folder
    del sys.modules["column_net"]
    assert list(importlib.import_module("collect").finished("table.yaml", Path("runs"), "data")["own"]) == ["source"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "flags", "heading"),
    [
        ("speed.py", ["--tables=costs", "--cores=1", "--methods=norm"], "checkpoint"),
        ("scaling.py", ["--method=norm", "--images=2"], "ratio"),
    ],
)
def test_a_table_is_printed(script, flags, heading):
    command = [sys.executable, BENCHMARKS / script, *flags]
    assert heading in subprocess.run(command, capture_output=True, text=True, check=True).stdout
