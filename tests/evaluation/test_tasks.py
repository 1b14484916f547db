"""Segmenters and multi-label models, from the commands to their reports."""

import csv
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import yaml
from helpers import mixttt, predictions, refusal, results
from lightning import Trainer
from PIL import Image
from shapes import body, hazy, scenes, segmenter, tagger, tags
from sklearn import metrics as reference
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from torchmetrics.classification import MulticlassJaccardIndex, MultilabelAUROC

from mixttt_pl import AdaptiveClassifier, Loop, adapt
from mixttt_pl.storage.journal import Journal
from mixttt_pl.tasks import segmentation
from mixttt_pl.tasks.multilabel import Multilabel

RUN, COUNT = Path("run"), 16
QUIET = ["--trainer.accelerator=cpu", "--trainer.logger=false", "--trainer.enable_progress_bar=false"]


class Segmenter(nn.Sequential):
    def __init__(self):
        super().__init__(body(), nn.Conv2d(8, 3, 1))


class Tagger(nn.Sequential):
    def __init__(self):
        super().__init__(body(), nn.AdaptiveMaxPool2d(1), nn.Flatten(), nn.Linear(8, 2))


def save(pixels, path, size):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels.byte().numpy()).resize(size, Image.Resampling.NEAREST).save(path)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """Hazy pictures of two sizes, their masks with an ignored border, their tags, and clean source pictures."""
    root, (images, masks) = tmp_path_factory.mktemp("scenes"), scenes(COUNT, seed=1)
    lines = [f"{n}.png,{disc:d},{square:d}\n" for n, (disc, square) in enumerate(tags(masks).tolist())]
    (root / "tags.csv").write_text("file,disc,square\n" + "".join(lines))
    masks[:, 0] = 255
    for number, (image, mask, clean) in enumerate(zip(hazy(images), masks, scenes(COUNT)[0], strict=True)):
        size = (64, 48) if number % 2 else (45, 40)
        save(255 * image.movedim(0, 2), root / f"haze/{number}.png", size)
        save(mask, root / f"truth/{number}.png", size)
        save(255 * clean.movedim(0, 2), root / f"source/{number}.png", (32, 24))
    torch.save(segmenter().state_dict(), root / "Segmenter.pth")
    torch.save(tagger().state_dict(), root / "Tagger.pth")
    return root


def flags(site, model=Segmenter, labelled=True):
    found = [f"--module={__name__}.{model.__name__}", f"--ckpt_path={site / model.__name__}.pth", *QUIET]
    found += ["--model.image_size=[24,32]", "--model.mean=0", "--model.std=1", f"--data.images={site / 'haze'}"]
    if model is Tagger:
        found += ["--model.task=multilabel", "--model.classes=[disc,square]"]
        return found + [f"--data.labels={site / 'tags.csv'}"] * labelled
    return [*found, "--model.classes=[ground,disc,square]", *[f"--data.masks={site / 'truth'}"] * labelled]


