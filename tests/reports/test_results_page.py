"""The scripts that keep the manual's results, and make its tables."""

import csv
import importlib
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml
from helpers import class_folders, mixttt, predictions

from mixttt_pl.reports import paired
from mixttt_pl.reports.groups import read_groups
from mixttt_pl.reports.intervals import Difference
from mixttt_pl.reports.leaderboard import leaderboard

ROOT = Path(__file__).parents[2]
ANSWERS = ("label", "source_prediction", "prediction")


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return importlib.import_module


def test_the_page_shows_the_kept_results(script):
    results, page = script("results"), (ROOT / "docs/results.md").read_text()
    emptied = results.BLOCK.sub(r"<!-- table \1 --><!-- end -->", page)
    assert "|" not in emptied.split("## Running these")[0]
    assert results.rendered(emptied, script("records").read(ROOT / "docs/results.jsonl")) == page


def test_a_run_replaces_its_own_rows_and_keeps_the_others(script):
    def rows(*values):
        return [dict(zip(("table", "Stream", "Method", "Error"), one, strict=True)) for one in values]

    mixed, tent, seeds = ("streams", "mixed", "auto", 1), ("streams", "mixed", "tent", 2), ("seeds", "a", "b", 3)
    again, new = ("streams", "mixed", "auto", 4), ("streams", "sorted", "auto", 5)
    assert script("records").merged(rows(mixed, tent, seeds), rows(new, again)) == rows(again, tent, new, seeds)


def test_a_score_shows_its_gain_with_the_bounds_in_order(script):
    records, found = script("records"), Difference(20, 20, -1.26, -2.04, 0.31, 3, 1, 1)
    assert records.shown(records.difference(found, sign=-1, of="motion_blur")) == "+1.3 [\u22120.3, 2.0], motion blur"


def test_the_records_hold_the_scores_of_the_runs_predictions(script):
    run = ROOT / "tests/stored/v1/auto/finished"
    labels, before, after = np.array([[int(row[name]) for name in ANSWERS] for row in predictions(run)]).T
    before, after = (100 * (answers != labels).mean() for answers in (before, after))
    (group,) = read_groups([run])
    (stream,) = script("collect").streams({"dull": {"auto": group}})
    assert [stream["Unadapted"], stream["Error"]] == pytest.approx([before, after], abs=1e-3)
    assert stream["Difference"]["mean"] == round(after - before, 1) and stream["Its worst shift"]["of"] == "contrast"


def test_the_field_table_agrees_with_the_scores_of_each_stream(script):
    records = script("records")
    kept = records.read(ROOT / "docs/results.jsonl")
    rows, scores = records.of_table(kept, "field"), records.of_table(kept, "field streams")
    assert {row["Streams"] for row in rows} == {score["streams"] for score in scores}
    for row in rows:
        errors = [one["error"] for one in scores if (one["streams"], one["method"]) == (row["Streams"], "auto")]
        assert row["`auto`"] == pytest.approx(np.mean(errors), abs=0.06)


def test_the_seeds_agree_with_the_report_and_an_unfinished_pair_is_refused(script, contrastive, train):
    mixed = {"lr": 0.3, "mixup": {"test_weight": [0.2, 0.4]}}
    rows = [{"config": "tent", "method": {"lr": 0.3}}, {"config": "tent", "name": "mixtent", "method": mixed}]
    data = {"images": str(train), "source": str(train), "batch_size": 8}
    config = {"methods": rows, "ckpt_path": str(contrastive), "shifts": ["fog"], "seeds": [0, 1], "shuffle": True}
    Path("seeds.yaml").write_text(yaml.safe_dump(config | {"data": data, "trainer": {"logger": False}}))
    mixttt("benchmark", "-c", "seeds.yaml", "--out", (run := Path("runs/cifar10c_seeds")))

    (row,) = script("collect").collected(Path("runs"), "data")
    reported = {row["method"]: row for row in csv.DictReader((run / "seeds.csv").read_text().splitlines())}
    for name, heading in (("tent", "Error by seed"), ("mixtent", "With mixing")):
        assert row[heading] == pytest.approx([float(reported[name][f"seed {seed}"]) for seed in (0, 1)], abs=0.01)
    change = float(reported["mixtent"]["mean"]) - float(reported["tent"]["mean"])
    assert change and row["Mixing"]["mean"] == pytest.approx(change, abs=0.006)

    shutil.rmtree(run / "cells/mixtent/seed1")
    with pytest.raises(SystemExit, match="same shifts and seeds"):
        list(script("collect").collected(Path("runs"), "data"))


@pytest.mark.slow
def test_cells_kept_from_separate_runs_score_as_one_run(script, contrastive, train):
    class_folders(Path("domains/night"), 4, seed=3)
    class_folders(Path("domains/rain"), 7, seed=4)
    columns = [
        {"name": "shuffled", "shifts": ["fog", "contrast"], "data": {"images": str(train), "stream": "sorted"}},
        {"name": "domains", "data": {"images": "domains"}},
    ]
    norm = {"config": "norm", "method": {"small_call": 0}}  # On calls of 2 images it then changes predictions.
    rows = [{"config": "source"}, norm, norm | {"name": "few", "data": {"limit": 10}}]
    config = {"methods": rows, "columns": columns, "ckpt_path": str(contrastive), "data": {"batch_size": 2}}
    Path("board.yaml").write_text(yaml.safe_dump(config | {"trainer": {"logger": False}}))
    mixttt("benchmark", "-c", "board.yaml", "--out", "board")
    collect, records, boards = map(script, ("collect", "records", "leaderboard"))
    whole, file = collect.finished("board.yaml", Path("board"), "data"), Path("results.jsonl")
    records.write(file, [])
    for method in ("few", "source", "norm"):
        new = list(collect.cells({name: {method: groups[method]} for name, groups in whole.items()}))
        records.write(file, records.merged(boards.still_paired(records.read(file), new), new))
    board = boards.board_of(kept := records.read(file))

    for name, groups in whole.items():
        for method in ("norm", "few"):
            expected = paired.against(groups[method], groups["source"])
            found = boards.against(board[name][method], board[name]["source"])
            assert expected.fixed + expected.broken
            assert (found.images, found.mean) == pytest.approx((expected.images, expected.mean))
            assert (found.low, found.high) == pytest.approx((expected.low, expected.high), abs=1)
    expected = leaderboard({name: list(groups.values()) for name, groups in whole.items()}, {}).tables["gaps"].rows
    found = {row[0]: row[1:] for row in boards.report_of(board).tables["gaps"].rows}
    assert found == {row[0]: pytest.approx(row[1:], abs=2e-3) for row in expected}
    marked = [(row["method"], name) for row in boards.ranked(board) for name, cell in row.items() if "†" in cell]
    assert marked == [("`few`", "shuffled"), ("`few`", "domains")]
    assert board["shuffled"]["norm"].cost > 0 and board["domains"]["norm"].cost is None

    other_model = [new[-1] | {"weights": "another"}]
    assert {cell["column"] for cell in boards.still_paired(kept, other_model)} == {"shuffled"}


def test_a_rival_that_only_equals_no_adaptation_is_not_named_as_the_best(script):
    boards, errors = script("leaderboard"), {"auto": 8.0, "idle": 9.0, "source": 9.0, "worse": 10.0}
    (row,) = boards.nearest({"clean": {method: boards.Entry(100, error) for method, error in errors.items()}})
    assert list(row.values())[1:] == ["clean", "`source`", -1.0]
