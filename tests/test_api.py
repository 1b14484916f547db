"""The exported names, on other people's models."""

from types import SimpleNamespace

import pytest
import torch
from helpers import pictures, pool, tiny
from timm.models.vision_transformer import VisionTransformer
from torch import nn
from torch.nn.utils import prune
from torch.testing import assert_close

import mixttt_pl
from mixttt_pl import adapt, add_head, load
from mixttt_pl.methods.settings import parse_method, read_method
from mixttt_pl.storage.presets import presets


class Wrapped(nn.Module):
    """Answers as Hugging Face's classifiers do."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.vit = VisionTransformer(8, 4, num_classes=3, embed_dim=8, depth=3, num_heads=2)

    def forward(self, pixel_values):
        return SimpleNamespace(logits=self.vit(pixel_values))


def test_every_exported_name_exists():
    assert [getattr(mixttt_pl, name).__name__ for name in mixttt_pl.__all__] == mixttt_pl.__all__


@pytest.mark.parametrize("name", presets("methods"))
def test_a_description_reads_back_and_mixing_is_the_only_difference(name):
    method = read_method(name)
    assert parse_method(method.describe(), name) == method
    assert (method.mixup is not None) == name.startswith("mix")
    assert method.describe() | {"mixup": None} == read_method(name.removeprefix("mix")).describe()


def test_the_papers_settings():
    ranges = {name: read_method(name).mixup.test_weight for name in ("mixttt", "mixtent", "mixtttpp")}
    assert ranges == {"mixttt": (0.7, 1), "mixtent": (0.95, 1), "mixtttpp": (0.9, 1)}
    ttt = read_method("ttt")
    assert (ttt.steps, ttt.lr, ttt.objective.copies, ttt.momentum, ttt.reset) == (10, 1e-3, 32, 0, "sample")


@pytest.mark.parametrize("name", ["tent", "sar", "memo", "spectral", "spectral_online"])
def test_adapts_a_transformer(name):
    model, images = Wrapped().eval(), pictures(20, dtype=torch.float32)
    adapter = adapt(model, name, source=pool(), lr=1.0, **({"margin": 1} if name == "sar" else {}))
    adapter(images / 2)
    assert (adapter(images / 2) - model(images / 2).logits).abs().max() > 1e-6
    assert adapter.trace.fallbacks == 0


@pytest.mark.parametrize(("head", "method"), [("rotation", "mixttt"), ("projection", "mixtttpp")])
def test_add_head_keeps_the_predictions_and_serves_the_method(head, method):
    model, images = Wrapped().eval(), pictures(4, dtype=torch.float32)
    network = add_head(model, head, pool(), steps=2)
    assert_close(network(images), model(images).logits)
    assert not torch.allclose(adapt(network, method, source=pool())(images), network(images))


def test_add_head_learns_the_task():
    source = pictures(32, dtype=torch.float32) / 2
    source[:, :, :4] += 0.5
    model = nn.Sequential(nn.Flatten(), nn.Linear(192, 32), nn.Linear(32, 3))
    network = add_head(model, "rotation", source)
    for turns in range(4):
        assert (network.heads["rotation"](network.encoder(source.rot90(turns, (2, 3)))).argmax(1) == turns).all()


@pytest.mark.filterwarnings("ignore:.*weight_norm")
@pytest.mark.parametrize(
    "change",
    [
        lambda model: nn.utils.weight_norm(model.encoder[0]),
        lambda model: prune.l1_unstructured(model.encoder[0], "weight", 0.3),
        lambda model: model.encoder.append(torch.jit.trace(nn.Tanh(), pictures(1))),
        lambda model: None,  # Its own heads are the last Linear layers, and no prediction runs them.
    ],
)
def test_add_head_takes_what_adapt_takes(change):
    model, images = tiny(), pictures(4)
    change(model)
    network = add_head(model, "rotation", pool(), steps=2, check=False)
    assert_close(network(images), model(images))
    assert not torch.allclose(adapt(network, "ttt", lr=0.1)(images), model(images))


def test_add_head_refuses_torchscript():
    with pytest.raises(ValueError, match="Pass the eager model"):
        add_head(torch.jit.trace(tiny(), pictures(2)), "rotation", pool(), check=False)


def test_add_head_refuses_a_model_that_goes_on_after_its_last_linear():
    with pytest.raises(ValueError, match="cannot be cut"):
        add_head(nn.Sequential(nn.Flatten(), nn.Linear(192, 3), nn.Softmax(1)), "rotation", pool())


@pytest.mark.parametrize("name", ["tent", "mixttt_online", "spectral_online", "sar"])
def test_a_saved_stream_continues(name, tmp_path):
    adapter, resumed = (adapt(tiny("batch"), name, source=pool()) for _ in range(2))
    adapter(pictures(21))
    adapter.save(tmp_path / "stream.ckpt", pictures=name == "spectral_online")
    resumed.restore(tmp_path / "stream.ckpt")
    for batch in pictures(30, seed=4).split(10):
        assert torch.equal(resumed(batch), adapter(batch))
    with pytest.raises(ValueError, match="another source model or method"):
        adapt(tiny("batch", seed=1), name, source=pool()).restore(tmp_path / "stream.ckpt")
    with pytest.raises(ValueError, match="a model of your own"):
        load(tmp_path / "stream.ckpt")


def test_a_saved_model_loads_with_its_adapted_weights(rotation, tmp_path):
    adapter, images = adapt(load(rotation), "ttt_online", lr=0.05), pictures(2, dtype=torch.float32)
    logits = adapter(images)
    adapter.save(tmp_path / "adapted.ckpt")
    assert_close(load(tmp_path / "adapted.ckpt")(images[1:]), logits[1:])
    assert not torch.allclose(load(rotation)(images[1:]), logits[1:])


@pytest.mark.parametrize(("name", "tuned"), [("cifar10_contrastive", 5e-4), ("cifar100_contrastive", 3e-6)])
def test_a_shipped_checkpoint_carries_its_rate_and_the_published_one_has_a_name(name, tuned):
    def rate(model, **settings):
        return adapt(model, "mixtttpp", source=pool(size=32), check=False, **settings).method.lr

    model = load(name)
    assert [rate(model), rate(model, lr="published"), rate(model, lr=0.3), rate(tiny())] == [tuned, 0.01, 0.3, 0.01]
