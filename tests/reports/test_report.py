import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import mixttt, predictions, refusal, results
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from mixttt_pl.common.text import csv_path, csv_text, latex_text, markdown_text

STORED = Path(__file__).parents[1] / "stored" / "v1" / "run"


def table(name):
    with Path("report", f"{name}.csv").open(newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.slow
def test_pairs_mixed_with_base_and_draws_the_diagnostics(own, tmp_path):
    for name in ("ttt", "mixttt"):
        flags = ["--method.steps=3", "--method.lr=0.5", "--method.objective.copies=4", "--data.shifts=[fog,contrast]"]
        mixttt("test", *own(name), *flags, "--diagnose=true", "--out", name)
    mixttt("report", "ttt", "mixttt", "--out", "report")
    ttt, mixed = (results(tmp_path / name)["mean"] for name in ("ttt", "mixttt"))
    assert ttt["error"] != ttt["source_error"]
    found = {(row["method"], row["against"]): float(row["difference"]) for row in table("differences")}
    expected = {
        ("ttt", "no adaptation"): ttt["error"] - ttt["source_error"],
        ("mixttt", "ttt"): mixed["error"] - ttt["error"],
    }
    assert found == pytest.approx(
        expected | {("mixttt", "no adaptation"): mixed["error"] - ttt["source_error"]}, abs=1e-3
    )
    assert float(table("errors")[-1]["mixttt"]) == pytest.approx(mixed["error"], abs=1e-3)
    assert [row["step"] for row in table("drift")] == ["1", "2", "3"] * 2
    assert float(table("drift")[2]["error"]) == pytest.approx(ttt["error"], abs=1e-3)
    levels = {(row["method"], row["step"]): row for row in table("drift")}
    assert len(table("drift_differences")) == 3 * 4
    for row in table("drift_differences"):
        own_level, base_level = (float(levels[name, row["step"]][row["measure"]]) for name in ("mixttt", "ttt"))
        assert float(row["difference"]) == pytest.approx(own_level - base_level, abs=1e-3)
        assert float(row["95% from"]) <= float(row["difference"]) <= float(row["to"])
    page = Path("report/report.html").read_text()
    assert page.count("data:image/png") == 6 and "http" not in page and "like for like" not in page
    events = EventAccumulator("mixttt/tensorboard").Reload()
    assert {image.split("/")[0] for image in events.Tags()["images"]} == {"features", "confusion_matrix"}
    assert events.Scalars("by_step/error")[-1].value == pytest.approx(mixed["error"])


@pytest.mark.slow
def test_drift_is_paired_by_image_and_not_by_arrival(own):
    flags = ["--method.steps=3", "--method.objective.copies=4", "--method.lr=0.5", "--diagnose=true"]
    mixttt("test", *own("ttt"), *flags, "--out", "ttt")
    mixttt("test", *own("mixttt"), *flags, "--method.mixup.test_weight=[1,1]", "--data.limit=12", "--out", "mixttt")
    mixttt("report", "ttt", "mixttt", "--out", "report")
    assert {(row["pairs"], float(row["95% from"]), float(row["to"])) for row in table("drift_differences")} == {
        ("12", 0, 0)
    }
    with np.load("ttt/diagnostics.npz") as stored:
        assert stored["prediction"][:, -1].tolist() == [int(row["prediction"]) for row in predictions(Path("ttt"))]
        reordered = {name: array[::-1] if array.ndim else array for name, array in stored.items()}
    np.savez("ttt/diagnostics.npz", **reordered)
    mixttt("report", "ttt", "mixttt", "--out", "report")
    page = Path("report/report.html").read_text()
    assert "Drift by step" in page and "Did mixing limit" not in page
    assert not Path("report/drift_differences.csv").exists()


def test_flags_a_method_that_studies_a_sample_first(own):
    for name in ("auto", "auto_offline"):
        mixttt("test", *own(name), "--out", name)
    mixttt("report", "auto", "auto_offline", "--out", "report")
    assert "differ in protocol: one pass for auto; offline for auto_offline" in Path("report/report.html").read_text()


def test_flags_runs_that_differ_and_keeps_names_as_text(own):
    name = "=1+1 <script>$\\x{|%"
    mixttt("test", *own("source"), "--out", "a", "--data.limit=6")
    mixttt("test", *own("tent_offline"), "--out", "b", "--name", name, "--trainer.precision=bf16-mixed")
    mixttt("report", "a", "b", "--out", "report", "--against", "source")
    page = Path("report/report.html").read_text()
    assert all(f"differ in {what}" in page for what in ("weights", "precision", "protocol", "the number of images"))
    assert "<script>" not in page and "&lt;script&gt;" in page
    assert [(row["method"], row["pairs"]) for row in table("differences")] == [(f"'{name}", "15"), (f"'{name}", "6")]
    assert latex_text(name) in Path("report/report.tex").read_text()


def test_escapes():
    assert latex_text("a_b & 5% \\x{#}") == r"a\_b \& 5\% \textbackslash{}x\{\#\}"
    assert markdown_text("a_b |<i>* _c_\n") == r"a_b \|\<i\>\* \_c\_ "
    assert [csv_text(text) for text in ("=A1", "-x", "@x", "\t=1", "a=b")] == ["'=A1", "'-x", "'@x", "'\t=1", "a=b"]
    assert csv_path("=x/a.png") == "./=x/a.png"


def test_version_1_opens_and_a_newer_one_is_refused(capsys, tmp_path):
    mixttt("report", STORED, "--out", "report")
    rows = predictions(STORED)
    error = 100 * sum(row["label"] != row["prediction"] for row in rows) / len(rows)
    assert float(table("cost")[0]["error"]) == pytest.approx(error, abs=1e-3)
    assert len(table("drift")) == 2
    shutil.copytree(STORED, "newer")
    Path("newer/results.json").write_text(json.dumps(results(STORED) | {"format_version": 3}))
    assert "Upgrade mixttt-pl" in refusal(capsys, "report", "newer")
    assert "no finished run" in refusal(capsys, "report", "report")


def test_each_domain_has_pictures_of_its_own(own, photos):
    for domain in ("day", "night"):
        shutil.copytree(photos, f"domains/{domain}")
    mixttt("test", *own("tent"), "--data.images=domains", "--out", "run")
    mixttt("report", "run", "--out", "report")
    assert [(row["pairs"], row["pictures"]) for row in table("differences")] == [("30", "30")]
