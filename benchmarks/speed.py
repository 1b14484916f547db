"""Times the methods against the baselines, on the shipped ResNet-26 and random pixels. Run it on an idle machine.

Each case has processes of its own. The cases take turns, round by round, and the median round counts.
"""

import argparse
import multiprocessing
import resource
import statistics
import time
import warnings
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from baselines import Adapt, peer_tent, plain_ttt
from costs import cost_table
from torch.utils.flop_counter import FlopCounterMode

import mixttt_pl
from mixttt_pl.evaluation.results import environment
from mixttt_pl.loop.graphs import EAGER_RUNS
from mixttt_pl.models.precision import PRECISIONS, cpu_has
from mixttt_pl.reports.tables import Table


@dataclass(frozen=True)
class Case:
    method: str
    precision: str = "32-true"
    processes: int = 1
    graphs: bool = True

    @property
    def tent(self) -> bool:
        return "tent" in self.method

    def build(self, device: str) -> Adapt:
        network = mixttt_pl.load("cifar10_contrastive" if self.tent else "cifar10_rotation").to(device)
        if self.method in BASELINES:
            return BASELINES[self.method](network)
        settings: dict[str, Any] = {"precision": self.precision, "cuda_graph": self.graphs}
        settings |= {"predict": "after"} if self.tent else {}  # The same work as torch-ttt's.
        settings |= {"augmentations": "device"} if self.method == "memo" and device != "cpu" else {}
        return mixttt_pl.adapt(network, self.method, source=torch.rand(64, 3, 32, 32), check=False, **settings)

    def images(self, wanted: int, device: str) -> int:
        """How many one process takes in a round."""
        if self.tent:
            return 200
        if self.method == "plain ttt" and device != "cpu":
            return min(wanted, 4)
        return max(
            1, wanted * (1 if self.method in ("plain ttt", "mixttt") or device != "cpu" else 8) // self.processes
        )


BASELINES = {"plain ttt": plain_ttt, "torch-ttt tent": peer_tent}


