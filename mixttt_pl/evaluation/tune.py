"""Searches for a method's settings on held-out training images, and writes them as a config."""

import json
import math
import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import optuna
import torch
import yaml
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from scipy.stats import qmc
from torch import Tensor

from mixttt_pl.common.checks import check_count, check_range
from mixttt_pl.common.tensors import as_floats
from mixttt_pl.data.corruptions.names import CLEAN, VALIDATION
from mixttt_pl.data.images import Selection, readable
from mixttt_pl.data.options import ShiftOptions
from mixttt_pl.data.order import Shift
from mixttt_pl.evaluation.inputs import Inputs
from mixttt_pl.evaluation.request import Request
from mixttt_pl.loop.loop import Loop
from mixttt_pl.methods.method import Method
from mixttt_pl.methods.settings import changed, setting
from mixttt_pl.models.checkpoint import fingerprint
from mixttt_pl.storage.claims import claim, read_claim, write_claim
from mixttt_pl.storage.files import write_json, write_text
from mixttt_pl.storage.migrations import FORMAT_VERSION, read
from mixttt_pl.storage.run_files import TRIALS, TUNED
from mixttt_pl.training.trainer import full_precision_name, one_device, refuse_torchrun

DEFAULT_MINUTES = 10.0

BLIND_TRIALS = 5
"""Optuna's proposals rest on the earlier errors only after so many."""
ATTEMPTS = 200
Sample = tuple[Tensor, Tensor, Tensor]
"""One shift's images, their indices and their labels."""


@dataclass(frozen=True)
class Trial:
    settings: dict[str, Any]
    error: float
    seconds: float


def tune(
    request: Request,
    out: Path,
    search: dict[str, Any] | None = None,
    minutes: float | None = None,
    trials: int | None = None,
    say: Callable[[str], None] = lambda line: None,
) -> list[Trial]:
    """Does what is left of a search in `out`, writes tuned.yaml there, and gives all the trials.

    The search ends after so many `minutes` or `trials`, whichever comes first. With neither, it takes ten minutes. A
    trial that the budget cuts short is dropped. `say` gets a line about the check of the model, and one for each trial.
    """
    refuse_torchrun("It uses one device.")
    minutes = DEFAULT_MINUTES if minutes is None and trials is None else minutes
    check_range("--minutes", minutes or 0, 0)
    check_count("--trials", 1 if trials is None else trials)
    stored = read_claim(out)
    request = stored.applied_to(request)
    precision = full_precision_name(request.trainer.get("precision"))
    inputs = Inputs(replace(request, data=_validation_only(request.data, request.method), health=False), "validate")
    if not inputs.task.one_label:
        raise ValueError(
            f"tune ranks trials by the error in each image's class, and this model's task is {inputs.task.name}. "
            "Compare settings with `mixttt benchmark` on images that are not the test set."
        )
    method, batch_size = inputs.method, inputs.options.batch_size
    space = search_space(method, search, len(inputs.classes))
    contents, shifts = inputs.contents(), inputs.shifts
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
        "seed": inputs.seed,
        "preprocessing": inputs.preprocessing,
        "contents": asdict(contents),
    }
    with claim(out, identity):
        earlier = read(out / TRIALS, "trials")["trials"] if (out / TRIALS).exists() else []
        done = [Trial(**trial) for trial in earlier]
        if done and (out / TUNED).exists():
            return done
        device = one_device(request.trainer.get("accelerator", "auto"))
        if line := inputs.check(device):
            say(line)
        write_claim(out, identity, stored.implied)
        inputs.network.to(device)
        samples = list(map(_sample, shifts))
        deadline = time.monotonic() + (math.inf if minutes is None else 60 * minutes) - sum(t.seconds for t in done)
        while settings := next_settings(method, space, done, trials, inputs.seed):
            started = time.monotonic()
            error = _error(inputs.loop(changed(method, settings), precision), samples, batch_size, deadline)
            if error is None:
                break
            done.append(Trial(settings, error, time.monotonic() - started))
            write_json(out / TRIALS, {"format_version": FORMAT_VERSION, **identity, "trials": list(map(asdict, done))})
            say(f"{error:6.2f}% in {done[-1].seconds:.0f} s with {settings}")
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
    limit = options.limit or (100 if method.protocol.unit == "image" else 500)
    return replace(options, shifts=list(names), limit=limit)


def _sample(shift: Shift) -> Sample:
    images, _ = readable(Selection(shift.images, shift.indices))
    if not len(images):
        raise ValueError("No held-out image can be read.")
    pixels = torch.stack([images[row][0] for row in range(len(images))])
    return pixels, torch.arange(len(images)), torch.from_numpy(images.labels)


