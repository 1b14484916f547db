"""Lays out the folders that the benchmarks `auto_checks` and `leaderboard` read, beside those of finetune_pacs.py."""

import argparse
import shutil
from pathlib import Path

import numpy as np
from torchvision.datasets import CIFAR10

TEST, VALIDATION = 400, 300


def imagenet(pictures: Path, source: Path, out: Path) -> None:
    """The first pictures of a seeded shuffle are for reports, and the last for choices."""
    classes = [line.split()[0] for line in (pictures / "synset_words.txt").read_text().splitlines() if line]
    rows = [line.split(",") for line in (pictures / "dataset.txt").read_text().splitlines() if line]
    order = np.random.default_rng(0).permutation(len(rows))
    for part, places in (("test", order[:TEST]), ("val", order[-VALIDATION:])):
        for name, label in (rows[place] for place in places):
            shutil.copy(pictures / name, made(out / part / classes[int(label)]))
    for picture in source.glob("*.JPEG"):
        shutil.copy(picture, made(out / "source" / picture.name.split("_")[0]))


def single_classes(root: Path) -> None:
    """Clean images, with each class as a domain of its own, under a name that is not a class's."""
    cifar = CIFAR10(root, train=False)
    for number, (image, label) in enumerate(cifar):
        name = cifar.classes[label]
        image.save(made(root / "cifar10_by_class" / f"only_{name}" / name) / f"{number}.png")


def made(folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pictures", type=Path, help="ImageNet pictures, with dataset.txt and synset_words.txt")
    parser.add_argument("source", type=Path, help="other ImageNet pictures, whose names begin with their class")
    parser.add_argument("--root", type=Path, default=Path("data"))
    options = parser.parse_args()
    imagenet(options.pictures, options.source, options.root / "imagenet")
    single_classes(options.root)


if __name__ == "__main__":
    main()
