"""Lists the image files below a folder."""

import logging
import mimetypes
import os
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from mixttt_pl.data.classes import some

# HEIC is listed so that such files are reported as unreadable instead of passed over.
SUFFIXES = {*".jpg .jpeg .jpe .jfif .jp2 .j2k .jpx .png .webp .bmp .tif .tiff .gif .ppm .pgm .avif .heic .heif".split()}  # noqa: SIM905
# Files that lie beside pictures and hold none. Any other file that is passed over is named.
NOTES = {*".txt .md .csv .tsv .json .jsonl .xml .xmp .yaml .yml .xlsx .html .log .py .ipynb .db .ini".split()}  # noqa: SIM905
FORMAT_NAMES = "JPEG, JPEG 2000, PNG, WebP, BMP, TIFF, GIF, PPM or AVIF"
log = logging.getLogger(__name__)


def list_files(root: Path) -> tuple[list[str], list[str]]:
    """The sorted relative paths of the images, and of the other files that may hold pictures.

    Hidden files and what file managers and archivers leave behind are in neither. Links are followed, but no picture
    is listed both by its own path and by a link.
    """
    if not root.is_dir():
        raise ValueError(f"{root} is not a folder.")
    real_root, own, linked, others = root.resolve(), [], {}, []
    for folder, entries in _walk(root):
        relative, real = folder.relative_to(root), folder.resolve()
        through_link, prefix = real != real_root / relative, "".join(f"{part}/" for part in relative.parts)
        for entry in entries:
            if suffix(entry.name) not in SUFFIXES:
                others.append(prefix + entry.name)
            elif through_link or entry.is_symlink():
                linked[prefix + entry.name] = real / entry.name
            else:
                own.append(prefix + entry.name)
    found = own + _not_listed_twice(linked, own, root)
    others = sorted(file for file in others if suffix(file) not in NOTES)
    if not found:
        instead = f" Convert its {len(others)} other files: {some(others)}." if others else ""
        raise ValueError(f"{root} holds no images ({FORMAT_NAMES}).{instead}")
    return sorted(found, key=canonical), others


def natural_order(files: list[str]) -> np.ndarray:
    """The indices of the paths as a file manager sorts them: folder by folder, with 2 before 10."""
    keys = [[_natural_key(part) for part in canonical(file).split("/")] for file in files]
    return np.array(sorted(range(len(files)), key=keys.__getitem__), np.int64)


def _natural_key(name: str) -> tuple[list[str | int], str]:
    parts = re.split(r"([0-9]+)", os.path.splitext(name)[0] if suffix(name) in SUFFIXES else name)  # noqa: PTH122
    return [int(part) if place % 2 else part for place, part in enumerate(parts)], name


def suffix(name: str) -> str:
    return os.path.splitext(name)[1].lower()  # noqa: PTH122 A Path for each file would triple the time of a listing.


def subfolders(folder: Path) -> list[Path]:
    """Those that hold images, at any depth."""
    visible = [path for path in sorted(folder.iterdir()) if _visible(path.name) and path.is_dir()]
    return [path for path in visible if any(suffix(f.name) in SUFFIXES for _, files in _walk(path) for f in files)]


def canonical(name: str) -> str:
    """macOS stores accents apart from their letters."""
    return unicodedata.normalize("NFC", name)


def _walk(root: Path, below: str = "") -> Iterator[tuple[Path, list[os.DirEntry[str]]]]:
    """Each folder, with its files."""
    folder, files, folders = root / below, [], []
    with os.scandir(folder) as entries:
        for entry in entries:
            if not _visible(entry.name):
                continue
            if entry.is_dir():
                folders.append(entry.name)
            elif suffix(entry.name) in SUFFIXES or entry.is_file():
                files.append(entry)
            elif not (link := folder / entry.name).exists() and mimetypes.guess_type(entry.name)[0] is None:
                # It may have been a folder.
                raise ValueError(
                    f"{link} is a link to {link.readlink()}, which does not exist. Mend the link, or remove it."
                )
    yield folder, files
    for name in sorted(folders):
        if not _leads_back(folder / name, root):
            yield from _walk(root, f"{below}{name}/")


def _not_listed_twice(linked: dict[str, Path], own: list[str], root: Path) -> list[str]:
    """`linked` gives each relative path's place in a real folder. Links to one file outside `root` all stay, since
    stores that keep files by their content link every copy to one.
    """
    real_root = root.resolve()
    listed = {str(real_root / file) for file in own} if linked else set()
    kept: dict[Path, str] = {}
    twice = []
    for file, entry in linked.items():
        if os.path.realpath(entry) in listed:
            twice.append(file)
        elif entry not in kept:
            kept[entry] = file
        elif kept[entry].partition("/")[0] == file.partition("/")[0]:
            twice.append(file)
        else:
            raise ValueError(f"{root / kept[entry]} and {root / file} are one file, by links. Remove one link.")
    if twice:
        log.warning("Leaving out %d links to pictures that %s already holds: %s.", len(twice), root, some(twice))
    return list(kept.values())


def _visible(name: str) -> bool:
    return not name.startswith(".") and name not in ("__MACOSX", "@eaDir", "$RECYCLE.BIN")


def _leads_back(folder: Path, root: Path) -> bool:
    """Whether this is a link to a folder that the walk is already inside."""
    inside = ((root / above).resolve() for above in folder.relative_to(root).parents)
    return folder.is_symlink() and any(path.is_relative_to(folder.resolve()) for path in inside)