def table(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


def scored_pixels(site, folder):
    truth, found = (
        np.concatenate([np.asarray(Image.open(root / f"{n}.png")).ravel() for n in range(COUNT)])
        for root in (site / "truth", folder)
    )
    return truth[truth != 255], found[truth != 255]


def test_the_scores_are_those_of_the_written_masks_and_the_report_agrees(site, capsys):
    more = ["--data.shifts=[clean,pixelate]", f"--data.source={site / 'source'}", "--trainer.logger=true"]
    mixttt("test", "-c=norm", *flags(site), *more, "--out", RUN)
    found, printed = results(RUN), capsys.readouterr().out
    for shift, name in zip(found["shifts"], ("clean", "pixelate-5"), strict=True):
        for model, folder in (("", "masks"), ("source_", "unadapted_masks")):
            pixels = scored_pixels(site, RUN / folder / name)
            iou, dice = (100 * score(*pixels, average=None) for score in (reference.jaccard_score, reference.f1_score))
            assert [own[f"{model}iou"] for own in shift["by_class"]] == pytest.approx(iou)
            assert [own[f"{model}dice"] for own in shift["by_class"]] == pytest.approx(dice)
            assert shift[f"{model}miou"] == pytest.approx(iou.mean())
    assert shift["miou"] > shift["source_miou"] + 10 and shift["health"]["images"] == COUNT
    assert f"{shift['miou']:.1f}" in printed and "IoU by class, without clean" in printed
    assert Image.open(RUN / predictions(RUN)[0]["mask"]).mode == "P"
    logged = EventAccumulator(str(RUN / "tensorboard")).Reload()
    assert logged.Scalars("miou/pixelate_5")[0].value == pytest.approx(shift["miou"])

    mixttt("report", RUN, "--out=report")
    (row,), gain = table("report/differences.csv"), shift["miou"] - shift["source_miou"]
    assert 0 < float(row["95% from"]) < float(row["difference"]) == pytest.approx(gain, abs=1e-3)
    assert gain < float(row["to"]) and (row["verdict"], row["pictures"]) == ("helped", str(COUNT))
    assert [row["shift"] for row in table("report/shifts.csv")] == ["clean", "pixelate 5"]
    by_class = {row["class"]: float(row["IoU"]) for row in table("report/classes.csv")}
    assert by_class == pytest.approx({own["name"]: own["iou"] for own in shift["by_class"]}, abs=1e-3)
    assert "raised the mIoU" in (page := Path("report/report.html").read_text()) and "<img" not in page
    mixttt("report", RUN, "--pictures", "--out=report")
    gains = [float(row["miou"]) - float(row["source_miou"]) for row in predictions(RUN)]
    assert float(table("report/pictures.csv")[0]["change"]) == pytest.approx(max(gains), abs=1e-3)
    assert Path("report/report.html").read_text().count("<img") == 1
    stored = Path(__file__).parents[1] / "stored/v1/finished/tent"
    assert "norm is segmentation; tent is classification" in refusal(capsys, "report", RUN, stored)
    assert "is for segmentation runs" in refusal(capsys, "report", stored, "--pictures")


def test_a_class_that_clearly_fell_is_named_first(site, monkeypatch, capsys):
    call, bias = Loop.__call__, torch.tensor([0, 0, -1e3])[:, None, None]
    monkeypatch.setattr(Loop, "__call__", lambda *given: call(*given) + bias)
    shutil.copytree(site / "source", "clean")
    for number, mask in enumerate(scenes(COUNT)[1]):
        save(mask, Path(f"truth/{number}.png"), (32, 24))
    mixttt(
        "test", "-c=source", *flags(site), "--data.images=clean", "--data.masks=truth", "--health=false", "--out=run"
    )
    assert "IoU clearly fell for 'square' from" in capsys.readouterr().out
    mixttt("report", RUN, "--out=report")
    answer = Path("report/report.md").read_text().splitlines()[0]
    assert answer.startswith("IoU clearly fell for 'square'") and "lowered the mIoU" in answer and "disc" not in answer


def test_predict_writes_each_pictures_own_mask_and_resumes(site, monkeypatch):
    shutil.copytree(site / "haze", "new")
    Image.open("new/0.png").resize((20, 30)).save("new/0.bmp")
    monkeypatch.setattr("mixttt_pl.evaluation.review.FEWEST_OF_OTHER_TASKS", 4)
    command = ["predict", "-c=tent", *flags(site, labelled=False), "--data.images=new", "--data.batch_size=8"]
    mixttt(*command, "--out=whole")
    rows = predictions(Path("whole"))
    assert len({row["mask"] for row in rows}) == COUNT + 1 and results(Path("whole"))["mean"]["compared"] == 4
    assert all(Image.open(Path("whole", row["mask"])).size == Image.open(row["path"]).size for row in rows)
    assert not [*Path("whole").glob("review.csv"), *Path("whole").glob("unadapted_masks")]
    journalled = Journal.save

    def dying(*given):
        journalled(*given)
        raise OSError("The disk is full.")

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Journal, "due", True)
        patch.setattr(Journal, "save", dying)
        mixttt(*command, "--out", RUN)
    assert len(list(RUN.glob("masks/*"))) == 8
    for _ in range(2):
        mixttt(*command, "--out", RUN)
        assert all((RUN / row["mask"]).read_bytes() == Path("whole", row["mask"]).read_bytes() for row in rows)
        (RUN / rows[3]["mask"]).unlink()


