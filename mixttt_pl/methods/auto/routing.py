"""Sorts a stream's images into its shifts by their signatures, and finds new shifts."""

import math
from dataclasses import dataclass, replace

import numpy as np

from mixttt_pl.methods.auto import constants
from mixttt_pl.methods.auto.candidates import NONE
from mixttt_pl.methods.auto.clusters import Block, Cluster, Watch, split
from mixttt_pl.methods.auto.frames import Frames
from mixttt_pl.methods.auto.passes import Answer
from mixttt_pl.methods.auto.shift import Shift
from mixttt_pl.tasks.task import Task

STRAY = -1
"""In place of a shift's place, for an image that belongs to none. It gets the model's own logits."""


@dataclass(frozen=True)
class Strays:
    """The signatures of recent novel images that fitted no shift, and how many novel images have come since each."""

    signatures: np.ndarray
    ages: np.ndarray


def route(shifts: list[Shift], frames: Frames, strays: bool = True) -> np.ndarray:
    """For each image, the place of its likeliest shift, or STRAY. A dormant one keeps a prior, and so can return."""
    if not shifts:
        return np.full(len(frames), STRAY)
    distances = np.stack([shift.cluster.distances(frames.signatures) for shift in shifts])
    scores = [
        shift.cluster.log_density(own) + math.log(shift.share + constants.DORMANT)
        for shift, own in zip(shifts, distances, strict=True)
    ]
    best = np.argmax(scores, 0)
    astray = frames.blank | (distances[best, np.arange(len(best))] > constants.OUTLIER)
    return np.where(astray & strays, STRAY, best)


def by_history(shifts: list[Shift]) -> list[Shift]:
    """With each one's share of the whole stream as its prior."""
    total = sum(shift.count for shift in shifts) or 1
    return [replace(shift, share=shift.count / total) for shift in shifts]


def regrouped(shifts: list[Shift], strays: Strays | None, frames: Frames) -> tuple[list[Shift], Strays, np.ndarray]:
    """Adds the novel images to their clusters, splits those that have two modes, and lets strays found new shifts.

    Gives the shifts, the strays that are left, and each image's route.
    """
    routes, novel = route(shifts, frames), frames.novel
    grown = [
        _grown(shift, frames.signatures[rows]) if (rows := novel & (routes == place)).any() else [shift]
        for place, shift in enumerate(shifts)
    ]
    new = [part for parts in grown for part in parts[1:]]
    strays = _with_strays(strays, frames.signatures[novel & (routes == STRAY)], int(novel.sum()))
    if len(strays.ages) >= (constants.STRAYS if shifts else 1):
        parts = split(strays.signatures)
        new += [Shift(Cluster.of(part), len(part) / len(strays.ages) / 2) for part in parts]
        strays = Strays(strays.signatures[:0], strays.ages[:0])
    shifts = [parts[0] for parts in grown]
    if new:
        shifts = with_room(shifts, len(new)) + new[: constants.MOST_SHIFTS]
        routes = route(shifts, frames)
    return _with_shares(shifts, routes[novel]), strays, routes


def after_change(
    shifts: list[Shift], place: int, frames: Frames, own: Answer, task: Task, busy: set[int]
) -> tuple[list[Shift], int]:
    """The frames were routed to the shift at `place`, and are of another. That shift becomes dormant.

    Gives the shifts, and the place of the one that takes over: a dormant one with such images, or a new one.

    Args:
        own: The unadapted model's answer for the frames.
        busy: The places of the shifts that have other images of this call.
    """
    shifts, old, novel = list(shifts), shifts[place], frames[frames.novel]
    earlier = old.cluster.members[: -max(len(novel), constants.STRAYS)]
    watches = {name: Watch(watch.usual) for name, watch in old.watches.items()}
    cluster = Cluster.of(earlier) if len(earlier) else old.cluster
    shifts[place] = replace(old, share=0.0, watches=watches, cluster=cluster)
    block, share = Block.of(novel, own.rows(frames.novel), task), max(old.share, 0.5)
    usual = {k: one.watches[NONE].usual for k, one in enumerate(shifts) if k not in busy and NONE in one.watches}
    distances = {k: known.distance(block) for k, known in usual.items() if known and block.count >= constants.STRAYS}
    if min(distances.values(), default=1) < 1:
        place = min(distances, key=distances.__getitem__)
        shifts[place] = replace(shifts[place], share=share)
        return shifts, place
    return [*shifts, Shift(Cluster.of(novel.signatures), share)], len(shifts)


def with_room(shifts: list[Shift], wanted: int) -> list[Shift]:
    """Forgets as many shifts as it takes to add so many: those with the smallest share and the least history."""
    if (excess := len(shifts) + wanted - constants.MOST_SHIFTS) <= 0:
        return shifts
    by_worth = sorted(range(len(shifts)), key=lambda k: (shifts[k].share + constants.DORMANT) * (shifts[k].count + 1))
    return [shift for place, shift in enumerate(shifts) if place not in by_worth[:excess]]


def _grown(shift: Shift, signatures: np.ndarray) -> list[Shift]:
    """The shift with these members, or the parts that it falls into. A part that lies where it did stays itself."""
    cluster = shift.cluster.with_members(signatures)
    if not cluster.stale:
        return [replace(shift, cluster=cluster)]
    clusters = [Cluster.of(part) for part in split(cluster.members)]
    if len(clusters) == 1:
        return [replace(shift, cluster=clusters[0])]
    parts = [shift.child(own, max(shift.share, 0.01) * len(own.members) / len(cluster.members)) for own in clusters]
    moved = shift.cluster.distances(np.stack([own.centre for own in clusters]))
    if moved.min() < constants.CHANGE:
        parts.insert(0, replace(shift, cluster=parts.pop(int(moved.argmin())).cluster))
    return parts


def _with_strays(strays: Strays | None, signatures: np.ndarray, novel: int) -> Strays:
    if strays is None or not len(strays.ages):
        return Strays(signatures, np.zeros(len(signatures)))
    recent = strays.ages + novel < constants.STRAYS_WITHIN
    ages = np.concatenate([strays.ages[recent] + novel, np.zeros(len(signatures))])
    return Strays(np.concatenate([strays.signatures[recent], signatures]), ages)


def _with_shares(shifts: list[Shift], routes: np.ndarray) -> list[Shift]:
    if not len(routes):
        return shifts
    rate = 1 - (1 - 1 / constants.SHARE_IMAGES) ** len(routes)
    shares = (np.bincount(routes + 1, minlength=len(shifts) + 1)[1:] / len(routes)).tolist()
    return [replace(one, share=one.share + rate * (new - one.share)) for one, new in zip(shifts, shares, strict=True)]
