"""Runs `mixttt predict` on a folder and on one ten times as large, and compares time and peak memory."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from mixttt_pl.reports.tables import Table


def write_images(folder: Path, count: int) -> Path:
    folder.mkdir()
    rng = np.random.default_rng(0)
    for number in range(count):
        Image.fromarray(rng.integers(0, 256, (64, 64, 3), np.uint8)).save(folder / f"{number}.jpg")
    return folder


def predict(images: Path, flags: list[str]) -> list[float]:
    """Seconds in all, seconds adapting, and peak MiB."""
    out = images.with_name(f"{images.name}-run")
    command = [sys.executable, "-m", "mixttt_pl", "predict", f"--data.images={images}", f"--out={out}", *flags]
    started = time.perf_counter()
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    if status:
        sys.exit("The run failed.")
    adapting = json.loads((out / "results.json").read_text())["mean"]["seconds"]
    return [time.perf_counter() - started, adapting, usage.ru_maxrss / 1024]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--method", default="tent")
    parser.add_argument("--checkpoint", default="cifar10_contrastive")
    parser.add_argument("--images", type=int, default=2000, help="in the smaller folder")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        flags = [f"--config={options.method}", f"--ckpt_path={options.checkpoint}", "--trainer.precision=bf16-mixed"]
        flags += [f"--data.source={write_images(Path(folder, 'source'), 100)}", "--trainer.enable_progress_bar=false"]
        flags += ["--check=false"]  # No model fits random pixels.
        counts = [options.images, 10 * options.images]
        small, large = (predict(write_images(Path(folder, str(count)), count), flags) for count in counts)
    ratios = [after / before for before, after in zip(small, large, strict=True)]
    rows = [[str(counts[0]), *small], [str(counts[1]), *large], ["ratio", *ratios]]
    Table(options.method, ["images", "seconds in all", "seconds adapting", "peak MiB"], rows, digits=2).print()


if __name__ == "__main__":
    main()
