"""review.csv: a random few of the pictures whose prediction changed, for a person to label."""

import csv
import io
from pathlib import Path

import numpy as np

from mixttt_pl.evaluation.comparing import UNCOMPARED
from mixttt_pl.storage.files import write_text

REVIEW = "review.csv"
REVIEWED = 40


def review_order(source_prediction: np.ndarray, prediction: np.ndarray, seed: int) -> np.ndarray:
    """The rows on which the two disagree, shuffled. The first 40 are the review, and a report draws them again."""
    changed = np.flatnonzero((source_prediction != UNCOMPARED) & (source_prediction != prediction))
    return np.random.RandomState([seed, 1]).permutation(changed)  # RandomState is frozen across NumPy's releases.


def picture_name(row: dict[str, str]) -> str:
    """For a row of predictions.csv. A data module's pictures have no path, and go by their index."""
    return row["path"] or f"{row['shift']}/image {row['index']}"


def write_review(folder: Path, rows: list[dict[str, str]], seed: int) -> None:
    """From the rows of predictions.csv. It shows no prediction, which would sway the person who labels.

    A file that is there stays, since it may hold labels.
    """
    if (folder / REVIEW).exists():
        return
    before, after = (
        np.array([int(row[name] or UNCOMPARED) for row in rows]) for name in ("source_prediction", "prediction")
    )
    # Under several corruptions a picture can be drawn twice, and one label serves both.
    names = dict.fromkeys(picture_name(rows[number]) for number in review_order(before, after, seed)[:REVIEWED])
    text = io.StringIO()
    csv.writer(text).writerows([("path", "label"), *((name, "") for name in names)])
    # Without the byte order mark, Excel misreads names that are not ASCII.
    write_text(folder / REVIEW, ("" if text.getvalue().isascii() else "\ufeff") + text.getvalue())
