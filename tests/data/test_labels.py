"""Label tables as people save them."""

import sys
from pathlib import Path

import pytest
from PIL import Image

from mixttt_pl.data.labels.single import read_labels
from mixttt_pl.data.options import ShiftOptions
from mixttt_pl.data.shifts import shifts_to_test
from mixttt_pl.data.streams import ShiftData

CLASSES = ["cat", "dog", "sea lion"]
FILES = ["a.jpg", "b, é.JPG", "c.1.png"]
NUMBERED = ["000.png", "001.png", "002.png"]


def read(text, files=FILES, name="labels.csv", classes=CLASSES):
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    labels, stray = read_labels(Path(name), Path("test"), files, classes)
    return labels.tolist(), stray


@pytest.mark.parametrize(
    "text",
    [
        'file,label\na.jpg,dog\n"b, é.JPG",sea lion\nc.1.png,cat\n',
        "\ufeffa.jpg;dog\r\nb, é.JPG;Sea_Lion\r\nc.1.png;cat",
        "Bild\tKlasse\ra\t1\rb, e\u0301\t2\rc.1\t0\r",
        "sep=;\nMy pets;\n;\nlabel;file;\n1,0;A.JPG;\n2,0;b, é.jpeg;\n0,0;c.1.png;\n;;\n",
        ',image_id,target\n0,test/a.jpg,1.0\n1,"./b, é.JPG",2.0\n2,C:\\data\\test\\c.1.png,0.0\n',
        '# by hand\n a.jpg , dog \n"b, é.JPG", "sea lion"\n# later\nc.1.png,cat\nc.1.png,cat\n',
        'file,prediction,label,size\na.jpg,cat,1,2\n"b, é.JPG",cat,2,2\nc.1.png,cat,0,2\n',
        'a.jpg,0,dog,day\n"b, é.JPG",1,sea lion,day\nc.1.png,2,cat,night\n',
        "a.jpg|1.000000000000000000e+00\nb, é|2.000000\nc.1|0E+00",
        '0,1\na.jpg,dog\n"b, é.JPG",sea lion\nc.1.png,cat\n',
        'file,label\na.jpg,dog\nfile,label\n"b, é.JPG",sea lion\nc.1.png,cat\n',
        'filename, cat, dog, sea lion\na.jpg, 0, 1, 0\n"b, é.JPG", 0, 0, 1\nc.1.png, 1, 0, 0\n',
        "Bild;Sea_Lion;Dog;Cat;night\na;0,0;1,0;0,0;1\nb, é;1,0;0,0;0,0;1\nc.1;0,0;0,0;1,0;0\n",
        ',image,label_dog,label_sea lion\n0,a,True,False\n1,"b, é",False,True\n2,c.1,False,False\n',
        'file,cat,dog\n-,0/1,0/1\na,0,1\n"b, é",0,0\nc.1,1,0\n',
        'file,0,1,2\na,,1,\n"b, é",,,1\nc.1,1,,\n',
        'file,animal,cat,night\na,dog,0,1\n"b, é",sea lion,0,0\nc.1,cat,1,0\n',
    ],
)
def test_gives_the_clean_files_labels(text):
    assert read(text) == ([1, 2, 0], [])


@pytest.mark.parametrize(
    "text",
    [
        "id,label\n0,1\n1,2\n2,0",
        "label,id\n1,0\n2,1\n0,2",
        ",id,y\n0,2,0\n1,0,1\n2,1,2",
        "1,000.png\n2,001.png\n0,002.png",
        "000,1\n001,2\n002,0",
        "0,1\n000.png,1\n001.png,2\n002.png,0",
    ],
)
def test_numbered_pictures_are_not_confused_with_numeric_labels(text):
    assert read(text, NUMBERED) == ([1, 2, 0], [])


def test_folders_tell_pictures_of_one_name_apart():
    assert read("day/1,cat\nnight/1,dog\n1,2", ["1.png", "day/1.png", "night/1.png"]) == ([2, 0, 1], [])
    assert read("train/a,cat\ntest/a,dog\ntrain/c.1,cat") == ([1, -1, -1], ["train/a", "train/c.1"])


