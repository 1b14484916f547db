"""Bad inputs, bad settings, and adaptation that goes wrong."""

import warnings

import pytest
import torch
from helpers import pictures, pool, tiny
from torch import nn
from torch.testing import assert_close
from torch.utils.data import Dataset

from mixttt_pl import Entropy, Loop, Method, Network, Rotation, adapt


def spoiled(value):
    images = pictures(3)
    images[1, 0, 0, 0] = value
    return images


@pytest.mark.parametrize(
    ("images", "cause"),
    [
        (spoiled(torch.nan), r"NaN or infinite pixels, in rows \[1\]"),
        (spoiled(torch.inf), "NaN or infinite"),
        (pictures(3) * 255, "divide 0-255"),
        (pictures(3) * 4 - 2, "normalisation belongs inside"),
        (pictures(3).permute(0, 2, 3, 1), "channels-last"),
        (pool(), "must be floats"),
        (pictures(1)[0], "N x C x H x W"),
        (pictures(0), "at least one image"),
    ],
)
def test_a_refused_batch_leaves_the_stream_as_it_was(images, cause):
    adapter, unbroken = adapt(tiny("batch"), "tent"), adapt(tiny("batch"), "tent")
    adapter(pictures(3)), unbroken(pictures(3))
    with pytest.raises(ValueError, match=cause):
        adapter(images)
    assert torch.equal(adapter(pictures(3)), unbroken(pictures(3)))


@pytest.mark.parametrize(
    ("name", "settings", "error", "cause"),
    [
        ("ttt", {"setps": 3}, TypeError, "Unknown setting setps"),
        ("ttt", {"steps": 1.5}, TypeError, "whole number"),
        ("ttt", {"lr": -1}, ValueError, "lr must be at least 0"),
        ("tent", {"lr": None}, TypeError, "lr must be a number"),
        ("ttt", {"reset": "always"}, ValueError, "sample, batch, never"),
        ("tttt", {}, ValueError, "neither a file nor a preset"),
        ("mixttt", {}, ValueError, "needs source images"),
        ("mixttt", {"source": pool(), "test_weight": (0.5, 1.5)}, ValueError, "from 0 to 1"),
        ("mixttt", {"source": pool(), "test_weight": (1, 0.5)}, ValueError, "lower end first"),
        ("mixttt", {"source": pictures(4) * 255}, ValueError, "source images must lie in"),
        ("mixttt", {"source": pool(size=16), "check": False}, ValueError, "give them one shape"),
        ("mixttt", {"source": pool(size=16)}, ValueError, "cannot take the .* source images"),
        ("tttpp", {"source": pool(), "epochs": 0}, ValueError, "is offline"),
        ("ttt", {"guard": True}, ValueError, "need reset: never"),
        ("ttt", {"copies": 10**9}, ValueError, "Lower chunk or the objective's copies"),
    ],
)
def test_refuses_bad_settings(name, settings, error, cause):
    with pytest.raises(error, match=cause):
        adapt(tiny(), name, **settings)(pictures(2))


def test_refuses_a_huge_pool_after_reading_one_image():
    class Huge(Dataset):
        reads = 0

        def __len__(self):
            return 10**6

        def __getitem__(self, index):
            self.reads += 1
            return torch.zeros(3, 224, 224, dtype=torch.uint8)

    source = Huge()
    with pytest.raises(ValueError, match="Lower pool_size"):
        adapt(tiny(), "mixttt", source=source, pool_size=10**6, check=False)
    assert source.reads == 1


def test_refuses_a_model_that_cannot_do_the_method():
    with pytest.raises(ValueError, match="needs a rotation head"):
        adapt(Network(tiny().encoder, tiny().classifier), "ttt")
    with pytest.raises(ValueError, match="no BatchNorm, GroupNorm or LayerNorm"):
        adapt(tiny("none"), "tent")
    with pytest.raises(ValueError, match="N x classes logits"):
        adapt(nn.Sequential(nn.Conv2d(3, 3, 1), nn.Flatten(2)), "source")(pictures(1))


