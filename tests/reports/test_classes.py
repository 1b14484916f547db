"""Scores by class, and what a run and a report say first."""

from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import CLASSES, mixttt, predictions, results
from sklearn import metrics as reference
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torchmetrics.functional.classification import binary_auroc

from mixttt_pl.evaluation.confusion import confusion_figure
from mixttt_pl.evaluation.results import Run, read_run
from mixttt_pl.reports.classes import clear_falls, falls
from mixttt_pl.reports.groups import Group
from mixttt_pl.reports.paired import against
from mixttt_pl.reports.printing import print_run
from mixttt_pl.reports.report import compare
from mixttt_pl.tasks.metrics import ranking_score

STORED = Path(__file__).parents[1] / "stored" / "v1" / "finished" / "tent"


def run_of(labels, before, after, classes=("good", "crack"), shifts=("fog",)):
    stored = read_run(STORED)
    rows = np.resize(stored.rows, len(labels))
    rows["index"], rows["label"], rows["source_prediction"], rows["prediction"] = (
        range(len(rows)),
        labels,
        before,
        after,
    )
    errors = {"error": 100 * np.mean(after != labels), "source_error": 100 * np.mean(before != labels)}
    first = stored.results.shifts[0]
    entries = [replace(first, scores=first.scores | errors, name=name, count=len(rows)) for name in shifts]
    rows = np.tile(rows, len(shifts))
    rows["shift"] = np.repeat(shifts, len(labels))
    return Run(STORED, replace(stored.results, shifts=entries, classes=list(classes)), rows)


def cells(lost, **rest):
    """900 good cells, of which adapting fixes 100, and 100 cracked ones, of which it loses some."""
    labels = np.repeat([0, 1], [900, 100])
    before, after = labels.copy(), labels.copy()
    before[:100], after[900 : 900 + lost] = 1, 0
    return run_of(labels, before, after, **rest)


def test_a_lost_class_is_named_before_a_lower_error(monkeypatch, capsys):
    run = cells(lost=40)
    report = compare([Group("auto", [run])], [])
    assert report.answer.startswith(
        "Recall clearly fell for 'crack' from 100.0% to 60.0%; overall, auto lowered the error from 10.0% to 4.0% (-6.0"
    )
    assert report.tables["recall"].rows[0] == ["auto", "crack", 100, 100, 60, -40, 0, 40, "yes"]
    assert report.tables["balanced"].rows == [["auto", pytest.approx(100 / 18), 20, 10]]
    assert [name for name, figures in report.figures.items() if figures] == ["recall"]  # None of a single point.
    balanced = against(Group("auto", [run]), balanced=True)
    assert balanced.mean == pytest.approx(20 - 100 / 18) and 8 < balanced.low < balanced.mean < balanced.high < 21
    monkeypatch.setattr("mixttt_pl.reports.printing.read_run", lambda folder: run)
    print_run(run.results, STORED)
    assert capsys.readouterr().out.startswith("Recall clearly fell for 'crack' from 100.0% to 60.0%.")


def test_the_same_pictures_under_more_corruptions_are_no_more_evidence():
    assert not falls(Group("auto", [cells(lost=3, shifts=("fog", "snow", "frost"))]))


@pytest.mark.parametrize("classes", [2, 10, 1000])
def test_chance_seldom_names_a_class_however_many_there_are(classes):
    counts = np.random.default_rng(0).poisson(15, (200, 2, classes))
    assert np.mean([clear_falls(*one).any() for one in counts]) <= 0.07
    counts[0, :, 1] = 2, 30
    assert clear_falls(*counts[0])[1]


