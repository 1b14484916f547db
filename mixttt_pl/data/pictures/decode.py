"""Turns an image file into the pixels that a viewer would show."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageFile, PngImagePlugin

from mixttt_pl.data.images import UnreadableImageError
from mixttt_pl.data.pictures.depth import (
    PixelRange,
    deep_values,
    is_deep,
    open_inverted_tiff,
    stated_range,
    to_eight_bits,
)
from mixttt_pl.data.preprocessing import MAX_PIXELS, Preprocessing

FORMATS = ["JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "PPM", "AVIF", "JPEG2000"]
# For each EXIF orientation: whether to mirror the stored picture, and then its quarter turns anticlockwise.
UPRIGHT = {2: (True, 0), 3: (False, 2), 4: (True, 2), 5: (True, 1), 6: (False, 3), 7: (True, 3), 8: (False, 1)}
PNG_EXIF = re.compile(rb"eXIf|exif|XML:com.adobe.xmp")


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


def header(path: Path) -> tuple[int, bool]:
    """A file's number of pages or frames, and whether it has more than 8 bits a channel. Nothing is decoded."""
    with opened(path) as stored:
        deep = is_deep(stored)
        return getattr(stored, "n_frames", 1), deep


def unscaled_values(path: Path) -> np.ndarray | None:
    """The H x W x C values in a file of more than 8 bits that states no range, and None for any other."""
    with opened(path) as stored:
        if not is_deep(stored) or stated_range(stored):
            return None
        return np.nan_to_num(deep_values(stored)[..., :3])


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
    with suppress(Exception):
        return open_inverted_tiff(path)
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
