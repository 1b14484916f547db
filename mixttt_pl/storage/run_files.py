"""The files in a run's folder."""

import csv
from collections.abc import Iterator
from pathlib import Path

CLAIM, RESULTS, PREDICTIONS, DIAGNOSTICS = "run.json", "results.json", "predictions.csv", "diagnostics.npz"
ADAPTED, TALLIES, TUNED, TRIALS = "adapted.ckpt", "tallies.npz", "tuned.yaml", "trials.json"


def read_predictions(folder: Path) -> Iterator[dict[str, str]]:
    with (folder / PREDICTIONS).open(encoding="utf-8-sig", newline="") as file:
        yield from csv.DictReader(file)
