"""CIFAR-10-C and CIFAR-100-C in the official layout: read, downloaded or generated."""

import shutil
import tarfile
from http.client import HTTPException
from pathlib import Path, PurePosixPath

import numpy as np
from filelock import FileLock
from torchvision.datasets.utils import download_url

from mixttt_pl.data.builtin.cifar import open_array, open_pixels, timing_out
from mixttt_pl.data.corruptions.apply import corrupt
from mixttt_pl.data.corruptions.generated import is_generated
from mixttt_pl.data.corruptions.names import SEVERITIES
from mixttt_pl.data.images import ArrayImages, Images
from mixttt_pl.storage.files import replacing

FOLDERS = {"cifar10": "CIFAR-10-C", "cifar100": "CIFAR-100-C"}
ARCHIVES = {
    "cifar10": ("https://zenodo.org/records/2535967/files/CIFAR-10-C.tar", "56bf5dcef84df0e2308c6dcbcbbd8499"),
    "cifar100": ("https://zenodo.org/records/3555552/files/CIFAR-100-C.tar", "11f0ed0f1191edbf9fa23466ae6021d3"),
}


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


def write_corruption(folder: Path, pixels: np.ndarray, name: str, seed: int) -> None:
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
