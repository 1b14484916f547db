"""How often the interval from review.csv covers the true effect, over many draws on finished, labelled runs.

python benchmarks/review_coverage.py runs/auto runs/tent --draws 1000

Each draw hides what `predict` would not know under another seed: the unadapted model's answers outside its sample,
and all labels but the review's.
"""

import argparse
from pathlib import Path

import numpy as np

from mixttt_pl.data.images import UNLABELLED
from mixttt_pl.evaluation.review import REVIEWED, compared_sample, review_order
from mixttt_pl.reports.effect import effect
from mixttt_pl.reports.groups import read_groups
from mixttt_pl.reports.tables import Cell, Table
from mixttt_pl.tasks.task import UNCOMPARED


def coverage(rows: np.ndarray, draws: int) -> list[Cell]:
    labels, before, after = rows["label"], rows["source_prediction"], rows["prediction"]
    truth = 100 * int((after != labels).sum() - (before != labels).sum()) / len(rows)
    intervals = []
    for seed in range(draws):
        sampled = np.where(compared_sample(len(rows), seed), before, UNCOMPARED)
        drawn, typed = review_order(sampled, after, seed)[:REVIEWED], np.full(len(rows), UNLABELLED)
        typed[drawn] = labels[drawn]
        intervals.append(effect(sampled, after, typed, seed).interval())
    low, high = np.array(intervals).T
    shares = (low <= truth) & (truth <= high), high < 0, low > 0
    changed, width = 100 * float((before != after).mean()), float(np.median(high - low))
    return [len(rows), changed, truth, width, *(100 * float(share.mean()) for share in shares)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("runs", nargs="+", type=Path, help="run folders, or folders that hold them")
    parser.add_argument("--draws", type=int, default=500)
    options = parser.parse_args()
    table: list[list[Cell]] = []
    for run in (run for group in read_groups(options.runs) for run in group.runs):
        rows = run.rows[run.rows["label"] != UNLABELLED]
        if not len(rows):
            parser.error(f"{run.folder} has no labels.")
        table.append([str(run.folder), *coverage(rows, options.draws)])
    header = ["run", "images", "changed %", "true effect", "median width", "covered %", "helped %", "hurt %"]
    Table(f"The review's interval, over {options.draws} draws", header, table).print()


if __name__ == "__main__":
    main()