def serve(case: Case, options: argparse.Namespace, pipe: Any) -> None:
    """Warms up, answers with the operations an image takes, then runs one round for each request."""
    torch.set_num_threads(max(1, options.cores // case.processes))
    adapt, images = case.build(options.device), torch.rand(case.images(options.images, options.device), 3, 32, 32)
    counted = images if case.tent else images[:1]
    eager = replace(case, graphs=False).build(options.device)  # A graph hides its operations.
    for _ in range(1 if options.device == "cpu" else EAGER_RUNS + 1 if case.tent else 2):
        adapt(counted if options.device == "cpu" else images)
    eager(counted)
    with FlopCounterMode(display=False) as counter:
        eager(counted)
    pipe.send(counter.get_total_flops() / len(counted))
    while pipe.recv():
        adapt(images).cpu()
        cuda = options.device != "cpu"
        pipe.send(
            torch.cuda.max_memory_allocated() if cuda else 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        )


def product_rate(device: str, precision: str) -> float:
    """The machine's best rate on a large matrix product, in operations a second.

    It is also tried as a 1 x 1 convolution, whose library is much the faster on some CPUs.
    """
    side, best = 2048 if device == "cpu" else 8192, 0.0
    matrix = torch.rand(side, side, device=device).to(PRECISIONS[precision] or torch.float32)
    pixels, kernel = matrix.view(1, 32, -1, side).permute(0, 3, 1, 2), matrix[:, :, None, None]
    for product in [lambda: matrix @ matrix, lambda: torch.conv2d(pixels, kernel)] * 6:
        started = time.perf_counter()
        product()[0, 0].sum().item()
        best = max(best, 2 * side**3 / (time.perf_counter() - started))
    return best


def measure(cases: list[Case], options: argparse.Namespace, rates: dict[str, float]) -> list[list[Any]]:
    """The first case is the baseline of the rest."""
    context, pipes = multiprocessing.get_context("spawn"), {}
    for case in cases:
        ends = [context.Pipe() for _ in range(case.processes)]
        for _, theirs in ends:
            context.Process(target=serve, args=(case, options, theirs), daemon=True).start()
            theirs.close()
        pipes[case] = [ours for ours, _ in ends]
    operations = {case: max(pipe.recv() for pipe in pipes[case]) for case in cases}
    seconds: dict[Case, list[float]] = {case: [] for case in cases}
    memory = {}
    for _ in range(options.rounds):
        for case in cases:
            started = time.perf_counter()
            for pipe in pipes[case]:
                pipe.send(True)
            memory[case] = sum(pipe.recv() for pipe in pipes[case])
            count = case.images(options.images, options.device) * case.processes
            seconds[case].append((time.perf_counter() - started) / count)
    rows = []
    for case in cases:
        for pipe in pipes[case]:
            pipe.send(False)
        ratios = [base / own for base, own in zip(seconds[cases[0]], seconds[case], strict=True)]
        each = statistics.median(seconds[case])
        speed = [1000 * each, statistics.median(ratios), min(ratios), max(ratios)]
        share = round(100 * operations[case] / each / rates[case.precision])
        rows.append(
            [
                case.method + ", no graphs" * (not case.graphs),
                case.precision,
                case.processes,
                *speed,
                operations[case] / 1e9,
                share,
                memory[case] >> 20,
            ]
        )
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--cores", type=int, default=2)
    parser.add_argument("--images", type=int, default=2, help="in a round of mixttt; the cheap methods take more")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--tables", nargs="+", choices=["baselines", "costs"], default=["baselines", "costs"])
    parser.add_argument("--methods", nargs="+", help="for the costs (default: all that predict in one pass)")
    parser.add_argument("--root", type=Path, default=Path("data"), help="where CIFAR-10-C is, for the costs")
    parser.add_argument("--precision", choices=["32-true", "bf16-mixed"], default="32-true", help="for the costs")
    options = parser.parse_args()
    torch.set_num_threads(options.cores)
    if "baselines" in options.tables:
        against_baselines(options)
    if "costs" in options.tables:
        warnings.simplefilter("ignore")
        cost_table(options.methods, options.root, options.device, options.precision).print()
    print(environment(torch.device(options.device), 1))


def against_baselines(options: argparse.Namespace) -> None:
    low = ["bf16-mixed", "16-mixed"] if options.device == "cuda" else ["bf16-mixed"] * cpu_has(torch.bfloat16)
    if not low:
        print("This CPU has no bfloat16 instructions, so only float32 is timed.")
    rates = {precision: product_rate(options.device, precision) for precision in ["32-true", *low]}
    processes, best = options.cores if options.device == "cpu" else 1, (low or ["32-true"])[0]
    per_image = [Case("plain ttt"), Case("mixttt"), *(Case("mixttt", precision) for precision in low)]
    per_image += [Case(name, best, processes) for name in ("mixttt", "mixttt_fast", "memo", "spectral")]
    graphs = [True] if options.device == "cpu" else [True, False]
    per_image += [Case("mixttt", best, 1, on) for on in graphs[1:]]
    rows = measure(list(dict.fromkeys(per_image)), options, rates)
    if find_spec("torch_ttt"):
        tents = [Case("tent", precision, 1, on) for precision in rates for on in graphs]
        rows += measure([Case("torch-ttt tent"), *tents], options, rates)
    else:
        print("To compare Tent too: pip install --no-deps torch-ttt einops")
    header = [
        "case",
        "precision",
        "processes",
        "ms an image",
        "speed-up",
        "least",
        "most",
        "GFLOP",
        "% of rate",
        "peak MiB",
    ]
    Table(f"{options.rounds} rounds", header, rows, digits=2).print()
    print("Matrix products, GFLOP/s:", {precision: round(rate / 1e9) for precision, rate in rates.items()})


if __name__ == "__main__":
    main()
