"""review.csv, and the effect that its labels give."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import CLASSES, mixttt, predictions, refusal, results
from lightning import Callback
from scipy import stats

from mixttt_pl.evaluation.results import read_results
from mixttt_pl.evaluation.review import compared_sample, review_order, write_review
from mixttt_pl.loop.loop import Loop
from mixttt_pl.reports.effect import Effect, effect

STORED = Path(__file__).parents[1] / "stored" / "v1" / "finished" / "tent"
RUN, REVIEW = Path("run"), Path("run/review.csv")


def population(count, fixed, broken, both_wrong):
    """Labels, and the unadapted and adapted predictions."""
    kinds = np.repeat(range(4), [fixed, broken, both_wrong, count - fixed - broken - both_wrong])
    return np.array([[0, 1, 0], [1, 1, 0], [2, 1, 0], [0, 0, 0]])[kinds].T


def reviewed(labels, before, after, seed, skips=lambda labels: np.zeros(len(labels), bool)):
    before = np.where(compared_sample(len(labels), seed), before, -1)
    drawn, typed = review_order(before, after, seed)[:40], np.full(len(labels), -1)
    typed[drawn] = np.where(skips(labels[drawn]), -1, labels[drawn])
    return effect(before, after, typed, seed)


POPULATIONS = [
    (10_000, 1500, 400, 1100),
    (10_000, 2900, 100, 0),  # A draw often has no broken picture.
    (10_000, 3000, 0, 0),  # All the doubt is in the rate.
    (10_000, 0, 8, 0),  # The sample often has no change at all.
    (10_000, 0, 500, 9500),
    (10_000, 5000, 5000, 0),
    (1100, 30, 18, 2),
    (300, 20, 22, 0),
]


@pytest.mark.parametrize("counts", POPULATIONS)
def test_the_interval_covers_the_true_effect(counts, monkeypatch):
    monkeypatch.setattr("mixttt_pl.reports.effect.DRAWS", 1000)
    truth, columns = 100 * (counts[2] - counts[1]) / counts[0], population(*counts)
    found = [reviewed(*columns, seed) for seed in range(500)]
    low, high = np.array([one.interval() for one in found]).T
    means = [one.mean for one in found]
    assert ((low <= truth) & (truth <= high)).mean() >= 0.93
    assert np.mean(means) == pytest.approx(truth, abs=4 * stats.sem(means) + 1e-9)
    # A normal interval spans 3.9 deviations, and an outcome that 40 labels never showed can still have a share of 9%.
    assert np.median(high - low) < 4 * np.std(means) + 2 * 9 * sum(counts[1:]) / counts[0] + 1


def test_with_two_outcomes_in_a_large_run_it_is_clopper_and_pearsons():
    found = Effect(10**6, 10**6, 10**6, fixed=31, broken=9, both_wrong=0, skipped=0)
    expected = 200 * np.array(stats.binomtest(9, 40).proportion_ci()) - 100
    assert found.interval() == pytest.approx(expected, abs=1) and found.mean == -55


def test_skipping_the_hard_pictures_fakes_no_gain():
    for seed in range(10):
        found = reviewed(*population(1000, 150, 150, 0), seed, skips=lambda labels: labels == 1)
        assert found.broken == 0 and found.interval()[1] > 0


def predicted(folder, count=200, changed=120, seed=0):
    """A run whose changes are all from class 1 to class 0. Gives each picture's true class."""
    truth = {f"new photos/grün {number:03}.png": [0, 0, 0, 0, 1, 2][number % 6] for number in range(count)}
    stored = results(STORED) | {"command": "predict", "seed": seed, "classes": CLASSES}
    shift = stored["shifts"][0] | dict.fromkeys(["error", "source_error", "calibration_error"]) | {"count": count}
    folder.mkdir()
    (folder / "results.json").write_text(json.dumps(stored | {"shifts": [shift]}))
    with (folder / "predictions.csv").open("w", encoding="utf-8", newline="") as file:
        rows = [[shift["name"], 5, n, path, "", int(n < changed), 0, 0.9, "", "blue"] for n, path in enumerate(truth)]
        csv.writer(file).writerows([list(predictions(STORED)[0]), *rows])
    write_review(folder, read_results(folder))
    return {path: CLASSES[label] for path, label in truth.items()}


def asked(review=REVIEW):
    header, *rows = csv.reader(review.read_text("utf-8-sig").splitlines())
    assert header == ["path", "label"] and not any(label for _, label in rows)
    return [path for path, _ in rows]


def fill(rows, delimiter=","):
    Path("typed.csv").write_text("".join(f"{a}{delimiter}{b}\r\n" for a, b in [("path", "label"), *rows]), "utf-8-sig")


