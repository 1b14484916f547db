"""Streams on which a careless default does harm."""

import pytest
import torch
from digit_streams import adapter_for, digit_images, error, network, shifted, shifts_of, streamed, trained

from mixttt_pl import adapt

NORMS = ["batch", "group", "layer"]


def runs_with_odd_items():
    """Clean runs of one class, in which every twentieth item is of another. Also gives the mask of those."""
    images, labels = digit_images(True)
    rows = torch.cat([(labels == label).nonzero()[:120, 0] for label in (0, 3, 7)])
    odd = torch.arange(len(rows)) % 20 == 13
    rows[odd] = (labels == 5).nonzero()[: int(odd.sum()), 0]
    return images[rows], labels[rows], odd


@pytest.mark.parametrize("norm", NORMS)
def test_odd_items_in_clean_runs_get_the_models_own_logits(norm):
    images, _, _ = runs_with_odd_items()
    assert torch.equal(streamed(adapter_for(norm), images), streamed(trained(norm), images))


def test_most_confident_odd_items_survive_the_votes_of_auto_video():
    images, labels, odd = runs_with_odd_items()
    assert error(streamed(adapter_for("batch", "auto_video"), images)[odd], labels[odd]) < 35


@pytest.mark.parametrize("name", ["none", "noise"])
def test_rare_defects_that_come_in_runs_and_alone_are_found_as_often(name):
    images, labels = digit_images(True)
    model, (test, digit) = network("batch", images, (labels == 8).long()), digit_images(False)
    good, bad = (digit != 8).nonzero()[:, 0], (digit == 8).nonzero()[:, 0]
    alone = torch.cat([torch.cat(pair) for pair in zip(good[60:].split(15), bad[20:].split(1), strict=False)])
    rows = torch.cat([good[:60], bad[:20], alone])
    stream, defects = shifted(test, name)[rows], digit[rows] == 8
    found = [int(streamed(one, stream).argmax(1)[defects].sum()) for one in (model, adapt(model, source=images))]
    assert found[1] >= found[0]


@pytest.mark.parametrize("name", ["auto", "align_single"])
def test_a_left_and_a_right_arrow_among_symmetric_signs_stay_apart(name):
    generator = torch.Generator().manual_seed(0)
    signs = torch.rand(10, 3, 4, 4, generator=generator).repeat_interleave(4, 2).repeat_interleave(4, 3)
    signs[2:], signs[1] = (signs[2:] + signs[2:].flip(3)) / 2, signs[0].flip(2)
    labels = torch.arange(900) % 10
    images = (signs[labels] + 0.1 * torch.randn(900, 3, 16, 16, generator=generator)).clamp(0, 1)
    model, arrows = network("batch", images[:600], labels[:600]), labels[600:] < 2
    for stream in (images[600:], 0.3 + 0.3 * images[600:]) if name == "auto" else (images[600:],):
        assert error(streamed(adapt(model, name, source=images[:600]), stream)[arrows], labels[600:][arrows]) == 0


def test_align_single_mirrors_where_every_class_allows():
    images, labels = digit_images(True)
    both = torch.cat([images, images.flip(3)])[labels.repeat(2) < 2]
    model = network("batch", both, labels.repeat(2)[labels.repeat(2) < 2])
    adapter = adapt(model, "align_single", source=both)
    torch.testing.assert_close(adapter(both[:4]), adapter(both[:4].flip(3)))


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("dark", [lambda x: 0.02 * x, lambda x: 0.03 * torch.rand_like(x), torch.zeros_like])
def test_dark_frames_at_the_end_do_not_reach_the_export(norm, dark):
    images, adapter = digit_images(False)[0], adapter_for(norm)
    streamed(adapter, torch.cat([images[:200], dark(images[200:232])]), 8)
    assert torch.equal(adapter.export()(images[300:]), trained(norm)(images[300:]))


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("frame", ["copy", "sensor noise", "blank"])
@pytest.mark.parametrize("size", [1, 32])
def test_frozen_frames_are_no_evidence_and_spoil_nothing(norm, frame, size):
    images, adapter = digit_images(False)[0], adapter_for(norm)
    frozen = images[7].repeat(96, 1, 1, 1) * (frame != "blank")
    frozen = (frozen + (frame == "sensor noise") * 0.004 * torch.randn_like(frozen)).clamp(0, 1)
    assert torch.equal(streamed(adapter, frozen, size), streamed(trained(norm), frozen, size))
    assert sum(shift.count for shift in shifts_of(adapter)) == (frame != "blank")
    assert torch.equal(adapter(images[100:164]), trained(norm)(images[100:164]))


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("name", ["haze", "noise", "blur"])
@pytest.mark.parametrize("burst", [1, 50])
def test_a_clean_camera_loses_nothing_to_a_shifted_one(norm, name, burst):
    images, labels = digit_images(False)
    clean = torch.arange(400) // burst % 2 == 0
    stream = torch.where(clean.view(-1, 1, 1, 1), images, shifted(images, name))
    adapted, own = streamed(adapter_for(norm), stream), trained(norm)(stream)
    assert error(adapted[clean], labels[clean]) <= error(own[clean], labels[clean])
    assert error(adapted[~clean], labels[~clean]) <= error(own[~clean], labels[~clean])


@pytest.mark.parametrize("norm", NORMS)
def test_a_new_style_does_no_harm_on_even_classes_or_over_streams_of_nearly_one(norm):
    images, labels = digit_images(True)
    bold, places = torch.nn.functional.max_pool2d(images, 3, 1, 1).lerp(images, 0.4), torch.arange(len(labels))

    def loss(rows):
        own = error(trained(norm)(bold[rows]), labels[rows])
        return error(streamed(adapter_for(norm), bold[rows]), labels[rows]) - own

    assert loss(places < 400) <= 0
    losses = [loss((labels == label) | (places % 60 == 0)) for label in (0, 1, 3, 8)]
    assert sum(losses) <= 0 and max(losses) < 3  # The zeros lose 4 images of 157: the correction moves a threshold.


@pytest.mark.parametrize("size", [1, 16])
def test_no_call_takes_more_than_ten_passes_of_its_own_images(size):
    model, rows = network("batch", *digit_images(True), epochs=1), []
    model.register_forward_hook(lambda _, inputs, output: rows.append(len(output)))
    adapter, images = adapt(model, source=digit_images(True)[0][:200]), digit_images(False)[0]
    adapter(images[:size])
    for batch in torch.cat([shifted(images[:96], "haze"), shifted(images[96:192], "blur")]).split(size):
        rows.clear()
        adapter(batch)
        assert sum(rows) <= 10 * size
