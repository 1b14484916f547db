"""Fine-tunes a ResNet-18 on PACS photos in plain PyTorch, as someone who brings their own weights would have.

It writes photos.pth, the photos that it trained on as train_photos/, and the other domains with 300 held-out photos
as domains/, all under --out.
"""

import argparse
import shutil
from pathlib import Path

import torch
from field import fine_tune

SIZE, HELD_OUT = 96, 300


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pacs", type=Path, help="the folder of DOMAIN/CLASS/IMAGE")
    parser.add_argument("--out", type=Path, default=Path("data/pacs"))
    options = parser.parse_args()
    torch.manual_seed(0)
    photos = sorted((options.pacs / "photo").glob("*/*"))
    for photo, place in zip(photos, torch.randperm(len(photos)), strict=True):
        folder = options.out / ("domains/photo" if place < HELD_OUT else "train_photos") / photo.parent.name
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copy(photo, folder)
    for domain in ("art_painting", "cartoon", "sketch"):
        shutil.copytree(options.pacs / domain, options.out / "domains" / domain, dirs_exist_ok=True)
    fine_tune(options.out / "train_photos", SIZE, options.out / "photos.pth")


if __name__ == "__main__":
    main()
