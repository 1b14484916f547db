"""What is exported is what was measured."""

import pickle
from copy import deepcopy

import pytest
import torch
from digit_streams import adapter_for, digit_images, error, shifted, streamed, trained
from helpers import pictures, tiny
from torch.testing import assert_close

from mixttt_pl import adapt
from mixttt_pl.models.static import beyond_weights, chosen, fold


@pytest.mark.parametrize(
    ("norm", "name", "lost"),
    [
        ("batch", "tent", []),
        ("batch", "norm", []),
        ("batch", "cotta", []),
        ("batch", "auto", ["the input filter"]),
        ("group", "align", ["the input filter", "the statistics of the GroupNorm layers"]),
        ("layer", "auto", ["the input filter"]),
    ],
)
def test_an_export_and_the_adapted_model_keep_the_gain_on_unseen_images(norm, name, lost):
    images, labels = digit_images(False)
    images, adapter = (
        shifted(images, "haze"),
        adapter_for(norm, name, **{"teacher.views": 2} if name == "cotta" else {}),
    )
    streamed(adapter, images[:256])
    static, model, unseen = adapter.export(), adapter.adapted_model(), images[256:]
    assert_close(static(unseen[:1]), static(unseen)[:1], rtol=1e-4, atol=1e-4)
    assert type(model) is type(trained(norm)) and model.state_dict().keys() == trained(norm).state_dict().keys()
    assert_close(pickle.loads(pickle.dumps(model))(unseen), static(unseen))
    plain = deepcopy(trained(norm))
    assert beyond_weights(fold(plain, chosen(adapter.records()))) == lost
    assert torch.allclose(plain(unseen), static(unseen), atol=1e-4) == (not lost)
    assert error(static(unseen), labels[256:]) < error(adapter(unseen), labels[256:]) + 3


def test_a_settled_stream_and_its_export_give_the_same_logits():
    hazy, adapter = shifted(digit_images(True)[0], "haze"), adapter_for("group")
    streamed(adapter, hazy[:640])
    assert_close(adapter.export()(hazy[640:700]), adapter(hazy[640:700]), rtol=0, atol=1e-4)


def test_several_shifts_are_named_and_take_a_choice():
    (images, labels), adapter = digit_images(False), adapter_for("batch")
    parts = [shifted(images, name) for name in ("haze", "blur")]
    streamed(adapter, torch.cat([part[:192] for part in parts]))
    with pytest.raises(ValueError, match=r"several shifts.*1 \(19\d images, with corrected statistics.*; 2 \(19\d"):
        adapter.export()
    for number, part in enumerate(parts, 1):
        assert error(adapter.export(number)(part[192:]), labels[192:]) < 7
    with pytest.raises(ValueError, match="No shift is 5"):
        adapter.export(5)


def test_rottas_export_is_its_teacher():
    adapter = adapt(tiny("batch"), "rotta", **{"bank.size": 8, "teacher.rate": 0.5})
    adapter(pictures(20) / 2)
    assert_close(adapter.export()(pictures(3)), adapter(pictures(3)), rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("name", ["tent", "auto"])
def test_a_restored_stream_exports_as_it_did(name):
    hazy = shifted(digit_images(False)[0], "haze")
    first, second = adapter_for("batch", name), adapter_for("batch", name)
    streamed(first, hazy[:128])
    first.save("stream.ckpt")
    second.restore("stream.ckpt")
    assert_close(second.export()(hazy[128:]), first.export()(hazy[128:]))


def test_says_what_cannot_be_exported():
    for name, cause in (("ttt", "each image on its own"), ("lame", "neither weights"), ("tent", "no image yet")):
        with pytest.raises(ValueError, match=cause):
            adapt(tiny("batch"), name).export()
    adapter = adapt(tiny("batch"), "tent")
    adapter(pictures(8))
    adapter.load_state_dict(adapter.state_dict())
    with pytest.raises(ValueError, match="saved without the stream's statistics"):
        adapter.export()