@pytest.mark.parametrize("classes", [2, 10, 1000])
def test_the_confusion_matrix_can_be_read(classes):
    rng = np.random.default_rng(0)
    labels = rng.integers(classes, size=5000)
    labels[:300] = classes - 1
    before = np.where(rng.random(5000) < 0.8, labels, rng.integers(classes, size=5000))
    after = np.where(labels == classes - 1, 0, before)
    names = [f"$ a class with a long name, number {number}" for number in range(classes)]
    figure = confusion_figure(run_of(labels, before, after).rows, names, "auto")
    figure.draw_without_rendering()
    left, right = figure.axes
    assert [sum(int(text.get_text()) for text in axes.texts) for axes in (left, right)] == [5000, 5000]
    ticks = left.get_yticklabels()
    row = next(place for place, tick in enumerate(ticks) if tick.get_text().endswith(f"r {classes - 1}"))
    assert [int(t.get_text()) for t in right.texts if t.get_position()[1] == row] == [(labels == classes - 1).sum()]
    boxes = [tick.get_window_extent() for tick in ticks]
    assert len(boxes) <= 16 and all(low.y1 <= high.y0 and low.x0 >= 0 for high, low in pairwise(boxes))


def test_auroc_keeps_confident_images_apart():
    labels, log_odds = np.array([0, 0, 1, 1, -1]), np.array([50.0, 70, 60, 80, 0])
    assert ranking_score(binary_auroc, labels, log_odds) == pytest.approx(75)
    assert ranking_score(binary_auroc, labels[:2], log_odds[:2]) is None


class Linear(torch.nn.Sequential):
    classes = 2

    def __init__(self):
        nn = torch.nn
        super().__init__(nn.BatchNorm2d(3), nn.Flatten(), nn.Linear(3 * 8 * 8, self.classes))


@pytest.mark.filterwarnings("ignore:y_pred contains classes")
@pytest.mark.parametrize("classes", [2, 21])
def test_a_runs_scores_and_probabilities(classes, photos, monkeypatch, capsys):
    monkeypatch.setattr(Linear, "classes", classes)
    torch.save(Linear().state_dict(), "net.pth")
    names = [f"kind{number}" for number in range(classes)]
    Path("labels.csv").write_text("".join(f"{name}/{n}.png,{names[n // 3]}\n" for name in CLASSES for n in range(5)))
    model = [f"--module={__name__}.Linear", "--ckpt_path=net.pth", "--model.image_size=8", "--model.mean=0"]
    model += ["--model.std=1", f"--model.classes=[{','.join(names)}]"]
    flags = [*model, "--data.images", photos, "--data.labels=labels.csv", "--health=false"]
    mixttt("test", "-c=norm", *flags, "--out=run")
    rows, found = predictions(Path("run")), results(Path("run"))
    labels, mean = [row["label"] for row in rows], found["mean"]
    for prefix in ("", "source_"):
        answers = [row[f"{prefix}prediction"] for row in rows]
        assert mean[f"{prefix}balanced_error"] == pytest.approx(
            100 - 100 * reference.balanced_accuracy_score(labels, answers)
        )
        assert [own[f"{prefix}recall"] for own in found["shifts"][0]["by_class"]] == pytest.approx(
            100 * reference.recall_score(labels, answers, labels=["0", "1"], average=None)
        )
    assert mean["majority_error"] == 40
    printed = capsys.readouterr().out
    assert "Recall by class" in printed and f"{mean['balanced_error']:.1f}" in printed.partition("Balanced error")[2]
    assert EventAccumulator("run/tensorboard").Reload().Tags()["images"] == ["confusion_matrix"]
    if classes == 2:
        mixttt("test", "-c=source", *flags, "--trainer.logger=false", "--out=source")
        for key, own in {"auroc": rows, "source_auroc": predictions(Path("source"))}.items():
            scores = [float(row["probability_kind1"]) for row in own]
            assert mean[key] == pytest.approx(100 * reference.roc_auc_score(labels, scores))
        assert mean["auroc"] != mean["source_auroc"]
        return
    for row in rows:
        top = [float(row[f"top{place}_probability"]) for place in range(1, 6)]
        assert top == sorted(top, reverse=True) and top[0] == pytest.approx(float(row["confidence"]), abs=2e-6)
        assert row["top1_name"] == row["prediction_name"] and mean["auroc"] is None
