"""Tiny models and data, and the command line in process."""

import csv
import json

import numpy as np
import torch
from PIL import Image
from torch import nn

from mixttt_pl import Network
from mixttt_pl.cli import main

CLASSES = ["blue", "green", "red"]


def tiny(norm="group", seed=0, dtype=torch.float64):
    """A network for 8-pixel images, with both heads and stored statistics that are not the identity."""
    torch.manual_seed(seed)
    layer = {"group": lambda: nn.GroupNorm(2, 4), "batch": lambda: nn.BatchNorm2d(4)}
    layer["layer"] = lambda: nn.LayerNorm([4, 4, 4])
    layer["none"] = nn.Identity
    encoder = nn.Sequential(
        nn.Conv2d(3, 4, 3, 2, 1), layer[norm](), nn.Tanh(), nn.Conv2d(4, 4, 3, 1, 1), layer[norm](), nn.Flatten()
    )
    network = Network(encoder, nn.Linear(64, 5), {"rotation": nn.Linear(64, 4), "projection": nn.Linear(64, 6)})
    with torch.no_grad():
        network(torch.rand(16, 3, 8, 8))
    return network.to(dtype).eval()


def pictures(count, seed=1, size=8, dtype=torch.float64):
    return torch.rand(count, 3, size, size, generator=torch.Generator().manual_seed(seed), dtype=torch.float64).to(
        dtype
    )


def pool(count=12, size=8):
    return (pictures(count, seed=2, size=size) * 255).byte()


def coloured(name, rng, size=12):
    pixels = rng.integers(0, 120, (size, size, 3))
    pixels[..., {"red": 0, "green": 1, "blue": 2}[name]] += 120
    return Image.fromarray(pixels.astype(np.uint8))


def class_folders(root, each, seed=0, size=12):
    rng = np.random.default_rng(seed)
    for name in CLASSES:
        (root / name).mkdir(parents=True)
        for number in range(each):
            coloured(name, rng, size).save(root / name / f"{number}.png")
    return root


def mixttt(*args):
    main([str(arg) for arg in args])


def refusal(capsys, *args):
    """The one line that a failing command prints."""
    capsys.readouterr()
    try:
        mixttt(*args)
    except SystemExit as stop:
        error = capsys.readouterr().err
        assert stop.code not in (0, None)
        assert "Traceback" not in error
        return error[error.index("error:") :]
    raise AssertionError("The command succeeded.")


def results(folder):
    return json.loads((folder / "results.json").read_text())


def predictions(folder):
    with (folder / "predictions.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))
