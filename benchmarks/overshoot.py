"""Raises the rate and the steps of TTT and Tent until they harm, with and without mixing. It is resumable.

python benchmarks/overshoot.py --root data --out runs/overshoot
"""

import argparse
from itertools import product
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torchvision.datasets import CIFAR10

import mixttt_pl

CORRUPTIONS = ("gaussian_noise", "motion_blur", "fog", "pixelate", "snow")
COPIES, STEPS = 8, 10
# For each method: the checkpoint, the images of each corruption, the rates, the steps, and the lowest test weights.
# A test weight of 1 is no mixing, and the next is the paper's.
PLAN = {
    "tent": ("cifar10_contrastive", 1000, (1e-3, 1e-2, 3e-2, 1e-1), (1,), (1, 0.95, 0.7)),
    "ttt_online": ("cifar10_rotation", 200, (1e-3, 4e-3, 1.6e-2, 6.4e-2), (1,), (1, 0.7, 0.3)),
    "ttt": ("cifar10_rotation", 50, (1e-3, 1e-2, 3e-2, 1e-1), (STEPS,), (1, 0.7, 0.3)),
    "tent_steps": ("cifar10_contrastive", 1000, (1e-2,), (4,), (1, 0.95, 0.7)),
}


def corrupted(root: Path, name: str, count: int) -> tuple[Tensor, Tensor]:
    """The first images at severity 5, and their labels."""
    pixels, labels = (np.load(root / "CIFAR-10-C" / f"{file}.npy", "r")[40000:][:count] for file in (name, "labels"))
    return torch.tensor(pixels).permute(0, 3, 1, 2) / 255, torch.tensor(labels)


def wrong(adapter: mixttt_pl.Loop, images: Tensor, labels: Tensor) -> Tensor:
    """Images x steps, from step 0. For an online method there are two: unadapted and adapted."""
    predictions = []
    for batch in images.split(100):
        unadapted, adapted = adapter.unadapted(batch).argmax(1), adapter(batch).argmax(1)
        paths = adapter.trace.summarise_paths()["prediction"] if adapter.trace.paths else None
        predictions.append(torch.stack([unadapted, adapted], 1) if paths is None else paths)
    return torch.cat(predictions) != labels[:, None]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--root", type=Path, default=Path("data"))
    parser.add_argument("--out", type=Path, default=Path("runs/overshoot"))
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    source = torch.from_numpy(CIFAR10(options.root).data[:4096]).permute(0, 3, 1, 2)
    for name, (checkpoint, count, rates, all_steps, weights) in PLAN.items():
        method = name.removesuffix("_steps")
        for lr, steps, weight in product(rates, all_steps, weights):
            if (file := options.out / f"{method},{lr:g},{steps},{weight:g}.npy").exists():
                continue
            settings = {"lr": lr, "steps": steps, "mixup": mixttt_pl.Mixup((weight, 1.0)) if weight < 1 else None}
            settings |= {} if method == "tent" else {"copies": COPIES}
            adapter = mixttt_pl.adapt(mixttt_pl.load(checkpoint), method, source=source, check=False, **settings)
            adapter.diagnose, found = True, []
            for corruption in CORRUPTIONS:
                if method != "tent":  # Tent's stream runs through all five.
                    adapter.reset()
                found.append(wrong(adapter, *corrupted(options.root, corruption, count)))
            np.save(file, torch.stack(found).numpy())
            print(file.stem, torch.stack(found).float().mean((0, 1)).mul(100).round().tolist(), flush=True)


if __name__ == "__main__":
    main()
