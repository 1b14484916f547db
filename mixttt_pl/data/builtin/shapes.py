"""Drawn discs, boxes and triangles with their masks, for the demo's segmenter."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from mixttt_pl.data.images import rounded_to_bytes

CLASSES = ["background", "disc", "box", "triangle"]
COLOURS = np.array([[110, 115, 110], [190, 90, 80], [90, 170, 100], [90, 110, 190]])
HEIGHT, WIDTH = 32, 48


def shapes(count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """N x H x W x 3 pictures and N x H x W masks, both uint8. A class has a typical colour, which varies."""
    rng, pictures, masks = np.random.default_rng(seed), [], []
    for _ in range(count):
        draw = ImageDraw.Draw(canvas := Image.new("L", (WIDTH, HEIGHT)))
        for number in rng.permutation([1, 2, 3]).tolist():
            x, y, radius = rng.integers([4, 4, 5], [WIDTH - 4, HEIGHT - 4, 11]).tolist()
            if CLASSES[number] == "disc":
                draw.circle((x, y), radius, fill=number)
            else:
                draw.regular_polygon((x, y, radius), 4 if CLASSES[number] == "box" else 3, fill=number)
        colours = COLOURS + rng.normal(0, 15, COLOURS.shape)
        masks.append(np.asarray(canvas))
        pictures.append(rounded_to_bytes(rng.normal(colours[masks[-1]], 3) / 255))
    return np.stack(pictures), np.stack(masks)


def write_pngs(folder: Path, arrays: np.ndarray) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for number, pixels in enumerate(arrays):
        Image.fromarray(pixels).save(folder / f"{number:03}.png")
