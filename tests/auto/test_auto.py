"""What auto gains, and how its parts work."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from digit_streams import adapter_for, digit_images, error, shifted, shifts_of, streamed, summary_of, trained
from helpers import pictures, pool, tiny
from sklearn.metrics import cohen_kappa_score
from torch import nn
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves

from mixttt_pl import adapt
from mixttt_pl.common import tensors
from mixttt_pl.common.spectrum import Spectrum
from mixttt_pl.methods.auto import clusters, constants, trial
from mixttt_pl.methods.auto.correction import Weight
from mixttt_pl.methods.auto.votes import ClassOrder
from mixttt_pl.tasks.classification import Classification

NORMS = ["batch", "group", "layer"]


@pytest.mark.parametrize(
    ("norm", "name"),
    [
        *(("batch", name) for name in ("norm", "tent", "align_single", "auto_offline", "auto_video")),
        *((norm, name) for norm in NORMS for name in ("align", "auto")),
    ],
)
def test_lowers_the_error_of_a_trained_network(norm, name):
    images, labels = digit_images(False)
    images, adapter = shifted(images, "contrast"), adapter_for(norm, name)
    assert (
        error(streamed(adapter, images, 400 if "offline" in name else 64), labels)
        < error(trained(norm)(images), labels) - 15
    )


@pytest.mark.parametrize("name", ["eata", "roid", "deyo"])
def test_a_rival_lowers_it_too(name):
    (images, labels), model = digit_images(False), trained("batch")
    images = shifted(images, "contrast")
    assert (
        error(streamed(adapt(model, name, source=digit_images(True)[0]), images), labels)
        < error(model(images), labels) - 15
    )


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("classes", [10, 3, 1])
@pytest.mark.parametrize("size", [3, 64])
def test_a_clean_stream_gets_the_models_own_logits_whatever_its_classes(norm, classes, size):
    images, labels = digit_images(False)
    images, adapter = images[labels < classes][:200], adapter_for(norm)
    assert torch.equal(streamed(adapter, images, size), streamed(trained(norm), images, size))
    assert (adapter.health().shift, adapter.health().correction) == ("none", "none")


def test_stored_statistics_alone_correct_a_shift_and_hold_their_trial():
    (images, labels), model = digit_images(False), trained("batch")
    hazy = shifted(images, "haze")
    assert error(streamed(adapt(model), hazy), labels) < error(model(hazy), labels) - 40
    for rows in (labels >= 0, labels == 4):
        assert error(streamed(adapt(model), images[rows]), labels[rows]) <= error(model(images[rows]), labels[rows])


@pytest.mark.parametrize("norm", [*NORMS, "none"])
def test_a_stream_continues_exactly_from_its_state(norm):
    hazy, model = (
        shifted(digit_images(False)[0][:200], "haze"),
        tiny("none", dtype=torch.float32) if norm == "none" else None,
    )
    hazy = hazy[..., ::2, ::2] if model else hazy
    first, second = (adapt(model, source=pool(60)) if model else adapter_for(norm) for _ in range(2))
    streamed(first, hazy[:75], 5)
    second.load_state_dict(first.state_dict())
    with torch.inference_mode():
        assert torch.equal(streamed(second, hazy[75:], 7), streamed(first, hazy[75:], 7))


def test_a_call_that_fails_leaves_the_stream_as_it_was(monkeypatch):
    hazy = shifted(digit_images(False)[0], "haze")
    failed, other = adapter_for("layer"), adapter_for("layer")
    failed(hazy[:64]), other(hazy[:64])
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(failed, "_finite", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt))
        failed(hazy[64:128])
    assert torch.equal(failed(hazy[128:]), other(hazy[128:]))


@pytest.mark.parametrize("shape", [(1, 9, 14), (5, 20, 8), (2, 4, 4), (3, 1, 12)])
def test_any_size_and_channel_count(shape):
    model = nn.Sequential(nn.Flatten(), nn.Linear(torch.Size(shape).numel(), 4))
    images, adapter = torch.rand(96, *shape), adapt(model, source=torch.rand(200, *shape), check=False)
    adapter(0.2 + images / 4)
    (shift,) = shifts_of(adapter)
    adapter._state.stages[0].memory["shifts"] = [replace(shift, choice="filter")]
    assert (adapter.preview(0.2 + images / 4)["filtered"] - images).abs().mean() < 0.06


def test_a_new_shift_gets_a_trial_one_that_returns_is_remembered_and_mixed_ones_are_kept_apart():
    images, labels = digit_images(False)
    parts = [shifted(images, name) for name in ("haze", "noise", "blur")]
    apart = sum(error(streamed(adapter_for("batch"), part), labels) for part in parts) / 3
    for rows in (torch.randperm(1200, generator=torch.Generator().manual_seed(0)), torch.arange(1200)):
        adapter = adapter_for("batch")
        assert error(streamed(adapter, torch.cat(parts)[rows]), labels.repeat(3)[rows]) < apart + 2
    counts = [shift.count for shift in shifts_of(adapter)]
    more, truth = (part[:64] for part in digit_images(True))
    assert error(streamed(adapter, shifted(more, "haze"), 1), truth) < 5
    assert shifts_of(adapter)[0].count > counts[0] + 60 and len(shifts_of(adapter)) == len(counts)


def test_a_change_that_no_spectrum_shows_is_noticed_in_the_layers_and_a_change_of_class_is_not():
    (images, labels), adapter = digit_images(True), adapter_for("batch")
    noisy = shifted(images, "haze")
    streamed(adapter, torch.cat([noisy[labels == label] for label in (3, 8, 9, 5, 2)]), 32)
    assert shifts_of(adapter)[0].count > 550
    adapter = adapter_for("batch")
    streamed(adapter, images[:320], 32)
    known = len(shifts_of(adapter))
    negative = 1 - images[320:512]  # It has the very same power spectrum.
    streamed(adapter, negative, 32)
    assert len(shifts_of(adapter)) == known + 1 and shifts_of(adapter)[-1].count > 150


def test_a_settled_choice_costs_one_pass_and_is_checked_again():
    hazy, adapter, rows = shifted(digit_images(True)[0], "haze"), adapter_for("batch"), []
    streamed(adapter, hazy[:576])
    stage = adapter._state.stages[0]
    stage.memory["shifts"] = [replace(shift, choice="none", next_trial=700) for shift in stage.shifts]
    adapter._model.module.register_forward_hook(lambda _, inputs, output: rows.append(len(output)))
    streamed(adapter, hazy[576:704])
    assert sum(rows) == 128
    adapter(hazy[704:768])
    assert shifts_of(adapter)[0].choice == "filter and statistics"


def due_for_a_check():
    """An adapter whose winner is checked from the next image on, and the images and labels that it has not seen."""
    (images, labels), adapter = digit_images(True), adapter_for("batch")
    streamed(adapter, (images := shifted(images, "haze"))[:576])
    (shift,) = shifts_of(adapter)
    adapter._state.stages[0].memory["shifts"] = [replace(shift, next_trial=shift.count).counted(0)]
    return adapter, images[576:], labels[576:]


@pytest.mark.parametrize("size", [1, 64])
def test_a_winner_is_checked_again_as_it_stands_in_four_passes(size):
    (adapter, hazy, _), rows = due_for_a_check(), []
    static = adapter.export()
    adapter._model.module.register_forward_hook(lambda _, inputs, output: rows.append(len(output)))
    logits = streamed(adapter, hazy[:128], size)
    (shift,) = shifts_of(adapter)
    assert sum(rows) == 4 * 64 + 64
    assert shift.choice == "filter and statistics" and not shift.on_trial
    assert_close(logits, static(hazy[:128]), rtol=0, atol=1e-3)


@pytest.mark.parametrize("size", [4, 64])
def test_a_winner_that_no_longer_leads_reopens_the_trial(size):
    (adapter, hazy, labels), resumed = due_for_a_check(), adapter_for("batch")
    (shift,) = shifts_of(adapter)
    dead = {key: (1e-6 * scale, offset) for key, (scale, offset) in shift.frozen.layers.items()}
    ruined = replace(shift.candidates[shift.choice], correction=replace(shift.frozen, layers=dead))
    adapter._state.stages[0].memory["shifts"] = [replace(shift, candidates=shift.candidates | {shift.choice: ruined})]
    assert error(adapter(hazy[:32]), labels[:32]) > 60
    resumed.load_state_dict(adapter.state_dict())
    logits = streamed(adapter, hazy[32:288], size)
    assert error(logits[64:], labels[96:288]) < 15 and not shifts_of(adapter)[0].on_trial
    assert torch.equal(streamed(resumed, hazy[32:288], size), logits)


def test_a_run_of_one_class_during_a_check_does_not_cost_a_good_winner_its_place():
    adapter, hazy, labels = due_for_a_check()
    rows = labels.argsort(stable=True)[:256]
    assert error(streamed(adapter, hazy[rows], 32), labels[rows]) < 15 and shifts_of(adapter)[0].choice != "none"


def test_a_cpu_takes_corrected_images_in_parts_and_uncorrected_ones_whole(monkeypatch):
    clean = digit_images(False)[0][:128]
    hazy, whole, parted, rows = shifted(clean, "haze"), adapter_for("batch"), adapter_for("batch"), []
    expected = streamed(whole, hazy)
    monkeypatch.setattr(constants, "STACKED_VALUES", 0)
    monkeypatch.setattr(tensors, "VALUES_FOR_A_THREAD", 5 * clean[0].numel() // torch.get_num_threads())
    parted._model.module.register_forward_hook(lambda _, inputs, output: rows.append(len(output)))
    assert_close(streamed(parted, hazy), expected, rtol=0, atol=1e-4)
    assert_close(shifts_of(parted)[0].trial.scores, shifts_of(whole)[0].trial.scores, rtol=0, atol=1e-5)
    assert 5 in rows
    with torch.no_grad():
        assert adapter_for("batch")(clean).equal(trained("batch")(clean))


@pytest.mark.parametrize(("size", "by_fft"), [((128, 224), True), ((128, 227), False), ((32, 32), False)])
def test_the_spectrum_is_the_same_by_the_fft_as_by_matrices(size, by_fft):
    images, axes = torch.rand(2, 3, *size), torch.linalg.qr(torch.randn(3, 3))[0]
    spectrum, gain, offset = Spectrum.of(axes, *size), 2 * torch.rand(3, *size), torch.rand(3) / 10
    by_matrices, before = Spectrum(axes, spectrum.rows, spectrum.columns), images.clone()
    coefficients, expected = spectrum(images), by_matrices(images)
    assert (type(spectrum) is not Spectrum) == by_fft
    assert_close(spectrum.filter(coefficients, gain, offset), by_matrices.filter(expected, gain, offset))
    assert_close(coefficients, expected, rtol=1e-5, atol=1e-4)
    assert images.equal(before)


def test_following_the_label_distribution_helps_an_uneven_stream_and_can_be_switched_off():
    images, labels = digit_images(True)
    images, labels = shifted(images[labels < 2], "blur"), labels[labels < 2]
    following, fixed = adapter_for("batch"), adapter_for("batch", **{"moments.follow": 0})
    assert error(streamed(following, images), labels) < error(streamed(fixed, images), labels) - 5


def test_the_state_does_not_grow_with_the_stream():
    adapter, sizes = adapt(tiny("layer"), source=pool(60)), []
    for seed in range(3):
        streamed(adapter, pictures(576, seed) / 4)
        sizes.append(sum(leaf.nbytes for leaf in tree_leaves(adapter.state_dict()) if isinstance(leaf, torch.Tensor)))
    assert sizes[2] <= 1.01 * sizes[0]


def test_the_mirror_image_can_be_added():
    hazy = shifted(digit_images(False)[0][:128], "haze")
    plain, averaged = adapter_for("batch"), adapter_for("batch", average=2)
    own, mean = plain(hazy), averaged(hazy)
    assert_close(mean.exp(), (own.softmax(1) + plain.export()(hazy.flip(3)).softmax(1)) / 2, rtol=0, atol=1e-4)


def test_offline_predictions_ignore_the_order_and_are_those_of_the_export():
    hazy, order = shifted(digit_images(False)[0], "haze"), torch.randperm(400)
    adapter = adapter_for("batch", "auto_offline", sample=200)
    logits = adapter(hazy)
    assert_close(adapter.export()(hazy), logits, rtol=0, atol=1e-4)
    assert_close(adapter(hazy[order]), logits[order], rtol=0, atol=1e-4)


@pytest.mark.parametrize(
    ("norm", "given", "said", "unsaid"),
    [
        ("layer", "images", "source images, it tries: the input filter", "norm layers"),
        ("layer", "summary", "self-training.", "mixed with"),
        ("batch", "images", "the norm layers' statistics", "self-training"),
        ("batch", None, "only BatchNorm's stored statistics", "filter"),
        ("group", None, "nothing of the source, it tries: nothing.", "statistics"),
    ],
)
def test_auto_uses_what_it_is_given_and_says_so(norm, given, said, unsaid):
    model, (images, labels) = trained(norm), digit_images(False)
    arguments = {"images": {"source": digit_images(True)[0]}, "summary": {"summary": summary_of(norm)}}.get(given, {})
    adapter, images = adapt(model, **arguments), shifted(images, "haze")
    assert said in adapter.plan and unsaid not in adapter.plan
    gain = error(model(images), labels) - error(streamed(adapter, images), labels)
    assert gain == 0 if (norm, given) == ("group", None) else gain > 15
    moved = any(not value.equal(model.get_parameter(name)) for name, value in adapter.adapted_weights().items())
    assert moved == ("self-training" in adapter.plan)


def extended(earlier, views):
    """`views` are candidates x 2 x N x classes probabilities."""
    task = Classification()
    rows = [trial.compared(task, *torch.from_numpy(pair).log()) for pair in views]
    return trial.extended(earlier, task, torch.stack(rows).numpy())


def test_the_score_is_cohens_kappa_and_its_error_is_the_bootstraps():
    rng = np.random.default_rng(0)
    first = rng.choice(4, (2, 400), p=[0.7, 0.1, 0.1, 0.1])
    second = np.where(rng.random((2, 400)) < [[0.5], [0.7]], first, rng.integers(4, size=(2, 400)))
    views = np.eye(4)[np.stack([first, second], 1)]
    whole, parts = (
        extended(None, views),
        extended(extended(None, views[:, :, :150]), views[:, :, 150:]),
    )
    assert parts.scores == pytest.approx(
        [cohen_kappa_score(*pair) for pair in zip(first, second, strict=True)], abs=1e-4
    )
    draws = [extended(None, views[:, :, rng.integers(400, size=400)]).leads()[0][1] for _ in range(300)]
    assert whole.leads()[1][1] == pytest.approx(np.std(draws), rel=0.15) and whole.winner() == 1


def test_a_collapse_cannot_win_the_trial():
    varied = np.eye(4)[np.stack([np.arange(200) % 4, np.arange(200) % 4 * (np.arange(200) % 3 > 0)])]
    assert extended(None, np.stack([varied, np.eye(4)[np.zeros((2, 200), int)]])).winner() == 0


@pytest.mark.parametrize(
    ("rate", "skew", "credit", "winner"), [(0.5, 0, 1, 0), (0.62, 0, 0.97, 0), (1, 0.05, 0.6, 1), (1, 0.15, 1, 0)]
)
def test_a_model_with_the_sources_classes_is_credited_with_the_agreement_that_it_kept(rate, skew, credit, winner):
    first = np.arange(400) % 4
    views = np.eye(4)[np.array([[first, np.where(np.arange(400) < kept, first, 3 - first)] for kept in (240, 220)])]
    found = extended(None, views).against(rate, 0.25 + skew * np.array([1, -1, 0, 0]))
    assert found.credit == pytest.approx(credit, abs=0.005) and found.winner() == winner
    assert found.leads()[0] == pytest.approx([0, (0.3 - 0.35 * found.credit) / 0.75], abs=1e-4)
    rng = np.random.default_rng(0)
    draws = [extended(None, views[:, :, rng.integers(400, size=400)]).scores @ [-found.credit, 1] for _ in range(200)]
    assert found.leads()[1][1] == pytest.approx(np.std(draws), rel=0.15)
    assert found.faded(100).leads()[0] == pytest.approx(found.leads()[0])


@pytest.mark.parametrize(
    ("norm", "classes", "credited"), [("batch", 10, True), ("batch", 3, False), ("layer", 10, False)]
)
def test_only_statistics_on_even_classes_get_that_allowance(norm, classes, credited):
    (images, labels), adapter = digit_images(False), adapter_for(norm, "align")
    adapter(shifted(images[labels < classes], "noise"))
    (shift,) = shifts_of(adapter)
    assert shift.trial.matches[0] / shift.trial.count < summary_of(norm).translation_agreement
    assert (shift.trial.credit < 1) == credited


def test_image_number_i_has_weight_i_however_the_calls_cut_them():
    values, mean, count = np.random.default_rng(0).random(12), None, 0
    for value in values:
        mean, count = Weight.of(count, 1).blend(mean, value), count + 1
    assert mean == pytest.approx(np.average(values, weights=np.arange(1, 13)))
    assert Weight.of(4, 8).rate == pytest.approx(sum(range(5, 13)) / sum(range(1, 13)))


def test_clusters_split_where_there_is_a_gap_and_nowhere_else():
    rng = np.random.default_rng(0)
    means = np.repeat(7 * np.eye(30)[:4], 100, 0)
    assert [len(part) for part in clusters.split(means + rng.normal(size=(400, 30)))] == pytest.approx([100] * 4, abs=2)
    flat = rng.normal(size=(400, 30)) + 12 * rng.random((400, 1)) * np.eye(30)[0]
    assert len(clusters.split(flat)) == len(clusters.split(flat[:40])) == 1
    assert clusters.Cluster.of(np.ones((32, 30))).distances(np.ones((1, 30))) == 0


def test_shifts_beyond_the_limit_are_forgotten(monkeypatch):
    monkeypatch.setattr(constants, "MOST_SHIFTS", 2)
    images, labels = digit_images(False)
    adapter = adapter_for("batch")
    for name in ("none", "haze", "blur", "contrast"):
        assert error(streamed(adapter, shifted(images[:128], name)), labels[:128]) < 12 and len(shifts_of(adapter)) <= 2


def test_votes_help_a_sorted_stream_and_leave_a_shuffled_or_collapsed_one():
    labels = torch.arange(600) // 30 % 10
    logits = 2 * F.one_hot(labels) + torch.randn(600, 10, generator=torch.Generator().manual_seed(0))

    def smooth(logits):
        order = ClassOrder()
        order.memory = {}
        return order.smooth(logits)

    assert error(smooth(logits), labels) < error(logits, labels) / 2
    shuffled = logits[torch.randperm(600, generator=torch.Generator().manual_seed(0))]
    for stream in (shuffled, shuffled + 4 * F.one_hot(torch.tensor(3), 10)):
        assert torch.equal(smooth(stream), stream)
