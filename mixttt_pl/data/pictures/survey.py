"""What the headers of a folder's files say: which have several pages, and whether deep ones suit their range."""

import math
from contextlib import suppress
from pathlib import Path
from statistics import median

import numpy as np

from mixttt_pl.data.images import UnreadableImageError
from mixttt_pl.data.pictures.decode import header, unscaled_values
from mixttt_pl.data.pictures.depth import FULL_RANGE, PixelRange
from mixttt_pl.data.pictures.listing import suffix

ONE_PAGE_OF_8_BITS = (".jpg", ".jpeg", ".jpe", ".jfif", ".bmp")
DECODED = 16
# Pictures whose brightest pixel is below this share of their range were stored with fewer bits. Where the range is that
# of the training pictures, it takes more to doubt it, since darkness may be the shift.
DARK_BELOW, DARK_BELOW_TRAINED = 1 / 4, 1 / 16


def survey(root: Path, files: list[str]) -> tuple[list[str], list[str]]:
    """The files that have more than one page or frame, and those that have more than 8 bits a channel."""
    paged, deep = [], []
    for file in files:
        if suffix(file) not in ONE_PAGE_OF_8_BITS:
            with suppress(UnreadableImageError):  # Reading it will report it.
                pages, is_deep = header(root / file)
                paged += [file] if pages > 1 else []
                deep += [file] if is_deep else []
    return paged, deep


def spaced(files: list[str], count: int) -> list[str]:
    """Up to `count` files, from all over the list."""
    return files[:: len(files) // count + 1]


def check_range(root: Path, deep: list[str], trained: PixelRange | None) -> bool:
    """Refuses deep files that do not suit the range of the training pictures, or 16 bits if that is unknown.

    The range is never guessed, since a dark 12-bit picture and a bright 10-bit one hold the same values.

    Returns:
        Whether any of the files is read in that range. Floats are otherwise read as 0 to 1.
    """
    black, white = trained or FULL_RANGE
    lows, highs, too_bright = [], [], []
    for file in spaced(deep, DECODED):
        with suppress(UnreadableImageError):
            values = unscaled_values(root / file)
            if values is not None and (values.dtype.kind != "f" or (black, white) != FULL_RANGE):
                lows.append(int(values.min()))
                highs.append(math.ceil(values.max()))
                too_bright.append(np.count_nonzero(values > white) > np.count_nonzero(values > black) / 2)
    if not highs:
        return False
    low, high = min(lows), max(highs)
    mostly_too_bright = 2 * sum(too_bright) >= len(too_bright)
    if mostly_too_bright if trained else low < black or high > white:
        effect = "clipped"
    elif 0 < (median(highs) - black) / (white - black) < (DARK_BELOW_TRAINED if trained else DARK_BELOW):
        effect = "nearly black"
    else:
        return True
    fitting = f'"[{low},{high}]"' if low < 0 else 2 ** high.bit_length() - 1
    raise ValueError(
        f"Pictures in {root} hold values from {low} to {high}. Read as {black:g} to {white:g}"
        f"{', as in training' if trained else ''}, they would be {effect}. Give their range, as in "
        f"--data.pixel_range {fitting}."
    )
