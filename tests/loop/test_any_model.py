"""Ordinary models that are awkward to copy or to run, against a plain PyTorch loop."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from types import SimpleNamespace

import pytest
import timm
import torch
import torchvision
from helpers import pictures, pool, tiny
from timm.layers import RmsNorm
from torch import nn
from torch.nn.utils import parametrizations, prune
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint
from torchvision.ops import FrozenBatchNorm2d
from torchvision.transforms import Normalize

from mixttt_pl import adapt, summarise
from mixttt_pl.models.norms import batch_moments

pytestmark = pytest.mark.filterwarnings("ignore")
CLOSE = {"rtol": 1e-7, "atol": 1e-7}
BATCHES = pictures(24).split(8)


class Net(nn.Module):
    def __init__(self, norm=nn.BatchNorm2d, classes=3):
        super().__init__()
        torch.manual_seed(0)
        self.first, self.a = nn.Conv2d(3, 4, 3, 2, 1), norm(4)
        self.second, self.b = nn.Conv2d(4, 4, 3, 1, 1), norm(4)
        self.last = nn.Linear(64, classes)

    def block(self, x):
        return self.b(self.second(x.tanh()))

    def features(self, x):
        return self.block(self.a(self.first(x))).flatten(1)

    def forward(self, x):
        return self.last(self.features(x))


def variant(**methods):
    return type("Variant", (Net,), methods)()


def changed(change):
    model = Net().double()
    change(model)
    return model


def checkpointed(reentrant):
    return variant(block=lambda self, x: checkpoint(Net.block, self, x, use_reentrant=reentrant))


def keeping(self, x):
    self.kept = {"features": [self.features(x)]}
    return self.last(self.kept["features"][0])


def used(model):
    model.double()(pictures(2))
    return model


def compiled_forward(model):
    model.forward = torch.compile(model.forward, backend="eager")


# Each with the plain model that it must behave as.
MODELS = {
    "one layer under two names": lambda: changed(lambda model: setattr(model, "b", model.a)),
    "tied weights": lambda: changed(lambda model: setattr(model.b, "weight", model.a.weight)),
    "checkpointing": lambda: checkpointed(False),
    "reentrant checkpointing": lambda: checkpointed(True),
    "weight_norm": lambda: changed(lambda model: nn.utils.weight_norm(model.second)),
    "parametrised weight_norm": lambda: changed(lambda model: parametrizations.weight_norm(model.second)),
    "spectral_norm": lambda: used(changed(lambda model: nn.utils.spectral_norm(model.second))),
    "parametrised spectral_norm": lambda: changed(lambda model: parametrizations.spectral_norm(model.second)),
    "pruning": lambda: changed(lambda model: prune.l1_unstructured(model.second, "weight", 0.5)),
    "a tensor kept on self": lambda: used(variant(forward=keeping)),
}
OUTPUTS = {
    "tuple": lambda self, x: (self.last(f := self.features(x)), f),
    "features first": lambda self, x: [f := self.features(x), self.last(f)],
    "dict": lambda self, x: {"features": (f := self.features(x)), "scores": self.last(f)},
    "dict with logits": lambda self, x: {"other": x.flatten(1), "logits": Net.forward(self, x)},
    "1 x 1 map": lambda self, x: Net.forward(self, x)[..., None, None],
}


def plain_tent(model, weights="norm", read=lambda output: output, batches=BATCHES):
    norms = [layer for layer in model.eval().modules() if isinstance(layer, nn.BatchNorm2d | nn.GroupNorm | RmsNorm)]
    for layer in norms:
        layer.train()
    chosen = model.parameters() if weights == "all" else nn.ModuleList(norms).parameters()
    optimizer, found = torch.optim.SGD(chosen, 0.5), []
    for batch in batches:
        found.append(read(model(batch.clone())))
        optimizer.zero_grad()
        torch.distributions.Categorical(logits=found[-1]).entropy().mean().backward()
        optimizer.step()
    return torch.cat(found).detach()


def tent(model, batches=BATCHES, **settings):
    adapter = adapt(model, "tent", optimizer="sgd", lr=0.5, **settings)
    return torch.cat([adapter(batch) for batch in batches]), adapter


@pytest.mark.parametrize("weights", ["norm", "all"])
@pytest.mark.parametrize("name", MODELS)
def test_equals_a_plain_loop_and_keeps_the_source_apart(name, weights):
    model = MODELS[name]().double().eval()
    source = model(BATCHES[0]).detach()
    logits, adapter = tent(model, weights=weights)
    assert_close(logits, plain_tent(MODELS[name]().double(), weights), **CLOSE)
    assert_close(adapter.unadapted(BATCHES[0]), source, **CLOSE)
    assert_close(model(BATCHES[0]), source, **CLOSE)
    assert not torch.allclose(adapter.adapted_model()(BATCHES[0]), source)


@pytest.mark.parametrize("name", MODELS)
def test_episodes_side_by_side_equal_single_ones(name):
    def run(chunk):
        return adapt(MODELS[name]().double(), "spectral", source=pool(), lr=0.5, depth=1, chunk=chunk)(pictures(2))

    assert_close(run(2), run(1), **CLOSE)


@pytest.mark.parametrize("name", OUTPUTS)
def test_finds_the_logits_in_the_output(name):
    logits, adapter = tent(variant(forward=OUTPUTS[name]).double())
    assert_close(logits, plain_tent(Net().double()), **CLOSE)
    assert adapter.export()(BATCHES[0]).shape == (8, 3)


def test_asks_which_of_two_entries_are_the_logits():
    model = variant(forward=lambda self, x: {"shape": Net.forward(self, x), "colour": Net.forward(self, x)})
    with pytest.raises(ValueError, match=r"\['shape', 'colour'\].*name them `logits`"):
        tent(model.double())


@pytest.mark.parametrize("squeezed", [False, True])
def test_a_single_logit_is_two_classes(squeezed):
    model, batches = Net(lambda width: nn.GroupNorm(2, width), classes=1).double(), pictures(9).split(8)
    expected = plain_tent(deepcopy(model), read=lambda z: torch.cat([0 * z, z], 1), batches=batches)
    model.register_forward_hook(lambda _, __, z: z.squeeze() if squeezed else z)
    logits, adapter = tent(model, batches)
    assert_close(logits, expected, **CLOSE)
    assert adapter.trace.steps[0, 2] > 0


@pytest.mark.parametrize("name", ["tent", "sar", "memo", "spectral", "auto", "roid"])
def test_a_model_may_change_its_input_in_place(name):
    def run(inplace):
        images = pictures(40)
        model = nn.Sequential(Normalize([0.5] * 3, [0.2] * 3, inplace), Net()).double()
        logits = adapt(model, name, source=pool())(images[: 2 if name in ("memo", "spectral") else 40])
        assert torch.equal(images, pictures(40))
        return logits

    assert_close(run(True), run(False), **CLOSE)


def test_another_librarys_norm_adapts():
    def model():
        torch.manual_seed(0)
        return nn.Sequential(nn.Flatten(), nn.Linear(192, 6), RmsNorm(6), nn.Linear(6, 3)).double()

    assert_close(tent(model())[0], plain_tent(model()), **CLOSE)


@pytest.mark.parametrize("statistics", ["batch", "running", "prior"])
def test_frozen_batchnorm_is_batchnorm(statistics):
    frozen, plain = (tent(Net(norm).double(), statistics=statistics)[0] for norm in (FrozenBatchNorm2d, nn.BatchNorm2d))
    assert_close(frozen, plain, **CLOSE)


def test_a_state_without_names_keeps_to_torchs_own_norms():
    def model():
        torch.manual_seed(0)
        return nn.Sequential(nn.Flatten(), nn.LayerNorm(192), nn.Linear(192, 6), RmsNorm(6), nn.Linear(6, 3)).double()

    episode = {"weights": torch.cat([torch.ones(192), torch.zeros(192)]).double(), "buffers": {}, "steps": 0}
    state = {"count": 0, "epoch": 0, "waiting": [], "guard": {}, "memory": {}, "episode": episode | {"optimizer": {}}}
    adapter, later = adapt(model(), "tent"), adapt(model(), "tent")
    adapter.load_state_dict(state)
    adapter(BATCHES[0])
    later.load_state_dict(adapter.state_dict())
    assert list(later.adapted_weights()) == ["1.weight", "1.bias"]
    later.reset()
    assert list(later.adapted_weights()) == ["1.weight", "1.bias", "3.weight"]


def test_norm_says_that_it_does_nothing_without_batchnorm():
    with pytest.warns(UserWarning, match="no BatchNorm, so new statistics do nothing"):
        adapt(tiny("group"), "norm")


@pytest.mark.parametrize(
    "wrap",
    [
        lambda model: torch.compile(model, backend="eager"),
        lambda model: nn.Sequential(nn.DataParallel(torch.compile(model, backend="eager"))),
        lambda model: model.compile(backend="eager") or model,
        lambda model: compiled_forward(model) or model,
        nn.DataParallel,
    ],
)
def test_a_wrapped_model_adapts_as_the_bare_one(wrap):
    model = wrap(Net().double())
    logits, adapter = tent(model)
    assert_close(logits, plain_tent(Net().double()), **CLOSE)
    assert set(adapter.adapted_weights()) < set(model.state_dict())
    assert_close(adapter.adapted_model()(pictures(3)), adapter.export()(pictures(3)), **CLOSE)


def test_a_models_own_attribute_named_architecture_is_not_read():
    model, images = Net().double().eval(), pictures(40)
    expected = adapt(model, source=pool(), check=False)(images)
    model.architecture = SimpleNamespace(backbone="mine", task="defects", classes=3, channels=[16, 32], prompt="")
    adapter = adapt(model, summary=summarise(model, pool(), check=False))
    assert_close(adapter(images), expected)
    assert adapter.health().classes[0]["name"].startswith("class ")


def test_a_wrapped_network_keeps_its_heads():
    wrapped, bare = (adapt(model, "ttt", steps=1)(pictures(1)) for model in (nn.DataParallel(tiny()), tiny()))
    assert_close(wrapped, bare, **CLOSE)


@pytest.mark.parametrize("script", [torch.jit.script, lambda model: torch.jit.trace(model, pictures(2))])
def test_torchscript_runs_what_it_can_and_is_refused_by_name_for_the_rest(script):
    group, batch = Net(lambda width: nn.GroupNorm(2, width)).double().eval(), Net().double().eval()
    for model, name in [(group, "tent"), (group, "memo"), (batch, "spectral"), (batch, "average")]:
        scripted, eager = (adapt(one, name, source=pool(), lr=0.1) for one in (script(model), model))
        for images in pictures(4).split(2):
            assert_close(scripted(images), eager(images), **CLOSE)
    assert adapt(script(batch), source=pool())(pictures(70) / 2).isfinite().all()
    for name in ("tent", "norm", "rotta", "lame"):
        with pytest.raises(ValueError, match="TorchScript"):
            adapt(script(batch), name)(pictures(2))


def test_a_model_without_gradients_is_refused_steps_but_not_the_default():
    model = variant(forward=torch.no_grad()(Net.forward)).double()
    with pytest.raises(ValueError, match="no gradient"):
        tent(model)
    assert_close(*(adapt(model, source=pool(), lr=lr)(pictures(100) / 2) for lr in (0, 1)))


def test_threads_get_the_answers_of_one_thread():
    adapter, images = adapt(tiny("batch"), "mixttt", source=pool(), steps=2, copies=4, lr=0.1), pictures(24)
    with ThreadPoolExecutor(8) as threads:
        answers = list(threads.map(lambda index: adapter(images[index : index + 1], [index]), range(24)))
    assert_close(torch.cat(answers), adapter(images, range(24)), **CLOSE)


@pytest.mark.parametrize("clone", [deepcopy, lambda adapter: pickle.loads(pickle.dumps(adapter))])
def test_a_copy_of_an_adapter_goes_on_by_itself(clone):
    _, adapter = tent(tiny("batch"))
    copy = clone(adapter)
    for batch in BATCHES:
        assert_close(copy(batch), adapter(batch), **CLOSE)


@pytest.mark.parametrize(
    "build",
    [
        lambda: timm.create_model("test_efficientnet_evos", num_classes=3),
        lambda: timm.create_model("test_vit4", num_classes=3, img_size=32),
        lambda: timm.create_model("test_convnext", num_classes=3),
        lambda: torchvision.models.shufflenet_v2_x0_5(num_classes=3),
    ],
)
def test_a_sample_of_the_libraries_families(build):
    torch.manual_seed(0)
    model, images = build().double().eval(), pictures(4, size=32)
    source = model(images).detach()
    for name, settings in (("tent", {"predict": "after"}), ("spectral", {"steps": 1, "copies": 2, "average": 1})):
        adapter = adapt(model, name, source=pool(4, size=32), **settings)
        assert not torch.equal(adapter(images[:2] / 2), adapter.unadapted(images[:2] / 2))
        assert_close(adapter.unadapted(images), source, **CLOSE)


@pytest.mark.parametrize("shape", [(5, 3), (5, 3, 7), (1, 3, 4, 6), (5, 3, 4, 6)])
@pytest.mark.parametrize("channels_last", [False, True])
def test_a_batchs_moments_are_the_same_in_any_layout(shape, channels_last):
    values = torch.randn(shape, dtype=torch.float64) + 2
    by_channel = values.transpose(0, 1).flatten(1)
    values = values.movedim(1, -1).contiguous().movedim(-1, 1) if channels_last else values
    expected = torch.cat([by_channel.mean(1), by_channel.square().mean(1)])
    torch.testing.assert_close(batch_moments(values), expected[None])
    torch.testing.assert_close(batch_moments(torch.cat([values, 0 * values]), 2), torch.stack([expected, 0 * expected]))
