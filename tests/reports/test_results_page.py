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


def test_the_page_shows_the_kept_scores(script, monkeypatch):
    docs = Path(shutil.copytree(ROOT / "docs", "docs"))
    monkeypatch.setattr(script, "PAGE", docs / "results.md")
    monkeypatch.setattr(script, "SCORES", docs / "field.csv")
    monkeypatch.setattr("sys.argv", ["tables.py", "nothing"])
    script.main()
    for name in ("results.md", "field.csv"):
        assert (docs / name).read_bytes() == (ROOT / "docs" / name).read_bytes()

    scores = list(csv.DictReader(script.SCORES.read_text().splitlines()))
    rows = script.read_table(script.PAGE, "field")[1:]
    assert len(rows) == 18
    for streams, _, _, _, error, *_ in rows:
        errors = [float(row["error"]) for row in scores if (row["streams"], row["method"]) == (streams, "auto")]
        assert float(error) == pytest.approx(sum(errors) / len(errors), abs=0.06)
