"""The script that writes the tables of the manual's results page."""

import csv
import importlib
from pathlib import Path

import numpy as np
import pytest
from helpers import predictions

from mixttt_pl.reports.groups import read_groups

ROOT = Path(__file__).parents[2]
ANSWERS = ("label", "source_prediction", "prediction")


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


def test_the_tables_hold_the_scores_of_the_runs_predictions(script, monkeypatch):
    run = ROOT / "tests/stored/v1/auto/finished"
    labels, before, after = np.array([[int(row[name]) for name in ANSWERS] for row in predictions(run)]).T
    errors = [f"{100 * (answers != labels).mean():.1f}" for answers in (before, after)]
    (group,) = read_groups([run])
    (shift,) = group.runs[0].results.shifts
    shift.scores.update(source_balanced_error=1.0, balanced_error=2.0)
    page, scores = Path("results.md"), Path("field.csv")
    page.write_text(
        "".join(f"<!-- table {name} -->\n| a |\n| - |\n<!-- end -->" for name in ("streams", "field", "tasks"))
    )
    scores.write_text("header\n")
    for name, value in {"PAGE": page, "SCORES": scores, "finished": lambda *_: {"dull": {"auto": group}}}.items():
        monkeypatch.setattr(script, name, value)
    monkeypatch.setattr("sys.argv", ["tables.py", "runs"])
    script.main()
    (_, stream), (_, field) = (script.read_table(page, name) for name in ("streams", "field"))
    assert stream[:4] == ["dull", "`auto`", *errors] and field[:5] == ["dull", errors[0], "", "", errors[1]]
    assert stream[4].startswith(f"+{float(errors[1]) - float(errors[0]):.1f} [") and stream[5].endswith("contrast")
    assert scores.read_text().splitlines()[1] == f"dull,auto,contrast,120,{float(errors[0]):g},{float(errors[1]):g},1,2"


def test_the_page_agrees_with_the_scores_of_each_stream(script):
    scores = list(csv.DictReader(script.SCORES.read_text().splitlines()))
    rows = script.read_table(script.PAGE, "field")[1:]
    assert {row[0] for row in rows} == {row["streams"] for row in scores if row["method"] == "auto"}
    for streams, _, _, _, error, *_ in rows:
        errors = [float(row["error"]) for row in scores if (row["streams"], row["method"]) == (streams, "auto")]
        assert float(error) == pytest.approx(sum(errors) / len(errors), abs=0.06)
