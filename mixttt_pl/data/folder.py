"""Folders of image files, in class folders or unlabelled."""

import hashlib
import os
import unicodedata
from functools import cached_property
from pathlib import Path

import numpy as np

from mixttt_pl.data.decode import decode
from mixttt_pl.data.images import UNLABELLED, Images
from mixttt_pl.data.options import black_and_white
from mixttt_pl.preprocessing import Preprocessing

# HEIC is listed so that such files are reported as unreadable instead of passed over.
SUFFIXES = {f".{suffix}" for suffix in "jpg jpeg jpe jfif png webp bmp tif tiff gif ppm pgm avif heic heif".split()}  # noqa: SIM905


class FolderImages(Images):
    """The images below `root`, sorted by path and decoded when read. Each first-level folder is a class."""

    def __init__(
        self, root: Path, size: int | Preprocessing | None, pixel_range: float | list[float] | None = None
    ) -> None:
        self.pixel_range = black_and_white(pixel_range)
        self.root, self.size, self.files = root, size, list_images(root)
        folders = [_canonical(file.partition("/")[0]) if "/" in file else None for file in self.files]
        self.classes = sorted({folder for folder in folders if folder is not None})
        self.sorted_by_class = bool(self.classes)
        numbers: dict[str | None, int] = {name: number for number, name in enumerate(self.classes)}
        self.labels = np.array([numbers.get(folder, UNLABELLED) for folder in folders], np.int64)

    def read(self, index: int) -> np.ndarray:
        return decode(self.root / self.files[index], self.size, self.pixel_range)

    def path(self, index: int) -> str:
        return str(self.root / self.files[index])

    def digest(self) -> str:
        return self._digest

    @cached_property
    def _digest(self) -> str:
        digest = hashlib.sha256()
        for file in self.files:
            digest.update(os.fsencode(file))
            try:
                with (self.root / file).open("rb") as stream:
                    digest.update(hashlib.file_digest(stream, "sha256").digest())
            except OSError:
                continue  # Reading it will report it.
        return digest.hexdigest()

    def require_labels(self) -> None:
        loose = np.flatnonzero(self.labels == UNLABELLED)
        if len(loose):
            raise ValueError(
                f"{len(loose)} images, such as {self.path(loose[0])}, are in no class folder. "
                f"Sort them as {self.root}/CLASS/IMAGE, or use `mixttt predict`, which needs no labels."
            )


def list_images(root: Path) -> list[str]:
    """Relative paths, without hidden files and what file managers and archivers leave behind."""
    if not root.is_dir():
        raise ValueError(f"{root} is not a folder.")

    def stop(error: OSError) -> None:
        raise error

    found = []
    for place, folders, names in os.walk(root, onerror=stop, followlinks=True):
        here = Path(place)
        folders[:] = [name for name in folders if _visible(name) and not _leads_back(here / name, root)]
        relative = here.relative_to(root)
        found += [(relative / n).as_posix() for n in names if _visible(n) and Path(n).suffix.lower() in SUFFIXES]
    if not found:
        raise ValueError(f"{root} holds no images (JPEG, PNG, WebP, BMP, TIFF, GIF, PPM or AVIF).")
    return sorted(found, key=_canonical)


def _visible(name: str) -> bool:
    return not name.startswith(".") and name not in ("__MACOSX", "@eaDir", "$RECYCLE.BIN")


def _leads_back(folder: Path, root: Path) -> bool:
    """Whether this is a link to a folder that the walk is already inside."""
    return folder.is_symlink() and any(
        (root / above).resolve().is_relative_to(folder.resolve()) for above in folder.relative_to(root).parents
    )


def _canonical(name: str) -> str:
    """macOS stores accents apart from their letters."""
    return unicodedata.normalize("NFC", name)
