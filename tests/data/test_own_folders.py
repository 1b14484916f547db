"""Data sets as they are downloaded, and as instruments write them."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml
from helpers import CLASSES, class_folders, mixttt, predictions, refusal, results
from PIL import Image

from mixttt_pl import load
from mixttt_pl.data.options import DataOptions, ShiftOptions
from mixttt_pl.data.shifts import shifts_to_test
from mixttt_pl.data.training_images import source_classes, source_images

FIT = ["fit", "--model.backbone=resnet8", "--model.image_size=8", "--trainer.accelerator=cpu", "--trainer.logger=false"]
TEST = ["test", "-c", "source", "--ckpt_path=fit/model.ckpt", "--trainer.accelerator=cpu", "--trainer.logger=false"]


@pytest.mark.parametrize(
    "splits",
    [
        "train valid test",
        "Training Testing",
        "seg_train/seg_train seg_test/seg_test seg_pred",
        "archive/set/train2017 archive/set/val2017",
        "train",
    ],
)
def test_a_source_with_splits_is_its_training_split(splits):
    for split in splits.split():
        class_folders(Path("set", split), 1)
    images = source_images(DataOptions(source="set"), 8, labelled=True)
    assert images.classes == source_classes(DataOptions(source="set")) == CLASSES
    assert {Path(images.path(row)).parents[1] for row in range(len(images))} == {Path("set", splits.split()[0])}


def test_a_train_among_vehicles_is_a_class_and_other_splits_are_no_classes():
    for name in ("vehicles/bus", "vehicles/train", "set/val", "set/test"):
        class_folders(Path(name), 1)
    assert source_classes(DataOptions(source="vehicles")) == ["bus", "train"]
    with pytest.raises(ValueError, match="holds the splits 'test', 'val', not classes"):
        source_classes(DataOptions(source="set"))


def test_fit_trains_on_the_training_split_and_test_scores_the_others():
    for split in ("train", "valid", "test"):
        class_folders(Path("set", split), 2)
    mixttt(*FIT, "--data.images=set", "--trainer.max_epochs=1", "--out=fit")
    assert load("fit/model.ckpt").architecture.classes == CLASSES
    mixttt(*TEST, "--data.images=set", "--out=run")
    assert [shift["name"] for shift in results(Path("run"))["shifts"]] == ["test", "valid"]


def test_pages_and_other_formats_are_read_or_named(caplog):
    pages = [Image.new("RGB", (8, 8), colour) for colour in CLASSES]
    Path("in").mkdir()
    for name in ("a.tif", "b.gif", "c.png", "d.webp"):
        pages[0].save(f"in/{name}", save_all=True, append_images=pages[1:], lossless=True)
    pages[2].save("in/e.jp2")
    for name in ("f.dcm", "IM0001", "g.nii.gz", "labels.csv", "Thumbs.db"):
        Path("in", name).touch()
    (shift,) = shifts_to_test(ShiftOptions(images="in"), CLASSES, 8, 0, False)
    assert [shift.images.read(row)[0, 0].tolist() for row in shift.indices] == [[0, 0, 255]] * 4 + [[255, 0, 0]]
    assert {kind: [Path(file).name for file in files] for kind, files in shift.images.unmatched.items()} == {
        "files_in_other_formats": ["IM0001", "f.dcm", "g.nii.gz"],
        "files_with_unread_pages": ["a.tif", "b.gif", "c.png", "d.webp"],
    }
    assert "Leaving out 3 files" in caplog.text and "4 files in in have several pages" in caplog.text


def greys(root, white, dtype=np.uint16):
    rng = np.random.default_rng(0)
    for name, level in (("dim", 0.5), ("lit", 1)):
        Path(root, name).mkdir(parents=True)
        for number in range(4):
            values = (rng.random((8, 8)) * level * 255).round() * (white / 255)
            Image.fromarray(values.round().astype(dtype)).save(Path(root, name, f"{number}.png"))


def test_a_checkpoint_remembers_its_pixel_range(capsys):
    greys("bytes", 255, np.uint8)
    greys("twelve", 4095)
    greys("sixteen", 65535)
    assert "--data.pixel_range 4095" in refusal(capsys, *FIT, "--data.images=twelve", "--out=fit")
    mixttt(*FIT, "--data.images=twelve", "--data.pixel_range=4095", "--trainer.max_epochs=1", "--out=fit")
    for name in ("bytes", "twelve"):
        mixttt(*TEST, f"--data.images={name}", f"--out=runs/{name}")
    confidences = [[row["confidence"] for row in predictions(Path("runs", name))] for name in ("bytes", "twelve")]
    assert confidences[0] == confidences[1]
    assert "as in training, they would be clipped" in refusal(capsys, *TEST, "--data.images=sixteen")


def test_one_12_bit_picture_among_8_bit_ones_is_refused():
    class_folders(Path("in"), 20)
    Image.fromarray(np.full((8, 8), 4000, np.uint16)).save("in/green/7.png")
    with pytest.raises(ValueError, match=r"nearly black.*--data\.pixel_range 4095"):
        shifts_to_test(ShiftOptions(images="in"), CLASSES, 8, 0, True)


def arrows(root, each):
    rng = np.random.default_rng(each)
    for name in ("left", "right"):
        Path(root, name).mkdir(parents=True)
        for number in range(each):
            ramp = np.linspace(0, 200, 16)[:: 1 if name == "left" else -1] + rng.integers(0, 50, (16, 16))
            Image.fromarray(ramp.astype(np.uint8)).save(Path(root, name, f"{number}.png"))


def test_fit_tells_a_left_arrow_from_a_right_one():
    arrows("train", 24)
    arrows("new", 20)
    mixttt(
        *FIT,
        "--model.image_size=16",
        "--data.images=train",
        "--data.batch_size=8",
        "--trainer.max_epochs=5",
        "--out=fit",
    )
    mixttt(*TEST, "--data.images=new", "--out=run")
    assert all(row["prediction"] == row["label"] for row in predictions(Path("run")))


def test_a_fit_that_began_with_flips_resumes_with_them():
    class_folders(Path("train"), 2)
    flags = [*FIT, "--data.images=train", "--trainer.max_epochs=1"]
    mixttt(*flags, "--recipe.flip=true", "--out=fit")
    shutil.copy("fit/last.ckpt", "last.ckpt")
    mixttt(*flags, "--out=fit")
    mixttt(*flags, "--ckpt_path=last.ckpt", "--trainer.max_epochs=2", "--out=longer")
    assert yaml.safe_load(Path("longer/config.yaml").read_text())["recipe"]["flip"] is True
