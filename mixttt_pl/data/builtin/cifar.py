"""CIFAR-10, CIFAR-100 and CIFAR-10.1."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager
from http.client import HTTPException
from pathlib import Path

import numpy as np
from torchvision.datasets import CIFAR10, CIFAR100

from mixttt_pl.data.images import ArrayImages, Images, shuffled
from mixttt_pl.data.pictures.folder import FolderImages

RELEASES = {"cifar10": CIFAR10, "cifar100": CIFAR100}
CIFAR10_CLASSES = ["airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"]
TIMEOUT_SECONDS = 60.0


def cifar(dataset: str, root: Path, train: bool, download: bool) -> Images:
    """The official release, or else class folders under ROOT/DATASET/train and test, in a fixed shuffled order."""
    release = RELEASES[dataset]
    folders = root / dataset / ("train" if train else "test")
    if folders.is_dir() and not (root / release.base_folder).is_dir():
        images = FolderImages(folders, 32)
        images.require_labels()
        return shuffled(images)
    try:
        with timing_out():
            stored = release(root, train=train, download=download)
    except (RuntimeError, OSError, HTTPException) as error:
        cause = f"The download failed ({error})" if download else f"{dataset} is missing or damaged under {root}"
        raise FileNotFoundError(
            f"{cause}. Download it with --data.download true (--download for corrupt and benchmark), "
            f"or unpack {release.url} so that {root / release.base_folder} exists."
        ) from error
    return ArrayImages(stored.data, np.array(stored.targets), stored.classes)


def cifar10_1(root: Path) -> Images:
    """Version 6 if it is there, else version 4."""
    for version in ("v6", "v4"):
        for folder in (root, root / "CIFAR-10.1", root / "CIFAR-10.1" / "datasets"):
            if (path := folder / f"cifar10.1_{version}_data.npy").is_file():
                labels = open_array(folder / f"cifar10.1_{version}_labels.npy")
                return ArrayImages(open_pixels(path, len(labels)), labels, CIFAR10_CLASSES)
    raise FileNotFoundError(
        f"Put cifar10.1_v6_data.npy and cifar10.1_v6_labels.npy from github.com/modestyachts/CIFAR-10.1 in {root}."
    )


@contextmanager
def timing_out() -> Iterator[None]:
    """Ends a download when its server stays silent. torchvision's have no timeout of their own."""
    before = socket.getdefaulttimeout()
    socket.setdefaulttimeout(TIMEOUT_SECONDS)
    try:
        yield
    finally:
        socket.setdefaulttimeout(before)


def open_array(path: Path) -> np.ndarray:
    try:
        return np.lib.format.open_memmap(path, mode="r")
    except (ValueError, EOFError) as error:
        raise ValueError(f"{path} is not a whole NumPy array: a download may have failed. ({error})") from error


def open_pixels(path: Path, count: int) -> np.ndarray:
    pixels = open_array(path)
    if pixels.dtype != np.uint8 or pixels.shape != (count, 32, 32, 3):
        raise ValueError(f"{path} should hold {count} x 32 x 32 x 3 uint8, not {pixels.shape} {pixels.dtype}.")
    return pixels
