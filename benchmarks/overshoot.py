"""Raises the rate and the steps of TTT and Tent until they harm, with and without mixing. It is resumable.

python benchmarks/overshoot.py --root data --out runs/overshoot
"""

import argparse
from collections.abc import Iterator
from itertools import product
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from records import Record, difference
from torch import Tensor
from torchvision.datasets import CIFAR10

import mixttt_pl
from mixttt_pl.reports import intervals

CORRUPTIONS = ("gaussian_noise", "motion_blur", "fog", "pixelate", "snow")
COPIES, STEPS = 8, 10
EFFECTS = ("Against no adaptation", "With the paper's mixing", "With stronger mixing")
# For each method: the checkpoint, the images of each corruption, the rates, the steps, and the lowest test weights.
# A test weight of 1 is no mixing, and the next is the paper's.
PLAN = {
    "tent": ("cifar10_contrastive", 1000, (1e-3, 1e-2, 3e-2, 1e-1), (1,), (1, 0.95, 0.7)),
    "tent_steps": ("cifar10_contrastive", 1000, (1e-2,), (4,), (1, 0.95, 0.7)),
    "ttt_online": ("cifar10_rotation", 200, (1e-3, 4e-3, 1.6e-2, 6.4e-2), (1,), (1, 0.7, 0.3)),
    "ttt": ("cifar10_rotation", 50, (1e-3, 1e-2, 3e-2, 1e-1), (STEPS,), (1, 0.7, 0.3)),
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


def rows(out: Path) -> Iterator[Record]:
    """For each rate and number of steps that has run at all its weights. `_errors` has each weight's error by step."""
    for name, (_, _, rates, all_steps, weights) in PLAN.items():
        method = name.removesuffix("_steps")
        for lr, steps in product(rates, all_steps):
            files = [out / f"{method},{lr:g},{steps},{weight:g}.npy" for weight in weights]
            if not all(file.exists() for file in files):
                continue
            plain, *mixed = found = [np.load(file) for file in files]  # Corruptions x images x steps, wrong or not.
            pictures = np.indices(plain.shape[:2])[1].flatten()
            pairs = [(plain[..., -1], plain[..., 0]), *((one[..., -1], plain[..., -1]) for one in mixed)]
            effects = (difference(intervals.difference(own.flatten(), base.flatten(), pictures)) for own, base in pairs)
            errors = [(100 * one.mean((0, 1))).round(2).tolist() for one in found]
            row = {"table": "overshoot", "Method": f"`{method}`", "Rate": f"{lr:g}", "Steps": steps}
            yield row | dict(zip(EFFECTS, effects, strict=True)) | {"_errors": errors}


def figure(kept: list[Record]) -> Figure:
    found = {(row["Method"].strip("`"), float(row["Rate"]), row["Steps"]): row["_errors"] for row in kept}
    drawn = Figure((12, 3.2), layout="constrained")
    *by_rate, by_steps = drawn.subplots(1, 4, sharey=True)
    for axes, method in zip(by_rate, ("tent", "ttt_online", "ttt"), strict=True):
        _, _, rates, (steps,), weights = PLAN[method]
        for place, weight in enumerate(weights):
            errors = [found[method, lr, steps][place][-1] for lr in rates]
            axes.semilogx(rates, errors, "o-", label=f"test weight from {weight}" if weight < 1 else "no mixing")
        axes.axhline(found[method, rates[0], steps][0][0], color="0.5", ls=":", label="unadapted")
        axes.set(title=f"{method}, {steps} step{'s' * (steps > 1)}", xlabel="Learning rate")
        axes.legend(fontsize=8, loc="upper left")
    for lr, style in zip(PLAN["ttt"][2], (":", "-.", "--", "-"), strict=True):
        for place, errors in enumerate(found["ttt", lr, STEPS]):
            by_steps.plot(errors, style, color=f"C{place}", label="" if place else f"rate {lr:g}")
    by_steps.set(title="ttt, by step", xlabel="Steps")
    by_steps.legend(fontsize=8, ncols=2, loc="lower center")
    by_rate[0].set(ylabel="Error (%)", ylim=(15, 95))
    return drawn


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