@pytest.mark.parametrize(
    ("text", "files", "cause"),
    [
        ("a.jpg,dog".encode("utf-16"), FILES, "CSV UTF-8"),
        ("", FILES, "No row names a picture"),
        ("a.jpg\nc.1.png", FILES, "No row names a picture"),
        ("a.jpg,dog\na,cat", FILES, "Lines 1 and 2 give a.jpg two labels"),
        ("a.jpg,dgo\nc.1.png,cat", FILES, "no class named 'dgo'"),
        ("a.jpg,1\nc.1.png,3", FILES, "numbered from 0 to 2"),
        ("a.jpg,0,1\nc.1.png,1,0", FILES, "Columns 2 and 3 could both hold the labels"),
        ("file,cat,dog\na.jpg,1,1\nc.1.png,0,1", FILES, "Line 2 marks the classes 'cat', 'dog'"),
        ("file,cat\na.jpg,1\nc.1.png,0", FILES, "Line 3 marks no class"),
        ("file,cat,bird\na.jpg,1,0\nc.1.png,0,1", FILES, "no class named 'bird'"),
        ("file,ant,bee\na.jpg,1,0\nc.1.png,0,1", FILES, "no class named 'ant', 'bee'"),
        ("file,labels\na.jpg,cat dog\nc.1.png,cat", FILES, "Line 2 lists the classes 'cat dog'"),
        ("0,1\n1,2\n2,0", NUMBERED, "could both name the pictures"),
        ("x,cat\n1.png,dog", ["day/1.png", "night/1.png"], "line 2, '1.png' could mean any of"),
    ],
)
def test_names_what_is_wrong(text, files, cause):
    with pytest.raises(ValueError, match=f"labels.csv: .*{cause}"):
        read(text, files)


def test_pictures_without_a_row_and_rows_without_a_picture_are_counted_and_named(caplog):
    for path in ("day/1.png", "day/2.png", "night/3.png", "night/4.png"):
        Path("in", path).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (8, 8)).save(Path("in", path))
    Path("labels.csv").write_text("gone,cat\n1,dog\n2,\n3,cat\n4,dog\n")
    options = ShiftOptions(images="in", labels="labels.csv")
    (shift,) = shifts_to_test(options, CLASSES, 8, 0, True)
    assert shift.images.labels.tolist() == [1, 0, 1]
    unmatched = {"pictures_without_row": [str(Path("in/day/2.png"))], "rows_without_picture": ["gone"]}
    assert ShiftData([shift], options, 0, False, True).unmatched() == unmatched
    assert "1 pictures have no label" in caplog.text and "'gone'" in caplog.text
    assert shifts_to_test(options, CLASSES, 8, 0, False)[0].images.labels.tolist() == [1, -1, 0, 1]
    domains = shifts_to_test(
        ShiftOptions(images="in", labels="labels.csv", shifts=["day", "night"]), CLASSES, 8, 0, True
    )
    assert [(shift.name, shift.images.labels.tolist()) for shift in domains] == [("day", [1]), ("night", [0, 1])]


@pytest.mark.parametrize("header", ["file,cat", "Bild,is_cat", "Bild,cat"])
def test_a_column_headed_by_one_of_two_classes_marks_that_class(header):
    assert read(f"{header}\na,1\nc.1,0", classes=["cat", "dog"]) == ([0, -1, 1], [])


def test_roboflows_unlabelled_pictures_have_no_label():
    assert read("filename,Unlabeled,cat,dog\na,1,0,0\nc.1,0,0,1") == ([-1, -1, 1], [])


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("metadata.jsonl", '{"file_name": "a.jpg", "label": 1}\n\n{"label": 0, "file_name": "c.1.png", "box": [1, 2]}'),
        ("metadata.jsonl", '{"file_name": "a.jpg", "pet": ["dog"]}\r\n{"file_name": "c.1.png", "pet": ["cat"]}\r\n'),
        ("labels.json", '[\n{"image": "a.jpg", "class": "dog"},\n{"image": "c.1.png", "class": "cat"}\n]'),
        ("labels.json", '{"a.jpg": "dog", "b, \\u00e9.JPG": NaN, "c.1.png": "cat"}'),
    ],
)
def test_json_records(name, text):
    assert read(text, name=name) == ([1, -1, 0], [])


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"file_name": "a.jpg", "label": [0, 1]}', "Line 2 lists the classes"),
        ('{"file_name": ', "Line 2 is not valid"),
    ],
)
def test_names_the_faulty_line_of_json(line, cause):
    with pytest.raises(ValueError, match=cause):
        read(f'{{"file_name": "c.1.png", "label": 0}}\n{line}', name="metadata.jsonl")


def test_matching_takes_steps_in_proportion_to_the_rows():
    def steps(count):
        files, calls = [f"case{number}/images/scan.png" for number in range(count)], []
        sys.setprofile(lambda *_: calls.append(None))
        try:
            labels, _ = read("".join(f"{file},{n % 3}\n" for n, file in enumerate(files)), files)
        finally:
            sys.setprofile(None)
        assert labels == [number % 3 for number in range(count)]
        return len(calls)

    assert steps(200) < 2.2 * steps(100)
