"""Folders that `mixttt corrupt` writes: their mark, and ImageNet-C's layout, ROOT/CORRUPTION/SEVERITY/CLASS/IMAGE."""

from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

from PIL import Image

from mixttt_pl.data.corruptions.apply import corrupt
from mixttt_pl.data.images import UnreadableImageError, readable
from mixttt_pl.data.pictures.folder import FolderImages
from mixttt_pl.storage.files import png_count, read_json, replacing, write_json
from mixttt_pl.storage.old_data import mark_with_its_count

MARK, MARK_VERSION = "GENERATED.json", 1


def is_generated(folder: Path) -> bool:
    return (folder / MARK).exists()


def mark_generated(folder: Path, count: int, **settings: Any) -> None:
    """Marks a new folder, or checks that an old one was generated in the same way. A whole severity has `count`."""
    content = {"format_version": MARK_VERSION, "generator": "mixttt corrupt", **settings}
    if is_generated(folder):
        stored = read_json(folder / MARK, MARK_VERSION)
        if changed := [key for key in content if stored.get(key) != content[key]]:
            raise ValueError(f"{folder} was generated with another {' and '.join(changed)}. Move it away first.")
    elif folder.is_dir() and any(not path.name.startswith(".") for path in folder.iterdir()):
        raise ValueError(f"{folder} holds files that `mixttt corrupt` did not write. Move them, or write elsewhere.")
    write_json(folder / MARK, content | {"count": count})


def whole_count(root: Path) -> int:
    """How many pictures each severity's folder holds once `mixttt corrupt` has finished: 0 if it did not write them."""
    if not is_generated(root):
        return 0
    return mark_with_its_count(read_json(root / MARK, MARK_VERSION), root, _readable_count)["count"]


def _readable_count(source: Path, digest: str | None) -> int | None:
    """Of the pictures in a folder that has this digest."""
    with suppress(ValueError):  # It may be gone.
        if (images := FolderImages(source, None)).digest() == digest:
            return len(readable(images, warn=False)[0])
    return None


def check_whole(folder: Path, count: int) -> None:
    """Refuses a CORRUPTION/SEVERITY folder with fewer than `count` pictures."""
    if count and (found := png_count(folder)) < count:
        raise ValueError(
            f"{folder} is unfinished: it holds {found} of {count} pictures. Run its `mixttt corrupt` again, which "
            "writes only the rest."
        )


def write_corruption(folder: Path, images: FolderImages, name: str, severities: list[int], seed: int) -> list[str]:
    """Writes the PNG files that are not there yet, and tells what is wrong with each unreadable image."""
    problems = []
    for index, file in enumerate(png_names(images.files)):
        paths = {severity: folder / name / str(severity) / file for severity in severities}
        if not (missing := {severity: path for severity, path in paths.items() if not path.exists()}):
            continue
        try:
            pixels = images.read(index)
        except UnreadableImageError as error:
            problems.append(str(error))
            continue
        for severity, path in missing.items():
            with replacing(path) as scratch:
                Image.fromarray(corrupt(pixels, name, severity, seed, index)).save(scratch, "PNG", compress_level=1)
    return problems


def png_names(files: list[str]) -> list[str]:
    """a.jpg becomes a.png. If any two files would then share a name, all keep their own suffix too."""
    short = [str(PurePosixPath(file).with_suffix(".png")) for file in files]
    clash = len({name.casefold() for name in short}) < len(short)
    return [f"{file}.png" for file in files] if clash else short
