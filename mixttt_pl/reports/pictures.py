"""The pictures on which a segmenter gained and lost most, with their true masks and both models'."""

from dataclasses import fields
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from PIL import Image

from mixttt_pl.common.text import printable
from mixttt_pl.data.options import ShiftOptions
from mixttt_pl.data.order import Shift
from mixttt_pl.data.preprocessing import Preprocessing
from mixttt_pl.evaluation.inputs import labelled_shifts
from mixttt_pl.evaluation.results import Run
from mixttt_pl.reports.groups import Group
from mixttt_pl.reports.report import Report
from mixttt_pl.reports.tables import Cell, Table, shift_name
from mixttt_pl.storage.presets import read_yaml
from mixttt_pl.storage.run_files import read_predictions
from mixttt_pl.tasks.segmentation import palette

EACH_WAY, MOST_IN_LEGEND, IGNORED_COLOUR = 3, 24, (224, 224, 192)


class Example(NamedTuple):
    """A row of a run's predictions.csv, with the number and the name of its shift, and its mIoU under both models."""

    run: Run
    row: dict[str, str]
    number: int
    shift: str
    before: float
    after: float


def add_pictures(report: Report) -> None:
    """Reads the pictures and the true masks again, from where the runs' config.yaml says that they are."""
    if not all(group.task.spatial and group.labelled for group in report.groups):
        raise ValueError("--pictures is for segmentation runs that were scored on --data.masks.")
    rows, figures = list[list[Cell]](), {}
    for group in report.groups:
        if examples := _extremes(group):
            rows += [[group.name, e.shift, e.row["path"], e.before, e.after, e.after - e.before] for e in examples]
            figures[f"The largest gains and losses of {group.name}"] = _figure(examples, group)
    header = ["method", "shift", "picture", "unadapted", "mIoU", "change"]
    note = "By each picture's own mIoU, in percent. A picture is shown as the model got it."
    if rows:
        report.tables["pictures"] = Table("The largest gains and losses", header, rows, note)
        report.figures["pictures"] = figures


def _extremes(group: Group) -> list[Example]:
    examples = []
    for run in group.runs:
        rows = read_predictions(run.folder)
        for number, entry in enumerate(run.results.shifts):
            name = shift_name(entry.name, entry.severity, entry.visit)
            scored = [row for row in islice(rows, entry.count) if row["miou"]]
            examples += [Example(run, r, number, name, float(r["source_miou"]), float(r["miou"])) for r in scored]
    examples.sort(key=lambda example: example.before - example.after)
    gains, losses = examples[:EACH_WAY], examples[-EACH_WAY:]
    return [e for e in gains if e.after > e.before] + [e for e in losses if e.after < e.before]


def _shifts(run: Run) -> list[Shift]:
    results, known = run.results, {field.name for field in fields(Preprocessing)}
    steps = {k: tuple(v) if isinstance(v, list) else v for k, v in (results.preprocessing or {}).items() if k in known}
    try:
        options = ShiftOptions(**read_yaml(run.folder / "config.yaml")["data"])
        shifts = labelled_shifts(options, results.classes, Preprocessing(**steps), results.seed, run.task, True)  # type: ignore[arg-type]
        recorded = [(shift.sha256, shift.labels_sha256) for shift in results.shifts]
        if [(shift.images.digest(), shift.labels_digest()) for shift in shifts] != recorded:
            raise ValueError("They have changed since.")
    except (ValueError, OSError) as error:
        raise ValueError(
            f"--pictures cannot read the pictures and masks of {run.folder} again. {error} Start the report in the "
            "folder in which the run was started."
        ) from error
    return shifts


def _figure(examples: list[Example], group: Group) -> Figure:
    runs = {example.run.folder: example.run for example in examples}
    shifts, panels = {folder: _shifts(run) for folder, run in runs.items()}, []
    for example in examples:
        shift, index = shifts[example.run.folder][example.number], int(example.row["index"])
        assert shift.truth is not None
        masks = [np.asarray(Image.open(example.run.folder / example.row[name])) for name in ("unadapted_mask", "mask")]
        panels.append([shift.images.read(index), shift.truth.read(index), *masks])
    colours = np.vstack([palette(len(group.classes)), IGNORED_COLOUR]).astype(np.uint8)
    height = min(4.0, 2.7 * panels[0][1].shape[0] / panels[0][1].shape[1]) + 0.35
    figure = Figure((11, height * len(examples) + 1), layout="constrained")
    figure.suptitle(printable(group.name), parse_math=False)
    grid = figure.subplots(len(examples), 4, squeeze=False)
    for row, example, (picture, *masks) in zip(grid, examples, panels, strict=True):
        before, after = example.before, example.after
        name = printable(f"{example.shift}: {Path(example.row['path']).name}")[-38:]
        titles = name, "truth", f"before: {before:.1f}", f"after: {after:.1f} ({after - before:+.1f})"
        images = np.broadcast_to(picture, (*picture.shape[:2], 3)), *(colours[mask] for mask in masks)
        for axes, title, image in zip(row, titles, images, strict=True):
            axes.imshow(image, extent=(0, masks[0].shape[1], masks[0].shape[0], 0), interpolation="nearest")
            axes.set_title(title, size=9, parse_math=False)
            axes.set(xticks=[], yticks=[])
    pixels = np.concatenate([mask.ravel() for _, *masks in panels for mask in masks])
    present, areas = np.unique(pixels, return_counts=True)
    shown, names = sorted(present[np.argsort(-areas)[:MOST_IN_LEGEND]]), [*group.classes, "not scored"]
    patches = [Patch(facecolor=colours[label] / 255, edgecolor="0.4") for label in shown]
    labels = [printable(names[number]) for number in shown]
    legend = figure.legend(patches, labels, loc="outside lower center", ncols=6, frameon=False)
    for text in legend.get_texts():
        text.set_parse_math(False)
    return figure
