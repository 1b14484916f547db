"""Files with faulty metadata, and files of more than 8 bits."""

import re
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps, PngImagePlugin

from mixttt_pl.data.images import UnreadableImageError
from mixttt_pl.data.pictures.decode import decode, shown_size
from mixttt_pl.data.pictures.folder import FolderImages

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 10, 3), np.uint8)
GREY = PIXELS[..., :1].repeat(3, 2)
IMAGE = Image.fromarray(PIXELS)


def deep_png(values, transparent=()):
    """Pillow writes no 16-bit colour."""
    height, width, channels = values.shape
    header = struct.pack(">IIBBBBB", width, height, 16, {1: 0, 2: 4, 3: 2, 4: 6}[channels], 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in values))
    key = [(b"tRNS", np.array(transparent, ">u2").tobytes())] if len(transparent) else []
    with Path("a.png").open("wb") as file:
        file.write(b"\x89PNG\r\n\x1a\n")
        for kind, content in [(b"IHDR", header), *key, (b"IDAT", rows), (b"IEND", b"")]:
            PngImagePlugin.putchunk(file, kind, content)
    return Path("a.png")


def tiff(values, **options):
    tifffile.imwrite("a.tif", values, **options)
    return Path("a.tif")


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif", "avif"])
def test_every_orientation_is_applied_once(suffix):
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif[0x0112] = orientation
        IMAGE.save(path := Path(f"a.{suffix}"), exif=exif)
        with Image.open(path) as stored:
            np.testing.assert_array_equal(decode(path, None), ImageOps.exif_transpose(stored).convert("RGB"))
        assert shown_size(path) == ((10, 6) if orientation > 4 else (6, 10))


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp"])
def test_a_mistyped_tag_leaves_the_picture_upright(suffix):
    entries = struct.pack("<HHIHH", 0x0112, 3, 1, 6, 0) + struct.pack("<HHI4s", 0x011A, 2, 3, b"72")
    IMAGE.save(f"a.{suffix}", exif=b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + entries + bytes(4))
    IMAGE.save(f"plain.{suffix}")
    np.testing.assert_array_equal(
        decode(Path(f"a.{suffix}"), None), np.rot90(decode(Path(f"plain.{suffix}"), None), -1)
    )


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp"])
@pytest.mark.parametrize(
    "junk", [b"junk", b"Exif\0\0junk junk junk", b"Exif\0\0II*\0\xff\xff\xff\x7f", b"Exif\0\0II*\0"]
)
def test_junk_exif_is_ignored(suffix, junk):
    IMAGE.save(f"a.{suffix}", exif=junk)
    IMAGE.save(f"plain.{suffix}")
    np.testing.assert_array_equal(decode(Path(f"a.{suffix}"), None), decode(Path(f"plain.{suffix}"), None))


def test_long_text_is_no_reason_to_refuse_a_png():
    text = PngImagePlugin.PngInfo()
    text.add_text("history", "x" * 2**21, zip=True)
    text.add_itxt("XML:com.adobe.xmp", "y" * 2**21, zip=True)
    IMAGE.save("a.png", pnginfo=text)
    np.testing.assert_array_equal(decode(Path("a.png"), None), PIXELS)


def test_a_damaged_avif_is_only_unreadable():
    IMAGE.save(path := Path("a.avif"))
    whole = path.read_bytes()
    start = whole.index(b"mdat") + 4
    path.write_bytes(whole[:start] + bytes(len(whole) - start))
    with pytest.raises(UnreadableImageError, match=r"a\.avif"):
        decode(path, 8)


TWELVE = (PIXELS / 255 * 4095).round().astype(np.uint16)


@pytest.mark.parametrize(
    ("write", "pixel_range", "expected", "advice"),
    [
        (lambda: deep_png(TWELVE[..., :1]), 4095, GREY, "4095"),
        (lambda: deep_png(TWELVE), 4095, PIXELS, "4095"),
        (lambda: deep_png(np.dstack([TWELVE[..., 0], np.full((6, 10), 65535)])), 4095, GREY, "4095"),
        (lambda: tiff(TWELVE, photometric="rgb"), 4095, PIXELS, "4095"),
        (lambda: tiff(TWELVE, photometric="rgb", compression="zlib", byteorder=">"), 4095, PIXELS, "4095"),
        (lambda: tiff(PIXELS[..., 0].astype(np.int32)), 255, GREY, "255"),
        (lambda: tiff(PIXELS[..., 0].astype(np.int16) - 100), [-100, 155], GREY, '"[-'),
        (lambda: tiff(PIXELS[..., 0].astype(np.float32)), 255, GREY, ""),
    ],
)
def test_a_range_is_applied_and_asked_for(write, pixel_range, expected, advice):
    write()
    stated = FolderImages(Path(), None, pixel_range)
    np.testing.assert_array_equal(stated.read(0), expected)
    assert stated.digest() != FolderImages(Path(), None, 9999).digest()
    with pytest.raises(ValueError, match=re.escape(f"--data.pixel_range {advice}".strip())):
        FolderImages(Path(), None).read(0)


