"""scikit-learn's handwritten digits (Alpaydin and Kaynak, UCI), enlarged to 16 x 16."""

import numpy as np
from PIL import Image

from mixttt_pl.data.corruptions.filters import to_bytes
from mixttt_pl.data.images import ArrayImages, Images

SIZE = 16
TEST_COUNT = 400


def digits(train: bool) -> Images:
    from sklearn.datasets import load_digits  # A slow import that only the demo needs.

    stored = load_digits()
    order = np.random.default_rng(0).permutation(len(stored.target))
    rows = order[:-TEST_COUNT] if train else order[-TEST_COUNT:]
    small = to_bytes(stored.images[rows] / 16)
    pixels = [Image.fromarray(image).resize((SIZE, SIZE), Image.Resampling.BICUBIC).convert("RGB") for image in small]
    return ArrayImages(np.array(pixels), stored.target[rows], [str(digit) for digit in range(10)])
