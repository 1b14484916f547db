"""Which training images a model was not trained on, known by their contents."""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from mixttt_pl.data.images import Images

Rows = list[int]


class SplitError(ValueError):
    """The images that were held out cannot be told from those that were trained on."""


def record_split(training: Images, held_out: Images) -> dict[str, Any]:
    """What a checkpoint keeps. A held-out image with a copy among the training images was trained on after all."""
    marks = [mark for row in range(len(held_out)) if (mark := _mark(held_out, row))]
    trained = _find(training, marks)
    return {
        "holdout": len(held_out),
        "source_count": len(training) + len(held_out),
        "held_out": [mark for mark in marks if mark not in trained],
    }


def last_rows(count: int, holdout: int | None) -> tuple[Rows, Rows]:
    """The rows to train on, and the last ones, which are held out: by default a tenth, and at most 2,000."""
    held = min(2000, count // 10) if holdout is None else holdout
    if held >= count:
        raise ValueError(f"Holding out {held} of {count} training images leaves none: lower --data.holdout.")
    return list(range(count - held)), list(range(count - held, count))


def recorded_rows(images: Images, record: Mapping[str, Any], holdout: int | None) -> tuple[Rows, Rows]:
    """As `last_rows`, holding out only images that the checkpoint with this `record` held out."""
    if holdout is not None and holdout > record["holdout"]:
        raise SplitError(
            f"The checkpoint held out {record['holdout']} images, and was trained on the rest, so --data.holdout "
            f"cannot be {holdout}."
        )
    if record["held_out"] is None:  # The last images.
        if record["source_count"] is None:
            return last_rows(len(images), holdout)
        if record["source_count"] != len(images):
            raise SplitError(
                f"The checkpoint was trained with {record['source_count']} images, and there are {len(images)} now. It "
                "does not record which it held out. Put the training images back as they were, or fit again."
            )
        return last_rows(len(images), record["holdout"] if holdout is None else holdout)
    copies = _find(images, record["held_out"])
    held = [copies[mark].pop() for mark in reversed(record["held_out"]) if copies.get(mark)][:holdout][::-1]
    if record["holdout"] and holdout != 0 and not held:
        raise SplitError(
            f"None of the {record['holdout']} images that the checkpoint held out is among these, unless it was "
            "trained on a copy. Give its own training images."
        )
    unused = {*held, *(row for rows in copies.values() for row in rows)} if held else set()
    return [row for row in range(len(images)) if row not in unused], held


def _find(images: Images, marks: Collection[str]) -> dict[str, Rows]:
    """The rows that have each of the marks."""
    wanted, sizes, found = set(marks), {mark.partition(":")[0] for mark in marks}, defaultdict(list)
    for row in range(len(images)):
        if (mark := _mark(images, row, sizes)) in wanted:
            found[mark].append(row)
    return found


def _mark(images: Images, row: int, sizes: Collection[str] | None = None) -> str:
    """The length and hash of an image's file, or of its pixels. Empty for a file that has none of the `sizes`."""
    path = images.path(row)
    try:
        if path and sizes is not None and str(Path(path).stat().st_size) not in sizes:
            return ""
        content = Path(path).read_bytes() if path else images.read(row).tobytes()
    except OSError:
        return ""
    return f"{len(content)}:{hashlib.sha256(content).hexdigest()[:16]}"
