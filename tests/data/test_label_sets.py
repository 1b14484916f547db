"""Tables in which a picture has any number of labels."""

from dataclasses import replace
from pathlib import Path

import pytest
from PIL import Image

from mixttt_pl.data.labels.multi import read_label_sets
from mixttt_pl.data.options import ShiftOptions
from mixttt_pl.data.shifts import shifts_to_test
from mixttt_pl.data.truth import with_truth

CLASSES, FILES = ["cat", "dog", "sea lion"], ["a.jpg", "b.jpg", "c.jpg"]
LABELS = [[0, 0, 0], [1, 0, 1], [0, 1, 0]]


def read(text, name="labels.csv", classes=CLASSES, ignore=()):
    Path(name).write_bytes(text.encode())
    return read_label_sets(Path(name), Path("test"), FILES, classes, list(ignore))[0].tolist()


@pytest.mark.parametrize(
    "text",
    [
        "file,cat,dog,sea lion\na.jpg,0,0,0\nb.jpg,1,0,1\nc.jpg,0,1,0",
        "Path;Age;Sea_Lion;Dog;Cat;No Finding\nx/a.jpg;1;0,0;0,0;0,0;1\nx/b.jpg;2;1,0;0,0;1,0;\nx/c.jpg;1;0;1;0;",
        ",Bild,is_cat,is_dog,is_sea lion\n0,a,False,False,False\n1,b,True,False,True\n2,c,False,True,False",
        "Image Index,Finding Labels,Follow-up #\na.jpg,No Finding,0\nb.jpg,cat|sea lion,1\nc.jpg,dog,2",
        "image_name,tags\na,\nb,sea lion cat\nc,dog",
        'file,animals,age\na.jpg,,1\nb.jpg,"cat, sea_lion",2\nc.jpg,dog,1',
        "a.jpg\nb.jpg,cat,sea lion\nc.jpg,dog",
        "file,labels\na.jpg\nb.jpg,cat;sea lion\nc.jpg,dog",
        """file,labels\na.jpg,[]\nb.jpg,"['cat', 'sea lion']"\nc.jpg,"[""dog""]" """,
        'file,labels\na.jpg,\nb.jpg,"2,0"\nc.jpg,1.0',
        "Id,Target\na,\nb,0 2\nc,1",
        "file,label\na.jpg,\nb.jpg,cat\nc.jpg,dog\nb.jpg,sea lion",
        "a.jpg,0,0,0\nb.jpg,1,0,1\nc.jpg,0,1,0",
        "0,1\na.jpg,\nb.jpg,cat|sea lion\nc.jpg,dog",
    ],
)
def test_gives_the_clean_files_labels(text):
    assert read(text) == LABELS


@pytest.mark.parametrize(
    "text",
    [
        '{"a.jpg": [], "b.jpg": ["cat", "sea lion"], "c.jpg": "dog"}',
        '{"a.jpg": [0, 0, 0], "b.jpg": [1, 0, 1], "c.jpg": [0.0, 1.0, 0.0]}',
        '{"file_name": "a.jpg", "labels": []}\n{"file_name": "b", "labels": [0, 2]}\n{"file_name": "c", "labels": [1]}',
    ],
)
def test_json(text):
    assert read(text, "labels.json") == LABELS


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "Study,cat,dog,sea lion\na.jpg,1.0,-1.0,\nc.jpg,NaN,0E-01,-1.0e+00"),
        ("a.csv", "file,cat,dog\na.jpg,1,\nc.jpg,,0"),
        ("a.csv", "ImageID,LabelName,Confidence\na,cat,1\nc,dog,0"),
        ("a.json", '{"a.jpg": {"cat": true, "dog": null}, "c.jpg": {"dog": false}}'),
    ],
)
def test_what_is_not_stated_is_unknown(name, text, caplog):
    assert read(text, name) == [[1, -1, -1], [-1, -1, -1], [-1, 0, -1]]
    assert "1 pictures have no row" in caplog.text and "b.jpg" in caplog.text


def test_no_finding_may_be_a_class_and_other_labels_may_be_passed_over():
    text = "a.jpg,No Finding\nb.jpg,cat|sea lion\nc.jpg,"
    assert read(text, classes=["no_finding", "cat"], ignore=["sea lion"]) == [[1, 0], [0, 1], [0, 0]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("file,cat,dog\na.jpg,1,0\nb.jpg,0.5,1", "Line 3 has '0.5' for 'cat'"),
        ("file,cat,dog\na.jpg,1,0\na.jpg,0,0", "Line 3 gives a.jpg 0 for 'cat'"),
        ("file,ant,bee\na.jpg,1,0\nb.jpg,1,0", "No column is headed by one of the model's classes"),
        ("Image Index,Finding Labels,Visit\na.jpg,cat|dgo,0\nb.jpg,cat,1", "no class named 'dgo'"),
        ("file,animals,age\na.jpg,cat|dgo,0\nb.jpg,cat,1", "no class named 'dgo'"),
    ],
)
def test_names_what_is_wrong(text, cause):
    with pytest.raises(ValueError, match=f"labels.csv: .*{cause}"):
        read(text)


@pytest.mark.parametrize(
    ("files", "given", "expected"),
    [
        (["day/1.png", "night/1.png"], {"shifts": ["night", "day"]}, [[0, 1, 0], [1, 0, 1]]),
        (["day/1.png"], {"shifts": ["clean", "fog"]}, [[1, 0, 1], [1, 0, 1]]),
        (["fog/5/day/1.png", "snow/5/night/1.png"], {}, [[0, 1, 0], [1, 0, 1]]),
    ],
)
def test_each_shift_gets_the_labels_of_its_pictures(files, given, expected):
    for file in files:
        Path("in", file).parent.mkdir(parents=True)
        Image.new("RGB", (8, 8)).save(Path("in", file))
    Path("labels.csv").write_text("day/1.jpg,cat|sea lion\nnight/1.jpg,dog\n")
    options = ShiftOptions(images="in", labels="labels.csv", **given)
    shifts = shifts_to_test(replace(options, labels=None), CLASSES, 8, 0, False)
    truths = [shift.truth for shift in with_truth(shifts, options, CLASSES, "multilabel")]
    assert [truth.read(0).tolist() for truth in truths] == expected
    assert len({truth.digest for truth in truths}) == len(set(map(tuple, expected)))
