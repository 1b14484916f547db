import hashlib
import os
import platform
import subprocess
import sys

import numpy as np
import pytest

from mixttt_pl.data.corruptions.apply import corrupt
from mixttt_pl.data.corruptions.names import ALL

FIXED = {
    "defocus_blur",
    "zoom_blur",
    "brightness",
    "contrast",
    "pixelate",
    "jpeg_compression",
    "gaussian_blur",
    "saturate",
}


def scene(size):
    rows, columns = np.mgrid[:size, :size]
    return np.stack(
        [60 + 120 * ((rows // 5 + columns // 7) % 2), 40 + rows * 150 // size, 200 - columns * 150 // size], 2
    ).astype(np.uint8)


@pytest.mark.parametrize("name", ALL)
@pytest.mark.parametrize("size", [32, 96])
def test_changes_the_image_as_its_key_says(name, size):
    image = scene(size)
    first = corrupt(image, name, 5, 0, 0)
    assert (first.shape, first.dtype) == (image.shape, np.uint8)
    assert np.abs(first.astype(int) - image).max() > 10
    assert np.array_equal(first, corrupt(image, name, 5, 0, 0))
    assert not np.array_equal(first, corrupt(image, name, 1, 0, 0))
    assert np.array_equal(first, corrupt(image, name, 5, 1, 0)) == (name in FIXED)


@pytest.mark.parametrize(
    ("size", "severity", "deviation"), [(32, 1, 0.04), (32, 5, 0.10), (224, 1, 0.08), (224, 3, 0.18)]
)
def test_noise_has_cifars_strength_on_small_images_and_imagenets_on_large(size, severity, deviation):
    noisy = corrupt(np.full((size, size, 3), 128, np.uint8), "gaussian_noise", severity, 0, 0)
    assert (noisy / 255).std() == pytest.approx(deviation, rel=0.05)


def test_contrast_and_brightness_by_hand():
    image = np.zeros((32, 32, 3), np.uint8)
    image[16:] = 150
    assert np.unique(corrupt(image, "contrast", 5, 0, 0)).tolist() == [63, 86]  # 75 -+ 0.15 * 75, truncated
    assert np.unique(corrupt(image, "brightness", 5, 0, 0)).tolist() == [76, 226]  # + 0.3 * 255, truncated


def test_defocus_at_severity_5_is_a_3_by_3_box():
    image = np.zeros((32, 32, 3), np.uint8)
    image[10, 20] = 185
    expected = np.zeros_like(image)
    expected[9:12, 19:22] = 20
    np.testing.assert_array_equal(corrupt(image, "defocus_blur", 5, 0, 0), expected)


def test_glass_only_copies_pixels_from_above_or_the_left():
    ramp = np.repeat(np.add.outer(np.arange(32), np.arange(32))[..., None] * 4, 3, 2).astype(np.uint8)
    moved = corrupt(ramp, "glass_blur", 1, 0, 0).astype(int) - ramp
    assert moved.max() == 0 and moved.min() <= -8


def test_the_memory_layout_changes_no_pixel():
    halves = np.random.default_rng(0).integers(0, 101, (50, 3, 16, 32), np.uint8)
    for planar in np.concatenate([100 + halves, 100 - halves], 2):  # A whole mean puts values where truncation tips.
        image = planar.transpose(1, 2, 0)
        assert np.array_equal(corrupt(image, "contrast", 2, 0, 0), corrupt(image.copy(), "contrast", 2, 0, 0))


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("name", ALL)
def test_grey_and_oblong_images_keep_their_shape(name):
    for shape in [(24, 40, 1), (131, 67, 3), (2, 50, 3), (1, 1, 3)]:
        assert corrupt(scene(131)[: shape[0], : shape[1], : shape[2]], name, 5, 0, 0).shape == shape


def checksum():
    """Flat areas and greys put many values where the last bit decides the byte. JPEG depends on Pillow's version."""
    rng = np.random.default_rng(0)
    images = [scene(32), scene(72), np.full((32, 32, 3), 200, np.uint8), rng.integers(0, 256, (64, 64, 3), np.uint8)]
    names = [name for name in ALL if name != "jpeg_compression"]
    rows = [corrupt(image, name, severity, 0, 0) for name in names for severity in (1, 2, 5) for image in images]
    return hashlib.sha256(b"".join(row.tobytes() for row in rows)).hexdigest()[:16]


CHECKSUM = "2f45008da4c5e7e2"
on_x86 = pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="Other compilers fuse multiply-adds.")


@on_x86
def test_the_pixels_are_the_same_on_every_machine():
    assert checksum() == CHECKSUM


@on_x86
@pytest.mark.slow
def test_the_pixels_are_the_same_with_the_kernels_of_an_old_cpu():
    dispatched = " ".join(np.show_config("dicts")["SIMD Extensions"].get("found", []))
    old = {"OPENBLAS_CORETYPE": "Nehalem", "NPY_DISABLE_CPU_FEATURES": dispatched}
    script = f"import runpy; print(runpy.run_path({__file__!r})['checksum']())"
    assert subprocess.check_output([sys.executable, "-c", script], env=os.environ | old, text=True).strip() == CHECKSUM
