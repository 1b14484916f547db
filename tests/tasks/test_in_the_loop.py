"""Segmenters and taggers through `adapt`."""

from copy import deepcopy

import pytest
import torch
from digit_streams import shifted, shifts_of
from shapes import hazy, mean_iou, scenes, segmenter, tagger, tags
from torch import nn
from torch.testing import assert_close

from mixttt_pl import adapt, summarise
from mixttt_pl.methods.auto import constants
from mixttt_pl.tasks.outputs import TASKS

SOURCE = scenes(128)[0]
IMAGES, MASKS = scenes(64, seed=1)
TAKEN = "auto align auto_video auto_offline align_single norm tent mixtent sar cotta".split()  # noqa: SIM905


class Answering(nn.Module):
    def __init__(self, form):
        super().__init__()
        self.inner, self.form = deepcopy(segmenter()), form

    def forward(self, images):
        return self.form(self.inner(images))


@pytest.mark.parametrize("method", ["auto", "auto_offline"])
def test_masks_gain_under_a_shift_and_the_export_keeps_that(method):
    adapter = adapt(segmenter(), method, source=SOURCE)
    logits = adapter(hazy(IMAGES))
    assert mean_iou(logits, MASKS) > mean_iou(adapter.unadapted(hazy(IMAGES)), MASKS) + 20
    assert_close(adapter.export()(hazy(IMAGES)), logits, atol=1e-3, rtol=1e-3)
    health = adapter.health()
    assert health.shift != "none" and health.lead > 0 and health.changed > 10 and not health.ordered


@pytest.mark.parametrize(("make", "task"), [(segmenter, None), (tagger, "multilabel")])
def test_clean_images_get_exactly_the_models_own_logits(make, task):
    assert torch.equal(adapt(make(), source=SOURCE, task=task)(IMAGES), make()(IMAGES))


@pytest.mark.parametrize(("make", "task"), [(segmenter, None), (tagger, "multilabel")])
def test_a_clear_winner_passes_its_check_unchanged(make, task):
    images = hazy(scenes(constants.FIRST_RECHECK + 512, seed=3)[0])
    adapter, on_trial = adapt(make(), source=SOURCE, task=task), []
    for batch in images.split(128):
        logits = adapter(batch)
        (shift,) = adapter._state.stages[0].shifts
        on_trial += [(shift.defending, shift.frozen)] * (shift.on_trial and shift.count > constants.SETTLED_AFTER)
    ((defending, checked),) = on_trial
    assert defending and checked is shift.frozen and shift.choice != "none"
    assert_close(logits, adapter.export()(batch), atol=1e-3, rtol=1e-3)


def test_tags_gain_under_a_shift_also_from_a_summary():
    summary = summarise(tagger(), SOURCE, task="multilabel")
    adapter = adapt(tagger(), summary=summary, task="multilabel")
    before, after = (((call(hazy(IMAGES)) > 0) == tags(MASKS)).float().mean() for call in (adapter.unadapted, adapter))
    assert after > max(0.85, before + 0.1)
    assert adapter.export()(IMAGES).shape == (64, 2)
    with pytest.raises(ValueError, match="task was multilabel"):
        adapt(tagger(), summary=summary)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("method", TAKEN)
@pytest.mark.parametrize(("make", "task"), [(segmenter, None), (tagger, "multilabel")])
def test_each_method_that_is_taken_adapts_and_continues(make, task, method, tmp_path):
    first, second = (adapt(make(), method, source=SOURCE[:32], task=task, check=False) for _ in range(2))
    logits = first(hazy(IMAGES[:24]))
    assert logits.shape == make()(IMAGES[:24]).shape and not torch.equal(logits, first.unadapted(hazy(IMAGES[:24])))
    first.save(tmp_path / "stream.ckpt")
    second.restore(tmp_path / "stream.ckpt")
    assert torch.equal(second(hazy(IMAGES[24:32])), first(hazy(IMAGES[24:32])))
    assert first.trace.fallbacks == first.trace.skipped_updates == 0


@pytest.mark.parametrize("method", ["memo", "eata", "deyo", "roid", "rotta", "lame", "spectral"])
def test_the_others_are_refused_with_the_cause(method):
    with pytest.raises(ValueError, match="one row of class logits an image, and this model's task is segmentation"):
        adapt(segmenter(), method, source=SOURCE[:8], check=False)(IMAGES[:8])


@pytest.mark.parametrize("task", ["segmentation", "multilabel"])
def test_tent_lowers_the_entropy_of_each_pixel_or_label(task):
    model = deepcopy(segmenter() if task == "segmentation" else tagger())
    adapter = adapt(model, "tent", task=task, lr=0.01)
    norms = [layer.train() for layer in model.modules() if isinstance(layer, nn.BatchNorm2d)]
    optimizer = torch.optim.Adam([weight for layer in norms for weight in layer.parameters()], 0.01)
    for batch in IMAGES[:48].split(16):
        logits = model(batch)
        assert_close(adapter(batch), logits.detach(), atol=1e-3, rtol=1e-3)
        kind = torch.distributions.Bernoulli if task == "multilabel" else torch.distributions.Categorical
        optimizer.zero_grad()
        kind(logits=logits.movedim(1, -1)).entropy().mean().backward()
        optimizer.step()


