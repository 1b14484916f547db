"""Seeds, leaderboards, and runs that are not alike."""

import csv
import json
import shutil
from pathlib import Path
from statistics import fmean, stdev

import numpy as np
import pytest
import yaml
from helpers import CLASSES, class_folders, mixttt, refusal, results
from scipy import stats

from mixttt_pl.reports.comparison import cost_table, errors_table
from mixttt_pl.reports.figures import cost_figure
from mixttt_pl.reports.groups import read_groups
from mixttt_pl.reports.intervals import interval
from mixttt_pl.reports.mismatches import mismatches
from mixttt_pl.reports.paired import against
from mixttt_pl.reports.report import Report, compare
from mixttt_pl.storage.report_files import write_files

STORED = Path(__file__).parents[1] / "stored" / "v1" / "finished"
QUIET = {"logger": False, "enable_progress_bar": False}


def table(path):
    with Path(path).open(newline="") as file:
        return list(csv.DictReader(file))


def variant(folder, wrong=0, shifts=None, **facts):
    """A released run under other facts, whose first `wrong` images of each shift are wrong and the others right."""
    stored, rows = results(STORED / "tent") | facts, table(STORED / "tent/predictions.csv")
    for shift in stored["shifts"]:
        shift.update(shifts or {}, error=100 * wrong / shift["count"])
    for row in rows:
        row["prediction"] = (int(row["label"]) + (int(row["index"]) < wrong)) % 3
    Path(folder).mkdir()
    Path(folder, "results.json").write_text(json.dumps(stored))
    with Path(folder, "predictions.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    return Path(folder)


def benchmark(out, **config):
    Path("table.yaml").write_text(yaml.safe_dump({"trainer": QUIET} | config))
    mixttt("benchmark", "-c", "table.yaml", "--out", out)


@pytest.mark.slow
def test_seeds_that_repeat_a_run_count_once_unless_they_reorder_it(contrastive, photos, capsys):
    Path("flat").mkdir()
    pictures = sorted(photos.rglob("*.png"), key=lambda path: path.name)
    for number, path in enumerate(pictures):
        shutil.copy(path, f"flat/{number:02}.png")
    Path("labels.csv").write_text("".join(f"{n:02}.png,{path.parent.name}\n" for n, path in enumerate(pictures)))
    data = {"images": "flat", "labels": "labels.csv", "batch_size": 8, "class_order": "stored"}
    config = {"methods": [{"config": "tent"}], "ckpt_path": str(contrastive), "shifts": ["fog"], "seeds": [0, 1, 2]}
    benchmark("same", **config, data=data)
    assert [(row["pairs"], row["seeds"]) for row in table("same/differences.csv")] == [("15", "1")]
    assert table("same/cost.csv")[0]["images"] == "15" and "counts once" in capsys.readouterr().out
    benchmark("shuffled", **config, data=data | {"class_order": None}, shuffle=True)
    assert [(row["pairs"], row["seeds"]) for row in table("shuffled/differences.csv")] == [("45", "3")]


def test_the_tables_over_seeds():
    wrong = {"a": [1, 2, 6], "b": [7, 8, 9]}
    runs = [variant(f"{name}{seed}", n, name=name, seed=seed) for name in wrong for seed, n in enumerate(wrong[name])]
    compare(read_groups(runs), ["a"]).write(Path("report"))
    errors = [100 * count / 15 for count in wrong["a"]]
    row = {key: float(value) for key, value in table("report/seeds.csv")[0].items() if key != "method"}
    assert [row[key] for key in ("seed 0", "seed 1", "seed 2", "mean", "standard deviation")] == pytest.approx(
        [*errors, fmean(errors), stdev(errors)], abs=1e-3
    )
    assert row["to"] - row["mean"] > stats.t.ppf(0.975, 2) * stats.sem(errors)
    assert "| a | **20.00** |" in (markdown := Path("report/report.md").read_text()) and "**53" not in markdown
    assert "20.0 ± 17.6" in markdown and r"\textbf{20.00}" in Path("report/report.tex").read_text()
    assert "<b>20.00</b>" in Path("report/report.html").read_text()


def test_the_interval_covers_the_truth_when_seeds_differ():
    rng, covered, image = np.random.default_rng(0), np.zeros(2), np.tile(np.arange(20), 3)
    for _ in range(40):
        values = rng.normal(0, 2, (3, 1)) + rng.normal(0, 1, 20)
        for place, by_seed in enumerate([(), values.mean(1)]):
            low, high = interval(values.flatten(), image, by_seed=by_seed)
            covered[place] += low <= 0 <= high
    assert covered[0] < 25 and covered[1] >= 35


def test_runs_on_other_pictures_or_labels_are_not_merged_or_paired():
    other = {"sha256": "f" * 64}
    runs = [variant("a0", 1, name="a", shifts=other), variant("a1", 2, name="a", seed=1)]
    groups = read_groups([*runs, variant("b0", 3, name="b")])
    assert len(groups) == 3 and against(groups[0], groups[2]) is None
    assert any("the data of" in note for note in mismatches(groups))


def test_a_continued_run_another_pool_and_another_model_are_marked():
    pools = [{"count": 38, "sha256": letter * 64, "unreadable": []} for letter in "ab"]
    first = variant("a", name="a", source=pools[0])
    model = {"checkpoint": "other.ckpt", "sha256": "d" * 64}
    groups = read_groups([first, variant("b", name="b", source=pools[1], continued_from="c" * 64, weights=model)])
    notes = " ".join(mismatches(groups))
    assert "continued from: none for a; cccccccc for b" in notes and "differ in source images" in notes
    assert errors_table(groups).header == ["shift", "no adaptation", "a", "no adaptation (as for b)", "b"]
    legend = cost_figure(cost_table(groups)).legends[0]
    assert [text.get_text() for text in legend.get_texts()] == ["a, on model.ckpt", "b, on other.ckpt"]


def test_the_report_has_the_runs_own_means_also_on_domains_of_unequal_size(own):
    name = "=a domain with a name of more than thirty-two letters"
    class_folders(Path("domains", name), 2)
    for colour, other in zip(CLASSES, np.roll(CLASSES, 1), strict=True):
        shutil.copytree(class_folders(Path(colour), 4) / colour, f"domains/mislabelled/{other}")
    mixttt("test", *own("norm"), "--data.images=domains", "--trainer.logger=false", "--out=run")
    tables, mean = compare(read_groups([Path("run")]), []).tables, results(Path("run"))["mean"]
    cost = dict(zip(tables["cost"].header, tables["cost"].rows[0], strict=True))
    assert (cost["error"], cost["calibration error"]) == pytest.approx((mean["error"], mean["calibration_error"]))
    assert [row[0] for row in tables["errors"].rows] == [name, "mislabelled", "mean"]
    assert tables["errors"].rows[-1][-1].value == pytest.approx(mean["error"]) and 40 < mean["error"] < 60


def test_a_report_touches_only_a_reports_files(capsys):
    Path("paper").mkdir()
    Path("paper/report.tex").write_text("My thesis")
    Path("paper/drift.csv").write_text("my,data")
    assert "report.tex" in refusal(capsys, "report", STORED / "tent", "--out=paper")
    assert sorted(path.name for path in Path("paper").iterdir()) == ["drift.csv", "report.tex"]
    write_files(Path("paper"), {"report.md": "first", "cost.csv": "a", "errors.csv": "b"})
    Path("paper/errors.csv").write_text("edited")
    write_files(Path("paper"), {"report.md": "second"})
    left = {path.name: path.read_text() for path in Path("paper").glob("[a-z]*")}
    assert left == {"report.tex": "My thesis", "drift.csv": "my,data", "errors.csv": "edited", "report.md": "second"}


def test_a_released_report_is_replaced():
    tables = compare(read_groups([STORED / "tent"]), []).tables
    Report({name: tables[name] for name in ("differences", "errors", "cost")}).write(Path("report"))
    Path("report/.report.json").unlink()
    Path("report/drift.csv").write_text("my,data")
    write_files(Path("report"), {"report.html": "", "report.md": "", "report.tex": ""})
    assert [path.name for path in Path("report").glob("*.csv")] == ["drift.csv"]


@pytest.mark.slow
def test_a_leaderboard(contrastive, train):
    class_folders(Path("domains/my sketches"), 4, seed=3)
    class_folders(Path("domains/2019"), 4, seed=4)
    Path("low.yaml").write_text("method: {statistics: batch}\ntrainer: {precision: bf16-mixed}")
    columns = [
        {"name": "sorted", "shifts": ["fog"], "data": {"images": str(train), "stream": "sorted", "batch_size": 8}},
        {"name": "domains", "data": {"images": "domains"}},
    ]
    rows = [{"config": "source"}, {"config": "low.yaml"}]
    rows += [{"config": "source", "name": "few", "data": {"limit": 12}, "columns": ["sorted"]}]
    benchmark("board", methods=rows, columns=columns, ckpt_path=str(contrastive))

    def error(column, name):
        runs = [results(path.parent) for path in Path("board/columns", column, "cells", name).rglob("results.json")]
        assert {run["precision"] for run in runs} == {"bf16-mixed" if name == "low" else "32-true"}
        shifts = sorted(shift["name"] for run in runs for shift in run["shifts"])
        assert shifts == {"sorted": ["fog"], "domains": ["2019", "my sketches"]}[column]
        return fmean(run["mean"]["error"] for run in runs)

    errors = {name: np.array([error("sorted", name), error("domains", name)]) for name in ("source", "low")}
    found = {row["method"]: row for row in table("board/leaderboard.csv")}
    for name, own in errors.items():
        expected = [*own, max(own - np.minimum(*errors.values())), max(own - errors["source"])]
        shown = [float(found[name][key]) for key in ("sorted", "domains", "largest gap", "worst loss")]
        assert shown == pytest.approx(expected, abs=1e-3) and float(found[name]["times inference"]) > 0
    assert errors["low"][0] != errors["source"][0] and list(found)[-1] == "few" and found["few"]["domains"] == ""
    page = Path("board/report.html").read_text()
    assert "few in sorted (12 of 42)" in page and 'href="columns/domains/report.html"' in page
    assert Path("board/columns/domains/report.html").exists()
