"""The ImageNet-C layout: ROOT/CORRUPTION/SEVERITY/CLASS/IMAGE."""

import logging
from collections import Counter
from contextlib import suppress
from pathlib import Path, PurePosixPath

from PIL import Image

from mixttt_pl.data.corruptions.apply import corrupt
from mixttt_pl.data.corruptions.generated import is_generated, read_mark
from mixttt_pl.data.corruptions.names import ALL, SEVERITIES
from mixttt_pl.data.images import UnreadableImageError, readable
from mixttt_pl.data.pictures.folder import FolderImages
from mixttt_pl.storage.files import replacing

log = logging.getLogger(__name__)


def whole_count(root: Path) -> int:
    """How many pictures each severity's folder holds once `mixttt corrupt` has finished: 0 if it did not write `root`.

    Where the mark has no count, the fullest folder and the source folder beside `root` stand in for it.
    """
    if not is_generated(root):
        return 0
    mark = read_mark(root)
    if "count" in mark:
        return mark["count"]
    fullest = max(_count(root / name / str(severity)) for name in ALL for severity in SEVERITIES)
    source = root.resolve().with_name(root.resolve().name.removesuffix("-C"))
    if source != root.resolve() and source.is_dir():
        with suppress(ValueError):  # It may be an unrelated folder.
            images = FolderImages(source, None)
            if len(images) <= fullest:
                return fullest
            if images.digest() == mark.get("images"):
                return len(readable(images, warn=False)[0])
    log.warning("%s does not record whether it was finished. Running its `mixttt corrupt` again makes sure.", root)
    return fullest


def check_whole(folder: Path, count: int) -> None:
    """Refuses a CORRUPTION/SEVERITY folder with fewer than `count` pictures."""
    if count and (found := _count(folder)) < count:
        raise ValueError(
            f"{folder} is unfinished: it holds {found} of {count} pictures. Run its `mixttt corrupt` again, which "
            "writes only the rest."
        )


def _count(folder: Path) -> int:
    return sum(1 for _ in folder.rglob("[!.]*.png"))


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
    clash = max(Counter(name.casefold() for name in short).values()) > 1
    return [f"{file}.png" for file in files] if clash else short
