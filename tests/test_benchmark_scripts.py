"""The scripts that time the methods still run. What they measure is not tested."""

import importlib
import subprocess
import sys
from pathlib import Path

import pytest
import torch

BENCHMARKS = Path(__file__).parents[1] / "benchmarks"


@pytest.mark.parametrize("method", ["plain ttt", "mixttt_fast", "tent"])
def test_a_case_of_the_speed_table_predicts(method, monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    assert importlib.import_module("speed").Case(method).build("cpu")(torch.rand(1, 3, 32, 32)).shape == (1, 10)


@pytest.mark.slow
def test_the_table_of_costs_is_printed():
    command = [sys.executable, BENCHMARKS / "speed.py", "--tables=costs", "--cores=1", "--methods", "norm"]
    assert "cifar10_contrastive" in subprocess.run(command, capture_output=True, text=True, check=True).stdout
