"""CIFAR-10, CIFAR-100 and CIFAR-10.1; and their -C sets in the official layout: read, downloaded or generated."""

import shutil
import socket
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager
from http.client import HTTPException
from pathlib import Path, PurePosixPath

import numpy as np
from filelock import FileLock
from torchvision.datasets import CIFAR10, CIFAR100
from torchvision.datasets.utils import download_url

from mixttt_pl.data.corruptions.apply import corrupt
from mixttt_pl.data.corruptions.names import SEVERITIES
from mixttt_pl.data.images import ArrayImages, Images, shuffled
from mixttt_pl.data.pictures.folder import FolderImages
from mixttt_pl.data.pictures.generated import is_generated
from mixttt_pl.storage.files import replacing

RELEASES = {"cifar10": CIFAR10, "cifar100": CIFAR100}
CIFAR10_CLASSES = ["airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"]
TIMEOUT_SECONDS = 60.0

FOLDERS = {"cifar10": "CIFAR-10-C", "cifar100": "CIFAR-100-C"}
ARCHIVES = {
    "cifar10": ("https://zenodo.org/records/2535967/files/CIFAR-10-C.tar", "56bf5dcef84df0e2308c6dcbcbbd8499"),
    "cifar100": ("https://zenodo.org/records/3555552/files/CIFAR-100-C.tar", "11f0ed0f1191edbf9fa23466ae6021d3"),
}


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


def cifar_c(dataset: str, root: Path, name: str, severity: int, classes: list[str], download: bool) -> Images:
    """One corruption at one severity, memory-mapped."""
    folder = root / FOLDERS[dataset]
    path = folder / f"{name}.npy"
    if not is_whole(path):
        if not download or is_generated(folder):
            how = f"move {folder} away and use" if is_generated(folder) else "use"
            raise FileNotFoundError(
                f"{path} or its labels.npy is missing or cut short. Generate it with `mixttt corrupt {dataset} --root "
                f"{root}`, or {how} --data.download true to get the official files (2.9 GB) "
                f"from {ARCHIVES[dataset][0]}."
            )
        root.mkdir(parents=True, exist_ok=True)
        with FileLock(root / f".{folder.name}.lock"):  # Each device's process comes here.
            if not is_whole(path):
                _download(dataset, root)
    labels = open_array(folder / "labels.npy")
    if labels.ndim != 1 or len(labels) % len(SEVERITIES) or labels.dtype.kind not in "iu":
        raise ValueError(f"{folder / 'labels.npy'} should hold the integer labels five times over.")
    if labels.max() >= len(classes):
        raise ValueError(f"{folder} has labels up to {labels.max()}, and the model has {len(classes)} classes.")
    count = len(labels) // len(SEVERITIES)
    rows = slice((severity - 1) * count, severity * count)
    return ArrayImages(open_pixels(path, len(labels))[rows], labels[rows], classes)


def write_labels(folder: Path, labels: np.ndarray) -> None:
    _save(folder / "labels.npy", np.tile(labels, len(SEVERITIES)).astype(np.uint8))


def write_array(folder: Path, pixels: np.ndarray, name: str, seed: int) -> None:
    rows = [corrupt(image, name, severity, seed, i) for severity in SEVERITIES for i, image in enumerate(pixels)]
    _save(folder / f"{name}.npy", np.stack(rows))


def _save(path: Path, array: np.ndarray) -> None:
    with replacing(path) as scratch, scratch.open("wb") as file:
        np.save(file, array)


def is_whole(path: Path) -> bool:
    """Whether a corruption's array and the labels beside it are there in full."""
    try:
        open_array(path)
        open_array(path.with_name("labels.npy"))
    except (FileNotFoundError, ValueError):
        return False
    return True


def _download(dataset: str, root: Path) -> None:
    """A sound archive from an earlier start is used again. It stays until every file is in place."""
    url, md5 = ARCHIVES[dataset]
    folder, archive = root / FOLDERS[dataset], root / f"{FOLDERS[dataset]}.tar"
    try:
        with timing_out():
            download_url(url, root, archive.name, md5)
    except RuntimeError as error:
        raise OSError(f"{archive} fails its checksum: {url} may have sent an error page or stopped early.") from error
    except (OSError, HTTPException) as error:
        raise OSError(f"Cannot download {url} ({error}). `mixttt corrupt {dataset}` generates the set.") from error
    with tarfile.open(archive) as packed:
        for member in packed:
            name = PurePosixPath(member.name).name
            if name.endswith(".npy") and (content := packed.extractfile(member)):
                with replacing(folder / name) as scratch, scratch.open("wb") as file:
                    shutil.copyfileobj(content, file)
    archive.unlink()
