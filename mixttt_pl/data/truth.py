"""What segmenters and multi-label models are scored against. Like class labels, it never reaches a method."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np

from mixttt_pl.data.classes import some
from mixttt_pl.data.images import Truth
from mixttt_pl.data.labels.masks import MaskReader, likely_masks, mask_files, match_masks
from mixttt_pl.data.labels.multi import read_label_sets
from mixttt_pl.data.options import ShiftOptions
from mixttt_pl.data.order import Shift
from mixttt_pl.data.pictures.listing import list_files
from mixttt_pl.data.training_images import source_folder
from mixttt_pl.storage.identity import array_digest

log = logging.getLogger(__name__)


def with_truth(shifts: list[Shift], options: ShiftOptions, classes: list[str], task_name: str) -> list[Shift]:
    """Gives the shifts, which were listed as unlabelled, their masks or sets of labels, once all are checked."""
    ignore = None
    if options.ignore is not None:
        ignore = list(map(str, options.ignore if isinstance(options.ignore, list) else [options.ignore]))
    if task_name == "segmentation":
        _warn_of_masks_among_pictures(shifts, options)
    if task_name == "segmentation" and options.masks is not None:
        truths = _masks(shifts, options, MaskReader(classes, options.colours, ignore))
    elif task_name == "multilabel" and options.labels is not None:
        truths = _label_sets(shifts, options, classes, ignore or [])
    else:
        return shifts
    return [replace(shift, truth=truth) for shift, truth in zip(shifts, truths, strict=True)]


def check_options(options: ShiftOptions, task_name: str) -> None:
    for_masks = ["masks", "colours", "mask_ending", *(["ignore"] if task_name == "classification" else [])]
    if task_name != "segmentation" and (given := [name for name in for_masks if getattr(options, name) is not None]):
        raise ValueError(
            f"--data.{given[0]} is for a segmenter, which returns N x classes x H x W logits. This model's task is "
            f"{task_name}: its labels come from --data.labels."
        )
    if task_name == "segmentation" and options.labels is not None:
        raise ValueError("--data.labels gives whole pictures their classes. A segmenter is scored on --data.masks.")
    by_class = {
        f"class_order {options.class_order}": options.class_order in ("sorted", "runs", "dirichlet"),
        "stream sorted": options.stream == "sorted",
        **{name: getattr(options, name) for name in ("majority", "long_tail", "class_subset")},
    }
    if task_name != "classification" and (given := [name for name, value in by_class.items() if value]):
        raise ValueError(f"--data.{given[0]} needs one class for each picture, and in {task_name} it may have many.")


def _warn_of_masks_among_pictures(shifts: list[Shift], options: ShiftOptions) -> None:
    listed = {"source": list_files(source_folder(options))[0]} if options.source else {}
    if options.images:
        listed["images"] = _relative_paths(shifts[0], Path(options.images).expanduser())
    for flag, files in listed.items():
        if masks := likely_masks(files):
            message = "%d files in --data.%s are named like masks, and are taken for pictures: %s. Give a folder that "
            log.warning(message + "holds only pictures.", len(masks), flag, some(masks))


def _masks(shifts: list[Shift], options: ShiftOptions, reader: MaskReader) -> Iterator[Truth]:
    assert options.masks is not None
    folder, files = Path(options.masks).expanduser(), mask_files(options)
    for shift in shifts:
        pictures = [shift.images.path(index) for index in range(len(shift.images))]
        paths = match_masks(pictures, sorted(shift.indices.tolist()), folder, files, options.mask_ending)
        yield reader.truth(paths, shift.images)


def _label_sets(shifts: list[Shift], options: ShiftOptions, classes: list[str], ignore: list[str]) -> Iterator[Truth]:
    assert options.labels is not None and options.images is not None
    table, root = Path(options.labels).expanduser(), Path(options.images).expanduser()

    @cache
    def read(files: tuple[str, ...]) -> tuple[dict[str, np.ndarray], dict[str, list[str]]]:
        labels, unmatched = read_label_sets(table, root, list(files), classes, ignore)
        return dict(zip(files, labels, strict=True)), unmatched

    # Domains share out the rows of the table, and corruptions each have all of them.
    names = [_relative_paths(shift, root) for shift in shifts]
    domains = [name for shift, files in zip(shifts, names, strict=True) if not shift.origin for name in files]
    for shift, files in zip(shifts, names, strict=True):
        labels, unmatched = read(tuple(dict.fromkeys(files if shift.origin else domains)))
        shift.images.unmatched = (shift.images.unmatched or {}) | unmatched
        own = np.stack([labels[file] for file in files])
        yield Truth(own, partial(np.asarray, dtype=np.int64), array_digest(own))


def _relative_paths(shift: Shift, root: Path) -> list[str]:
    """Of the shift's pictures, below `root` or below their CORRUPTION/SEVERITY folder in it."""
    stored = f"{shift.name}/{shift.severity}/"
    paths = (Path(shift.images.path(index)).relative_to(root) for index in range(len(shift.images)))
    return [path.as_posix().removeprefix(stored) for path in paths]
