"""Test sets with only some of the model's classes, as ImageNet-R and ImageNet-A are."""

from dataclasses import replace

import numpy as np

from mixttt_pl.data.classes import match_classes, some
from mixttt_pl.data.images import UNLABELLED, Relabelled
from mixttt_pl.data.visits import Shift


def restrict(
    shifts: list[Shift], classes: list[str], subset: bool | list[str | int]
) -> tuple[list[Shift], list[int] | None]:
    """The shifts with labels that index the classes kept, and those classes' numbers in the model: None for all.

    Args:
        subset: The classes to keep, or True for those of which any shift has an image, whatever the limit.
    """
    if subset is False:
        return shifts, None
    present = set(np.unique(np.concatenate([shift.images.labels for shift in shifts])).tolist()) - {UNLABELLED}
    names = [] if subset is True else list(map(str, subset))
    kept = sorted(set(match_classes(names, classes, "classes of --data.class_subset")) or present)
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