def search_space(method: Method, given: dict[str, Any] | None, classes: int) -> dict[str, BaseDistribution]:
    """A list gives a setting's choices; {low, high} a range, on a log scale unless it starts at 0.

    By default the learning rate varies by a factor of 10 either way.
    """
    if method.objective is None and not given:
        raise ValueError("This method takes no steps, so it has no rate to tune. Name its settings with --search.")
    space: dict[str, BaseDistribution] = {}
    _, rate = method.parts.optimiser.resolved(method.objective, classes)
    for name, values in (given or {"lr": {"low": rate / 10, "high": rate * 10}}).items():
        if isinstance(values, list) and values:
            with warnings.catch_warnings(action="ignore"):  # Optuna warns of choices that are lists.
                space[name], extremes = CategoricalDistribution(values), values
        elif isinstance(values, dict) and set(values) == {"low", "high"}:
            extremes = [float(values["low"]), float(values["high"])]
            if all(isinstance(end, int) for end in values.values()) and _is_count(method, name):
                extremes = [values["low"], values["high"]]
                space[name] = IntDistribution(values["low"], values["high"], log=extremes[0] > 0)
            else:
                space[name] = FloatDistribution(extremes[0], extremes[1], log=extremes[0] > 0)
        else:
            raise ValueError(f"In --search, {name} needs a list of choices or {{low: A, high: B}}, not {values!r}.")
        for value in extremes:
            try:
                changed(method, {name: value})
            except TypeError as error:
                raise ValueError(f"In --search: {error}") from error
    return space


def next_settings(
    method: Method, space: dict[str, BaseDistribution], done: list[Trial], count: int | None, seed: int
) -> dict[str, Any] | None:
    """First the method's own, then Optuna's proposals. None after `count` trials, or once a small grid runs out.

    They rest on the arguments alone, so a resumed search gets those of an unbroken one.
    """
    if not done:
        return {name: setting(method, name) for name in space}
    if count and len(done) >= count:
        return None
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    # Optuna takes only single values as choices, so it chooses among their keys.
    listed = {name: kind.choices for name, kind in space.items() if isinstance(kind, CategoricalDistribution)}
    choices = {name: {_key(value): value for value in values} for name, values in listed.items()}
    keyed = space | {name: CategoricalDistribution(list(values)) for name, values in choices.items()}
    sampler = optuna.samplers.TPESampler(n_startup_trials=BLIND_TRIALS, seed=(1000 * seed + len(done)) % 2**32)
    study, errors = optuna.create_study(sampler=sampler), {_key(trial.settings): trial.error for trial in done}
    for trial in done:
        values = {name: _key(value) if name in choices else value for name, value in trial.settings.items()}
        with suppress(ValueError):  # The method as given may lie outside the space.
            study.add_trial(optuna.create_trial(params=values, distributions=keyed, value=trial.error))
    # If their number is known, the first proposals cover each range evenly: a few random ones may all fall together.
    for point in _spread(space, min(count - 1, BLIND_TRIALS) if count else 0, seed)[len(done) - 1 :]:
        study.enqueue_trial(point)
    for _ in range(ATTEMPTS):
        proposal = study.ask(keyed)
        settings = dict(proposal.params)
        for name, value in settings.items():
            if name in choices:
                settings[name] = choices[name][value]
            elif isinstance(space[name], FloatDistribution):
                settings[name] = float(f"{value:.2g}")
        if _key(settings) not in errors:
            return settings
        study.tell(proposal, errors[_key(settings)])
    return None


def _spread(space: dict[str, BaseDistribution], count: int, seed: int) -> list[dict[str, float]]:
    """Each range is cut into `count` equal parts, and the middle of each part is taken once."""

    def at(share: float, kind: FloatDistribution | IntDistribution) -> float:
        value = kind.low * (kind.high / kind.low) ** share if kind.log else kind.low + (kind.high - kind.low) * share
        return round(value) if isinstance(kind, IntDistribution) else value

    ranges = {name: kind for name, kind in space.items() if isinstance(kind, FloatDistribution | IntDistribution)}
    points = qmc.LatinHypercube(len(ranges), scramble=False, rng=seed).random(count).tolist()
    return [dict(zip(ranges, map(at, shares, ranges.values()), strict=True)) for shares in points]


def _is_count(method: Method, name: str) -> bool:
    """Whether the setting holds a whole number. False for an unknown one, which `changed` then refuses."""
    with suppress(KeyError):
        return isinstance(setting(method, name), int)
    return False


def _key(settings: Any) -> str:
    """Equal for equal settings, whether they are lists or tuples, and 1 or 1.0."""
    return str(json.loads(json.dumps(settings, sort_keys=True, default=str), parse_int=float))


def _error(loop: Loop, samples: list[Sample], batch_size: int, deadline: float) -> float | None:
    protocol, wrong = loop.method.parts.schedule, 0
    for sample in samples:
        loop.reset()
        size = len(sample[0]) if protocol.offline else batch_size
        if protocol.unit in ("image", "stream"):  # Smaller calls change nothing, and keep to the deadline.
            size = max(8, loop.unit_size(as_floats(sample[0][:1])))
        for images, indices, labels in zip(*(part.split(size) for part in sample), strict=True):
            if time.monotonic() > deadline:
                return None
            wrong += int((loop(as_floats(images), indices).argmax(1) != labels).sum())
    return 100 * wrong / sum(len(labels) for *_, labels in samples)
