"""The script that writes the tables of the manual's results page."""

import csv
import importlib
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return importlib.import_module("tables")


def test_a_run_replaces_its_own_rows_and_keeps_the_others(script):
    old = [["mixed", "auto", "1"], ["shuffled", "auto", "2"], ["shuffled", "tent", "3"]]
    new = [["stream", "method", "error"], ["sorted", "auto", "4"], ["shuffled", "auto", "5"]]
    assert script.renewed(old, iter(new), 2, ["shuffled", "sorted", "mixed"]) == [
        ["stream", "method", "error"],
        ["shuffled", "auto", "5"],
        ["shuffled", "tent", "3"],
        ["sorted", "auto", "4"],
        ["mixed", "auto", "1"],
    ]


def test_health_is_scored_only_where_the_true_effect_is_clear(script):
    shifts = [
        ("auto", "32.30", "29.30", "helps"),  # A gain of 3, though the floats' difference is less.
        ("auto", "30.00", "27.10", "harms"),
        ("auto", "30.00", "40.00", "cannot tell"),
        ("tent", "30.00", "40.00", "helps"),
        ("tent", "30.00", "10.00", ""),
    ]
    _, *rows = script.health([["shuffled", method, "fog", "1000", *scores] for method, *scores in shifts])
    assert rows == [
        ["`auto`", "helps", "1", "1", "0", "0"],
        ["`auto`", "harms", "1", "0", "1", "0"],
        ["The others", "helps", "0", "0", "0", "0"],
        ["The others", "harms", "1", "0", "0", "1"],
    ]


def test_the_page_shows_the_kept_scores(script, monkeypatch):
    docs = Path(shutil.copytree(ROOT / "docs", "docs"))
    monkeypatch.setattr(script, "PAGE", docs / "results.md")
    monkeypatch.setattr(script, "SCORES", docs / "auto_checks.csv")
    monkeypatch.setattr("sys.argv", ["tables.py", "nothing"])
    script.main()
    for name in ("results.md", "auto_checks.csv"):
        assert (docs / name).read_bytes() == (ROOT / "docs" / name).read_bytes()

    scores = list(csv.DictReader(script.SCORES.read_text().splitlines()))
    for stream, _, *shown, _, _ in script.read_table(script.PAGE, "streams")[1:]:
        for method, error in zip(("align", "auto"), shown, strict=True):
            errors = [float(row["error"]) for row in scores if (row["stream"], row["method"]) == (stream, method)]
            assert float(error) == pytest.approx(sum(errors) / len(errors), abs=0.06)
