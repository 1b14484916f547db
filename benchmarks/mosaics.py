"""Makes a multi-label set of 2 x 2 mosaics of CIFAR-10 pictures, and fine-tunes a ResNet-18 on it with plain PyTorch.

python benchmarks/mosaics.py --root data
"""

import argparse
import csv
from pathlib import Path

import timm
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor
from torchvision.datasets import CIFAR10

STEPS, BATCH, SOURCE, TEST = 400, 32, 1000, 500
MEAN, STD = torch.tensor([0.485, 0.456, 0.406]), torch.tensor([0.229, 0.224, 0.225])


def mosaics(cifar: CIFAR10, count: int) -> tuple[Tensor, Tensor]:
    """N x 64 x 64 x 3 bytes, and N x 10 labels."""
    rows = torch.randint(len(cifar), (count, 4))
    tiles = torch.from_numpy(cifar.data)[rows].view(count, 2, 2, 32, 32, 3)
    return tiles.transpose(2, 3).reshape(count, 64, 64, 3), F.one_hot(torch.tensor(cifar.targets)[rows], 10).amax(1)


def write(cifar: CIFAR10, count: int, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    with folder.with_suffix(".csv").open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["file", *cifar.classes])
        for number, (pixels, labels) in enumerate(zip(*mosaics(cifar, count), strict=True)):
            Image.fromarray(pixels.numpy()).save(folder / f"{number}.png")
            table.writerow([f"{number}.png", *labels.tolist()])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--root", type=Path, default=Path("data"))
    root = parser.parse_args().root
    torch.manual_seed(0)
    training, out = CIFAR10(root), root / "mosaics"
    write(training, SOURCE, out / "source")
    write(CIFAR10(root, train=False), TEST, out / "test")
    model = timm.create_model("resnet18.a1_in1k", True, num_classes=10)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 3e-3, total_steps=STEPS, pct_start=0.1)
    for _ in range(STEPS):
        pixels, labels = mosaics(training, BATCH)
        logits = model(((pixels / 255 - MEAN) / STD).permute(0, 3, 1, 2))
        optimizer.zero_grad()
        F.binary_cross_entropy_with_logits(logits, labels.float()).backward()
        optimizer.step()
        schedule.step()
    torch.save(model.state_dict(), out / "resnet18.pth")


if __name__ == "__main__":
    main()
