"""review.csv: a random few of the pictures whose prediction changed, for a person to label."""

import csv
import io
from pathlib import Path

import numpy as np

from mixttt_pl.evaluation.results import Results
from mixttt_pl.storage.files import write_text
from mixttt_pl.storage.run_files import read_predictions
from mixttt_pl.tasks.outputs import task_named
from mixttt_pl.tasks.task import UNCOMPARED

REVIEW = "review.csv"
REVIEWED, FEWEST_COMPARED = 40, 1000
FEWEST_OF_OTHER_TASKS = 32
"""With many places an image, these show how much has changed, and no review is drawn from them."""


def compared_sample(count: int, seed: int, one_label: bool = True) -> np.ndarray:
    """A mask over `count` positions: a simple random sample of a tenth of them, and of at least 1,000."""
    fewest = FEWEST_COMPARED if one_label else FEWEST_OF_OTHER_TASKS
    # RandomState gives the same numbers in every release of NumPy, so a resumed run keeps its sample.
    return np.random.RandomState([seed, 0]).permutation(count) < max(fewest, count // 10)


def review_order(source_prediction: np.ndarray, prediction: np.ndarray, seed: int) -> np.ndarray:
    """The rows on which the two disagree, shuffled. The first 40 are the review, and a report draws them again."""
    changed = np.flatnonzero((source_prediction != UNCOMPARED) & (source_prediction != prediction))
    return np.random.RandomState([seed, 1]).permutation(changed)  # RandomState is frozen across NumPy's releases.


def picture_name(row: dict[str, str]) -> str:
    """For a row of predictions.csv. A data module's pictures have no path, and go by their index."""
    return row["path"] or f"{row['shift']}/image {row['index']}"


def write_review(folder: Path, results: Results) -> None:
    """For a classifier's `predict` run. It shows no prediction, which would sway the person who labels.

    A file that is there stays, since it may hold labels.
    """
    if results.command != "predict" or not task_named(results.task).one_label or (folder / REVIEW).exists():
        return
    rows, seed = list(read_predictions(folder)), results.seed
    before = np.array([int(row["source_prediction"] or UNCOMPARED) for row in rows])
    after = np.array([int(row["prediction"] or UNCOMPARED) for row in rows])
    # Under several corruptions a picture can be drawn twice, and one label serves both.
    names = dict.fromkeys(picture_name(rows[number]) for number in review_order(before, after, seed)[:REVIEWED])
    text = io.StringIO()
    csv.writer(text).writerows([("path", "label"), *((name, "") for name in names)])
    # Without the byte order mark, Excel misreads names that are not ASCII.
    write_text(folder / REVIEW, ("" if text.getvalue().isascii() else "\ufeff") + text.getvalue())
