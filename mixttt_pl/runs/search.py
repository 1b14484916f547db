"""Searches for a method's settings on labelled images that are not the test set."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution
from torch import Tensor

from mixttt_pl.adaptation.loop import Loop
from mixttt_pl.adaptation.method import Method
from mixttt_pl.methods import changed, setting

Sample = tuple[Tensor, Tensor, Tensor]
"""One shift's uint8 images, their indices and their labels."""


@dataclass(frozen=True)
class Trial:
    settings: dict[str, Any]
    error: float
    seconds: float


def search_space(method: Method, given: dict[str, Any] | None) -> dict[str, BaseDistribution]:
    """A list gives a setting's choices; {low, high} a range, on a log scale unless it starts at 0.

    By default the learning rate varies by a factor of 10 either way.
    """
    if method.objective is None and not given:
        raise ValueError("This method takes no steps, so it has no rate to tune. Name its settings with --search.")
    space: dict[str, BaseDistribution] = {}
    for name, values in (given or {"lr": {"low": method.lr / 10, "high": method.lr * 10}}).items():
        if isinstance(values, list) and values:
            space[name], extremes = CategoricalDistribution(values), values
        elif isinstance(values, dict) and set(values) == {"low", "high"}:
            extremes = [float(values["low"]), float(values["high"])]
            space[name] = FloatDistribution(extremes[0], extremes[1], log=extremes[0] > 0)
        else:
            raise ValueError(f"In --search, {name} needs a list of choices or {{low: A, high: B}}, not {values!r}.")
        for value in extremes:
            try:
                changed(method, {name: value})
            except TypeError as error:
                raise ValueError(f"In --search: {error}") from error
    return space


def trials(
    method: Method,
    space: dict[str, BaseDistribution],
    make_loop: Callable[[Method], Loop],
    samples: list[Sample],
    batch_size: int,
    seconds: float,
    seed: int,
    earlier: list[Trial],
) -> Iterator[Trial]:
    """First the method as it stands, then Optuna's proposals. A trial that the budget cuts short is dropped.

    The `earlier` trials of an interrupted search count against the budget, and are not run again.
    """
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(n_startup_trials=5, seed=seed))
    deadline = time.monotonic() + seconds - sum(trial.seconds for trial in earlier)
    errors = {tuple(trial.settings[name] for name in space): trial.error for trial in earlier}
    settings, proposal = {name: setting(method, name) for name in space}, None
    repeats = 0
    while repeats < 200 + len(earlier):  # A small grid runs out before the time does.
        key = tuple(settings[name] for name in space)
        repeats = repeats + 1 if key in errors else 0
        if key not in errors:
            started = time.monotonic()
            error = _error(make_loop(changed(method, settings)), samples, batch_size, deadline)
            if error is None:
                return
            errors[key] = error
            yield Trial(settings, error, time.monotonic() - started)
        if proposal is not None:
            study.tell(proposal, errors[key])
        proposal = study.ask(space)
        settings = {name: _rounded(value, space[name]) for name, value in proposal.params.items()}


def _rounded(value: Any, distribution: BaseDistribution) -> Any:
    return float(f"{value:.2g}") if isinstance(distribution, FloatDistribution) else value


def _error(loop: Loop, samples: list[Sample], batch_size: int, deadline: float) -> float | None:
    method, wrong = loop.method, 0
    for sample in samples:
        loop.reset()
        size = len(sample[0]) if method.epochs else batch_size
        if method.reset == "sample" or method.every:  # Smaller calls change nothing, and keep to the deadline.
            size = max(8, loop.chunk_size(sample[0][:1] / 255))
        for images, indices, labels in zip(*(part.split(size) for part in sample), strict=True):
            if time.monotonic() > deadline:
                return None
            wrong += int((loop(images / 255, indices).argmax(1) != labels).sum())
    return 100 * wrong / sum(len(labels) for *_, labels in samples)
