"""Raises the rate and the steps of TTT and Tent until they harm, with and without mixing. It is resumable.

python benchmarks/overshoot.py --root data --out runs/overshoot

At the end it rewrites its table in docs/results.md, and the figure.
"""

import argparse
from collections import defaultdict
from itertools import product
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from pages import PAGE, rewrite, shown
from torch import Tensor
from torchvision.datasets import CIFAR10

import mixttt_pl
from mixttt_pl.reports import paired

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


def cells(out: Path) -> dict[tuple[str, float, int], dict[float, np.ndarray]]:
    """By method, rate and steps, and then by the lowest test weight: corruptions x images x steps, wrong or not."""
    found = defaultdict(dict)
    for name, (_, _, rates, all_steps, weights) in PLAN.items():
        for lr, steps, weight in product(rates, all_steps, weights):
            method = name.removesuffix("_steps")
            found[method, lr, steps][weight] = np.load(out / f"{method},{lr:g},{steps},{weight:g}.npy")
    return dict(sorted(found.items()))


def table(out: Path) -> list[list[str]]:
    rows = [["Method", "Rate", "Steps", "Against no adaptation", "With the paper's mixing", "With stronger mixing"]]
    for (method, lr, steps), by_weight in cells(out).items():
        plain, *mixed = by_weight.values()
        pictures = np.indices(plain.shape[:2])[1].flatten()
        pairs = [(plain[..., -1], plain[..., 0]), *((one[..., -1], plain[..., -1]) for one in mixed)]
        differences = (shown(paired.difference(own.flatten(), base.flatten(), pictures)) for own, base in pairs)
        rows.append([f"`{method}`", f"{lr:g}", str(steps), *differences])
    return rows


def figure(out: Path) -> Figure:
    drawn, found = Figure((12, 3.2), layout="constrained"), cells(out)
    *by_rate, by_steps = drawn.subplots(1, 4, sharey=True)
    for axes, method in zip(by_rate, ("tent", "ttt_online", "ttt"), strict=True):
        _, _, rates, (steps,), weights = PLAN[method]
        for weight in weights:
            errors = [100 * found[method, lr, steps][weight][..., -1].mean() for lr in rates]
            axes.semilogx(rates, errors, "o-", label=f"test weight from {weight}" if weight < 1 else "no mixing")
        axes.axhline(100 * found[method, rates[0], steps][1][..., 0].mean(), color="0.5", ls=":", label="unadapted")
        axes.set(title=f"{method}, {steps} step{'s' * (steps > 1)}", xlabel="Learning rate")
        axes.legend(fontsize=8, loc="upper left")
    for lr, style in zip(PLAN["ttt"][2], (":", "-.", "--", "-"), strict=True):
        for colour, (weight, wrong) in enumerate(found["ttt", lr, STEPS].items()):
            by_steps.plot(100 * wrong.mean((0, 1)), style, color=f"C{colour}", label=f"rate {lr:g}" * (weight == 1))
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
    rewrite(PAGE, {"overshoot": table(options.out)})
    figure(options.out).savefig(PAGE.parent / "images" / "overshoot.png", dpi=90)


if __name__ == "__main__":
    main()
