"""Files with more than 8 bits a channel, as cameras and instruments write them."""

import sys
from contextlib import suppress
from io import BytesIO
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image, ImageFile
from PIL.TiffImagePlugin import BITSPERSAMPLE, PHOTOMETRIC_INTERPRETATION, PLANAR_CONFIGURATION, TiffImageFile

from mixttt_pl.data.images import rounded_to_bytes

PixelRange = tuple[float, float]
FULL_RANGE = (0.0, 65535.0)
MIN_IS_WHITE, MIN_IS_BLACK = 0, 1
# Pillow keeps the high byte of 16-bit colour. Told the other byte order, it gives the low one.
OTHER_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}
LOW_BYTES = {
    f"{bands};16{order}": f"{bands};16{other}"
    for bands in ("RGB", "RGBA", "RGBX")
    for order, other in OTHER_ORDER.items()
}
GREY_AND_ALPHA = "LA;16B"


def is_deep(image: ImageFile.ImageFile) -> bool:
    """Ask before the image is loaded."""
    tags = getattr(image, "tag_v2", {})
    in_planes = image.mode.startswith("RGB") and tags.get(PLANAR_CONFIGURATION) == 2 and 16 in tags[BITSPERSAMPLE]
    return image.mode.startswith(("I", "F")) or in_planes or _raw_mode(image) in (*LOW_BYTES, GREY_AND_ALPHA)


def open_inverted_tiff(path: Path) -> ImageFile.ImageFile:
    """Pillow does not open a big-endian 16-bit TIFF in which 0 is white, so it is given a copy in which 0 is black."""
    with tifffile.TiffFile(copy := BytesIO(path.read_bytes())) as tiff:
        page = tiff.pages.first
        if page.photometric != MIN_IS_WHITE or page.dtype != np.uint16:
            raise Image.UnidentifiedImageError
        page.tags[PHOTOMETRIC_INTERPRETATION].overwrite(MIN_IS_BLACK)
    copy.seek(0)
    image = TiffImageFile(copy, str(path))
    image.tag_v2[PHOTOMETRIC_INTERPRETATION] = MIN_IS_WHITE
    return image


def deep_values(image: ImageFile.ImageFile) -> np.ndarray:
    """H x W x C values as the file holds them: grey, RGB or RGBA."""
    if image.format == "TIFF":
        # Without imagecodecs, tifffile cannot unpack LZW, 12 bits or predicted floats. Pillow can.
        with suppress(ValueError, ImportError, NotImplementedError), tifffile.TiffFile(str(image.filename)) as tiff:
            values = np.dstack(tuple(tiff.pages.first.asarray(squeeze=False)[:, 0]))
            return values[..., : len(image.getbands())].astype(np.promote_types(values.dtype, np.uint16))
    raw_mode = _raw_mode(image)
    if raw_mode == GREY_AND_ALPHA:
        return _read_as(image, "RGBA").view(">u2")[..., [0, 0, 0, 1]]
    if raw_mode in LOW_BYTES:
        return np.asarray(image).astype(np.uint16) << 8 | _read_as(image, LOW_BYTES[raw_mode])
    return np.atleast_3d(np.asarray(image))


def stated_range(image: ImageFile.ImageFile) -> PixelRange | None:
    """The range of `deep_values`, where the file says that it has fewer than 16 bits. Ask before it is loaded."""
    if image.format == "PPM" and image.tile[0].codec_name != "raw":
        return FULL_RANGE  # Pillow spreads its range over 16 bits.
    return (0, 4095) if getattr(image, "tag_v2", {}).get(BITSPERSAMPLE) == (12,) else None


def to_eight_bits(image: ImageFile.ImageFile, pixel_range: PixelRange | None) -> Image.Image:
    """RGBA, with `pixel_range` spread from black to white. By default that is all of 16 bits, or 0 to 1 for floats."""
    tags = getattr(image, "tag_v2", {})
    if (stated := stated_range(image)) == FULL_RANGE:
        pixel_range = None
    elif pixel_range is None:
        pixel_range = stated
    values = deep_values(image)
    colour = _scaled(values[..., :3], pixel_range)
    if tags.get(PHOTOMETRIC_INTERPRETATION) == MIN_IS_WHITE:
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


def _raw_mode(image: ImageFile.ImageFile) -> str:
    arguments = image.tile[0].args if image.tile else None
    return str(arguments[0] if isinstance(arguments, tuple) else arguments)


def _read_as(image: ImageFile.ImageFile, raw_mode: str) -> np.ndarray:
    with Image.open(image.filename) as again:
        again.tile = [
            tile._replace(args=(raw_mode, *tile.args[1:]) if isinstance(tile.args, tuple) else raw_mode)
            for tile in again.tile
        ]
        return np.asarray(again)
