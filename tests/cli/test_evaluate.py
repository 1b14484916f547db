"""validate, test and predict."""

import json
import os
import shutil
import subprocess
import sys
import warnings
from dataclasses import replace
from pathlib import Path
from typing import ClassVar

import numpy as np
import pytest
import torch
import yaml
from helpers import CLASSES, mixttt, predictions, refusal, results
from lightning import Callback
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams.metadata import parse_session_start_info_plugin_data

from mixttt_pl import adapt, load
from mixttt_pl.data.options import DataOptions, ShiftOptions
from mixttt_pl.data.pictures.folder import FolderImages
from mixttt_pl.data.shifts import match_labels
from mixttt_pl.evaluation.evaluate import Evaluation
from mixttt_pl.evaluation.inputs import read_partners
from mixttt_pl.evaluation.request import Request
from mixttt_pl.methods.settings import changed, read_method
from mixttt_pl.storage.presets import presets

RUN, OTHER = Path("run"), Path("other")


def answers(folder):
    return [(row["shift"], row["index"], row["prediction"], row["confidence"]) for row in predictions(folder)]


@pytest.mark.parametrize("name", presets("methods"))
def test_each_preset_runs_and_ignores_the_labels(own, name, monkeypatch):
    def scrambled(images, classes):
        images.labels = np.random.default_rng(0).permutation(images.labels)
        return match_labels(images, classes)

    flags = [*own(name), "--data.limit=6", "--data.batch_size=4", "--trainer.logger=false"]
    flags += ["--method.steps=2"] if name in ("ttt", "mixttt") else []
    mixttt("test", *flags, "--out", RUN)
    monkeypatch.setattr("mixttt_pl.data.shifts.match_labels", scrambled)
    mixttt("test", *flags, "--out", OTHER)
    assert len(answers(RUN)) == 6 and answers(RUN) == answers(OTHER)
    assert [row["label"] for row in predictions(RUN)] != [row["label"] for row in predictions(OTHER)]
    assert results(RUN)["mean"]["fallbacks"] == results(RUN)["mean"]["skipped_updates"] == 0


@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed"])
def test_the_files_hold_what_the_api_gives(own, rotation, photos, train, precision, capsys):
    mixttt("test", *own("mixttt"), "--method.steps=3", "--trainer.precision", precision, "--out", RUN)
    images, model = FolderImages(photos, 8), load(rotation)
    source, _ = read_partners(DataOptions(source=str(train)), 8, {}, 4096, 0)
    pixels = torch.stack([images[index][0] for index in range(15)]) / 255
    confidence, expected = adapt(model, "mixttt", source=source, steps=3, precision=precision)(pixels).softmax(1).max(1)
    rows, found = predictions(RUN), results(RUN)
    assert list(rows[0])[:8] == "shift severity index path label source_prediction prediction confidence".split()  # noqa: SIM905
    assert [float(row["confidence"]) for row in rows] == pytest.approx(confidence.tolist(), abs=1e-6)
    assert [row["prediction_name"] for row in rows] == [CLASSES[number] for number in expected]
    assert all(Path(row["path"]).parent.name == row["label_name"] == CLASSES[int(row["label"])] for row in rows)
    assert found["shifts"][0]["error"] == pytest.approx(100 * (expected.numpy() != images.labels).mean())
    assert (found["format_version"], found["precision"], found["method"]["steps"]) == (2, precision, 3)
    assert f"mixttt, {precision}" in capsys.readouterr().out
    events = EventAccumulator(str(RUN / "tensorboard")).Reload()
    drift = events.Scalars(f"weight_drift/{photos.name}_0")
    assert [event.step for event in drift] == [1, 2, 3] and 0 < drift[0].value < drift[2].value
    assert events.Scalars(f"auxiliary_loss/{photos.name}_0") and events.PluginTagToContent("hparams")


def test_the_resolved_config_repeats_the_run(own):
    mixttt("test", *own("mixtent"), "--method.mixup.test_weight=[0.5,0.6]", "--seed_everything=3", "--out", RUN)
    mixttt("test", "-c", RUN / "config.yaml", "--out", OTHER)
    assert answers(RUN) == answers(OTHER)
    assert results(OTHER)["method"]["mixup"]["test_weight"] == [0.5, 0.6] and results(OTHER)["name"] == "mixtent"


