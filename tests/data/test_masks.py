"""Masks as people have them."""

import pickle
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import mixttt
from PIL import Image

from mixttt_pl.data.corruptions.apply import corrupt
from mixttt_pl.data.options import ShiftOptions
from mixttt_pl.data.shifts import shifts_to_test
from mixttt_pl.data.truth import check_options, with_truth

CLASSES, TWO = ["sky", "road", "traffic light"], ["background", "vessel"]
THREE = np.array([[0, 1, 2, 2, 0, 0], [1, 1, 2, 0, 0, -1], [0, 0, 0, 0, -1, -1], [2, 2, 1, 1, 0, 0]])
BINARY = (THREE == 2).astype(int)
PALETTE = np.array([[128, 128, 128], [128, 64, 128], [0, 64, 64], [224, 224, 192]], np.uint8)


def save(path, image, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(path, **options)


def grey(values, dtype=np.uint8):
    return Image.fromarray(np.asarray(values).astype(dtype))


def paletted(indices, colours):
    image = grey(indices)
    image.putpalette(np.asarray(colours, np.uint8).ravel().tolist())
    return image


VOC = paletted(THREE, [*PALETTE[:3], *[[9, 9, 9]] * 252, PALETTE[3]])


def shifts(classes=CLASSES, task="segmentation", **given):
    options = ShiftOptions(**{"images": "pictures", "masks": "masks"} | given)
    return with_truth(shifts_to_test(replace(options, labels=None), classes, 8, 0, False), options, classes, task)


def read(*masks, suffix="png", classes=CLASSES, table=None, **given):
    for number, mask in enumerate(masks):
        save(f"pictures/{number}.jpg", np.zeros((4, 6, 3), np.uint8))
        save(f"masks/{number}.{suffix}", mask)
    if table is not None:
        Path("colours.txt").write_bytes(table.encode())
    return shifts(classes, colours=table and "colours.txt", **given)[0].truth.read(0).tolist()


def matched(pictures, masks, **given):
    for name in pictures:
        save(f"pictures/{name}", np.zeros((4, 6, 3), np.uint8))
    for name in masks:
        save(f"{given.get('folder', 'masks')}/{name}", grey(BINARY))
    folder = given.pop("folder", "masks")
    return {
        Path(shift.images.path(i)).relative_to("pictures").as_posix(): (
            shift.truth.stored[i].relative_to(folder).as_posix()
        )
        for shift in shifts(**given, masks=folder)
        for i in shift.indices.tolist()
    }


@pytest.mark.parametrize(
    ("mask", "given"),
    [
        (grey(THREE), {}),
        (grey(THREE), {"suffix": "gif"}),
        (grey(THREE), {"suffix": "bmp"}),
        (grey(THREE).convert("RGB"), {}),
        (grey(THREE).convert("RGBA"), {}),
        (grey(THREE).convert("LA"), {}),
        (VOC, {}),
        (grey(THREE, np.uint16), {"ignore": 65535}),
        (grey(THREE, np.int32), {"suffix": "tif"}),
        (grey(THREE % 256, np.float32), {"suffix": "tif"}),
        (grey(np.where(THREE < 0, [7, 7, 7, 7, 7, 11], THREE)), {"ignore": [7, 11]}),
        (VOC, {"table": "sky:128,128,128::\nroad:128,64,128::\ntraffic_light:0,64,64::"}),
        (PALETTE[THREE], {"table": "sky #808080\nroad #804080\ntraffic light #004040", "ignore": "#e0e0c0"}),
        (PALETTE[THREE], {"table": "sky #808080\nroad #804080\n2 #004040\nrim #e0e0c0", "ignore": "rim"}),
    ],
)
def test_every_kind_of_file_gives_the_classes(mask, given):
    assert read(mask, **given) == THREE.tolist()


@pytest.mark.parametrize(
    ("mask", "given"),
    [
        (grey(BINARY), {}),
        (grey(BINARY * 255), {}),
        (grey(BINARY * 65535, np.uint16), {}),
        (grey(BINARY * 255).convert("RGB"), {}),
        (grey(BINARY, bool), {}),
        (grey(BINARY, bool), {"ignore": 255}),
        (grey(BINARY * 255), {"suffix": "gif"}),
        (paletted(1 - BINARY, [[255] * 3, [0] * 3]), {"suffix": "gif"}),
        (paletted(BINARY, [[0] * 3, [128, 0, 0]]), {"suffix": "gif"}),
        (paletted(BINARY, [[255] * 3, [0] * 3]), {}),
        (grey(BINARY * [1, 1, 1, 255, 1, 1]), {"ignore": []}),
        (grey(1 - BINARY, bool), {"table": "background,255\nvessel,0"}),
    ],
)
def test_two_classes(mask, given):
    assert read(mask, classes=TWO, **given) == BINARY.tolist()


def test_255_beside_1_is_ambiguous_for_two_classes_even_in_another_file():
    with pytest.raises(ValueError, match=r"1\.png holds the value 1 and .*0\.png holds 255.*--data.ignore 255"):
        read(grey(BINARY * 255), grey(BINARY), classes=TWO)
    assert read(grey(THREE.clip(max=1)), classes=TWO, ignore=255) == THREE.clip(max=1).tolist()


def test_255_is_a_class_of_a_model_that_has_so_many():
    assert read(grey(THREE), classes=list(map(str, range(300)))) == (THREE % 256).tolist()


@pytest.mark.parametrize(
    "table",
    [
        "128 128 128\tSky\n128 64 128\t\tRoad\n0 64 64\tTraffic_Light\n224 224 192\tVoid\n",
        "128 128 128 sky\r\n128 64 128 road\r\n0 64 64 traffic light\r\n224 224 192 void",
        "\ufeffname,r,g,b\nroad, 128, 64, 128\nsky,128,128,128\ntraffic light,0,64,64\nvoid,224,224,192\n",
        "Export 2024\n\nname;id;b;g;r\nsky;9;128;128;128\nroad;8;128;64;128\n2;7;64;64;0\nvoid;6;192;224;224\n;;;;",
        "# label:color_rgb:parts:actions\nsky:128,128,128::\nroad:128,64,128::\n2:0,64,64::\nvoid:224,224,192::",
        "#808080,sky\n#804080,road\n0x004040,traffic light\n#E0E0C0,unlabeled",
        '0,sky,"(128, 128, 128)"\n1,road,"(128, 64, 128)"\n2,traffic light,"(0, 64, 64)"\n255,void,"(224, 224, 192)"',
        "0 128 128 128\n1 128 64 128\n2 0 64 64\n255 224 224 192",
        "sky: [128, 128, 128]\nroad: rgb(128, 64, 128)\ntraffic light: '#004040'\nvoid: [224.0, 2.24e+02, 192]",
        '{"sky": [128, 128, 128], "road": [128, 64, 128], "traffic light": "#004040", "void": [224, 224, 192]}',
    ],
)
def test_tables_of_colours(table):
    assert read(PALETTE[THREE], table=table) == THREE.tolist()


@pytest.mark.parametrize(
    "table",
    [
        "sky,23\nroad,7\ntraffic light,19\nvoid,0",
        "23 sky\n7 road\n19 traffic light\n0 unlabeled",
        "0,23\n1,7\n2,19\n255,0",
        "id,trainId\n23,0\n7,1\n19,2\n0,255",
        "name,trainId,id\nsky,0,23\nroad,1,7\ntraffic light,2,19\nunlabeled,255,0",
    ],
)
def test_tables_of_grey_values(table):
    assert read(grey(np.array([23, 7, 19, 0])[THREE]), table=table) == THREE.tolist()


@pytest.mark.parametrize(
    ("mask", "given", "cause"),
    [
        (grey(THREE + 1), {}, r"1\.png holds values that are no class numbers from 0 to 2: '3'"),
        (grey(THREE), {"ignore": 7}, "'255'"),
        (PALETTE[THREE], {}, r"1\.png holds colours .*'128,64,128'.*--data.colours"),
        (grey(BINARY.T), {}, r"1\.png is 6 x 4 .*1\.jpg is 4 x 6"),
        (grey(BINARY), {"suffix": "jpg"}, r"0\.jpg: JPEG is lossy"),
        (grey(BINARY / 2, np.float32), {"suffix": "tif"}, "not whole numbers"),
        (np.dstack([0 * BINARY] * 3 + [BINARY]).astype(np.uint8), {}, "only in its transparency"),
        (grey(0 * BINARY + 255), {}, "hold only 0 and 255, and the model has 3"),
        (PALETTE[THREE], {"table": "sky,0,0,0"}, r"colours that colours\.txt does not list"),
        (grey(BINARY), {"table": "sky,0,0,0\nraod,1,1,1"}, "colours.txt: The model has no class named 'raod'"),
        (grey(BINARY), {"table": "sky,0,0,0\nroad,0,0,0"}, "Line 2 gives 0 to 'road'"),
        (grey(BINARY), {"table": "sky,0,0,0\nroad,1,128,64,128"}, "Line 2 is not a class and its colour"),
        (grey(BINARY), {"table": "sky,n/a,0,0\nroad,1,1,1"}, "Line 1 is not a class and its colour"),
        (grey(BINARY), {"table": "sky,0,0,256"}, "from 0 to 255"),
        (grey(BINARY), {"table": "sky\nroad"}, "No line holds"),
        (grey(BINARY), {"ignore": "void"}, "no --data.colours names it"),
    ],
)
def test_a_faulty_mask_is_refused_before_any_is_used(mask, given, cause):
    with pytest.raises(ValueError, match=cause):
        read(grey(0 * BINARY), mask, **given)


def test_a_damaged_mask_is_refused_and_a_damaged_picture_is_left_to_the_run():
    read(grey(THREE), grey(THREE))
    Path("pictures/1.jpg").write_bytes(b"junk")
    assert shifts()[0].truth.read(1).tolist() == THREE.tolist()
    Path("masks/1.png").write_bytes(Path("masks/0.png").read_bytes()[:50])
    with pytest.raises(ValueError, match=r"Cannot use the mask .*1\.png"):
        shifts()
    assert len(shifts(limit=1)[0].indices) == 1


def test_a_mask_fits_its_picture_as_a_viewer_shows_it():
    exif = Image.Exif()
    exif[0x0112] = 6
    save("pictures/a.jpg", np.zeros((6, 4, 3), np.uint8), exif=exif)
    for mask, options in [(grey(THREE), {}), (grey(np.rot90(THREE)), {"exif": exif})]:
        save("masks/a.png", mask, **options)
        (shift,) = shifts(shifts="contrast")
        assert shift.images.size_of(0) == (4, 6) and shift.truth.read(0).tolist() == THREE.tolist()


@pytest.mark.parametrize(
    "pairs",
    [
        {"01_test.tif": "01_manual1.gif", "21_training.tif": "21_manual1.gif"},
        {"im0001.ppm": "im0001.ah.ppm"},
        {"Image_01L.jpg": "Image_01L_1stHO.png", "Image_01R.jpg": "Image_01R_1stHO.png"},
        {"ulm/ulm_01_19_leftImg8bit.png": "ulm/ulm_01_19_gtFine_labelTrainIds.png"},
        {"1.png": "1_mask.png", "10.png": "10_mask.png", "1_1.png": "1_1_mask.png"},
        {"a.png": "a_mask.png", "a_b.png": "a_b_mask.png"},
        {"day/1.png": "day/1.png", "night/1.png": "night/1.png", "1.png": "1.png"},
        {"day/1.JPG": "1.png", "night/2.jpg": "2.png"},
        {"a.jpg": "a.jpg.png", "a.png": "a.png.png"},
        {"case_1_0000.png": "case_1.png", "case_2_0000.png": "case_2.png"},
    ],
)
def test_each_picture_finds_its_mask(pairs):
    assert matched(pairs, pairs.values()) == pairs


@pytest.mark.parametrize(
    ("pictures", "masks", "cause"),
    [
        (["1.png", "2.png"], ["10.png", "1_1.png", "2.png"], r"1 pictures have no mask in masks: .*1\.png"),
        (["a.png", "a_b.png"], ["a_b_mask.png"], r"no mask in masks: 'pictures.a\.png'"),
        (["s_f030.png"], ["s_f060.png"], "no mask"),
        (["a_left.png", "a_right.png"], ["a_right.png"], r"no mask in masks: 'pictures.a_left"),
        (["day/1.png"], ["night/1.png"], "no mask"),
        (["day/1.png", "night/1.png"], ["1.png"], "fits both"),
        (["a.png"], ["a_1stHO.png", "a_2ndHO.png"], "'a_1stHO.png', 'a_2ndHO.png'.*--data.mask_ending=_1stho"),
        (["a.png"], ["a.gif", "a.png"], r"--data.mask_ending=\.gif"),
    ],
)
def test_no_mask_is_guessed(pictures, masks, cause):
    with pytest.raises(ValueError, match=cause):
        matched(pictures, masks)


@pytest.mark.parametrize(("ending", "mask"), [("_2ndHO", 1), (".gif", 2), ("_2ndHO.png", 1), ("_2", 3)])
def test_an_ending_chooses_among_masks(ending, mask):
    masks = ["a_1stHO.png", "a_2ndHO.png", "a_x.gif", "a_2.png"]
    assert matched(["a.png"], masks, mask_ending=ending) == {"a.png": masks[mask]}


def test_domains_share_masks_or_have_their_own():
    pictures = ["day/1.png", "night/1.png"]
    assert matched(pictures, ["1.png", "night/1.png"], shifts=["day", "night"]) == {
        "day/1.png": "1.png",
        "night/1.png": "night/1.png",
    }


def test_masks_among_the_pictures_are_not_taken_for_pictures(caplog):
    assert matched(["a.png"], ["a.png"], folder="pictures/masks") == {"a.png": "a.png"}
    assert "are masks, and are not taken for pictures: 'masks/a.png'" in caplog.text
    assert shifts(masks=None, source="pictures")[0].truth is None
    assert "--data.images are named like masks" in caplog.text and "--data.source are named like" in caplog.text


def test_masks_beside_their_pictures_are_told_by_their_ending():
    with pytest.raises(ValueError, match="both pictures and masks"):
        matched(["a.png"], ["a_gt.png"], folder="pictures")
    assert matched([], [], folder="pictures", mask_ending="_gt") == {"a.png": "a_gt.png"}


def test_a_shift_with_masks_can_be_sent_to_a_worker():
    """Where workers are spawned, as on macOS and Windows, they get the shifts as a pickle."""
    read(grey(THREE))
    assert pickle.loads(pickle.dumps(shifts()))[0].truth.read(0).tolist() == THREE.tolist()


def test_the_digest_follows_the_classes_of_the_pixels():
    read(grey(THREE))
    first = shifts()[0].truth.digest
    assert shifts(ignore=255)[0].truth.digest == first != shifts(ignore=[2, 255])[0].truth.digest
    read(grey(THREE[::-1]))
    assert shifts()[0].truth.digest != first


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"task": "classification"}, "--data.masks is for a segmenter"),
        ({"task": "multilabel"}, "--data.masks is for a segmenter"),
        ({"labels": "a.csv"}, "scored on --data.masks"),
        ({"stream": "sorted"}, "--data.stream sorted needs one class"),
        ({"class_order": "runs"}, "--data.class_order runs needs one class"),
        ({"class_subset": True}, "--data.class_subset needs one class"),
        ({"majority": 0.8}, "--data.majority needs one class"),
        ({"long_tail": 0.5, "task": "multilabel", "masks": None}, "--data.long_tail needs one class"),
    ],
)
def test_options_of_another_task_are_refused(given, cause):
    task = given.pop("task", "segmentation")
    with pytest.raises(ValueError, match=cause):
        check_options(ShiftOptions(**{"images": "pictures", "masks": "masks"} | given), task)


def test_corrupted_pictures_fit_their_masks_only_at_their_original_size():
    for name, mask in {"a": THREE, "town/b": THREE.T}.items():
        save(f"pictures/{name}.jpg", PALETTE[mask])
        save(f"masks/{name}_gt.png", grey(mask))
    flags = ["corrupt", "pictures", "--corruptions", "contrast", "fog", "--severities", 5, "--workers", 1]
    mixttt(*flags, "--size", "original")
    for shift in [*shifts(images="pictures-C"), *shifts(images="pictures-C/fog/5")]:
        assert [shift.truth.read(index).tolist() for index in (0, 1)] == [THREE.tolist(), THREE.T.tolist()]
    written = np.asarray(Image.open("pictures-C/fog/5/town/b.png"))
    np.testing.assert_array_equal(written, corrupt(np.asarray(Image.open("pictures/town/b.jpg")), "fog", 5, 0, 1))
    mixttt(*flags, "--size", 8, "--out", "square")
    with pytest.raises(ValueError, match=r"a_gt\.png is 4 x 6 .* is 8 x 8.*--size original"):
        shifts(images="square")
