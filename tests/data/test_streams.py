import numpy as np
import pytest

from mixttt_pl.data.images import ArrayImages
from mixttt_pl.data.options import ShiftOptions
from mixttt_pl.data.shifts import shifts_of
from mixttt_pl.data.streams import ShiftData

IMAGES = ArrayImages(np.zeros((5, 8, 8, 3), np.uint8), np.array([1, 0, 1, 0, 1]), ["a", "b"])


def laid_out(stream):
    options = ShiftOptions(shifts=["clean", "fog"], batch_size=3, stream=stream)
    return ShiftData(shifts_of(IMAGES, options, 0), options, 0, False, True)


@pytest.mark.parametrize(
    ("stream", "batches"),
    [
        ("separate", [(0, 3), (0, 2), (1, 3), (1, 2)]),
        ("sorted", [(0, 3), (0, 2), (1, 3), (1, 2)]),
        ("continual", [(0, 3), (0, 2), (0, 3), (0, 2)]),
        ("mixed", [(0, 3), (0, 3), (0, 3), (0, 1)]),
    ],
)
def test_each_image_comes_once(stream, batches):
    data = laid_out(stream)
    assert [(span.stream, span.stop - span.start) for span in data.spans] == batches
    assert sorted(zip(data.shift_of, data.index_of, strict=True)) == [(s, i) for s in range(2) for i in range(5)]
    assert (list(data.shift_of) == sorted(data.shift_of)) == (stream != "mixed")
    assert (list(data.label_of(np.arange(5))) == [0, 0, 1, 1, 1]) == (stream == "sorted")
