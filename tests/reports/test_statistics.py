import numpy as np
import pytest

from mixttt_pl.reports.intervals import difference
from mixttt_pl.tasks.classification import Classification


def test_scores_by_hand():
    labels, before, after = np.array([[0, 1, 2, 2, -1], [1, 0, 2, 0, 0], [0, 1, 0, 0, 0]])
    tallies = {"label": labels, "source_prediction": before, "prediction": after}
    found = Classification().score(tallies | {"confidence": np.array([0.9, 0.9, 0.5, 0.5, 1])}).overall
    expected = {"source_error": 75, "error": 50, "calibration_error": 30, "fixed": 2, "broken": 1}
    assert {name: found[name] for name in expected} == pytest.approx(expected)


def test_the_interval_is_the_normal_one_and_repeats_of_a_picture_do_not_narrow_it():
    wrong, base = np.random.default_rng(0).random((2, 400)) < np.array([[0.3], [0.45]])
    once = difference(wrong, base, np.arange(400))
    half = 196 * (wrong.astype(int) - base).std() / 20
    assert (once.low, once.high) == pytest.approx((once.mean - half, once.mean + half), abs=0.6)
    repeated = difference(*(np.tile(values, 15) for values in (wrong, base, np.arange(400))))
    assert (repeated.low, repeated.high, repeated.pairs) == pytest.approx((once.low, once.high, 6000))
    assert (once.verdict, difference(base, wrong, np.arange(400)).verdict) == ("helped", "hurt")


def test_a_handful_of_pictures_gives_no_verdict():
    assert difference(np.zeros(3, bool), np.ones(3, bool), np.arange(3)).verdict == "too small to tell"