def test_an_export_gives_the_masks_of_auto_offline(site, capsys):
    mixttt(
        "summarise", *flags(site, labelled=False)[:3], *flags(site)[5:8], f"--data.source={site / 'source'}", "--out=s"
    )
    mixttt("test", "-c=auto_offline", *flags(site), "--data.summary=s", "--out", RUN)
    mixttt("export", RUN, f"--module={__name__}.Segmenter", "--out=model.pt2")
    assert "(100%)" in capsys.readouterr().out
    picture = np.array(Image.open(site / "haze/1.png").resize((32, 24), Image.Resampling.BICUBIC))
    logits = torch.export.load("model.pt2").module()(torch.tensor(picture).movedim(2, 0)[None] / 255)
    mask = F.interpolate(logits, (48, 64), mode="bilinear").argmax(1)[0].numpy()
    assert (mask == np.asarray(Image.open(RUN / "masks/1.png"))).mean() > 0.99 and len(np.unique(mask)) > 1


@pytest.mark.parametrize("classes", [2, 19, 300])
def test_a_mask_is_decoded_in_parts_and_stored_exactly(classes, monkeypatch):
    monkeypatch.setattr(segmentation, "ENLARGED_AT_ONCE", 3 * 20 * 30)
    logits = torch.randn(classes, 7, 9)
    segmentation.write_mask(segmentation.decode(logits, (20, 30)), classes, Path("mask.png"))
    expected = F.interpolate(logits[None], (20, 30), mode="bilinear").argmax(1)[0]
    assert np.array_equal(Image.open("mask.png"), expected)


def test_the_batch_size_is_an_upper_limit_for_large_pictures(site, monkeypatch):
    monkeypatch.setattr("mixttt_pl.tasks.segmentation.BATCH_PIXELS", 5 * 24 * 32)
    for more, size in ((["--data.batch_size=9"], 5), (["--data.batch_size=3"], 3)):
        mixttt("predict", "-c=norm", *flags(site, labelled=False), *more, "--health=false", f"--out={size}")
        assert results(Path(str(size)))["batch_size"] == size


def test_what_cannot_work_is_refused_with_its_cause(site, capsys):
    cases = {
        "give a folder as --data.masks": ["test", *flags(site, labelled=False)],
        "give a table as --data.labels": ["test", *flags(site, Tagger, labelled=False)],
        "one row of class logits": ["test", "-c=lame", *flags(site), "--data.images=nowhere"],
        "tune ranks trials": ["tune", "-c=tent", *(flag for flag in flags(site) if flag not in QUIET)],
        "would be read as --data.images": ["predict", *flags(site, labelled=False), f"--out={site}/haze/runs/a"],
        "would be read as --data.masks": ["test", *flags(site), f"--out={site}/truth/a"],
        "already holds masks": ["test", *flags(site), "--out=mine"],
    }
    shutil.copytree(site / "truth", "mine/masks")
    for cause, command in cases.items():
        assert cause in refusal(capsys, *command)


def test_multilabel_scores_equal_scikit_learns(site, capsys):
    mixttt("validate", "-c=norm", *flags(site, Tagger), "--out", RUN)
    truth, rows, shift = tags(scenes(COUNT, seed=1)[1]).numpy(), predictions(RUN), results(RUN)["shifts"][0]
    shares = np.array([[float(row[f"probability_{name}"]) for name in ("disc", "square")] for row in rows])
    assert [row["label_names"] for row in rows] == [";".join(np.array(["disc", "square"])[own]) for own in truth]
    assert [("disc" in row["prediction_names"]) for row in rows] == (shares[:, 0] > 0.5).tolist()
    with np.load(RUN / "tallies.npz") as kept:
        assert torch.tensor(kept["logit"]).sigmoid().numpy() == pytest.approx(shares, abs=1e-5)
        for model in ("", "source_"):
            logits = kept[f"{model}logit"]
            assert shift[f"{model}map"] == pytest.approx(100 * reference.average_precision_score(truth, logits))
            assert shift[f"{model}auroc"] == pytest.approx(100 * reference.roc_auc_score(truth, logits))
    mixttt("report", RUN, "--out=report")
    assert float(table("report/differences.csv")[0]["difference"]) == pytest.approx(
        shift["map"] - shift["source_map"], abs=1e-3
    )

    Path("discs.csv").write_text(
        "file,disc,square\n" + "".join(f"{n}.png,{disc:d},0\n" for n, disc in enumerate(truth[:, 0].tolist()))
    )
    mixttt("test", "-c=norm", *flags(site, Tagger), "--data.labels=discs.csv", "--out=discs")
    assert "no positives or no negatives: 'square'" in capsys.readouterr().out
    assert results(Path("discs"))["mean"]["map"] == shift["by_class"][0]["average_precision"]