def test_yaml_as_editors_save_it(own):
    Path("my rate.yaml").write_bytes("\ufeff# é\r\nmethod:\r\n  lr: 2e-3\r\n".encode())
    mixttt("test", *own("tent"), "-c", "my rate.yaml", "--out", RUN)
    assert (results(RUN)["method"]["lr"], results(RUN)["method"]["optimizer"]) == (0.002, "adam")
    assert adapt(torch.nn.Linear(1, 1), "my rate.yaml").method.lr == 0.002


@pytest.mark.slow
def test_yaml_is_utf8_in_any_locale(own):
    Path("named.yaml").write_bytes("name: grün\n".encode())
    command = [sys.executable, "-m", "mixttt_pl", "test", *map(str, own("tent")), "-c", "named.yaml", "--out", RUN]
    ascii_locale = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0", "PYTHONIOENCODING": "utf-8"}
    subprocess.run(command, env=os.environ | ascii_locale, check=True)
    assert results(RUN)["name"] == "grün"


@pytest.mark.parametrize("command", ["test", "tune"])
@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("data: {root: }", "data.root"),
        ("method: {lr: }", "method.lr"),
        ("seed_everything:", "seed_everything"),
        ("method: {mixup: {test_weight: }}", "test_weight"),
        ("method: {objective: {class_path: Rotation, init_args: {copies: }}}", "copies"),
    ],
)
def test_an_option_left_empty_is_named(command, text, name, rotation, capsys):
    Path("empty.yaml").write_text(text)
    assert name in refusal(capsys, command, "-c", "mixttt", "-c", "empty.yaml", "--ckpt_path", rotation)


def test_a_stream_resets_at_each_shift_unless_it_is_continual(own):
    def contrast(folder, *flags):
        mixttt("test", *own("tent"), "--data.batch_size=5", "--out", folder, *flags)
        return [answer for answer in answers(Path(folder)) if answer[0] == "contrast"]

    alone = contrast("a", "--data.shifts=contrast")
    assert contrast("b", "--data.shifts=[fog,contrast]") == alone
    continual = contrast("c", "--data.shifts=[fog,contrast]", "--data.stream=continual")
    assert continual != alone
    contrast("d", "--data.shifts=fog", "--save_adapted=true")
    assert contrast("e", "--data.shifts=contrast", "--continue_from=d/adapted.ckpt") == continual
    assert load("d/adapted.ckpt").architecture.classes == CLASSES


def test_predict_needs_no_labels_and_goes_on_past_an_unreadable_image(own, photos, caplog):
    shutil.copytree(photos / "red", "=new/holiday")
    Path("=new/cut.jpg").write_bytes(b"\xff\xd8")
    mixttt("predict", *own("spectral_online"), "--data.images", "=new", "--data.batch_size=1", "--out", RUN)
    rows, shift = predictions(RUN), results(RUN)["shifts"][0]
    assert [(row["label"], row["prediction_name"]) for row in rows] == [("", "red")] * 5
    assert all(row["path"].startswith("./=new") and Path(row["path"]).exists() for row in rows)
    assert (shift["count"], shift["error"], shift["unreadable_count"]) == (5, None, 1)
    assert "cut.jpg" in shift["unreadable"][0] and "cut.jpg" in caplog.text


def test_a_folder_with_some_of_the_classes_is_matched_by_name(own, photos):
    shutil.copytree(photos / "red", "some/Red")
    mixttt("test", *own("source"), "--data.images=some", "--out", RUN)
    assert {row["label"] for row in predictions(RUN)} == {"2"} and results(RUN)["mean"]["error"] == 0


def test_corrupt_writes_the_imagenet_c_layout_and_test_reads_it(own, photos):
    mixttt("corrupt", photos, "--out=photos-C", "--corruptions", "fog", "snow", "--severities=2", "--workers=1")
    assert len(list(Path("photos-C/snow/2/red").iterdir())) == 5
    mixttt("test", *own("source"), "--data.images=photos-C", "--data.severity=2", "--out", RUN)
    assert [(s["name"], s["count"]) for s in results(RUN)["shifts"]] == [("snow", 15), ("fog", 15)]
    assert results(RUN)["corruptions"] == "generated"


