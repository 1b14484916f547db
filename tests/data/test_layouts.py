"""Which folders are classes, domains or corruptions."""

import json
from pathlib import Path

import pytest
from helpers import mixttt
from PIL import Image

from mixttt_pl.data.classes import match_classes
from mixttt_pl.data.options import ShiftOptions
from mixttt_pl.data.pictures.folder import FolderImages
from mixttt_pl.data.shifts import restrict, shifts_to_test

PETS = ["cat", "dog", "fish"]


def make(paths, root="in"):
    for shade, path in enumerate(paths.split()):
        Path(root, path).mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (8, 8), (shade, 0, 0)).save(Path(root, path, f"{shade}.png"))


def shifts(classes=PETS, labelled=True, images="in", **settings):
    return shifts_to_test(ShiftOptions(images=images, **settings), classes, 8, 0, labelled)


def found(*arguments, **settings):
    return [(shift.name, shift.severity, shift.images.labels.tolist()) for shift in shifts(*arguments, **settings)]


@pytest.mark.parametrize(
    ("paths", "classes", "expected"),
    [
        ("art/cat art/dog sketch/fish", PETS, [("art", 0, [0, 1]), ("sketch", 0, [2])]),
        ("cat/dog dog/cat", PETS, [("clean", 0, [0, 1])]),
        ("cat/dog night/cat", PETS, [("cat", 0, [1]), ("night", 0, [0])]),
        ("0/dog 1/cat", PETS, [("0", 0, [1]), ("1", 0, [0])]),
        ("clean/cat fog/dog", PETS, [("clean", 0, [0]), ("fog", 0, [1])]),
        ("day/0 day/2 night/1", PETS, [("day", 0, [0, 2]), ("night", 0, [1])]),
        ("fog/0 fog/1 snow/2", PETS, [("fog", 0, [0, 1]), ("snow", 0, [2])]),
        ("fog/1 fog/2 snow/2", ["1", "2"], [("fog", 0, [0, 1]), ("snow", 0, [1])]),
        ("0 1 10 2", list("abcdefghijk"), [("clean", 0, [0, 1, 10, 2])]),
        ("0 1 10 2", ["0", "1", "10", "2"], [("clean", 0, [0, 1, 2, 3])]),
        ("fog/1 rain/1 sun/1", ["fog", "rain", "sun"], [("clean", 0, [0, 1, 2])]),
        ("fog/5/0 snow/5/1", ["fog", "snow"], [("clean", 0, [0, 1])]),
        ("fog/5/fog fog/5/snow", ["fog", "snow"], [("fog", 5, [0, 1])]),
        ("fog/5/dog snow/5/cat val/cat", PETS, [("snow", 5, [0]), ("fog", 5, [1])]),
        ("fog/5/0 fog/5/2", PETS, [("fog", 5, [0, 2])]),
    ],
)
def test_a_folder_is_read_by_the_models_classes(paths, classes, expected):
    make(paths)
    assert found(classes) == expected


def test_shifts_choose_among_domains_and_predict_needs_them():
    make("art/cat 2019/dog misc/other")
    assert found(shifts=[2019, "art"]) == [("2019", 0, [1]), ("art", 0, [0])]
    assert found(labelled=False) == [("clean", 0, [-1, -1, -1])]
    assert found(labelled=False, shifts=["misc", "art"]) == [("misc", 0, [-1]), ("art", 0, [0])]
    with pytest.raises(ValueError, match="no class named 'other'"):
        shifts()
    with pytest.raises(ValueError, match=r"Unknown shift arts\. Choose from 2019, art, misc"):
        shifts(shifts="arts")


def test_predict_loses_no_picture_to_a_folder_called_fog_and_takes_no_camera_for_a_class():
    make("fog/1 rain/1 sun/1")
    make("0 1", "cameras")
    assert found(labelled=False) == [("clean", 0, [-1, -1, -1])]
    assert found(labelled=False, images="cameras") == [("clean", 0, [-1, -1])]
    with pytest.raises(ValueError, match="names both a folder in in and a corruption"):
        shifts(labelled=False, shifts="fog", classes=["cat"])


