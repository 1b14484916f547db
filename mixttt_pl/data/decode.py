"""Turns an image file into the RGB pixels that a viewer would show."""

import warnings
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from mixttt_pl.data.images import UnreadableImageError

MAX_PIXELS = 64_000_000
FORMATS = ["JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "PPM", "AVIF"]


def decode(path: Path, size: int | None) -> np.ndarray:
    """H x W x 3 uint8. With a `size`, the shorter side is resized to it and the longer one cropped at the centre."""
    try:
        with (
            warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning),
            Image.open(path, formats=FORMATS) as stored,
        ):
            if stored.width * stored.height > MAX_PIXELS:
                raise ValueError(f"{stored.width} x {stored.height} is over the limit of {MAX_PIXELS:,} pixels")
            image = _rgb(ImageOps.exif_transpose(stored))
    except Image.UnidentifiedImageError as error:
        raise UnreadableImageError(f"{path}: not an image in a supported format") from error
    except (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError) as error:
        raise UnreadableImageError(f"{path}: {error}") from error
    if size is not None and image.size != (size, size):
        image = ImageOps.fit(image, (size, size), Image.Resampling.BICUBIC)
    return np.asarray(image)


def _rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):  # Pillow's own conversion clips 16-bit grey at 255.
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    elif image.mode == "F":
        values = np.asarray(image)
        if not (values.min() >= 0 and values.max() <= 1):
            raise ValueError("floating-point pixels must lie in [0, 1]")
        image = Image.fromarray((values * 255).round().astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")
