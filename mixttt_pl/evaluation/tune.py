"""Chooses a method's settings on held-out training images, and writes them as a config."""

import math
from collections.abc import Callable
from dataclasses import asdict, replace
from itertools import islice
from pathlib import Path
from typing import Any

import torch
import yaml

from mixttt_pl.common.checks import check_count, check_range
from mixttt_pl.data.corruptions.names import CLEAN, VALIDATION
from mixttt_pl.data.images import Selection, readable
from mixttt_pl.data.options import ShiftOptions
from mixttt_pl.data.visits import Shift
from mixttt_pl.evaluation.inputs import contents
from mixttt_pl.evaluation.request import Request
from mixttt_pl.evaluation.search import Sample, Trial, run_trials, search_space
from mixttt_pl.loop.loop import Loop
from mixttt_pl.methods.method import Method
from mixttt_pl.methods.settings import changed
from mixttt_pl.models.checkpoint import fingerprint
from mixttt_pl.source.summarise import summary_for
from mixttt_pl.storage.claims import claim, read_claim, write_claim
from mixttt_pl.storage.files import write_json, write_text
from mixttt_pl.storage.migrations import FORMAT_VERSION, read
from mixttt_pl.training.trainer import full_precision_name, one_device, refuse_torchrun

TUNED, TRIALS = "tuned.yaml", "trials.json"
DEFAULT_MINUTES = 10.0


def tune(
    request: Request,
    out: Path,
    search: dict[str, Any] | None = None,
    minutes: float | None = None,
    trials: int | None = None,
    on_trial: Callable[[Trial], None] = lambda trial: None,
    on_check: Callable[[str], None] = lambda line: None,
) -> list[Trial]:
    """Does what is left of a search in `out`, writes tuned.yaml there, and gives all the trials.

    The search ends after so many `minutes` or `trials`, whichever comes first. With neither, it takes ten minutes.
    """
    refuse_torchrun("It uses one device.")
    minutes = DEFAULT_MINUTES if minutes is None and trials is None else minutes
    check_range("--minutes", minutes or 0, 0)
    check_count("--trials", 1 if trials is None else trials)
    stored = read_claim(out)
    request = stored.applied_to(request)
    method, seed = request.method, request.seed_everything
    precision = full_precision_name(request.trainer.get("precision"))
    request = replace(request, data=_validation_only(request.data, method))
    inputs = request.read_inputs("validate")
    if not inputs.task.one_label:
        raise ValueError(
            f"tune ranks trials by the error in each image's class, and this model's task is {inputs.task.name}. "
            "Compare settings with `mixttt benchmark` on images that are not the test set."
        )
    method = method.for_model(inputs.network)
    space = search_space(method, search, len(inputs.classes))
    source, shifts, batch_size = inputs.source_for(method, seed), inputs.shifts(seed), inputs.options.batch_size
    source_summary = summary_for(inputs.network, inputs.options.summary, source is not None)
    identity = {
        "method": method.describe(),
        "weights": fingerprint(inputs.network),
        "revisions": method.revisions,
        "data": {f"{shift.name} {shift.severity}": [len(shift.indices), shift.images.digest()] for shift in shifts},
        "search": {name: str(distribution) for name, distribution in space.items()},
        "batch_size": batch_size,
        "minutes": minutes,
        "trial_count": trials,
        "precision": precision,
        "seed": seed,
        "preprocessing": inputs.preprocessing,
        "contents": asdict(contents(inputs, method, source, source_summary, shifts)),
    }
    with claim(out, identity):
        earlier = read(out / TRIALS, "trials")["trials"] if (out / TRIALS).exists() else []
        done = [Trial(**trial) for trial in earlier]
        if done and (out / TUNED).exists():
            return done
        device = one_device(request.trainer.get("accelerator", "auto"))
        if line := inputs.check(device):
            on_check(line)
        write_claim(out, identity, stored.implied)
        network, images = inputs.network.to(device), source.images if source else None

        def make_loop(method: Method) -> Loop:
            return Loop(network, method, source=images, summary=source_summary, seed=seed, precision=precision)

        samples, seconds = list(map(_sample, shifts)), math.inf if minutes is None else 60 * minutes
        further = run_trials(method, space, make_loop, samples, batch_size, seconds, seed, list(done), trials)
        for trial in islice(further, trials and max(trials - len(done), 0)):
            done.append(trial)
            write_json(out / TRIALS, {"format_version": FORMAT_VERSION, **identity, "trials": list(map(asdict, done))})
            on_trial(trial)
        if not done:
            raise ValueError("The budget ended before one trial did. Raise --minutes or lower --data.limit.")
        config = {"method": changed(method, best(done).settings).describe(), "data": {"batch_size": batch_size}}
        write_text(out / TUNED, f"# {summary(done)}\n{yaml.safe_dump(config, sort_keys=False)}")
        return done


def best(trials: list[Trial]) -> Trial:
    """A tie goes to the earlier, and the first is the method as given."""
    return min(trials, key=lambda trial: trial.error)


def summary(trials: list[Trial]) -> str:
    errors = f"{best(trials).error:.2f}% error on held-out images, against {trials[0].error:.2f}%"
    return f"The best of {len(trials)} trials: {errors}."


def _validation_only(options: ShiftOptions, method: Method) -> ShiftOptions:
    names = options.shift_names or list(VALIDATION)
    if reserved := [name for name in names if name not in (*VALIDATION, CLEAN)]:
        raise ValueError(f"Tuning may not see {', '.join(reserved)}. It can use {', '.join(VALIDATION)} and clean.")
    return replace(
        options, shifts=list(names), limit=options.limit or (100 if method.protocol.unit == "image" else 500)
    )


def _sample(shift: Shift) -> Sample:
    images, _ = readable(Selection(shift.images, shift.indices))
    if not len(images):
        raise ValueError("No held-out image can be read.")
    pixels = torch.stack([images[row][0] for row in range(len(images))])
    return pixels, torch.arange(len(images)), torch.from_numpy(images.labels)
