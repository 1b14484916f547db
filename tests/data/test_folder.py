"""Image files as people have them."""

import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from mixttt_pl.data.classes import match_classes
from mixttt_pl.data.images import UnreadableImageError
from mixttt_pl.data.pictures.decode import decode
from mixttt_pl.data.pictures.folder import FolderImages

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 10, 3), np.uint8)
GREY = np.repeat(PIXELS[..., :1], 3, 2)
IMAGE = Image.fromarray(PIXELS)


def turned():
    exif = Image.Exif()
    exif[0x0112] = 6
    return IMAGE.transpose(Image.Transpose.ROTATE_90), {"exif": exif}


@pytest.mark.parametrize(
    ("name", "image", "options", "expected"),
    [
        ("a.PNG", IMAGE, {}, PIXELS),
        ("a.webp", IMAGE, {"lossless": True}, PIXELS),
        ("a.Bmp", IMAGE, {}, PIXELS),
        ("a.TIFF", IMAGE, {}, PIXELS),
        ("really a png.jpg", IMAGE, {"format": "PNG"}, PIXELS),
        ("grey.png", Image.fromarray(GREY[..., 0]), {}, GREY),
        ("grey and alpha.png", Image.fromarray(GREY[..., 0]).convert("LA"), {}, GREY),
        ("palette.png", IMAGE.quantize(256), {}, PIXELS),
        ("alpha.png", IMAGE.convert("RGBA"), {}, PIXELS),
        ("clear.png", Image.new("RGBA", (10, 6)), {}, np.full_like(PIXELS, 255)),
        ("cmyk.tif", IMAGE.convert("CMYK"), {}, PIXELS),
        ("16.png", Image.fromarray(GREY[..., 0].astype(np.uint16) * 257), {}, GREY),
        ("16.tif", Image.fromarray((GREY[..., 0].astype(np.uint16) * 257).astype(">u2")), {}, GREY),
        ("exif.png", *turned(), PIXELS),
        ('猫, "quoted" é.png', IMAGE, {}, PIXELS),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_gives_the_clean_files_pixels(tmp_path, name, image, options, expected):
    image.save(tmp_path / name, **options)
    np.testing.assert_array_equal(FolderImages(tmp_path, None).read(0), expected)


@pytest.mark.parametrize("mode", ["RGB", "CMYK"])
def test_a_jpeg_keeps_its_colours_and_its_exif_turn(tmp_path, mode):
    Image.new("RGB", (16, 32), (200, 30, 90)).convert(mode).save(tmp_path / "a.JPG", quality=100, **turned()[1])
    np.testing.assert_allclose(FolderImages(tmp_path, None).read(0), np.full((16, 32, 3), (200, 30, 90)), atol=2)


def test_mixed_sizes_are_resized_and_cropped_at_the_centre(tmp_path):
    wide = Image.new("RGB", (90, 30), "red")
    wide.paste("blue", (20, 0, 70, 30))
    wide.save(tmp_path / "wide.png")
    Image.new("RGB", (3, 5), "blue").save(tmp_path / "small.png")
    images = FolderImages(tmp_path, 8)
    for index in range(2):
        np.testing.assert_array_equal(images.read(index), np.full((8, 8, 3), (0, 0, 255)))


def test_names_an_unreadable_or_oversized_file(tmp_path):
    IMAGE.save(tmp_path / "whole.png")
    (tmp_path / "cut.png").write_bytes((tmp_path / "whole.png").read_bytes()[:80])
    (tmp_path / "empty.png").touch()
    Image.new("1", (9000, 9000)).save(tmp_path / "huge.png")
    for name, cause in [
        ("cut", "truncated"),
        ("empty", "not an image"),
        ("huge", "over the limit"),
        ("gone", "No such"),
    ]:
        with pytest.raises(UnreadableImageError, match=f"{name}.png.*{cause}"):
            decode(tmp_path / f"{name}.png", 8)


def test_a_link_to_a_parent_is_walked_once(tmp_path):
    (tmp_path / "cat").mkdir()
    IMAGE.save(tmp_path / "cat" / "a.png")
    (tmp_path / "cat" / "up").symlink_to(tmp_path)
    assert FolderImages(tmp_path, 8).files == ["cat/a.png"]


NAMES = st.text("ab ,=猫я'", min_size=1, max_size=3).map(lambda text: f"x{text}x")


@given(
    st.sets(
        st.tuples(NAMES, st.sampled_from(["", "deep/er/"]), NAMES, st.sampled_from([".png", ".PNG", ".bmp"])),
        min_size=1,
        max_size=6,
    )
)
def test_every_image_is_found_once_in_its_class_and_no_litter_is(files):
    with tempfile.TemporaryDirectory() as folder:
        expected = {}
        for shade, (label, nesting, stem, suffix) in enumerate(sorted(files)):
            path = Path(folder, label, f"{nesting}{stem}{shade}{suffix}")
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.new("L", (2, 2), shade).save(path)
            for litter in (".DS_Store", "Thumbs.db", f"._{path.name}", "notes.txt"):
                path.with_name(litter).touch()
            expected[str(path)] = (label, shade)
        images = FolderImages(Path(folder), 8)
        found = [(images.path(i), (images.classes[images.labels[i]], images.read(i).max())) for i in range(len(images))]
        assert sorted(found) == sorted(expected.items())


def test_class_names_match_loosely_but_never_ambiguously():
    classes = ["Sea lion", "café", "n02012849 crane", "n03126707 crane", "n01440764 tench, Tinca tinca"]
    numbers = {"sea_lion": 0, "cafe\u0301": 1, "n03126707": 3, "tinca-tinca": 4}
    assert match_classes(list(numbers), classes) == numbers
    with pytest.raises(ValueError, match="could mean any of"):
        match_classes(["crane"], classes)
    with pytest.raises(ValueError, match="no class named 'dog'"):
        match_classes(["dog"], classes)