def test_a_range_leaves_8_bit_files_and_those_that_state_their_own():
    IMAGE.save("a.png")
    Path("a.pgm").write_bytes(b"P5 10 6 4095\n" + TWELVE[..., 0].astype(">u2").tobytes())
    np.testing.assert_array_equal(decode(Path("a.png"), None, (0, 4095)), PIXELS)
    np.testing.assert_array_equal(decode(Path("a.pgm"), None, (0, 4095)), GREY)


@pytest.mark.parametrize(("dtype", "white"), [(np.uint8, 255), (np.uint16, 65535), (np.float32, 1)])
@pytest.mark.parametrize("options", [{}, {"compression": "zlib"}, {"byteorder": ">"}])
def test_min_is_white(dtype, white, options):
    values = ((255 - PIXELS[..., 0]) * (white / 255)).astype(dtype)
    np.testing.assert_array_equal(decode(tiff(values, photometric="miniswhite", **options), None), GREY)


@pytest.mark.parametrize("expected", [GREY, PIXELS])
def test_16_bit_transparency_becomes_white(expected):
    values = expected[..., : 1 if expected is GREY else 3].astype(np.uint16) * 257
    values[0, 0], values[0, 1], expected = 7, 6, expected.copy()
    expected[0, 0], expected[0, 1] = 255, 0
    np.testing.assert_array_equal(decode(deep_png(values, values[0, 0]), None), expected)
    alpha = np.where(values[..., 0] == 7, 0, 65535)
    np.testing.assert_array_equal(decode(deep_png(np.dstack([values, alpha])), None), expected)


def test_a_deep_tiff_is_turned_once():
    turned = tiff(np.rot90(TWELVE), photometric="rgb", extratags=[(0x0112, "H", 1, 6)])
    np.testing.assert_array_equal(decode(turned, None, (0, 4095)), PIXELS)


def test_deep_colour_in_separate_planes():
    planes = tiff(TWELVE.transpose(2, 0, 1), photometric="rgb", planarconfig="separate")
    np.testing.assert_array_equal(decode(planes, None, (0, 4095)), PIXELS)


def test_lzw_that_another_library_wrote():
    Image.fromarray(TWELVE[..., 0]).save("a.tif", compression="tiff_lzw")
    np.testing.assert_array_equal(decode(Path("a.tif"), None, (0, 4095)), GREY)


@pytest.mark.parametrize("byteorder", "<>")
def test_deep_tiffs_with_lzw(byteorder):
    options = {"compression": "lzw", "predictor": True, "byteorder": byteorder}
    planes = tiff(TWELVE.transpose(2, 0, 1), photometric="rgb", planarconfig="separate", **options)
    np.testing.assert_array_equal(decode(planes, None, (0, 4095)), PIXELS)
    for kind in ("i2", "i4", "f4"):
        signed = tiff(TWELVE[..., 0].astype(kind) - 1000, **options)
        np.testing.assert_array_equal(decode(signed, None, (-1000, 3095)), GREY)


def test_a_tiff_of_packed_12_bits_states_its_range():
    values = TWELVE[..., 0].ravel()
    packed = bytes.fromhex("".join(f"{value:03x}" for value in values))
    path = tiff(iter([packed]), shape=(6, 10), dtype=np.uint16, compression="zlib")
    with tifffile.TiffFile(path, mode="r+") as file:
        for name, value in {"Compression": 1, "BitsPerSample": 12}.items():
            file.pages.first.tags[name].overwrite(value)
    np.testing.assert_array_equal(decode(path, None), GREY)


def test_pillows_settings_stay_as_they_are():
    IMAGE.save("a.png")
    decode(Path("a.png"), None)
    assert PngImagePlugin.MAX_TEXT_CHUNK == 2**20
    with pytest.raises(Image.UnidentifiedImageError):
        Image.open(tiff(TWELVE[..., 0], photometric="miniswhite", byteorder=">"))
