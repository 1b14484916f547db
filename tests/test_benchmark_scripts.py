"""The scripts that time and compare the methods still run. Their timings are not tested."""

import importlib
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from helpers import pictures, tiny

BENCHMARKS = Path(__file__).parents[1] / "benchmarks"


@pytest.mark.parametrize("method", ["plain ttt", "mixttt_fast", "tent"])
def test_a_case_of_the_speed_table_predicts(method, monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    assert importlib.import_module("speed").Case(method).build("cpu")(torch.rand(1, 3, 32, 32)).shape == (1, 10)


@pytest.mark.parametrize("method", ["tent", "spectral"])
def test_a_step_is_found_to_equal_the_plain_loops(method, monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    assert importlib.import_module("families").outcome(tiny("batch"), method, pictures(2)) == "adapts"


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
