"""The script that keeps the manual's leaderboard across runs."""

import importlib
import shutil
from dataclasses import astuple, replace
from pathlib import Path

import pytest
import yaml
from helpers import class_folders, mixttt

from mixttt_pl.reports import paired
from mixttt_pl.reports.leaderboard import leaderboard

ROOT = Path(__file__).parents[2]


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return importlib.import_module("leaderboard")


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
    whole = importlib.import_module("pages").finished("board.yaml", Path("board"), "data")
    page = Path("page.md")
    script.write(page, {})
    for method in ("few", "source", "norm"):
        run = {name: {method: groups[method]} for name, groups in whole.items()}
        script.write(page, script.renewed(script.read(page), run))
    board = script.read(page)

    for name, groups in whole.items():
        for method in ("norm", "few"):
            expected = paired.against(groups[method], groups["source"])
            assert expected.fixed + expected.broken
            found = script.against(board[name][method], board[name]["source"])
            assert astuple(found) == pytest.approx(astuple(expected), abs=1)
            assert (found.images, found.mean) == pytest.approx((expected.images, expected.mean))
    expected = leaderboard({name: list(groups.values()) for name, groups in whole.items()}, {}).tables["gaps"].rows
    found = {row[0]: row[1:] for row in script.report_of(board).tables["gaps"].rows}
    assert found == {row[0]: pytest.approx(row[1:], abs=2e-3) for row in expected}
    shown = script.marked(script.report_of(board).tables["leaderboard"], board)
    assert [(row[0], place) for row in shown for place, cell in enumerate(row) if "†" in cell] == [
        ("`few`", 1),
        ("`few`", 2),
    ]
    assert board["shuffled"]["norm"].cost > 0 and board["domains"]["norm"].cost is None

    board["domains"]["source"] = replace(board["domains"]["source"], weights="another")
    assert list(script.renewed(board, run)["domains"]) == ["few", "norm"]


def test_a_rival_that_only_equals_no_adaptation_is_not_named_as_the_best(script):
    errors = {"auto": 8.0, "idle": 9.0, "source": 9.0, "worse": 10.0}
    column = {method: script.Entry(100, error, None, "", None) for method, error in errors.items()}
    assert list(script.nearest({"clean": column}))[1] == ["clean", "`source`", "\N{MINUS SIGN}1.0"]


def test_the_page_shows_the_kept_scores(script, monkeypatch):
    docs = Path(shutil.copytree(ROOT / "docs", "docs"))
    (docs / "results.md").write_text("<!-- table leaderboard --><!-- end --><!-- table nearest --><!-- end -->")
    monkeypatch.setattr(script, "PAGE", docs / "results.md")
    monkeypatch.setattr("sys.argv", ["leaderboard.py", "nothing"])
    script.main()
    read_table = importlib.import_module("pages").read_table
    for name in ("leaderboard", "nearest"):
        assert read_table(docs / "results.md", name) == read_table(ROOT / "docs/results.md", name)
    assert (docs / "leaderboard.csv").read_text() == (ROOT / "docs/leaderboard.csv").read_text()
