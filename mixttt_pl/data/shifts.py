"""Finds the shifted images that the --data options name."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from mixttt_pl.data.builtin.cifar import FOLDERS, cifar, cifar10_1, cifar_c
from mixttt_pl.data.builtin.digits import SIZE as DIGIT_SIZE
from mixttt_pl.data.builtin.digits import digits
from mixttt_pl.data.classes import ClassNames, match_classes, some
from mixttt_pl.data.corruptions.apply import Corrupted
from mixttt_pl.data.corruptions.names import ALL, CLEAN, TEST, checked
from mixttt_pl.data.images import UNLABELLED, Images, Relabelled
from mixttt_pl.data.labels.masks import masks_among
from mixttt_pl.data.labels.single import read_labels
from mixttt_pl.data.options import ShiftOptions
from mixttt_pl.data.order import Finder, Found, Shift, is_sorted_by_class, schedule
from mixttt_pl.data.pictures.folder import FolderImages
from mixttt_pl.data.pictures.generated import check_whole, is_generated, whole_count
from mixttt_pl.data.pictures.layout import corruptions_in, domains_in, training_splits
from mixttt_pl.data.pictures.listing import canonical, natural_order
from mixttt_pl.data.preprocessing import Preprocessing, resized
from mixttt_pl.storage import old_data

# Each built-in data set's class count and image size.
BUILT_IN = {"cifar10": (10, 32), "cifar10.1": (10, 32), "cifar100": (100, 32), "digits": (10, DIGIT_SIZE)}

log = logging.getLogger(__name__)


def with_dataset(options: ShiftOptions, classes: list[str], size: int | Preprocessing) -> ShiftOptions:
    """Fills in the built-in data set that suits a model, and checks that it does. A named one is resized to fit."""
    channels, height, width = Preprocessing.of(size).shape
    suited = "cifar100" if len(classes) == 100 else "digits" if height == DIGIT_SIZE else "cifar10"
    dataset = options.dataset or suited
    count, side = BUILT_IN[dataset]
    if count != len(classes) or not (options.dataset or (channels, height, width) == (3, side, side)):
        pixels = f"{height if height == width else f'{height} x {width}'}-pixel{' grey' if channels == 1 else ''}"
        raise ValueError(
            f"The model has {len(classes)} classes and takes {pixels} images, and {dataset} has {count} classes "
            f"and {side} pixels. Give your own with --data.images, or name a data set of {len(classes)} classes "
            "with --data.dataset."
        )
    return replace(options, dataset=dataset)  # type: ignore[arg-type]


def shifts_to_test(
    options: ShiftOptions, classes: list[str], size: int | Preprocessing, seed: int, labelled: bool
) -> list[Shift]:
    root, dataset = Path(options.root).expanduser(), options.dataset or ""

    def stored(name: str, severity: int) -> Found:
        if name == CLEAN:
            return resized(cifar(dataset, root, False, options.download), size), None
        images = cifar_c(dataset, root, name, severity, classes, options.download)
        return resized(images, size), _origin(root / FOLDERS[dataset])

    if options.images is not None:
        return _folder_shifts(Path(options.images).expanduser(), options, classes, size, seed, labelled)
    if dataset in FOLDERS:
        return _corruptions(options, TEST, seed, stored)
    if dataset == "digits":
        return shifts_of(resized(digits(train=False), size), options, seed, TEST)
    return shifts_of(resized(cifar10_1(root), size), options, seed)


def shifts_of(images: Images, options: ShiftOptions, seed: int, default: tuple[str, ...] = (CLEAN,)) -> list[Shift]:
    """Shifts that are made from clean images as they are read."""

    def find(name: str, severity: int) -> Found:
        return (images, None) if name == CLEAN else (Corrupted(images, name, severity), "generated")

    return _corruptions(options, default, seed, find)


def domain_shifts(domains: Mapping[str, Images], options: ShiftOptions, seed: int) -> list[Shift]:
    return schedule(list(domains), (), lambda name, _: (domains[name], None), options, seed)


def match_labels(images: Images, classes: list[str]) -> Images:
    """Numbers a folder's labels as the model numbers its classes."""
    numbers = np.array([*match_classes(images.classes, classes).values(), UNLABELLED])
    images.labels, images.classes = numbers[images.labels], classes
    return images


def _corruptions(options: ShiftOptions, default: Sequence[str], seed: int, find: Finder) -> list[Shift]:
    return schedule(checked(options.shift_names or default, (*ALL, CLEAN)), ALL, find, options, seed)


def _origin(folder: Path) -> str:
    return "generated" if is_generated(folder) else "official"


