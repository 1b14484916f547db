"""Turns an image file into the pixels that a viewer would show, also from more than 8 bits a channel."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import BytesIO
from pathlib import Path

import numpy as np
import tifffile
from PIL import ExifTags, Image, ImageFile, PngImagePlugin
from PIL.TiffImagePlugin import BITSPERSAMPLE, PHOTOMETRIC_INTERPRETATION, PLANAR_CONFIGURATION, TiffImageFile

from mixttt_pl.data.images import UnreadableImageError, rounded_to_bytes
from mixttt_pl.data.preprocessing import MAX_PIXELS, Preprocessing

FORMATS = ["JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "PPM", "AVIF", "JPEG2000"]
# For each EXIF orientation: whether to mirror the stored picture, and then its quarter turns anticlockwise.
UPRIGHT = {2: (True, 0), 3: (False, 2), 4: (True, 2), 5: (True, 1), 6: (False, 3), 7: (True, 3), 8: (False, 1)}
PNG_EXIF = re.compile(rb"eXIf|exif|XML:com.adobe.xmp")

PixelRange = tuple[float, float]
FULL_RANGE = (0.0, 65535.0)
MIN_IS_WHITE, MIN_IS_BLACK = 0, 1
DEEP_COLOUR = re.compile(r"(RGB[AX]?|LA);16[BLN]")
"""The raw modes of which Pillow keeps only the high byte."""


def decode(path: Path, size: int | Preprocessing | None, pixel_range: PixelRange | None = None) -> np.ndarray:
    """H x W x C uint8. Without a `size` it is RGB, at the size of the file."""
    with opened(path) as stored:
        image = to_eight_bits(stored, pixel_range) if is_deep(stored) else stored
        image.load()
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        image = image if image.mode == "RGB" else image.convert("RGB")
        if _orientation(stored) in UPRIGHT:
            image = Image.fromarray(upright(np.asarray(image), stored))
        return np.asarray(image) if size is None else Preprocessing.of(size)(image)


def shown_size(path: Path) -> tuple[int, int]:
    """The height and width that `decode` gives without a size, from the file's header."""
    with opened(path) as stored:
        # Pillow turns a TIFF itself, and would decode a PNG to look for EXIF behind its pixels.
        upright_already = stored.format == "TIFF" or (stored.format == "PNG" and not PNG_EXIF.search(path.read_bytes()))
        return stored.size if not upright_already and _orientation(stored) in (5, 6, 7, 8) else stored.size[::-1]


@contextmanager
def opened(path: Path) -> Iterator[ImageFile.ImageFile]:
    """Any error within it becomes an `UnreadableImageError` that names the file."""
    # Editors leave megabytes of history in one text chunk. Pillow's limit on all of a file's text, 64 MB, still holds.
    limit, PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_CHUNK, PngImagePlugin.MAX_TEXT_MEMORY
    try:
        with warnings.catch_warnings(action="ignore"), _open(path) as stored:
            if stored.width * stored.height > MAX_PIXELS:
                raise ValueError(f"{stored.width} x {stored.height} is over the limit of {MAX_PIXELS:,} pixels")
            yield stored
    except MemoryError:
        raise
    except Exception as error:  # Each of Pillow's decoders has errors of its own for a damaged file.
        raise UnreadableImageError(f"{path}: {error}") from error
    finally:
        PngImagePlugin.MAX_TEXT_CHUNK = limit


def _open(path: Path) -> ImageFile.ImageFile:
    with suppress(Image.UnidentifiedImageError):
        return Image.open(path, formats=FORMATS)
    # Pillow does not open a big-endian 16-bit TIFF in which 0 is white, so it is given a copy in which 0 is black.
    with suppress(Exception), tifffile.TiffFile(copy := BytesIO(path.read_bytes())) as tiff:
        page = tiff.pages.first
        if page.photometric == MIN_IS_WHITE and page.dtype == np.uint16:
            page.tags[PHOTOMETRIC_INTERPRETATION].overwrite(MIN_IS_BLACK)
            image = TiffImageFile(BytesIO(copy.getvalue()), str(path))
            image.tag_v2[PHOTOMETRIC_INTERPRETATION] = MIN_IS_WHITE
            return image
    raise ValueError("not an image in a supported format")


