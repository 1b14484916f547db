from itertools import groupby, product

import numpy as np
import pytest

from mixttt_pl.data.images import UNLABELLED, ArrayImages
from mixttt_pl.data.options import ShiftOptions
from mixttt_pl.data.shifts import shifts_of
from mixttt_pl.data.streams import ShiftData


def labelled(labels):
    return ArrayImages(np.zeros((len(labels), 8, 8, 3), np.uint8), np.array(labels), list("abcdefghij"))


FIVE, MANY = labelled([1, 0, 1, 0, 1]), labelled(np.arange(600) % 10)


def laid_out(images=FIVE, seed=0, **settings):
    options = ShiftOptions(**{"shifts": ["clean", "fog"], "batch_size": 3} | settings)
    return ShiftData(shifts_of(images, options, seed), options, seed, False, True)


def run_lengths(data):
    return [len(list(run)) for _, run in groupby(data.label_of(np.arange(len(data.index_of))))]


@pytest.mark.parametrize(
    ("stream", "batches"),
    [
        ("separate", [(0, 3), (0, 2), (1, 3), (1, 2)]),
        ("sorted", [(0, 3), (0, 2), (1, 3), (1, 2)]),
        ("continual", [(0, 3), (0, 2), (0, 3), (0, 2)]),
        ("mixed", [(0, 3), (0, 3), (0, 3), (0, 1)]),
    ],
)
def test_each_image_comes_once(stream, batches):
    data = laid_out(stream=stream)
    assert [(span.stream, span.stop - span.start) for span in data.spans] == batches
    assert sorted(zip(data.shift_of, data.index_of, strict=True)) == [(s, i) for s in range(2) for i in range(5)]
    assert (list(data.shift_of) == sorted(data.shift_of)) == (stream != "mixed")
    assert (list(data.label_of(np.arange(5))) == [0, 0, 1, 1, 1]) == (stream == "sorted")


@pytest.mark.parametrize(
    ("labels", "stream", "order"),
    [
        ([1, 0, 1, 0, 1], "continual", [0, 1, 2, 3, 10, 11, 12, 13]),
        ([1, 0, 1, 0, 1], "sorted", [1, 3, 0, 2, 11, 13, 10, 12]),
        ([1, 0, 1, 0, 1], "mixed", [12, 13, 2, 1, 10, 11, 3, 0]),
        ([0, 0, 1, 1, 1], "continual", [4, 2, 1, 3, 14, 12, 11, 13]),
        ([0, 0, 1, 1, 1], "sorted", [1, 4, 2, 3, 11, 14, 12, 13]),
        ([0, 0, 1, 1, 1], "mixed", [11, 13, 1, 2, 14, 12, 3, 4]),
    ],
)
def test_the_streams_of_format_1_keep_their_order(labels, stream, order):
    data = laid_out(labelled(labels), seed=3, stream=stream, limit=4)
    assert (data.shift_of * 10 + data.index_of).tolist() == order


@pytest.mark.parametrize("stream", ["separate", "continual", "gradual", "mixed"])
def test_every_class_order_combines_with_every_order_of_shifts(stream):
    for order, shuffle in product([None, "shuffled", "sorted", "runs", "dirichlet"], [False, True]):
        data = laid_out(MANY, stream=stream, class_order=order, shuffle=shuffle, repeat=2, limit=40, severity=2)
        expected = list(product(range(8 if stream == "gradual" else 4), range(40)))
        assert sorted(zip(data.shift_of, data.index_of, strict=True)) == expected
        assert {span.stream for span in data.spans} == ({0, 1} if stream == "separate" else {0})
        assert (np.mean(run_lengths(data)) > 2) == (order in ("sorted", "runs", "dirichlet"))


def test_a_continual_stream_sorts_each_shift_and_a_mixed_one_all_together():
    assert run_lengths(laid_out(MANY, stream="continual", class_order="sorted")) == [60] * 20
    mixed = laid_out(MANY, stream="mixed", class_order="sorted")
    assert run_lengths(mixed) == [120] * 10 and set(mixed.shift_of[:20]) == {0, 1}


def test_runs_have_their_length_and_a_lower_concentration_makes_longer_ones():
    lengths = run_lengths(laid_out(MANY, shifts="clean", class_order="runs", run_length=6))
    assert min(lengths) == 6 == np.median(lengths) and not any(length % 6 for length in lengths)
    low, high = (run_lengths(laid_out(MANY, class_order="dirichlet", concentration=c)) for c in (1e-6, 100))
    assert min(low) == 60 and np.mean(high) == pytest.approx(6, abs=1)


def test_gradual_rises_and_falls_and_repeats_are_told_apart():
    def passes(**settings):
        return [(s.name, s.severity, s.cycle, s.visit) for s in laid_out(**settings).shifts]

    assert [p[1] for p in passes(stream="gradual", shifts="fog")] == [1, 2, 3, 4, 5, 4, 3, 2, 1]
    assert passes(stream="gradual", shifts="fog", severity=[5, 3]) == [
        ("fog", 3, 1, 1),
        ("fog", 5, 1, 1),
        ("fog", 3, 1, 2),
    ]
    cycling = [("clean", 0, 1, 1), ("fog", 5, 1, 1), ("clean", 0, 2, 2), ("fog", 5, 2, 2)]
    assert passes(stream="continual", repeat=2) == cycling
    assert passes(repeat=2) == sorted(cycling)
    assert set(laid_out(stream="mixed", repeat=2).shift_of[:10]) == {0, 1}


@pytest.mark.parametrize("order", [None, "sorted"])
def test_shuffle_lets_the_seed_reorder_the_same_images(order):
    def arrival(seed, shuffle, shifts="fog"):
        return laid_out(MANY, seed, shifts=shifts, limit=50, class_order=order, shuffle=shuffle).index_of[-50:].tolist()

    assert arrival(0, False) == arrival(1, False)
    assert arrival(0, True) != arrival(1, True) and sorted(arrival(1, True)) == list(range(50))
    assert arrival(0, True) == arrival(0, True, ["snow", "fog"])


def test_stored_keeps_even_class_sorted_data_as_it_is():
    assert laid_out(labelled([0, 0, 1, 1, 2]), shifts="clean", class_order="stored").index_of.tolist() == [
        0,
        1,
        2,
        3,
        4,
    ]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"stream": "sorted", "class_order": "runs"}, "contradicts"),
        ({"class_order": "stored", "shuffle": True}, "contradicts"),
        ({"run_length": 5}, "is for --data.class_order runs"),
        ({"repeat": 0}, "data.repeat"),
        ({"class_order": "dirichlet"}, "needs a label for every image"),
    ],
)
def test_refuses_an_order_that_cannot_be(settings, cause):
    with pytest.raises(ValueError, match=cause):
        laid_out(labelled([UNLABELLED] * 3), **settings)
