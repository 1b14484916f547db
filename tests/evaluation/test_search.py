"""A search's trials: their order, and how each is run."""

import json
import math
from dataclasses import asdict

import pytest
from helpers import mixttt

from mixttt_pl import Loop
from mixttt_pl.evaluation import tune
from mixttt_pl.methods.method import Method
from mixttt_pl.methods.tent import Entropy

METHOD = Method(objective=Entropy(), lr=1.0)


def trials(given, count, earlier=()):
    space, done = tune.search_space(METHOD, given, 10), list(earlier)
    while settings := tune.next_settings(METHOD, space, done, 9, 0):
        done.append(tune.Trial(settings, abs(math.log10(settings["lr"]) + 3), 0))
    return done[len(earlier) :][:count]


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


@pytest.mark.parametrize(("name", "sizes"), [("auto_offline", [4]), ("tent_offline", [4]), ("tent", [3, 1])])
def test_an_offline_method_is_tried_on_a_whole_shift(own, train, monkeypatch, name, sizes):
    seen, call = [], Loop.__call__
    monkeypatch.setattr(Loop, "__call__", lambda *args: seen.append(len(args[1])) or call(*args))
    mixttt(
        "tune", *own(name)[:4], "--data.source", train, "--data.shifts=saturate", "--data.batch_size=3", "--trials=1"
    )
    assert seen == sizes