def test_a_number_is_an_index_only_where_no_class_has_that_name():
    assert match_classes(["01", "3"], ["2", "1", "cat", "dog"]) == {"01": 1, "3": 3}
    with pytest.raises(ValueError, match="one as its name and one as its index"):
        match_classes(["0", "1"], ["1", "2"])
    for name in ("3", "-1"):
        with pytest.raises(ValueError, match="no class named"):
            match_classes([name], ["0", "1", "2"])


def test_a_subset_renumbers_the_labels_whatever_the_limit():
    make("a/cat a/cat b/fish")
    kept_shifts, kept = restrict(shifts(limit=1), PETS, True)
    assert kept == [0, 2] and [shift.images.labels.tolist() for shift in kept_shifts] == [[0, 0], [1]]
    assert restrict(shifts(labelled=False), PETS, ["Fish", 1])[1] == [1, 2]
    with pytest.raises(ValueError, match="leaves out 'cat'"):
        restrict(shifts(), PETS, ["dog", "fish"])
    with pytest.raises(ValueError, match="list them"):
        restrict(shifts(labelled=False), PETS, True)


def test_links_never_count_a_picture_twice_or_drop_a_class(tmp_path, caplog):
    make("cat dog")
    make("fish", "elsewhere")
    Path("in/fish").symlink_to(tmp_path / "elsewhere/fish")
    Path("in/ape").symlink_to("cat")
    Path("in/cat/more").symlink_to("../dog")
    Path("in/cat/copy.png").symlink_to("../dog/1.png")
    Path("in/notes.txt").symlink_to("gone.txt")
    assert FolderImages(Path("in"), 8).files == ["cat/0.png", "dog/1.png", "fish/0.png"]
    assert "Leaving out 5 links" in caplog.text
    Path("in/whale").symlink_to(tmp_path / "elsewhere/fish")
    with pytest.raises(ValueError, match="are one file"):
        shifts()
    Path("elsewhere").rename("moved")
    with pytest.raises(ValueError, match="which does not exist"):
        shifts()


def test_classes_that_differ_in_case_stay_apart_with_a_warning(caplog):
    make("Cat cat")
    if len(list(Path("in").iterdir())) == 1:
        pytest.skip("This file system ignores case.")
    assert found(["cat", "Cat"]) == [("clean", 0, [1, 0])]
    assert "differ only in case" in caplog.text


CORRUPT = ["corrupt", "in", "--corruptions", "fog", "contrast", "--severities", 5, "--workers", 1]


@pytest.mark.parametrize("written", [0, 2, 3, 4])
def test_an_interrupted_corrupt_is_refused_until_it_is_finished(monkeypatch, written):
    make("cat dog fish")
    Path("in/cat/damaged.png").touch()
    allowed = iter(range(written))

    def interrupting(pixels, *_):
        if next(allowed, None) is None:
            raise KeyboardInterrupt
        return pixels

    with monkeypatch.context() as patch, pytest.raises((KeyboardInterrupt, SystemExit)):
        patch.setattr("mixttt_pl.data.pictures.generated.corrupt", interrupting)
        mixttt(*CORRUPT)
    for images in ("in-C", "in-C/contrast/5"):
        with pytest.raises(ValueError, match=r"unfinished: it holds . of 3"):
            shifts(images=images)
    mixttt(*CORRUPT)
    assert found(images="in-C") == [("fog", 5, [0, 1, 2]), ("contrast", 5, [0, 1, 2])]


def test_a_mark_without_a_count_opens_and_is_checked_by_what_lies_beside_it(caplog):
    make("cat dog fish")
    mixttt(*CORRUPT)
    mark = Path("in-C/GENERATED.json")
    mark.write_text(json.dumps({key: value for key, value in json.loads(mark.read_text()).items() if key != "count"}))
    assert len(found(images="in-C")) == 2 and not caplog.text
    for name in ("fog", "contrast"):
        Path("in-C", name, "5/fish/2.png").unlink()
        with pytest.raises(ValueError, match="holds 2 of 3"):
            shifts(images="in-C")
    Path("in").rename("moved")
    assert len(found(images="in-C")) == 2 and "does not record whether it was finished" in caplog.text
