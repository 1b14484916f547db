"""What `auto` says of itself: what it can use, and the static model of each shift."""

from dataclasses import replace

import numpy as np
import torch

from mixttt_pl.loop.stage import Findings, Frozen
from mixttt_pl.loop.step import Step
from mixttt_pl.methods.auto.candidates import FILTER, NONE, STATISTICS
from mixttt_pl.methods.auto.learning import learning_pays
from mixttt_pl.methods.auto.routing import STRAY
from mixttt_pl.methods.auto.shift import Shift
from mixttt_pl.source.summary import Summary


def plan(step: Step, mixes: bool) -> str:
    """One sentence, from the model and the kind of source alone."""
    model, source = step.model, step.source
    informed, stored = source.has_images or source.has_summary, any(norm.stores_statistics for norm in model.norms)
    given = {
        "source images": source.has_images,
        "a summary of the source": source.has_summary,
        "only BatchNorm's stored statistics": stored,
        "nothing of the source": True,
    }
    learning = "self-training" + (" on views mixed with source images" if mixes and source.has_images else "")
    parts = {
        "the input filter": informed,
        "the norm layers' statistics": stored or (informed and model.norms),
        learning: informed and step.parts.learns and learning_pays(model),
    }
    tried = ", ".join(part for part, present in parts.items() if present) or "nothing"
    advice = "" if informed else " Source images or a summary would let it do more."
    return f"Given {next(what for what, present in given.items() if present)}, it tries: {tried}.{advice}"


def correction_name(shift: Shift) -> str:
    parts = {FILTER: shift.frozen.filter, STATISTICS: shift.frozen.layers, "self-training": shift.learns}
    return " and ".join(name for name, part in parts.items() if part) or NONE


def exports(step: Step, shifts: list[Shift], routes: np.ndarray | None, base: Frozen) -> list[Frozen]:
    """One for each corrected shift, and one for all the others together, in the order in which they were found.

    Args:
        routes: Of the step's images, if it has any.
    """
    summary, names = step.source.summary, {norm.key: norm.name for norm in step.model.norms}
    seen = [place for place, shift in enumerate(shifts) if shift.count]
    plain = [place for place in seen if correction_name(shifts[place]) == NONE]
    groups = [[place] for place in seen if place not in plain] + [plain] * bool(plain)
    found = []
    for places in sorted(groups):
        correction = shifts[places[0]].correction
        frozen = replace(
            base,
            weights=step.source_weights if correction.weights is None else correction.weights,
            corrections={names[key]: affine for key, affine in correction.layers.items()},
            images=sum(shifts[place].count for place in places),
            rows=None if routes is None or len(groups) == 1 else np.flatnonzero(np.isin(routes, places)).tolist(),
        )
        if correction.filter:
            gain, offset = correction.filter.gain, correction.filter.offset
            frozen.filter = {"axes": summary.pixels["axes"], "gain": gain, "offset": offset, "size": summary.shape[1:]}
        found.append(frozen)
    return found or [replace(base, weights=step.source_weights)]


def findings(shifts: list[Shift], routes: np.ndarray, signatures: np.ndarray, summary: Summary) -> Findings:
    """On some images, from their routes and their signatures."""
    visible = np.array([shift.visible for shift in shifts] + [False])[routes]
    sort = None if not summary.count else _sort(summary, signatures[visible]) if visible.mean() > 0.2 else "none"
    if (routes == STRAY).all():
        return Findings(sort)
    shift = shifts[np.bincount(routes[routes != STRAY]).argmax()]
    if shift.trial is None:
        return Findings(sort, NONE)
    leads, errors = shift.trial.leads()
    best = shift.trial.winner() or 1 + int(leads[1:].argmax())
    return Findings(sort, correction_name(shift), 100 * float(leads[best]), 100 * float(errors[best]))


def _sort(summary: Summary, signatures: np.ndarray) -> str:
    """Names a shift only if its spectrum of brightness has the very shape that this sort gives."""
    pixels = {name: value.cpu() for name, value in summary.pixels.items()}
    change = torch.from_numpy(signatures.mean(0)).to(pixels["centre"]) * pixels["deviations"] @ pixels["components"].T
    change, power = (bands.view(summary.shape[0], -1)[0] for bands in (change, change + pixels["centre"]))
    half = max(1, len(change) // 2)
    if change[-1] > 1.5 and power[-half:].max() - power[-half:].min() < 0.5:  # White, and far above the source's.
        return "noise"
    if change[0].abs() < 1 and change[1:].min() < -2 and change.max() < 0.5:  # The coarsest detail alone is whole.
        return "blur"
    return "contrast" if change[:half].abs().min() > 1 and change[:half].max() - change[:half].min() < 0.5 else "other"