def reported(rows, delimiter=","):
    fill(rows, delimiter)
    mixttt("report", RUN, "--labels=typed.csv", "--out=report")
    (row,) = csv.DictReader(Path("report/effect.csv").read_text().splitlines())
    return {key: value if key in ("method", "verdict") else float(value) for key, value in row.items()}


def test_labels_as_people_type_them_give_the_effect(capsys):
    truth = predicted(RUN)
    rows = [(path, truth[path]) for path in asked()]
    fixed, broken = (sum(label == name for _, label in rows) for name in ("blue", "green"))
    found = reported(rows)
    assert (found["labelled"], found["fixed"], found["both wrong"]) == (40, fixed, 40 - fixed - broken)
    assert found["difference"] == pytest.approx(60 * (broken - fixed) / 40) and found["95% from"] < -30 < found["to"]
    assert f"tent lowered the error on the run's 200 pictures by {-found['difference']:.1f}" in capsys.readouterr().out
    assert reported([(Path(path).name, f" {label.upper()}") for path, label in sorted(rows)], ";") == found
    half = reported([*rows[:20], *((path, "") for path, _ in rows[20:])])
    gaps = reported([*((path, "") for path, _ in rows[:20]), *rows[20:]])
    widths = [one["to"] - one["95% from"] for one in (found, half, gaps)]
    assert half["labelled"] == gaps["labelled"] == 20 and widths == sorted(widths)
    whole = reported(truth.items())
    assert whole["95% from"] == whole["difference"] == whole["to"] == -30


def test_a_class_that_the_review_shows_to_be_lost_is_named_first():
    predicted(RUN, changed=12)
    assert reported([(path, "green") for path in asked()])["95% from"] == 6
    assert Path("report/report.md").read_text().startswith("Recall clearly fell for 'green' (12 of")


def test_no_change_needs_no_labels(capsys):
    predicted(RUN, changed=0)
    assert asked() == [] and reported([])["verdict"] == "no change"
    assert "changed none of the 200 predictions" in capsys.readouterr().out


def test_a_file_that_cannot_give_the_effect_is_refused(capsys):
    truth = predicted(RUN)
    predicted(Path("other"), seed=1)
    cases = {
        "another run's": [(path, truth[path]) for path in asked(Path("other/review.csv"))],
        "No row names a picture": [(path.replace("new", "old"), truth[path]) for path in asked()],
        "no class named 'bleu'": [(path, "bleu") for path in asked()],
        "type each picture's class": [(path, "") for path in asked()],
    }
    for cause, rows in cases.items():
        fill(rows)
        assert cause in refusal(capsys, "report", RUN, "--labels=typed.csv")
    assert "one run of `mixttt predict`" in refusal(capsys, "report", STORED, "--labels=typed.csv")


class Outputs(Callback):
    def on_predict_batch_end(self, trainer, module, outputs, *_, **__):
        torch.save(outputs["unadapted_logits"], "unadapted.pt")


def test_predict_compares_a_sample_and_keeps_typed_labels(contrastive, train, monkeypatch, capsys):
    Path("new").mkdir()
    for path in (train / "red").iterdir():
        shutil.copy(path, "new")
    monkeypatch.setattr("mixttt_pl.evaluation.review.FEWEST_COMPARED", 9)
    seen, unadapted = [], Loop.unadapted
    monkeypatch.setattr(Loop, "unadapted", lambda loop, images: seen.append(len(images)) or unadapted(loop, images))
    flags = ["predict", "-c=norm", f"--ckpt_path={contrastive}", "--data.images=new", "--health=false"]
    mixttt(*flags, "--out", RUN)
    rows = predictions(RUN)
    changed = [row["path"] for row in rows if row["source_prediction"] not in ("", row["prediction"])]
    assert sum(bool(row["source_prediction"]) for row in rows) == 9 == sum(seen[1:])
    assert changed and sorted(asked()) == sorted(changed)
    printed, drawn = capsys.readouterr().out, REVIEW.read_text()
    assert f"changed {len(changed)} of 9 predictions sampled from 14" in printed and f"--labels {REVIEW}" in printed
    REVIEW.unlink()
    mixttt(*flags, "--out", RUN)
    assert REVIEW.read_text() == drawn and sum(seen[1:]) == 9  # It is written again without running again.
    REVIEW.write_text(typed := "path,label\n" + "".join(f"{path},red\n" for path in changed))
    (RUN / "predictions.csv").unlink()
    mixttt(*flags, f"--trainer.callbacks+={__name__}.Outputs", "--out", RUN)
    assert REVIEW.read_text() == typed and predictions(RUN) == rows
    everyones = torch.load("unadapted.pt")
    assert everyones.shape == (14, 3) and everyones.isfinite().all()
    mixttt("report", RUN, "--labels", REVIEW, "--out=report")
    assert f",14,9,{len(changed)},{len(changed)}," in Path("report/effect.csv").read_text()
