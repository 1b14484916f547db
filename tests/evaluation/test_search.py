"""The order of a search's trials."""

import json
import math
from dataclasses import asdict
from itertools import islice

import pytest

from mixttt_pl.evaluation import tune
from mixttt_pl.methods.method import Method
from mixttt_pl.methods.tent import Entropy

METHOD = Method(objective=Entropy(), lr=1.0)


@pytest.fixture(autouse=True)
def error_from_the_rate(monkeypatch):
    monkeypatch.setattr(tune, "_error", lambda method, *_: abs(math.log10(method.lr) + 3))


def trials(given, count, earlier=()):
    space = tune.search_space(METHOD, given, 10)
    found = tune.run_trials(METHOD, space, lambda method: method, [], 8, math.inf, 0, list(earlier), 9)
    return list(islice(found, count))


def test_a_resumed_search_goes_on_as_an_unbroken_one():
    given = {"lr": {"low": 1e-5, "high": 1e-1}, "steps": [1, 2]}
    whole = trials(given, 9)
    assert len({str(trial.settings) for trial in whole}) == 9
    for stop in (1, 3, 7):
        stored = [tune.Trial(**json.loads(json.dumps(asdict(trial)))) for trial in whole[:stop]]
        assert [t.settings for t in trials(given, 9 - stop, stored)] == [t.settings for t in whole[stop:]]


def test_a_grid_is_tried_once_and_ends(monkeypatch):
    monkeypatch.setattr(tune, "ATTEMPTS", 30)
    assert sorted(trial.settings["lr"] for trial in trials({"lr": [0.1, 0.01, 1]}, 9)) == [0.01, 0.1, 1]
