"""What auto stored in format version 1."""

import shutil
from pathlib import Path

import pytest
import torch
from helpers import class_folders, mixttt, pictures, predictions, refusal, results
from released_cases import STORED
from torch.testing import assert_close

from mixttt_pl import Method, adapt, load
from mixttt_pl.methods.auto.votes import ClassOrder
from mixttt_pl.methods.settings import changed, read_method

OLD = STORED / "auto"
FLAGS = ["--ckpt_path=model.ckpt", "--data.images=photos", "--data.summary=source.summary", "--data.shifts=contrast"]
FLAGS += ["--data.batch_size=20", "--trainer.accelerator=cpu", "--trainer.logger=false"]


@pytest.fixture(autouse=True)
def inputs(isolated):
    class_folders(Path("photos"), 40, seed=1, size=8)
    shutil.copy(STORED / "batchnorm.ckpt", "model.ckpt")
    shutil.copy(OLD / "source.summary", "source.summary")


def dull(count, seed=1):
    return pictures(count, seed, dtype=torch.float32) * 0.3 + 0.3


def test_a_saved_stream_continues_from_its_pictures():
    restored, fresh = (adapt(load("model.ckpt"), summary="source.summary") for _ in range(2))
    restored.restore(OLD / "stream.ckpt")
    (shift,) = restored._state.stages[0].shifts
    for batch in dull(100, 5).split(32):
        fresh(batch)
    assert shift.count == restored.state_dict()["count"] == 100
    assert_close(restored(dull(20)), fresh(dull(20)), rtol=0, atol=0.05)
    assert_close(shift.sums.colour, dull(100, 5).mean((0, 2, 3)), rtol=0, atol=0.01)


def test_the_votes_of_a_saved_stream_continue():
    """The release gave this state for the method after the first 80 of these images."""
    images = torch.cat([(dull(20, seed) * (0.2 + 2 * (seed % 2))).clamp(0, 1) for seed in range(5)])
    restored, fresh, cold = (adapt(load("model.ckpt"), Method(stages=[ClassOrder(power=0.7)])) for _ in range(3))
    restored.load_state_dict(torch.load(OLD / "votes.pt"))
    fresh(images[:80])
    logits = restored(images[80:])
    assert_close(logits, fresh(images[80:]), rtol=0, atol=0.05)  # Its filter allowed for no odd items.
    assert (logits - cold(images[80:]).log_softmax(1)).abs().max() > 0.5


def test_a_finished_run_reports_and_exports_as_it_did_and_does_not_pass_for_a_new_one(capsys):
    shutil.copytree(OLD / "finished", "run")
    expected = torch.load(OLD / "logits.pt")["export"]
    mixttt("export", "run", "--out", "model.pt2")
    assert_close(torch.export.load("model.pt2").module()(dull(8)), expected, rtol=0, atol=1e-4)
    assert_close(load("run/adapted.ckpt")(dull(8)), expected, rtol=0, atol=1e-4)
    mixttt("report", "run", "--out", "report")
    assert f"{results(Path('run'))['mean']['error']:.1f}" in Path("report/report.md").read_text()
    again = refusal(capsys, "test", "-c", "auto", *FLAGS, "--method.filter.strength=0.5", "--out", "run")
    assert "revisions.auto was 1, is now 10" in again and predictions(Path("run")) == predictions(OLD / "finished")


def test_an_unfinished_run_starts_again_and_says_so(caplog):
    shutil.copytree(OLD / "unfinished", "run")
    mixttt("test", "-c", "auto", *FLAGS, "--out", "run")
    assert "earlier revision of this method, so the run starts again" in caplog.text
    mixttt("test", "-c", "auto", *FLAGS, "--data.legacy_order=true", "--out", "fresh")
    assert predictions(Path("run")) == predictions(Path("fresh"))


def test_configs_that_name_the_old_stages_run():
    assert read_method(OLD / "align.yaml") == read_method("align")
    assert read_method(OLD / "align_single.yaml") == read_method("align_single")
    mixttt("test", "-c", OLD / "finished/config.yaml", "--out", "run")
    assert results(Path("run"))["method"] == changed(read_method("auto"), {"filter.strength": 0.5}).describe()


def test_a_summary_without_probes_still_refuses_other_weights():
    model = load("model.ckpt")
    assert "a summary of the source" in adapt(model, summary="source.summary").plan
    with torch.no_grad():
        next(model.parameters()).mul_(1.01)
    with pytest.raises(ValueError, match=r"made for another model \(weights was"):
        adapt(model, summary="source.summary")
