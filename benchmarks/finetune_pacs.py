"""Fine-tunes a ResNet-18 on PACS photos in plain PyTorch, as someone who brings their own weights would have.

It writes photos.pth, the photos that it trained on as train_photos/, and the other domains with 300 held-out photos
as domains/, all under --out.
"""

import argparse
import shutil
from pathlib import Path

import timm
import torch
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

SIZE, HELD_OUT, EPOCHS = 96, 300, 5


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
    model = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=7).to(memory_format=torch.channels_last)
    augment = [v2.RandomResizedCrop(SIZE, (0.6, 1)), v2.RandomHorizontalFlip(), v2.ToImage()]
    scale = [
        v2.ToDtype(torch.float32, scale=True),
        v2.Normalize(model.pretrained_cfg["mean"], model.pretrained_cfg["std"]),
    ]
    loader = DataLoader(
        ImageFolder(options.out / "train_photos", v2.Compose(augment + scale)), 32, True, drop_last=True
    )
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-3, EPOCHS * len(loader))
    for _ in range(EPOCHS):
        for images, labels in loader:
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(images), labels).backward()
            optimizer.step()
            schedule.step()
    torch.save(model.state_dict(), options.out / "photos.pth")


if __name__ == "__main__":
    main()
