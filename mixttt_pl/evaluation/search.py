"""Searches for a method's settings on labelled images that are not the test set."""

import json
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from scipy.stats import qmc
from torch import Tensor

from mixttt_pl.common.tensors import as_floats
from mixttt_pl.loop.loop import Loop
from mixttt_pl.methods.method import Method
from mixttt_pl.methods.settings import changed, setting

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


def run_trials(
    method: Method,
    space: dict[str, BaseDistribution],
    make_loop: Callable[[Method], Loop],
    samples: list[Sample],
    batch_size: int,
    seconds: float,
    seed: int,
    earlier: list[Trial],
    count: int | None = None,
) -> Iterator[Trial]:
    """First the method as it stands, then Optuna's proposals. A trial that the budget cuts short is dropped.

    The `earlier` trials of an interrupted search count against the budget, and are not run again. If the `count`
    of trials is known, the first proposals cover each range evenly, since a few random ones may all fall together.
    """
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    spread, done = list(_spread(space, min(count - 1, BLIND_TRIALS) if count else 0, seed)), list(earlier)
    deadline = time.monotonic() + seconds - sum(trial.seconds for trial in earlier)
    as_given = {name: setting(method, name) for name in space}
    while settings := _proposal(space, done, spread[len(done) - 1 :], seed) if done else as_given:
        started = time.monotonic()
        error = _error(make_loop(changed(method, settings)), samples, batch_size, deadline)
        if error is None:
            return
        done.append(Trial(settings, error, time.monotonic() - started))
        yield done[-1]


def _proposal(
    space: dict[str, BaseDistribution], done: list[Trial], first: list[dict[str, float]], seed: int
) -> dict[str, Any] | None:
    """Settings not yet tried, or None once a small grid runs out. A resumed search gets those of an unbroken one."""
    # Optuna takes only single values as choices, so it chooses among their keys.
    choices = {
        name: {_key(value): value for value in kind.choices}
        for name, kind in space.items()
        if isinstance(kind, CategoricalDistribution)
    }
    keyed = space | {name: CategoricalDistribution(list(values)) for name, values in choices.items()}
    sampler = optuna.samplers.TPESampler(n_startup_trials=BLIND_TRIALS, seed=(1000 * seed + len(done)) % 2**32)
    study, errors = optuna.create_study(sampler=sampler), {_key(trial.settings): trial.error for trial in done}
    for trial in done:
        values = {name: _key(value) if name in choices else value for name, value in trial.settings.items()}
        with suppress(ValueError):  # The method as given may lie outside the space.
            study.add_trial(optuna.create_trial(params=values, distributions=keyed, value=trial.error))
    for point in first:
        study.enqueue_trial(point)
    for _ in range(ATTEMPTS):
        proposal = study.ask(keyed)
        settings = {
            name: choices[name][value] if name in choices else _rounded(value, space[name])
            for name, value in proposal.params.items()
        }
        if _key(settings) not in errors:
            return settings
        study.tell(proposal, errors[_key(settings)])
    return None


def _spread(space: dict[str, BaseDistribution], count: int, seed: int) -> Iterator[dict[str, float]]:
    """Each range is cut into `count` equal parts, and the middle of each part is taken once."""
    ranges = {name: kind for name, kind in space.items() if isinstance(kind, FloatDistribution | IntDistribution)}
    for shares in qmc.LatinHypercube(len(ranges), scramble=False, rng=seed).random(count).tolist():
        values = {}
        for (name, kind), share in zip(ranges.items(), shares, strict=True):
            value = (
                kind.low * (kind.high / kind.low) ** share if kind.log else kind.low + (kind.high - kind.low) * share
            )
            values[name] = round(value) if isinstance(kind, IntDistribution) else value
        yield values


def _is_count(method: Method, name: str) -> bool:
    """Whether the setting holds a whole number. False for an unknown one, which `changed` then refuses."""
    with suppress(KeyError):
        return isinstance(setting(method, name), int)
    return False


def _key(settings: Any) -> str:
    """Equal for equal settings, whether they are lists or tuples, and 1 or 1.0."""
    return str(json.loads(json.dumps(settings, sort_keys=True, default=str), parse_int=float))


def _rounded(value: Any, distribution: BaseDistribution) -> Any:
    return float(f"{value:.2g}") if isinstance(distribution, FloatDistribution) else value


def _error(loop: Loop, samples: list[Sample], batch_size: int, deadline: float) -> float | None:
    protocol, wrong = loop.method.parts.schedule, 0
    for sample in samples:
        loop.reset()
        size = len(sample[0]) if protocol.whole_set else batch_size
        if protocol.unit in ("image", "stream"):  # Smaller calls change nothing, and keep to the deadline.
            size = max(8, loop.unit_size(as_floats(sample[0][:1])))
        for images, indices, labels in zip(*(part.split(size) for part in sample), strict=True):
            if time.monotonic() > deadline:
                return None
            wrong += int((loop(as_floats(images), indices).argmax(1) != labels).sum())
    return 100 * wrong / sum(len(labels) for *_, labels in samples)
