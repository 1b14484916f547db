"""`mixttt corrupt`."""

import argparse
import os
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from joblib import Parallel, delayed
from rich.progress import track

from mixttt_pl.cli import user_path
from mixttt_pl.common.checks import check_range
from mixttt_pl.common.text import say
from mixttt_pl.data.builtin.cifar import FOLDERS, cifar, is_whole, write_array, write_labels
from mixttt_pl.data.classes import some
from mixttt_pl.data.corruptions.names import ALL, LARGEST_SMALL_SIDE, SEVERITIES, checked
from mixttt_pl.data.images import ArrayImages, UnreadableImageError, readable
from mixttt_pl.data.labels.masks import likely_masks
from mixttt_pl.data.pictures import generated
from mixttt_pl.data.pictures.folder import FolderImages
from mixttt_pl.data.pictures.generated import mark_generated
from mixttt_pl.models.architecture import MAX_IMAGE_SIZE

ORIGINAL = "original"
Jobs = list[Callable[[], Any]]


def main(args: list[str]) -> None:
    parser = argparse.ArgumentParser("mixttt corrupt", description="Generates corrupted images, keeping those done.")
    parser.add_argument("images", help="cifar10, cifar100, or a folder of images")
    parser.add_argument("--root", type=user_path, default="data", help="where CIFAR is, and where its -C folder goes")
    parser.add_argument("--download", action="store_true", help="download the clean CIFAR if it is missing")
    parser.add_argument("--corruptions", nargs="+", default=ALL, metavar="NAME", help=f"default: {' '.join(ALL)}")
    parser.add_argument("--out", type=user_path, help="for a folder: where to write (default: FOLDER-C)")
    parser.add_argument("--severities", nargs="+", type=int, choices=SEVERITIES, help="for a folder (default: all)")
    sizes = f"for a folder: the side of a square crop (default: 224; small images' own), or {ORIGINAL}, as masks need"
    parser.add_argument("--size", type=_size, help=sizes)
    deep = "for a folder of files of more than 8 bits: the value of white, or [black,white]"
    parser.add_argument("--pixel_range", "--data.pixel_range", type=_numbers, metavar="RANGE", help=deep)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--workers", type=int, default=min(os.cpu_count() or 1, 8))
    options = parser.parse_args(args[1:])
    check_range("--seed", options.seed, 0)
    check_range("--workers", options.workers, 1)
    names = checked(options.corruptions, ALL)
    folder, jobs = (_cifar_jobs if options.images in FOLDERS else _folder_jobs)(options, names)
    finished = Parallel(options.workers, return_as="generator_unordered")(delayed(job)() for job in jobs)
    problems = {problem for found in track(finished, "Corrupting", len(jobs)) for problem in found or []}
    for problem in sorted(problems):
        say(f"Skipped {problem}")
    print(f"{folder} holds {', '.join(names)}." + (f" {len(problems)} images were unreadable." if problems else ""))


def _size(text: str) -> int | str:
    if text != ORIGINAL and not text.isdecimal():
        raise argparse.ArgumentTypeError(f"give a side in pixels, or {ORIGINAL}, not {text!r}")
    return text if text == ORIGINAL else int(text)


def _numbers(text: str) -> float | list[float]:
    numbers = [float(number) for number in text.strip("[]").split(",")]
    return numbers[0] if len(numbers) == 1 else numbers


def _cifar_jobs(options: argparse.Namespace, names: list[str]) -> tuple[Path, Jobs]:
    if options.out or options.severities or options.size or options.pixel_range:
        raise ValueError("--out, --severities, --size and --pixel_range are for folders: the CIFAR layout fixes them.")
    folder = options.root / FOLDERS[options.images]
    clean = cifar(options.images, options.root, False, options.download)
    pixels = np.stack([clean.read(index) for index in range(len(clean))])
    digest = ArrayImages(pixels, clean.labels, clean.classes).digest()
    mark_generated(folder, len(pixels), seed=options.seed, images=digest)
    write_labels(folder, clean.labels)
    missing = [name for name in names if not is_whole(folder / f"{name}.npy")]
    return folder, [partial(write_array, folder, pixels, name, options.seed) for name in missing]


def _folder_jobs(options: argparse.Namespace, names: list[str]) -> tuple[Path, Jobs]:
    source = Path(options.images).expanduser().resolve()
    folder = options.out or source.with_name(f"{source.name}-C")
    if folder.resolve().is_relative_to(source):
        raise ValueError(f"--out must lie outside {source}.")
    images = FolderImages(source, None, options.pixel_range)
    size = _default_size(images) if options.size is None else options.size
    if size != ORIGINAL:
        check_range("--size", size, 8, MAX_IMAGE_SIZE)
        images.size = size
    elif masks := likely_masks(images.files):
        print(f"{len(masks)} files are named like masks, and are corrupted as pictures: {some(masks)}.")
    count = len(readable(images, warn=False)[0])
    mark_generated(folder, count, seed=options.seed, size=size, images=images.digest())
    severities = options.severities or list(SEVERITIES)
    for name, severity in product(names, severities):  # If this is interrupted, those not begun show as unfinished.
        (folder / name / str(severity)).mkdir(parents=True, exist_ok=True)
    return folder, [partial(generated.write_corruption, folder, images, n, severities, options.seed) for n in names]


def _default_size(images: FolderImages) -> int:
    """The largest of the images' shorter sides if all are small, and else ImageNet-C's 224."""
    side = 0
    for index in range(len(images)):
        try:
            side = max(side, min(images.read(index).shape[:2]))
        except UnreadableImageError:
            continue
        if side > LARGEST_SMALL_SIDE:
            return 224
    if not side:
        raise ValueError(f"No image in {images.root} can be read.")
    return side
