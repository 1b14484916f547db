"""The ImageNet-C layout: ROOT/CORRUPTION/SEVERITY/CLASS/IMAGE."""

from collections import Counter
from pathlib import Path, PurePosixPath

from PIL import Image

from mixttt_pl.data.corruptions.apply import corrupt
from mixttt_pl.data.corruptions.names import ALL, SEVERITIES
from mixttt_pl.data.folder import FolderImages
from mixttt_pl.data.images import UnreadableImageError
from mixttt_pl.files import replacing


def stored_corruptions(root: Path) -> list[str]:
    return [name for name in ALL if any((root / name / str(severity)).is_dir() for severity in SEVERITIES)]


def write_corruption(folder: Path, images: FolderImages, name: str, severities: list[int], seed: int) -> list[str]:
    """Writes the PNG files that are not there yet, and tells what is wrong with each unreadable image."""
    problems = []
    for index, file in enumerate(_png_names(images.files)):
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


def _png_names(files: list[str]) -> list[str]:
    """a.jpg becomes a.png. If any two files would then share a name, all keep their own suffix too."""
    short = [str(PurePosixPath(file).with_suffix(".png")) for file in files]
    clash = max(Counter(name.casefold() for name in short).values()) > 1
    return [f"{file}.png" for file in files] if clash else short
