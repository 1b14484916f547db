"""Which of a folder's pictures arrive, in what order, and under what name."""

import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from helpers import mixttt, predictions, results
from PIL import Image

from mixttt_pl.data.images import ArrayImages
from mixttt_pl.data.options import ShiftOptions
from mixttt_pl.data.shifts import shifts_of, shifts_to_test
from mixttt_pl.reports.groups import read_groups

CLASSES = list("abcdefghij")
SORTED = np.arange(200) // 20


def make(files):
    for file in files:
        Path("in", file).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (1, 1)).save(Path("in", file))


def shifts(labelled=False, **settings):
    return shifts_to_test(ShiftOptions(images="in", **settings), CLASSES, 8, 0, labelled)


def arrival(**settings):
    shift = shifts(**settings)[0]
    return [Path(shift.images.path(index)).relative_to("in").as_posix() for index in shift.indices]


def by_table(labels, **settings):
    make(f"{number}.png" for number in range(len(labels)))
    Path("labels.csv").write_text("".join(f"{n}.png,{CLASSES[label]}\n" for n, label in enumerate(labels)))
    return [int(Path(file).stem) for file in arrival(labelled=True, labels="labels.csv", **settings)]


@pytest.mark.parametrize(
    ("files", "settings"),
    [
        ("1.png 2.png 10.png 100.png", {}),
        ("1.png 2.png 10.png 100.png", {"shifts": "fog"}),
        ("f.png f-2.png f-9.png f-10.png", {}),
        ("day0/9.png day0/10.png day1/1.png day2/1.png day2/2.png day10/1.png", {}),
        ("a/2.png a/10.png b/1.png", {"class_order": "stored"}),
        ("cam/2.png cam/10.png", {"shifts": "cam"}),
    ],
)
def test_pictures_arrive_as_a_file_manager_lists_them(files, settings):
    make(files.split())
    assert arrival(**settings) == files.split()
    assert arrival(limit=2, **settings) == files.split()[:2]


def test_the_legacy_order_is_that_of_stored_runs():
    make(["1.png", "2.png", "10.png", "3.jp2"])
    assert arrival(legacy_order=True) == ["1.png", "10.png", "2.png"]
    make(["day0/1.png", "day1/1.png"])
    assert arrival(legacy_order=True) == ["2.png", "day1/1.png", "day0/1.png", "1.png", "10.png"]


@pytest.mark.parametrize(
    "labels",
    [
        np.where(np.arange(200) % 25 == 7, 9 - SORTED, SORTED),
        np.r_[SORTED[::2], SORTED[::2]],
        SORTED // 4 * 4 + np.arange(200) % 2,
    ],
    ids=["with strays", "sorted twice", "sorted by group"],
)
def test_a_limit_on_a_nearly_sorted_table_scores_every_class(labels):
    assert set(labels[by_table(labels, limit=40)]) == set(labels)
    assert by_table(labels, limit=40, class_order="stored") == list(range(40))


def test_a_table_keeps_its_order_unless_that_is_by_class():
    mixed, in_runs = np.random.default_rng(0).permutation(SORTED), np.arange(200) // 10 % 2
    assert by_table(mixed, limit=40) == list(range(40))
    assert by_table(in_runs) == by_table((np.arange(200) == 198).astype(int)) == list(range(200))
    with_strays = np.where(np.arange(200) % 25 == 7, 9 - SORTED, SORTED)
    assert len(set(with_strays[by_table(with_strays)][:20])) > 6


@pytest.mark.parametrize(
    ("settings", "counts"),
    [
        ({"majority": 0.8}, [100, 13, 12]),
        ({"majority": 0.8, "limit": 50}, [40, 5, 5]),
        ({"long_tail": 0.6}, [100, 60, 36]),
        ({"long_tail": 0.5, "limit": 70}, [40, 20, 10]),
    ],
)
def test_a_label_distribution_is_made_by_leaving_images_out(settings, counts):
    images = ArrayImages(np.zeros((300, 8, 8, 3), np.uint8), np.arange(300) % 3, CLASSES)
    clean, fog = shifts_of(images, ShiftOptions(shifts=["clean", "fog"], **settings), 0)
    assert [count for _, count in Counter(images.labels[clean.indices]).most_common()] == counts
    assert (np.diff(clean.indices) > 0).all() and (clean.indices == fog.indices).all()
    assert len(set(images.labels[clean.indices[len(clean.indices) // 2 :]])) == 3


def test_a_plain_folder_goes_by_its_own_name():
    make(["1.png"])
    assert [(shift.title, shift.name) for shift in shifts()] == [("in", "clean")]
    assert [shift.title for shift in shifts(shifts=["clean", "fog"])] == ["clean", "fog"]


def test_a_folders_name_shows_in_results_and_changes_nothing_else(contrastive, photos):
    flags = ["test", "-c", "tent", "--ckpt_path", contrastive, "--trainer.accelerator=cpu", "--trainer.logger=false"]
    for name in ("am", "evening"):
        mixttt(*flags, "--data.images", shutil.copytree(photos, name), "--name", name, "--out", f"runs/{name}")
        assert results(Path("runs", name))["shifts"][0]["name"] == predictions(Path("runs", name))[0]["shift"] == name
    assert (
        Path("runs/am/run.json").read_text().replace('"am"', '"evening"') == Path("runs/evening/run.json").read_text()
    )
    groups = read_groups([Path("runs/evening"), Path("runs/am")])
    assert {str(name) for group in groups for name in group.rows["shift"]} == {"evening"}


def test_predictions_are_listed_in_file_order_and_a_stored_run_keeps_its_own(contrastive):
    make(["1.png", "2.png", "10.png"])
    flags = ["predict", "-c", "source", "--ckpt_path", contrastive, "--data.images=in", "--trainer.logger=false"]
    mixttt(*flags, "--out=new")
    assert [Path(row["path"]).stem for row in predictions(Path("new"))] == ["1", "2", "10"]
    mixttt(*flags, "--data.legacy_order=true", "--out=old")
    Path("old/predictions.csv").unlink()
    claim = Path("old/run.json")
    claim.write_text(claim.read_text().replace('"format_version": 2', '"format_version": 1, "complete": true'))
    mixttt(*flags, "--out=old")
    assert [Path(row["path"]).stem for row in predictions(Path("old"))] == ["1", "10", "2"]
