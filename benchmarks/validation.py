"""How often a method does harm on short streams of the data that choices may rest on.

python benchmarks/validation.py --out runs/validation

Each model gets its pictures as they are, and under the four validation corruptions at severities 2 and 4, in six label
distributions. It resumes from --out, which several jobs with different --models can share.
"""

import argparse
import json
from collections.abc import Iterator
from itertools import product
from pathlib import Path

import numpy as np
import torch
from numpy.random import Generator

import mixttt_pl
from mixttt_pl.data.corruptions.apply import Corrupted
from mixttt_pl.data.corruptions.names import CLEAN, VALIDATION
from mixttt_pl.data.images import Images
from mixttt_pl.data.options import DataOptions
from mixttt_pl.data.pictures.folder import FolderImages
from mixttt_pl.data.training_images import split_source
from mixttt_pl.models.load import open_model
from mixttt_pl.models.network import Network
from mixttt_pl.models.options import ModelOptions
from mixttt_pl.reports.tables import Cell, Table
from mixttt_pl.tasks.metrics import balanced_scores, recalls

SHIPPED = ("cifar10_contrastive", "cifar10_rotation")
DOMAINS = {"office": "Caltech", "pacs": "art_painting", "cells": "mono"}
SHIFTS = [(CLEAN, 0), *product(VALIDATION, (2, 4))]
DISTRIBUTIONS = ("as they come", "sorted", "one class", "80% one class", "two classes", "long tail")
IMAGES, BATCH, HARM = 192, 64, 1.0


def model_and_images(name: str, root: Path) -> tuple[Network, Path | None, Images]:
    """Also the file of its summary, unless it carries one."""
    if name in SHIPPED:
        opened = open_model(name, ModelOptions())
        options = DataOptions(dataset="cifar10", root=str(root))
        return opened.network, None, split_source(options, 32, True, opened.record, to_score=True)[1]
    folder = root / "field" / name
    opened = open_model(folder / "resnet18.pth", ModelOptions(backbone="timm/resnet18", image_size=112))
    images = FolderImages(folder / "domains" / DOMAINS[name], opened.architecture.preprocessing)
    return opened.network, folder / "resnet18.summary", images


def drawn_rows(labels: np.ndarray, distribution: str, rng: Generator) -> np.ndarray:
    """Up to IMAGES rows, none twice. The classes take their places in the distribution at random."""
    rows, classes = rng.permutation(len(labels)), rng.permutation(np.unique(labels))
    if distribution in ("as they come", "sorted"):
        rows = rows[:IMAGES]
        return rows[classes.argsort()[labels[rows]].argsort(kind="stable")] if distribution == "sorted" else rows
    weights = {
        "one class": [1.0],
        "80% one class": [4.0 * (len(classes) - 1)] + [1.0] * (len(classes) - 1),
        "two classes": [1.0, 1.0],
        "long tail": 0.6 ** np.arange(len(classes)),
    }[distribution]
    shares, by_class = np.divide(weights, sum(weights)), [rows[labels[rows] == k] for k in classes[: len(weights)]]
    total = min(IMAGES, *(len(own) / share for own, share in zip(by_class, shares, strict=True)))
    counts = np.diff((total * shares.cumsum()).round().astype(int), prepend=0)
    return rng.permutation(np.concatenate([own[:count] for own, count in zip(by_class, counts, strict=True)]))


def errors(labels: np.ndarray, predicted: np.ndarray) -> list[float]:
    """The error, and the balanced error over the classes that occur."""
    by_class = recalls({"label": labels, "source_prediction": predicted, "prediction": predicted})
    return [100 * float((predicted != labels).mean()), balanced_scores(by_class)["balanced_error"]]


def streams(name: str, options: argparse.Namespace, done: int) -> Iterator[dict]:
    """The errors of each of a model's streams after the first `done`."""
    model, summary, clean = model_and_images(name, options.root)
    adapter = mixttt_pl.adapt(model, options.method, summary=summary)
    for number, (shift, distribution) in list(enumerate(product(SHIFTS, DISTRIBUTIONS)))[done:]:
        rows = drawn_rows(clean.labels, distribution, np.random.default_rng([options.seed, number]))
        images = clean if shift[0] == CLEAN else Corrupted(clean, *shift)
        batches = (torch.stack([images[row][0] for row in rows.tolist()]) / 255).split(BATCH)
        adapter.reset()
        found = {"shift": shift, "distribution": distribution, "images": len(rows)}
        for key, predict in {"unadapted": adapter.unadapted, "adapted": adapter}.items():
            found[key] = errors(clean.labels[rows], torch.cat(list(map(predict, batches))).argmax(1).numpy())
        yield found


def row_of(name: str, found: list[dict]) -> list[Cell]:
    before, after = (np.array([stream[key] for stream in found]) for key in ("unadapted", "adapted"))
    rose = after - before > HARM
    harm = int(rose[:, 0].sum()), int(rose.all(1).sum()), float((after - before)[:, 0].max())
    return [name, len(found), float(before[:, 0].mean()), float(after[:, 0].mean()), *harm]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, required=True, help="give a new one once the method's code has changed")
    parser.add_argument("--method", default="auto")
    parser.add_argument("--models", nargs="+", choices=[*SHIPPED, *DOMAINS], default=[*SHIPPED, *DOMAINS])
    parser.add_argument("--root", type=Path, default=Path("data"))
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    torch.set_num_threads(1)
    options.out.mkdir(parents=True, exist_ok=True)
    rows = []
    for name in options.models:
        file = options.out / f"{Path(options.method).stem}-{name}-{options.seed}.jsonl"
        found = [json.loads(line) for line in file.read_text().splitlines()] if file.exists() else []
        with file.open("a") as lines:
            for stream in streams(name, options, len(found)):
                found.append(stream)
                print(json.dumps(stream), file=lines, flush=True)
        rows.append(row_of(name, found))
    header = ["model", "streams", "unadapted", "error", "rose", "in balanced error too", "largest change"]
    Table(f"{options.method}: mean error, and the streams on which it rose by over a point", header, rows).print()


if __name__ == "__main__":
    main()
