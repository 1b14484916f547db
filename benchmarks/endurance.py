"""One stream that cycles through the corruptions of CIFAR-10-C: each cycle's error, and the memory after it."""

import argparse
import resource
from pathlib import Path

import numpy as np
import torch
from torch.utils._pytree import tree_leaves

import mixttt_pl
from mixttt_pl.data.corruptions.names import TEST
from mixttt_pl.evaluation.results import environment
from mixttt_pl.reports.intervals import difference
from mixttt_pl.reports.tables import Cell, Table

SEVERITY_5 = 40000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--method", default="auto")
    parser.add_argument("--checkpoint", default="cifar10_contrastive")
    parser.add_argument("--root", type=Path, default=Path("data"))
    parser.add_argument("--cycles", type=int, default=10)
    parser.add_argument("--images", type=int, default=1000, help="of each corruption, the same in every cycle")
    parser.add_argument("--precision", choices=["32-true", "bf16-mixed"], default="32-true")
    options = parser.parse_args()

    def read(name: str) -> np.ndarray:
        return np.load(options.root / "CIFAR-10-C" / f"{name}.npy")[SEVERITY_5:][: options.images].copy()

    images = torch.from_numpy(np.concatenate([read(name) for name in TEST])).permute(0, 3, 1, 2)
    labels, pictures = np.tile(read("labels"), len(TEST)), np.tile(np.arange(options.images), len(TEST))
    adapter = mixttt_pl.adapt(mixttt_pl.load(options.checkpoint), options.method, precision=options.precision)
    wrong, rows = [], list[list[Cell]]()
    for cycle in range(1, options.cycles + 1):
        wrong.append(torch.cat([adapter(batch / 255).argmax(1) for batch in images.split(128)]).numpy() != labels)
        change = difference(wrong[-1], wrong[0], pictures)
        state = sum(leaf.nbytes for leaf in tree_leaves(adapter.state_dict()) if isinstance(leaf, torch.Tensor))
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
        rows.append([cycle, 100 * float(wrong[-1].mean()), change.mean, change.low, change.high, state / 2**20, peak])
    header = ["cycle", "error", "against the first", "95% from", "to", "state, MiB", "peak of the process, MiB"]
    Table(f"{options.method}, {len(images):,} images a cycle", header, rows, digits=2).print()
    print(environment(torch.device("cpu"), 1))


if __name__ == "__main__":
    main()
