"""Lays out the field benchmark, and trains its six models in plain PyTorch, as someone with their own weights would.

For each of office, cells and pacs it writes, under --out: train/CLASS, domains/DOMAIN/CLASS with held-out source
pictures as one domain, a fine-tuned resnet18.pth, and dinov2/, which is DINOv2-small under a linear head.
"""

import argparse
from pathlib import Path

import timm
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2
from transformers import AutoModelForImageClassification, ViTImageProcessor

SIZE, EPOCHS, HELD_OUT_SHARE = 112, 5, 0.25
MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
TO_INPUT = [v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD)]
Picture = tuple[str, str, Path]
"""Its domain, class and file."""


def in_folders(root: Path) -> list[Picture]:
    return [(file.parts[-3], file.parts[-2], file) for file in sorted(root.glob("*/*/*.*g"))]


def solar_cells(root: Path) -> list[Picture]:
    rows = [line.split() for line in (root / "labels.csv").read_text().splitlines()]
    return [(kind, "defect" if float(chance) > 0.5 else "ok", root / file) for file, chance, kind in rows]


def lay_out(pictures: list[Picture], source: str, out: Path) -> None:
    """Also writes each domain as a flat folder in flat/, with a label table that keeps the order of the files."""
    held_out = torch.rand(len(pictures), generator=torch.Generator().manual_seed(0)) < HELD_OUT_SHARE
    table = ["file,label"]
    for number, (domain, name, file) in enumerate(pictures):
        trains = domain == source and not held_out[number]
        folder = out / ("train" if trains else f"domains/{domain}") / name
        folder.mkdir(parents=True, exist_ok=True)
        Image.open(file).convert("RGB").resize((SIZE, SIZE)).save(folder / f"{number:05}.png", compress_level=1)
        if not trains:
            (out / "flat" / domain).mkdir(parents=True, exist_ok=True)
            (out / "flat" / domain / f"{number:05}.png").hardlink_to(folder / f"{number:05}.png")
            table.append(f"{domain}/{number:05}.png,{name}")
    (out / "labels.csv").write_text("\n".join(table) + "\n")


def fine_tune(folder: Path, size: int, out: Path) -> None:
    augment = [v2.RandomResizedCrop(size, (0.6, 1)), v2.RandomHorizontalFlip()]
    train = ImageFolder(folder, v2.Compose(augment + TO_INPUT))
    loader = DataLoader(train, 32, shuffle=True, drop_last=True)
    model = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=len(train.classes))
    model.to(memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-3, EPOCHS * len(loader))
    for _ in range(EPOCHS):
        for images, labels in loader:
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(images), labels).backward()
            optimizer.step()
            schedule.step()
    torch.save(model.state_dict(), out)


@torch.no_grad()
def linear_head(out: Path) -> None:
    """Two classes get the logits [0, z]."""
    train = ImageFolder(out / "train", v2.Compose(TO_INPUT))
    names = dict(enumerate(train.classes))
    model = AutoModelForImageClassification.from_pretrained("facebook/dinov2-small", id2label=names).eval()
    head, model.classifier = model.classifier, torch.nn.Identity()
    features = torch.cat([model(images).logits for images, _ in DataLoader(train, 32)])
    fitted = LogisticRegression(C=0.1, max_iter=1000).fit(features, train.targets)
    head.weight.zero_()[-len(fitted.coef_) :] = torch.from_numpy(fitted.coef_)
    head.bias.zero_()[-len(fitted.coef_) :] = torch.from_numpy(fitted.intercept_)
    model.classifier = head
    model.save_pretrained(out / "dinov2")
    size = {"height": SIZE, "width": SIZE}
    ViTImageProcessor(size=size, image_mean=MEAN, image_std=STD).save_pretrained(out / "dinov2")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("office", type=Path, help="Office-Caltech, as DOMAIN/CLASS/IMAGE")
    parser.add_argument("cells", type=Path, help="the solar cells' folder with labels.csv and images/")
    parser.add_argument("pacs", type=Path, help="PACS, as DOMAIN/CLASS/IMAGE")
    parser.add_argument("--out", type=Path, default=Path("data/field"))
    options = parser.parse_args()
    sets = {
        "office": (in_folders(options.office), "amazon"),
        "cells": (solar_cells(options.cells), "mono"),
        "pacs": (in_folders(options.pacs), "photo"),
    }
    for name, (pictures, source) in sets.items():
        torch.manual_seed(0)
        lay_out(pictures, source, options.out / name)
        fine_tune(options.out / name / "train", SIZE, options.out / name / "resnet18.pth")
        linear_head(options.out / name)


if __name__ == "__main__":
    main()
