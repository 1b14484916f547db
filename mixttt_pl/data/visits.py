"""The order in which shifts arrive, and which of their images."""

import zlib
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

from mixttt_pl.data.corruptions.names import SEVERITIES
from mixttt_pl.data.images import Images, Truth
from mixttt_pl.data.options import ShiftOptions
from mixttt_pl.data.order import arrival_order, chosen_indices

# A shift's images, and whether their corruption is "official" or "generated".
Found = tuple[Images, str | None]


@dataclass(frozen=True)
class Shift:
    """One pass through a corruption, a domain or the clean images. The last two have severity 0 and no `origin`.

    Args:
        indices: The images to use, in the order of their arrival.
        cycle: Which of the stream's repeats this belongs to, from 1.
        visit: Counts the passes through this name and severity, from 1.
        folder: The name of a plain folder for which no shifts were named.
        truth: Its masks or sets of labels, by the index into `images`.
    """

    name: str
    severity: int
    images: Images
    indices: np.ndarray
    origin: str | None
    cycle: int = 1
    visit: int = 1
    folder: str | None = None
    truth: Truth | None = None

    @property
    def title(self) -> str:
        """What people see. Only `name` enters a run's identity, so a folder may be renamed."""
        return self.folder or self.name


def schedule(
    names: list[str], graded: tuple[str, ...], find: Callable[[str, int], Found], options: ShiftOptions, seed: int
) -> list[Shift]:
    """The shifts in the order of their arrival. Names in `graded` come at each severity, and others once, at 0."""
    keys = [(name, severity) for name in names for severity in (_severities(options) if name in graded else [0])]
    cycles = range(1, options.repeat + 1)
    if options.one_stream:
        passes = [(key, cycle) for cycle in cycles for key in keys]
    else:
        passes = [(key, cycle) for key in keys for cycle in cycles]
    find, shifts = cache(find), []
    visits: Counter[tuple[str, int]] = Counter()
    for (name, severity), cycle in passes:
        visits[name, severity] += 1
        visit = visits[name, severity]
        images, origin = find(name, severity)
        indices = chosen_indices(images, options, seed)
        if options.stream != "mixed":  # A mixed stream is ordered as a whole.
            # Keyed by name, so that a shift's order does not depend on which others the run has.
            rng = np.random.default_rng([seed, zlib.crc32(name.encode(errors="replace")), severity, visit])
            indices = indices[arrival_order(images.labels[indices], options, rng)]
        shifts.append(Shift(name, severity, images, indices, origin, cycle, visit))
    return shifts


def _severities(options: ShiftOptions) -> list[int]:
    if options.stream != "gradual":
        return options.severities
    rising = sorted(options.severities) if len(options.severities) > 1 else list(SEVERITIES[: options.severities[0]])
    return rising + rising[-2::-1]
