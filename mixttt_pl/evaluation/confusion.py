"""The confusion matrix as a picture, adapted beside unadapted."""

import textwrap

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mixttt_pl.common.text import printable
from mixttt_pl.tasks.metrics import confusion_matrix

MOST_SHOWN = 15
LONGEST_NAME = 24


def confusion_figure(rows: np.ndarray, classes: list[str], method: str) -> Figure:
    """`rows` are a Run's labelled ones. Of many classes it shows the most confused, and joins the others."""
    shown = _shown_classes(rows)
    names = [_short(classes[number]) for number in shown]
    place = np.full(len(classes), len(shown))
    place[shown] = range(len(shown))
    labels, before, after = (place[rows[column]] for column in ("label", "source_prediction", "prediction"))
    if max(labels.max(), before.max(), after.max()) == len(shown):
        names.append("all others")
    side = 2.2 + 0.27 * len(names)
    figure = Figure((2 * side + 1.2, side + 0.9), layout="constrained")
    left, right = figure.subplots(1, 2, sharey=True)
    for axes, title, predicted in ((left, "no adaptation", before), (right, method, after)):
        _draw(axes, confusion_matrix(labels, predicted, len(names)), names)
        axes.set_title(textwrap.fill(printable(title), 36), parse_math=False)
    left.set_yticks(range(len(names)), names, parse_math=False)
    left.set_ylabel("True class")
    return figure


def _shown_classes(rows: np.ndarray) -> list[int]:
    """Those that occur, or else those in the commonest mistakes."""
    labels, predictions = np.tile(rows["label"], 2), np.concatenate([rows["source_prediction"], rows["prediction"]])
    pairs, counts = np.unique(np.stack([labels, predictions], 1), axis=0, return_counts=True)
    mistakes_first = np.lexsort((-counts, pairs[:, 0] == pairs[:, 1]))
    found = list(dict.fromkeys(pairs[mistakes_first].flatten().tolist()))
    return sorted(found) if len(found) <= MOST_SHOWN + 1 else found[:MOST_SHOWN]


def _draw(axes: Axes, counts: np.ndarray, names: list[str]) -> None:
    """The colour is the share of the true class, so that a rare class shows as much as a common one."""
    shares = counts / counts.sum(1, keepdims=True).clip(min=1)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    size = 11 if len(names) < 6 else 8
    for row, column in np.argwhere(counts):
        count, colour = counts[row, column], "white" if shares[row, column] > 0.55 else "black"
        text = f"{count / 1000:.0f}k" if count >= 10_000 and len(names) >= 6 else str(count)
        axes.text(column, row, text, ha="center", va="center", color=colour, size=size, in_layout=False)
    axes.set_xticks(range(len(names)), names, parse_math=False, rotation=45, ha="right", rotation_mode="anchor")
    axes.set_xlabel("Predicted class")


def _short(name: str) -> str:
    name, half = printable(name), LONGEST_NAME // 2
    return name if len(name) <= LONGEST_NAME else f"{name[: half + 3]}…{name[4 - half :]}"