def upright(pixels: np.ndarray, stored: Image.Image) -> np.ndarray:
    """Turned as the file's EXIF says. Pillow turns a TIFF that it loads, and then forgets the orientation."""
    mirrored, turns = UPRIGHT.get(_orientation(stored), (False, 0))
    return np.rot90(pixels[:, ::-1] if mirrored else pixels, turns)


def _orientation(image: Image.Image) -> int:
    """`ImageOps.exif_transpose` fails on any other tag that is faulty."""
    try:
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # Viewers show a picture whose EXIF is junk as it is stored.
        return 1


def is_deep(image: ImageFile.ImageFile) -> bool:
    """Ask before the image is loaded."""
    tags, arguments = getattr(image, "tag_v2", {}), image.tile[0].args if image.tile else None
    raw_mode = str(arguments[0] if isinstance(arguments, tuple) else arguments)
    in_planes = image.mode.startswith("RGB") and tags.get(PLANAR_CONFIGURATION) == 2 and 16 in tags[BITSPERSAMPLE]
    return image.mode.startswith(("I", "F")) or in_planes or bool(DEEP_COLOUR.fullmatch(raw_mode))


def deep_values(image: ImageFile.ImageFile) -> np.ndarray:
    """H x W x C values as the file holds them: grey, RGB or RGBA."""
    if image.format == "TIFF":
        with tifffile.TiffFile(str(image.filename)) as tiff:
            values = np.dstack(tuple(tiff.pages.first.asarray(squeeze=False)[:, 0]))
        return values[..., : len(image.getbands())].astype(np.promote_types(values.dtype, np.uint16))
    if image.mode.startswith("RGB"):
        from imagecodecs import png_decode  # Large, and needed only for deep files.

        values = png_decode(Path(str(image.filename)).read_bytes())
        return values[..., [0, 0, 0, 1]] if values.shape[2] == 2 else values
    return np.atleast_3d(np.asarray(image))


def stated_range(image: ImageFile.ImageFile) -> PixelRange | None:
    """The range of `deep_values`, where the file says that it has fewer than 16 bits. Ask before it is loaded."""
    if image.format == "PPM" and image.tile[0].codec_name != "raw":
        return FULL_RANGE  # Pillow spreads its range over 16 bits.
    return (0, 4095) if getattr(image, "tag_v2", {}).get(BITSPERSAMPLE) == (12,) else None


def to_eight_bits(image: ImageFile.ImageFile, pixel_range: PixelRange | None) -> Image.Image:
    """RGBA, with `pixel_range` spread from black to white. By default that is all of 16 bits, or 0 to 1 for floats."""
    stated, values = stated_range(image), deep_values(image)
    colour = _scaled(values[..., :3], None if stated == FULL_RANGE else pixel_range or stated)
    if getattr(image, "tag_v2", {}).get(PHOTOMETRIC_INTERPRETATION) == MIN_IS_WHITE:
        colour = 255 - colour
    pixels = np.full((*values.shape[:2], 4), 255, np.uint8)
    pixels[..., :3] = colour
    if values.shape[2] == 4:
        pixels[..., 3] = values[..., 3] >> 8
    elif "transparency" in image.info:
        pixels[(values == image.info["transparency"]).all(2), 3] = 0
    return Image.fromarray(pixels)


def _scaled(values: np.ndarray, pixel_range: PixelRange | None) -> np.ndarray:
    if np.isnan(values).any():
        raise ValueError("some pixels are not numbers")
    if pixel_range is None and values.dtype.kind != "f":
        return (values.clip(0, 65535) >> 8).astype(np.uint8)
    if pixel_range is None and (values.min() < 0 or values.max() > 1):
        raise ValueError("floating-point pixels must lie in [0, 1], or give their range with --data.pixel_range")
    low, high = pixel_range or (0, 1)
    return rounded_to_bytes((values.astype(np.float32) - low) / (high - low))
