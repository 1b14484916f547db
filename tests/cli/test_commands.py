"""The dispatcher, configs, demo, benchmark and tune."""

import csv
import gc
import json
import shlex
import subprocess
import sys
import weakref
from dataclasses import replace
from pathlib import Path

import pytest
import yaml
from helpers import mixttt, refusal, results

from mixttt_pl.evaluation import benchmark
from mixttt_pl.loop.loop import Loop
from mixttt_pl.methods.settings import read_method
from mixttt_pl.storage.presets import presets

SPECIFIED = "source norm ttt mixttt ttt_online mixttt_online tent mixtent tent_offline mixtent_offline tttpp mixtttpp"
SPECIFIED += " ttt_fast mixttt_fast memo sar spectral spectral_online"


def test_help_imports_nothing_heavy():
    done = subprocess.run([sys.executable, "-X", "importtime", "-m", "mixttt_pl", "--help"], capture_output=True)
    assert done.returncode == 0 and b"benchmark" in done.stdout
    assert b"mixttt_pl.cli" in done.stderr and b"torch" not in done.stderr


def test_configs(capsys):
    mixttt("configs")
    assert set(SPECIFIED.split()) <= set(capsys.readouterr().out.split())
    mixttt("configs", "mixttt")
    assert yaml.safe_load(capsys.readouterr().out)["method"]["steps"] == 10
    assert "No preset" in refusal(capsys, "configs", "nothing")


@pytest.mark.slow
def test_demo(capsys):
    mixttt("demo", "--out", "demo", "--limit", 6)
    assert "Did it help?" in capsys.readouterr().out
    assert all(results(Path("demo", name))["mean"]["count"] == 18 for name in ("auto", "mixttt", "mixtent", "mixtttpp"))
    assert results(Path("demo/ttt"))["shifts"][0]["source_error"] < 50
    assert Path("demo/report.html").exists()
    with Path("demo/segmentation/miou.csv").open(newline="") as file:
        *_, mean = csv.DictReader(file)
    assert float(mean["auto"]) > float(mean["no adaptation"]) + 5 and {"norm", "tent"} < mean.keys()


@pytest.mark.slow
def test_a_second_benchmark_does_only_the_missing_cells(contrastive, photos, train, capsys):
    rows = [{"config": name, "ckpt_path": str(contrastive)} for name in ("tent", "mixtent")]
    data = {"images": str(photos), "source": str(train)}
    Path("table.yaml").write_text(yaml.safe_dump({"methods": rows, "data": data, "shifts": ["fog"], "seeds": [0, 1]}))
    command = ["benchmark", "-c", "table.yaml", "--out", "table"]
    mixttt(*command)
    capsys.readouterr()
    mixttt(*command, "--shifts=[fog,snow]", "--seeds=[1]")
    started = [line.split()[1] for line in capsys.readouterr().out.splitlines() if line.startswith("[")]
    assert started == ["cells/tent/seed1/snow-5", "cells/mixtent/seed1/snow-5"]
    assert Path("table/differences.csv").read_text().splitlines()[-1].startswith("mixtent,tent,")
    assert "limit was None, is now 3" in refusal(capsys, *command, "--limit=3")
    mixttt(*command, "--against=[tent]", "--only=[mixtent]")
    assert [row.split(",")[0] for row in Path("table/differences.csv").read_text().splitlines()] == [
        "method",
        "mixtent",
    ]


def test_a_cells_config_repeats_it_where_its_row_gives_settings_by_name(contrastive, photos, train):
    methods = {"lame": {"lame.neighbours": 2, "memory_limit": 8}, "mixtent": {"test_weight": [0.5, 0.6]}}
    rows = [{"config": name, "method": method} for name, method in methods.items()]
    data = {"images": str(photos), "source": str(train)}
    flags = [f"--methods={json.dumps(rows)}", f"--data={json.dumps(data)}", '--trainer={"logger": false}']
    mixttt("benchmark", *flags, "--ckpt_path", contrastive, "--shifts=[clean]", "--out=table")
    for name in methods:
        cell = Path("table/cells", name, "seed0/clean")
        mixttt("test", "-c", cell / "config.yaml", "--out", name)
        assert results(Path(name))["method"] == results(cell)["method"] != read_method(name).describe()
    assert yaml.safe_load(Path("lame/config.yaml").read_text())["method"]["memory_limit"] == 8