@pytest.mark.parametrize("name", ["norm", "tent", "sar", "memo", "tent_offline"])
def test_a_batch_of_one_passes_through_batchnorm_on_vectors(name):
    model = nn.Sequential(nn.Flatten(), nn.Linear(192, 6), nn.BatchNorm1d(6), nn.Linear(6, 6), nn.Linear(6, 3)).eval()
    adapter = adapt(model, name)
    assert adapter(pictures(1)).isfinite().all()
    assert adapter.trace.fallbacks == adapter.trace.skipped_updates == 0


class Fragile(Rotation):
    """Its views of a white image are NaN."""

    def views(self, images, mix, rng):
        rows, turns = super().views(images, mix, rng)
        white = (images == 1).flatten(1).all(1).repeat_interleave(self.copies)
        return torch.where(white.view(-1, 1, 1, 1), torch.nan, rows), turns


@pytest.mark.parametrize("chunk", [1, 3])
def test_a_nan_stays_in_its_episode(chunk):
    model, images = tiny(), pictures(3)
    expected = adapt(model, "ttt", steps=2)(images)
    images[1] = 1
    expected[1] = model(images)[1].detach()
    adapter = adapt(model, "ttt", steps=2, objective=Fragile(), chunk=chunk)
    assert_close(adapter(images), expected)
    assert adapter.trace.skipped_updates == 2


def test_a_stream_undoes_an_update_that_is_not_finite():
    adapter, unbroken = (adapt(tiny("batch"), "ttt_online", objective=Fragile(), optimizer="adam") for _ in range(2))
    adapter(pictures(2)), unbroken(pictures(2))
    adapter(torch.ones(1, 3, 8, 8))
    assert adapter.trace.skipped_updates == 1
    assert torch.equal(adapter(pictures(2), [7, 8]), unbroken(pictures(2), [7, 8]))


def test_the_source_model_answers_when_the_weights_overflow():
    model = tiny("none", dtype=torch.float32)
    adapter = adapt(model, "tent", weights="all", optimizer="sgd", lr=1e30, predict="after")
    assert_close(adapter(pictures(2)), model(pictures(2).float()).detach())
    assert (adapter.trace.fallbacks, adapter.trace.resets) == (2, 1)


def test_a_model_that_cannot_be_batched_runs_singly_and_says_so_once():
    class Branching(nn.Module):
        def forward(self, x):
            return x if x.sum() > 0 else -x

    model = tiny()
    model.encoder.insert(0, Branching())
    adapter = adapt(model, "ttt", steps=1, chunk=2)
    with warnings.catch_warnings(record=True, action="always") as caught:
        logits = torch.cat([adapter(batch) for batch in pictures(4).split(2)])
    assert ["cannot run under vmap" in str(warning.message) for warning in caught] == [True]
    assert torch.equal(logits, adapt(model, "ttt", steps=1)(pictures(4)))


class Collapsing(Entropy):
    def loss(self, model, *views):
        return -model(views[0]).log_softmax(1)[:, 0].mean()


@pytest.mark.parametrize("source", [None, pool(64)])
@pytest.mark.parametrize(("objective", "lr", "resets"), [(Collapsing(), 0.1, 1), (Entropy(), 1e-4, 0)])
def test_the_guard_resets_a_collapsed_stream_and_no_other(source, objective, lr, resets):
    model = tiny("batch")
    method = Method(objective=objective, lr=lr, reset="never", statistics="batch", guard=True)
    loop, found = Loop(model, method, source=source), 0
    for batch in pictures(200).split(10):
        loop(batch)
        found += loop.trace.resets
    assert found == resets
    assert torch.equal(loop.adapted_weights()["classifier.bias"], model.classifier.bias) == bool(resets)