def test_a_resamples_average_precision_is_scikit_learns_with_weights():
    rng = np.random.default_rng(0)
    labels, logits, weights = rng.integers(-1, 2, (60, 1)), rng.integers(0, 9, (60, 1)), rng.poisson(1, (5, 60))
    known = labels[:, 0] >= 0
    expected = [
        reference.average_precision_score(labels[known], logits[known], sample_weight=w[known]) for w in weights
    ]
    assert Multilabel().class_scores({"label": labels, "logit": logits}, "", weights)[:, 0] / 100 == pytest.approx(
        expected
    )


def test_a_trainers_metrics_get_the_masks_and_the_label_vectors():
    trainer, (images, masks) = Trainer(accelerator="cpu", logger=False, enable_progress_bar=False), scenes(COUNT, 1)
    labels, images = tags(masks), hazy(images)
    masks[:, 0] = 255
    module = AdaptiveClassifier(segmenter(), "norm", metrics={"iou": MulticlassJaccardIndex(3, ignore_index=255)})
    (found,) = trainer.test(module, DataLoader(TensorDataset(images, masks), 8), verbose=False)
    assert found["miou"] == pytest.approx(100 * found["iou"]) and found["miou"] > found["source_miou"]
    module = AdaptiveClassifier(tagger(), "norm", task="multilabel", metrics={"own": MultilabelAUROC(2)})
    (found,) = trainer.test(module, DataLoader(TensorDataset(images, labels.float()), COUNT), verbose=False)
    expected = reference.roc_auc_score(labels, adapt(tagger(), "norm", task="multilabel")(images))
    assert (found["auroc"] / 100, found["own"]) == pytest.approx((expected, expected))


@pytest.mark.slow
def test_a_leaderboard_has_columns_of_different_tasks(site):
    def column(model, labels, **options):
        options |= {"image_size": [24, 32], "mean": 0, "std": 1}
        weights = {"module": f"{__name__}.{model.__name__}", "ckpt_path": f"{site / model.__name__}.pth"}
        return weights | {"name": model.__name__, "model": options, "data": {"images": str(site / "haze")} | labels}

    columns = [column(Segmenter, {"masks": str(site / "truth")})]
    columns += [column(Tagger, {"labels": str(site / "tags.csv")}, task="multilabel", classes=["disc", "square"])]
    config = {"methods": [{"config": "source"}, {"config": "norm"}], "columns": columns, "shifts": ["pixelate"]}
    Path("table.yaml").write_text(yaml.safe_dump(config | {"trainer": {"logger": False}, "seeds": [0, 1]}))
    mixttt("benchmark", "-c=table.yaml", "--out=board")
    row, losses = next(row for row in table("board/leaderboard.csv") if row["method"] == "norm"), []
    for name, score in (("Segmenter", "miou"), ("Tagger", "map")):
        mean = results(Path("board/columns", name, "cells/norm/seed0/pixelate-5"))["mean"]
        assert float(row[name]) == pytest.approx(100 - mean[score], abs=1e-3)
        losses.append(mean[f"source_{score}"] - mean[score])
    assert float(row["worst loss"]) == pytest.approx(max(losses), abs=1e-3)
    mixttt("report", "board/columns/Segmenter/cells/norm", "--pictures", "--out=report")
    assert table("report/pictures.csv")


@pytest.mark.slow
def test_two_devices_write_the_masks_of_one(site, monkeypatch):
    command = ["test", "-c=auto_offline", *flags(site), f"--data.source={site / 'source'}", "--data.batch_size=4"]
    mixttt(*command, "--out=one")
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(sys.path))
    subprocess.run(
        [sys.executable, "-m", "mixttt_pl", *command, "--trainer.devices=2", "--out=two"], check=True, timeout=300
    )
    assert predictions(Path("one")) == predictions(Path("two"))
    assert np.array_equal(*(scored_pixels(site, Path(name, "masks")) for name in ("one", "two")))