@pytest.mark.parametrize("command", ["benchmark", "tune"])
def test_a_finished_cell_or_trial_is_freed_before_the_next(command, contrastive, photos, train, monkeypatch):
    start, loops, held = Loop.__init__, weakref.WeakSet(), []

    def counted(loop, *args, **kwargs):
        held.append(len(loops))
        loops.add(loop)
        start(loop, *args, **kwargs)

    monkeypatch.setattr(Loop, "__init__", counted)
    rows = [{"config": "tent", "ckpt_path": str(contrastive), "data": {"images": str(photos)}}]
    flags = {
        "benchmark": [f"--methods={json.dumps(rows)}", "--shifts=[fog,snow]"],
        "tune": ["-c", "tent", "--ckpt_path", contrastive, "--data.source", train, "--search={lr: [0.001, 0.01]}"],
    }
    gc.disable()  # Whether Python collects cycles by itself in time is chance.
    try:
        mixttt(command, *flags[command], "--out", "out")
    finally:
        gc.enable()
    assert len(held) > 1 and not any(held)


@pytest.mark.slow
@pytest.mark.parametrize("name", presets("benchmarks"))
def test_each_benchmark_preset_runs(name, own, photos, train, monkeypatch):
    """The first cell of each row and of each column, on the tiny data and for at most two epochs."""
    listed, cells = benchmark.cells_of, []

    def shrunk(table, out):
        seen = set()
        for cell in listed(table, out):
            if not seen >= (names := {("row", cell.config["name"]), ("column", cell.column)}):
                seen |= names
                method, data = cell.config["method"], cell.config["data"]
                kind = "ttt" if "Rotation" in str(method.get("objective")) else "tent"
                config = cell.config | {"ckpt_path": str(own(kind)[3]), "trainer": {"logger": False}}
                config |= {"model": {}, "module": None}
                data |= {"images": str(photos), "source": str(train), "dataset": None, "summary": None, "shifts": "fog"}
                data |= {"labels": None, "masks": None, "ignore": None}
                method |= {key: min(method[key], 2) for key in ("epochs", "steps") if key in method}
                cells.append(replace(cell, config=config))
        return cells

    monkeypatch.setattr(benchmark, "cells_of", shrunk)
    mixttt("benchmark", "-c", name, "--out", "table", "--shifts=[fog]", "--seeds=[0]", "--limit=2")
    costs = Path("table").rglob("cost.csv")
    assert sum(len(path.read_text().splitlines()) - 1 for path in costs) == len(cells) > 1


def test_tune_picks_the_best_trial_and_test_takes_it(rotation, train, own, capsys):
    command = ["tune", "-c", "spectral", "--ckpt_path", rotation, "--data.source", train, "--method.steps=2"]
    command += ["--method.lr=1000", "--search", "{lr: [0.0001, 1000.0], copies: [2]}"]
    mixttt(*command, "--out", "tuned")
    stored = json.loads(Path("tuned/trials.json").read_text())
    assert {name.split()[0] for name in stored["data"]} == {"speckle_noise", "gaussian_blur", "spatter", "saturate"}
    assert len(stored["trials"]) == 3
    tuned = read_method("tuned/tuned.yaml")
    assert (tuned.lr, tuned.steps, tuned.objective.copies) == (0.0001, 2, 2)
    mixttt("test", *own("spectral")[2:], "-c", "tuned/tuned.yaml", "--out", "run")
    assert results(Path("run"))["method"] == tuned.describe()
    assert "may not see fog" in refusal(capsys, *command, "--data.shifts=fog")
    assert "budget ended" in refusal(capsys, *command, "--minutes=0")
    assert "Unknown setting rate" in refusal(capsys, *command, "--search", "{rate: [1]}")


def test_five_trials_cover_the_range_of_rates(own, train):
    mixttt("tune", *own("tent")[:4], "--data.source", train, "--data.shifts=clean", "--trials=5", "--out=tuned")
    first, *rest = (trial["settings"]["lr"] for trial in json.loads(Path("tuned/trials.json").read_text())["trials"])
    assert first == 0.001 and sorted(rest) == [0.00018, 0.00056, 0.0018, 0.0056]


def test_tune_takes_lists_and_a_trial_count_and_its_command_runs(own, train, photos, capsys):
    search = "{test_weight: [[0.5, 0.6], [0.7, 0.8], [0.9, 1.0]], steps: {low: 1, high: 2}}"
    flags = [*own("mixtent")[:4], "--data.source", train, "--data.shifts=saturate", "--search", search]
    mixttt("tune", *flags, "--trials=3", "--out=tuned")
    tried = [trial["settings"] for trial in json.loads(Path("tuned/trials.json").read_text())["trials"]]
    assert len({str(settings) for settings in tried}) == len(tried) == 3
    words = shlex.split(capsys.readouterr().out.splitlines()[-1])[1:]
    mixttt(*[photos if word == "TEST_FOLDER" else word for word in words], "--out=run")
    assert results(Path("run"))["method"]["mixup"]["test_weight"] in [settings["test_weight"] for settings in tried]