@pytest.mark.parametrize(
    "form",
    [
        lambda logits: {"out": logits, "aux": -logits},
        lambda logits: (logits, logits.argmax(1)),
        lambda logits: logits.softmax(1),
    ],
)
def test_the_form_of_the_output_changes_nothing(form):
    plain, other = (adapt(model, source=SOURCE)(hazy(IMAGES)) for model in (segmenter(), Answering(form)))
    assert_close(other.softmax(1), plain.softmax(1), atol=1e-3, rtol=0)


@pytest.mark.parametrize("squash", [lambda logits: logits, torch.sigmoid])
def test_one_channel_stands_for_two_classes_and_keeps_its_shape(squash):
    two = adapt(Answering(lambda logits: logits[:, :2] / 4), "tent")
    one = adapt(Answering(lambda logits: squash(logits[:, :2].diff(dim=1) / 4)), "tent")
    for batch in IMAGES[:32].split(16):
        assert_close(one(batch), two(batch).diff(dim=1), atol=1e-3, rtol=1e-3)
    assert one.export()(IMAGES).shape == (64, 1, 12, 16)


def test_a_call_too_small_for_the_sources_spectrum_is_refused():
    with pytest.raises(ValueError, match="below 20 pixels"):
        adapt(segmenter(), source=SOURCE)(IMAGES[..., :12, :12])


def test_a_segmenter_takes_calls_of_other_sizes():
    adapter = adapt(segmenter(), source=SOURCE)
    for seed, size in enumerate([(24, 32), (40, 36), (32, 48)]):
        images, masks = scenes(48, seed + 2, *size)
        assert mean_iou(adapter(hazy(images)), masks) > mean_iou(adapter.unadapted(hazy(images)), masks) + 15


def test_the_mirror_average_turns_the_mask_back():
    expected = (segmenter()(IMAGES).softmax(1) + segmenter()(IMAGES.flip(3)).flip(3).softmax(1)) / 2
    assert_close(adapt(segmenter(), "source", average=2)(IMAGES).exp(), expected)
    with pytest.raises(ValueError, match="use average 2"):
        adapt(segmenter(), "source", average=4)(IMAGES)


def test_a_task_must_suit_the_logits():
    with pytest.raises(ValueError, match=r"H x W logits for segmentation, and returned \(1, 2\)"):
        adapt(tagger(), "source", task="segmentation")(IMAGES)
    with pytest.raises(ValueError, match="task must be one of"):
        adapt(tagger(), task="detection")


def test_large_masks_are_compared_at_places_that_a_mirror_keeps():
    task, logits = TASKS["segmentation"], torch.rand(1, 2, 70, 333)
    assert task.thinned(logits).shape == (1, 2, 64, 64)
    assert torch.equal(task.thinned(logits.flip(3)), task.thinned(logits).flip(3))
    source, (images, masks) = scenes(16, 0, 132, 160)[0], scenes(16, 1, 132, 160)
    adapter = adapt(segmenter(), source=source, check=False)
    logits = adapter(hazy(images))
    assert logits.shape == (16, 3, 66, 80)
    assert mean_iou(logits, masks) > mean_iou(adapter.unadapted(hazy(images)), masks) + 15
    assert adapter.health(hazy(images), logits.argmax(1)).changed == adapter.health().changed > 0


def test_health_catches_a_collapse_of_masks_but_takes_no_side_without_a_correction(monkeypatch):
    adapter, discs = adapt(segmenter(), "norm", source=SOURCE), torch.ones(64, 12, 16).long()
    pale = 0.3 + 0.6 * IMAGES  # In full haze the unadapted model collapses too, and is no better.
    found = [adapter.health(images, discs) for images in (IMAGES, pale)]
    assert [(health.shift == "none", health.verdict) for health in found] == [(True, "harms"), (False, "harms")]
    monkeypatch.setattr(constants, "SMALLEST_LEAD", 1.0)
    assert adapter.health(hazy(IMAGES), adapter(hazy(IMAGES)).argmax(1)).verdict == "cannot tell"


def test_a_segmenters_filter_undoes_noise_and_leaves_a_slight_tint_alone():
    adapter = adapt(segmenter(), source=SOURCE)
    adapter(shifted(IMAGES + 0.04, "noise"))
    shift = max(shifts_of(adapter), key=lambda one: one.count)
    found = shift.candidates["filter"].correction.filter
    assert found.offset.tolist() == [0, 0, 0] and found.gain[0, 0, 0] == 1 and found.gain[:, -1, -1].max() < 0.2
