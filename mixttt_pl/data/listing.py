"""Lists the image files below a folder."""

import logging
import mimetypes
import os
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from mixttt_pl.data.classes import some

# HEIC is listed so that such files are reported as unreadable instead of passed over.
SUFFIXES = {f".{suffix}" for suffix in "jpg jpeg jpe jfif png webp bmp tif tiff gif ppm pgm avif heic heif".split()}  # noqa: SIM905
log = logging.getLogger(__name__)


def list_images(root: Path) -> list[str]:
    """Sorted relative paths, without hidden files and what file managers and archivers leave behind.

    Links are followed, but no picture is listed both by its own path and by a link.
    """
    if not root.is_dir():
        raise ValueError(f"{root} is not a folder.")
    real_root, own, linked = root.resolve(), [], {}
    for folder, names in _walk(root):
        relative, real = folder.relative_to(root), folder.resolve()
        through_link = real != real_root / relative
        for name in names:
            if through_link or (folder / name).is_symlink():
                linked[(relative / name).as_posix()] = real / name
            else:
                own.append((relative / name).as_posix())
    found = own + _not_listed_twice(linked, own, root)
    if not found:
        raise ValueError(f"{root} holds no images (JPEG, PNG, WebP, BMP, TIFF, GIF, PPM or AVIF).")
    return sorted(found, key=canonical)


def subfolders(folder: Path) -> list[Path]:
    """Those that hold images, at any depth."""
    visible = [path for path in sorted(folder.iterdir()) if _visible(path.name) and path.is_dir()]
    return [path for path in visible if any(names for _, names in _walk(path))]


def canonical(name: str) -> str:
    """macOS stores accents apart from their letters."""
    return unicodedata.normalize("NFC", name)


def _walk(root: Path) -> Iterator[tuple[Path, list[str]]]:
    """Each folder, with the names of its images."""

    def stop(error: OSError) -> None:
        raise error

    for path, folders, files in os.walk(root, onerror=stop, followlinks=True):
        folder, images = Path(path), []
        folders[:] = sorted(name for name in folders if _visible(name) and not _leads_back(folder / name, root))
        for name in filter(_visible, files):
            if Path(name).suffix.lower() in SUFFIXES:
                images.append(name)
            elif not (folder / name).exists() and mimetypes.guess_type(name)[0] is None:  # It may have been a folder.
                raise ValueError(
                    f"{folder / name} is a link to {(folder / name).readlink()}, which does not exist. "
                    "Mend the link, or remove it."
                )
        yield folder, images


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
    return folder.is_symlink() and any(
        (root / above).resolve().is_relative_to(folder.resolve()) for above in folder.relative_to(root).parents
    )