def test_validate_uses_the_held_out_images(rotation, train):
    mixttt("validate", "-c", "ttt_fast", "--ckpt_path", rotation, "--data.source", train, "--out", RUN)
    assert results(RUN)["mean"]["count"] == torch.load(rotation)["holdout"] == 4


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--ckpt_path=null"], "A checkpoint is needed"),
        (["--ckpt_path=nowhere.ckpt"], "neither a file nor a shipped checkpoint"),
        (["--ckpt_path=foreign.ckpt"], "not a mixttt checkpoint"),
        (["--method.objective=Contrastive"], "needs a projection head"),
        (["--data.source=null"], "needs source images"),
        (["--method.mixup.test_weight=[0.5,1.5]"], "test_weight must be from 0 to 1"),
        (["--method.setps=3"], "setps"),
        (["-c", "slip.yaml"], "setps"),
        (["-c", "broken.yaml"], "broken.yaml"),
        (["--data.shifts=frog"], "Unknown shift frog"),
        (["--data.severity=6"], "from 1 to 5"),
        (["--data.images=null", "--data.dataset=cifar10"], "has 3 classes"),
        (["--data.images=nowhere"], "not a folder"),
        (["--trainer.precision=bf16-true"], "use bf16-mixed"),
        (["--trainer.precision=16-true"], "use bf16-mixed"),
        (["--method.chunk=15", "--method.memory_limit=0.01"], "Lower chunk"),
        (["--save_adapted=true"], "never reset"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_the_folder_free(own, capsys, flags, cause):
    torch.save({"state_dict": {}}, "foreign.ckpt")
    Path("slip.yaml").write_text(yaml.safe_dump({"method": {"setps": 3}}))
    Path("broken.yaml").write_text("method: [")
    message = refusal(capsys, "test", *own("mixttt"), "--out", RUN, *flags)
    assert cause in message and message.count("\n") == 1
    assert not (RUN / "run.json").exists()


def test_a_finished_run_is_kept(own, capsys):
    mixttt("test", *own("tent"), "--out", RUN)
    written = (RUN / "results.json").read_bytes()
    mixttt("test", *own("tent"), "--out", RUN)
    assert "method.lr was 0.001, is now 0.5" in refusal(capsys, "test", *own("tent"), "--out", RUN, "--method.lr=0.5")
    assert "weights was" in refusal(capsys, "test", *own("tent"), "--out", RUN, "--ckpt_path", own("ttt")[3])
    assert (RUN / "results.json").read_bytes() == written


@pytest.mark.parametrize("broken", ["health", "records"])
def test_a_failing_health_or_export_loses_no_result(own, broken, monkeypatch, caplog):
    monkeypatch.setattr(f"mixttt_pl.loop.loop.Loop.{broken}", lambda *_: 1 / 0)
    mixttt("test", *own("tent"), "--trainer.logger=false", "--out", RUN)
    shift = results(RUN)["shifts"][0]
    assert shift["count"] == 15 and (shift["health"] is None) == (broken == "health")
    assert "division by zero" in caplog.text and load(RUN / "adapted.ckpt").architecture.classes == CLASSES


class Watch(Callback):
    """Notes each step's outputs, and what TensorBoard holds by then."""

    seen: ClassVar[list] = []

    def on_test_batch_end(self, trainer, module, outputs, *_, **__):
        trainer.logger.experiment.flush()
        self.seen.append((outputs, EventAccumulator(trainer.logger.log_dir).Reload().Tags()))


def hparams(run):
    contents = EventAccumulator(str(run / "tensorboard")).Reload().PluginTagToContent("hparams")
    return parse_session_start_info_plugin_data(contents["_hparams_/session_start_info"]).hparams


def test_callbacks_get_logits_and_labels_and_tensorboard_follows_the_stream(own, train):
    method, data = read_method("mixtent"), ShiftOptions(images=str(train), source=str(train), shifts="fog")
    request = Request(ckpt_path=str(own("mixtent")[3]), method=method, data=replace(data, batch_size=16, limit=40))
    found = Evaluation(replace(request, trainer={"callbacks": [Watch()], "accelerator": "cpu"}), RUN).run()
    wrong = torch.cat([outputs["logits"].argmax(1) != outputs["labels"] for outputs, _ in Watch.seen]).float()
    assert 100 * wrong.mean().item() == pytest.approx(found.mean.scores["error"]) and wrong.any()
    _, tags = Watch.seen[1]
    assert {"stream/error", "stream/unadapted_error", "stream/resets"} <= set(tags["scalars"]) and not tags["images"]
    points = EventAccumulator(str(RUN / "tensorboard")).Reload().Scalars("stream/error")
    assert {point.step: point.value for point in points} == {32: 100 * wrong[:32].mean(), 40: 100 * wrong[32:].mean()}
    mixttt("predict", *own("source"), "--out", OTHER)
    columns = [hparams(run) for run in (RUN, OTHER)]
    assert set(columns[0]) == set(columns[1]) and columns[0]["shift"].string_value == "fog"
    assert columns[0]["checkpoint"].string_value == request.ckpt_path and not (OTHER / "adapted.ckpt").exists()


def test_a_stages_setting_goes_by_name(own, capsys):
    mixttt("test", *own("lame"), "--method.lame.neighbours", 2, "--trainer.logger=false", "--out", RUN)
    mixttt("test", "-c", RUN / "config.yaml", "--out", OTHER)
    assert results(OTHER)["method"] == changed(read_method("lame"), {"lame.neighbours": 2}).describe()
    assert "Unknown setting lame.friends" in refusal(capsys, "test", *own("lame"), "--method.lame.friends=2")


def test_a_warning_is_printed_once_as_a_sentence(own, monkeypatch):
    printed = []
    monkeypatch.setattr(warnings, "showwarning", lambda *warning: printed.append(warnings.formatwarning(*warning[:4])))
    warnings.simplefilter("always")
    rows = [{"config": "norm", "ckpt_path": str(own("ttt")[3]), "data": {"images": str(own("tent")[5])}}]
    mixttt("benchmark", f"--methods={json.dumps(rows)}", "--shifts=[fog,contrast]", "--limit=2", "--out", RUN)
    (line,) = [line for line in printed if "BatchNorm" in line]
    assert line.startswith("Warning: This model has no BatchNorm") and line.count("\n") == 1


def test_the_plan_and_each_shifts_health_are_printed_stored_and_reported(contrastive, train, capsys):
    flags = [
        "--ckpt_path",
        contrastive,
        "--data.images",
        train,
        "--data.source",
        train,
        "--data.shifts=[clean,contrast]",
    ]
    mixttt("predict", "-c", "auto", *flags, "--save_pictures=true", "--out", RUN)
    found, printed = results(RUN), capsys.readouterr().out
    clean, shifted = (shift["health"] for shift in found["shifts"])
    assert (clean["shift"], clean["images"]) == ("none", 42) and shifted["shift"] not in ("none", None)
    rows = [row for row in predictions(RUN) if row["shift"] == "contrast"]
    changes = [row["prediction"] != row["source_prediction"] for row in rows]
    assert shifted["changed"] == pytest.approx(100 * np.mean(changes))
    assert found["plan"] in printed and f"Health of contrast 5: {shifted['summary']}" in printed
    tags = EventAccumulator(str(RUN / "tensorboard")).Reload().Tags()
    assert "test_images_above_filtered" in tags["images"] and "health_changed/contrast_5" in tags["scalars"]
    mixttt("predict", "-c", "norm", *flags, "--trainer.logger=false", "--out", OTHER)
    assert [shift["health"]["shift"] for shift in results(OTHER)["shifts"]] == [clean["shift"], shifted["shift"]]
    mixttt("report", RUN, OTHER, "--out=report")
    assert f'auto,contrast 5,"{shifted["summary"]}"' in Path("report/health.csv").read_text()