def _folder_shifts(
    root: Path, options: ShiftOptions, classes: list[str], size: int | Preprocessing, seed: int, labelled: bool
) -> list[Shift]:
    def stored(name: str, severity: int) -> Found:
        folder = root / name / str(severity)
        if not folder.is_dir():
            raise ValueError(
                f"{folder} does not exist. Choose with --data.shifts and --data.severity from those in {root}."
            )
        check_whole(folder, count)
        return _prepared(_listed(folder, options, size), [], options, classes, labelled)[0], _origin(root)

    if corruptions := corruptions_in(root, classes):
        count = whole_count(root)
        return _corruptions(options, [name for name in corruptions if name in TEST] or corruptions, seed, stored)
    check_whole(root, whole_count(root.resolve().parent.parent))  # It may be one severity of a generated folder.
    images, by_default = _listed(root, options, size), not (options.shift_names or options.legacy_order)
    names = domains_in(images, classes, options.shift_names, by_folders=labelled and options.labels is None)
    if not names:
        shifts = shifts_of(_prepared(images, [], options, classes, labelled)[0], options, seed)
        return [replace(shift, folder=canonical(root.resolve().name)) for shift in shifts] if by_default else shifts
    if by_default and (training := training_splits(names)):
        log.warning("Leaving out the training split %s of %s. --data.shifts can name it.", some(training), root)
        names = [name for name in names if name not in training]
    domains = _prepared(images, names, options, classes, labelled)
    return domain_shifts(dict(zip(names, domains, strict=True)), options, seed)


def _listed(folder: Path, options: ShiftOptions, size: int | Preprocessing) -> FolderImages:
    images = FolderImages(folder, size, options.pixel_range, thorough=True)
    if masks := masks_among(folder, images.files, options):
        log.warning("%d files in %s are masks, and are not taken for pictures: %s.", len(masks), folder, some(masks))
    unread = {*masks, *(old_data.unread_files(images.files) if options.legacy_order else ())}
    if len(unread) == len(images):
        raise ValueError(f"{folder} holds no pictures but {some(images.files)}, which are left out.")
    if unread:
        images = images.part([row for row, file in enumerate(images.files) if file not in unread])
        images.label_by_folders()
    return images


def _prepared(
    images: FolderImages, domains: list[str], options: ShiftOptions, classes: list[str], labelled: bool
) -> list[FolderImages]:
    """Each domain, or else the whole, with its labels. It arrives in file order, unless that is class by class."""
    by_table = options.labels is not None
    if options.labels is not None:
        images = _labelled_by_table(images, Path(options.labels).expanduser(), classes, labelled)
    parts = [images.below(name) for name in domains] or [images]
    for part in parts:
        if not by_table:
            _label_by_folders(part, classes, labelled)
        labels = part.labels[part.labels != UNLABELLED]
        if options.legacy_order:
            part.sorted_by_class = old_data.folder_counted_as_sorted(part.files, labels, by_table)
        else:
            part.order = natural_order(part.files)
            part.sorted_by_class = (len(labels) > 0 and not by_table) or is_sorted_by_class(part.labels[part.order])
    return parts


def _labelled_by_table(images: FolderImages, table: Path, classes: list[str], labelled: bool) -> FolderImages:
    labels, stray = read_labels(table, images.root, images.files, classes)
    unlisted = [images.path(row) for row in np.flatnonzero(labels == UNLABELLED).tolist()]
    if unlisted:
        fate = "are left out" if labelled else "are not scored"
        log.warning("%d pictures have no label in %s, and %s: %s.", len(unlisted), table, fate, some(unlisted))
    if stray:
        log.warning("%d rows of %s have no picture in %s: %s.", len(stray), table, images.root, some(stray))
    images.labels, images.classes = labels, classes
    images.unmatched = (images.unmatched or {}) | {"pictures_without_row": unlisted, "rows_without_picture": stray}
    return images.part(np.flatnonzero(labels != UNLABELLED).tolist()) if labelled else images


def _label_by_folders(images: FolderImages, classes: list[str], labelled: bool) -> None:
    images.label_by_folders()
    if labelled:
        images.require_labels()
    # Where no labels are needed, other folders only group the pictures. So do numbered ones, such as cameras or days.
    if labelled or ClassNames(classes).names_all(images.classes):
        match_labels(images, classes)
    else:
        images.labels = np.full(len(images), UNLABELLED)


def restrict(
    shifts: list[Shift], classes: list[str], subset: bool | list[str | int]
) -> tuple[list[Shift], list[int] | None]:
    """For test sets with only some of the model's classes, as ImageNet-R and ImageNet-A are.

    Gives the shifts with labels that index the classes kept, and those classes' numbers in the model: None for all.

    Args:
        subset: The classes to keep, or True for those of which any shift has an image, whatever the limit.
    """
    if subset is False:
        return shifts, None
    present = set(np.unique(np.concatenate([shift.images.labels for shift in shifts])).tolist()) - {UNLABELLED}
    names = [] if subset is True else list(map(str, subset))
    kept = sorted(set(match_classes(names, classes, "classes of --data.class_subset").values()) or present)
    if len(kept) < 2:
        raise ValueError(
            f"--data.class_subset needs at least two classes, and has {len(kept)}. Where the images' labels do not "
            "give them, list them: --data.class_subset '[cat,dog]'."
        )
    if outside := sorted(present - set(kept)):
        raise ValueError(f"--data.class_subset leaves out {some([classes[n] for n in outside])}, which have images.")
    numbers = np.full(len(classes) + 1, UNLABELLED)  # The last entry is the one that UNLABELLED indexes.
    numbers[kept] = range(len(kept))
    names = [classes[number] for number in kept]
    return [replace(s, images=Relabelled(s.images, numbers[s.images.labels], names)) for s in shifts], kept
