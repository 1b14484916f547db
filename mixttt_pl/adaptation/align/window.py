"""The memory of a stream: which images show its present shifts, and when to measure them again."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from mixttt_pl.adaptation.align.clusters import change_point, cluster, mahalanobis, nearest, precision
from mixttt_pl.adaptation.align.order import ClassOrder
from mixttt_pl.adaptation.inputs import check_range
from mixttt_pl.adaptation.recent import as_bytes, evenly
from mixttt_pl.adaptation.stages.base import Stage
from mixttt_pl.adaptation.step import Step

MOST_BYTES, MOST_IMAGES, FEWEST_IMAGES = 96_000_000, 2048, 64
MOST_MEASURED = 512
LONGEST_SPAN = 16384
LATEST = 64
LONG_RUNS, SUBTLER = (64, 128, 256), 1 / 12
"""A run of so many signatures shows a new shift at this share of the usual distance."""
ALONE = -1
"""In place of a cluster's number, for an image that belongs to none."""


class Group(NamedTuple):
    """The images of one cluster, in the order of their arrival, with their whitened signatures."""

    images: Tensor
    signatures: Tensor
    unfiltered: Tensor | None = None
    """The images as they came, if a filter has changed them."""


@dataclass
class ShiftWindow(Stage):
    """Keeps an even sample of the images since the shift last changed, and sorts it into clusters by signature.

    The other stages measure each cluster whenever the window has grown by half, and from 512 images when it has
    doubled. An image far from all clusters, as those at a stream's start are, is corrected alone.

    Args:
        change: Start again when the latest signatures lie this far from the window's. See `change_point`.
        separation: Split a cluster whose halves lie this far apart. See `cluster`.
        outlier: An image is alone if its squared distance from the nearest cluster is this many times the usual.
    """

    change: float = 0.3
    separation: float = 2.0
    outlier: float = 4.0

    name = "window"
    uses_source = True
    outlives_weights = True
    in_place = False

    def __post_init__(self) -> None:
        for name in ("change", "separation", "outlier"):
            check_range(f"window.{name}", getattr(self, name), 0)

    def observe(self, step: Step) -> None:
        arrivals = as_bytes(step.images), signatures(step)
        earlier = self.memory.get("latest", [part[:0] for part in arrivals])
        kept = max(LATEST, len(step.images))
        latest = self.memory["latest"] = [torch.cat(parts)[-kept:] for parts in zip(earlier, arrivals, strict=True)]
        self.memory["run"] = torch.cat([self.memory.get("run", earlier[1]), arrivals[1]])[-max(*LONG_RUNS, kept) :]
        if count := self._sudden_shift(step) or self._subtle_shift(step):
            step.notes["changed"], arrivals = True, (latest[0][-count:], latest[1][-count:])
            self.memory = {"latest": list(arrivals)}
        self._keep(*arrivals)
        seen, measured = self.memory["seen"], self.memory.get("measured", 0)
        if seen >= min(measured * (1.5 if measured < 512 else 2), measured + LONGEST_SPAN // 2):
            self.sort(step)

    def clusters(self, step: Step) -> Tensor:
        """For each of the step's images, its cluster's number or ALONE."""
        if "centres" not in self.memory:
            return torch.full([len(step.images)], ALONE, device=step.images.device)
        distance, number = nearest(signatures(step), self.memory["centres"])
        return torch.where(distance > self.outlier * self.memory["radii"][number], ALONE, number)

    def whole(self, step: Step) -> Group | None:
        """The window as one cluster."""
        if "signatures" not in self.memory:
            return None
        return self._groups(step, [torch.arange(len(self.memory["signatures"]))])[0]

    def sort(self, step: Step, together: bool = False) -> None:
        """Notes the window's clusters, or `together` all of it as one, as the `groups` to measure."""
        rows = self.memory["signatures"]
        centres = rows.mean(0, keepdim=True) if together else cluster(rows, self.separation)
        distance, number = nearest(rows, centres)
        members = [(number == own).nonzero().flatten() for own in range(len(centres))]
        radii = torch.stack([distance[own].mean() for own in members]).clamp(min=0.5)
        self.memory |= {"centres": centres, "radii": radii, "measured": self.memory["seen"], "mean": rows.mean(0)}
        self.memory["precision"] = precision(rows - rows.mean(0))
        step.notes["groups"] = self._groups(step, members)

    def _sudden_shift(self, step: Step) -> int | None:
        """How many of the latest images belong to a new shift, if there is one."""
        latest = self.memory["latest"][1]
        if not self._strays(latest[-32:], self.change):
            return None
        return change_point(self._before(step, latest), latest, self.change, range(12, len(latest) + 1, 4))

    def _subtle_shift(self, step: Step) -> int | None:
        """The same for a shift that is close to the last.

        A change of class moves the signatures as far, and so does a burst from one of several clusters. So the stream
        must be known to have no order of classes, and be one cluster.
        """
        run, order, limit = self.memory["run"], step.stage(ClassOrder), SUBTLER * self.change
        if order is None or order.ordered or len(self.memory.get("centres", ())) != 1:
            return None
        counts = [count for count in LONG_RUNS if count <= len(run) and self._strays(run[-count:], limit)]
        return LATEST if counts and change_point(self._before(step, run), run, limit, counts) else None

    def _strays(self, run: Tensor, limit: float) -> bool:
        """A quick test, against the last measurement, that any new shift passes."""
        if "precision" not in self.memory:
            return False
        return mahalanobis(run.mean(0) - self.memory["mean"], self.memory["precision"]) >= limit / 2

    def _before(self, step: Step, run: Tensor) -> Tensor:
        """The window's signatures from before a `run` that ends with the step's own."""
        kept = self.memory["signatures"]
        return kept[: len(kept) - (len(run) - len(step.images)) // self.memory["stride"]]

    def _keep(self, images: Tensor, found: Tensor) -> None:
        """Every image at first, then every second, and so on; beyond the longest span the oldest go."""
        seen, stride = self.memory.get("seen", 0), self.memory.get("stride", 1)
        room = max(FEWEST_IMAGES, min(MOST_IMAGES, MOST_BYTES // images[0].numel()))
        # The images stay in parts, since joining them at every step would copy the whole window.
        parts = [*self.memory.get("images", []), images[-seen % stride :: stride].clone()]
        kept = torch.cat([self.memory.get("signatures", found[:0]), found[-seen % stride :: stride]])
        while len(kept) > room and 2 * stride * room <= LONGEST_SPAN:
            parts, kept, stride = [torch.cat(parts)[::2].clone()], kept[::2], 2 * stride
        excess = len(kept) - room
        while excess > 0:
            parts, excess = [parts[0][excess:]] * (excess < len(parts[0])) + parts[1:], excess - len(parts[0])
        self.memory |= {"seen": seen + len(images), "stride": stride, "images": parts, "signatures": kept[-room:]}

    def _groups(self, step: Step, members: list[Tensor]) -> list[Group]:
        """Of each cluster's rows, an even sample that fits into memory as one batch."""
        fitting = int(step.method.memory_limit * 2**30 / 2 / max(1, step.model.inspect(step.images)))
        images = torch.cat(self.memory["images"])
        samples = (rows[evenly(len(rows), max(16, min(MOST_MEASURED, fitting)))] for rows in members)
        return [Group(images[rows].to(step.images.dtype) / 255, self.memory["signatures"][rows]) for rows in samples]


def coefficients(step: Step) -> Tensor:
    """The spectra of the step's images."""
    if "coefficients" not in step.notes:
        step.notes["coefficients"] = step.source.summary.spectrum(step.images)
    return step.notes["coefficients"]


def signatures(step: Step) -> Tensor:
    """The whitened signatures of the step's images."""
    if "signatures" not in step.notes:
        summary = step.source.summary
        step.notes["signatures"] = summary.whitened(summary.spectrum.signatures(coefficients(step)))
    return step.notes["signatures"]


def clusters(step: Step) -> tuple[Tensor, list[int]]:
    """Each image's cluster, and the different ones among them. Without a window every image is alone."""
    if "clusters" not in step.notes:
        window = step.stage(ShiftWindow)
        numbers = window.clusters(step) if window else torch.full([len(step.images)], ALONE, device=step.images.device)
        step.notes["clusters"] = numbers, numbers.unique().tolist()
    return step.notes["clusters"]
