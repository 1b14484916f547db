"""The Loop against plain loops that copy the model, in float64."""

from copy import deepcopy

import pytest
import torch
from helpers import pictures, pool, tiny
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.testing import assert_close

from mixttt_pl import Contrastive, Entropy, Loop, MarginalEntropy, Method, Mixup, Rotation, Spectral, adapt
from mixttt_pl.common.draws import Draws
from mixttt_pl.loop.objective import unmixed
from mixttt_pl.source.pool import Pool
from mixttt_pl.storage.presets import presets

OBJECTIVES = [Rotation(4), Entropy(), Contrastive(), MarginalEntropy(3), Spectral(3)]
EXACT = {"rtol": 0, "atol": 0}
CLOSE = {"rtol": 1e-8, "atol": 1e-8}


def plain_loop(source, method, batches):
    objective = deepcopy(method.objective)
    objective.prepare(source, Pool(pool(), 100, 0, pictures(1)))
    model, logits, index = None, [], 0
    for images in (unit for batch in batches for unit in batch.split(1 if method.reset == "sample" else 100)):
        if model is None or method.reset != "never":
            model = deepcopy(source)
            weights = model.encoder.parameters()
            adam = method.optimizer == "adam"
            optimizer = torch.optim.Adam(weights, method.lr) if adam else torch.optim.SGD(weights, method.lr, 0.9)
        for step in range(method.steps):
            views = objective.views(images, unmixed, Draws([(0, index, step, 0)], images.device))
            optimizer.zero_grad()
            objective.loss(model.train(method.statistics == "running"), *views).backward()
            optimizer.step()
        logits.append(model.eval()(images).detach())
        index += len(images)
    return torch.cat(logits)


@pytest.mark.parametrize("objective", OBJECTIVES, ids=lambda objective: type(objective).__name__)
@pytest.mark.parametrize("reset", ["sample", "batch", "never"])
@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
@pytest.mark.parametrize(("norm", "statistics"), [("group", "source"), ("batch", "running")])
def test_equals_a_loop_that_copies_the_model(objective, reset, optimizer, norm, statistics):
    settings = {"optimizer": optimizer, "momentum": 0.9 * (optimizer == "sgd"), "statistics": statistics}
    method = Method(objective=objective, steps=2, lr=0.01, weights="encoder", reset=reset, **settings)
    model, batches = tiny(norm), pictures(5).split(3)
    loop = Loop(model, method, source=pool())
    logits = torch.cat([loop(batch) for batch in batches])
    assert_close(logits, plain_loop(model, method, batches), rtol=1e-6, atol=1e-6)
    if not (isinstance(objective, Contrastive) and reset == "sample"):  # A lone image has no negatives.
        assert (logits - model(pictures(5))).abs().max() > 1e-5


@pytest.mark.parametrize("steps", [1, 3])
def test_tent_is_the_one_pass_tent(steps):
    source = tiny("batch")
    model = deepcopy(source).train()
    layers = [layer for layer in model.modules() if isinstance(layer, nn.BatchNorm2d)]
    optimizer = torch.optim.Adam([p for layer in layers for p in layer.parameters()], 1e-3)
    adapter = adapt(source, "tent", steps=steps)
    for batch in pictures(24).split(8):
        for _ in range(steps):
            logits = model(batch)
            optimizer.zero_grad()
            torch.distributions.Categorical(logits=logits).entropy().mean().backward()
            optimizer.step()
        assert_close(adapter(batch), logits.detach(), **CLOSE)


def test_tent_passes_a_batch_through_the_model_once():
    model, sizes = tiny("batch"), []
    model.classifier.register_forward_hook(lambda _, inputs, output: sizes.append(len(output)))
    adapt(model, "tent")(pictures(4))
    assert sizes.count(4) == 1


def test_norm_uses_the_batch_statistics():
    model = tiny("batch")
    assert_close(adapt(model, "norm")(pictures(8)), deepcopy(model).train()(pictures(8)).detach(), **CLOSE)


def test_offline_tent_predicts_after_its_passes():
    model, images = tiny("batch"), pictures(8)
    online = adapt(model, "tent")
    for _ in range(3):
        online(images)
    assert_close(adapt(model, "tent_offline", epochs=3)(images), online(images), rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("name", [name for name in presets("methods") if name.startswith("mix")])
def test_weight_one_is_the_base_method_bit_for_bit(name):
    def run(name, **settings):
        adapter = adapt(tiny("batch"), name, source=pool(), small_call=0, **settings)
        return torch.cat([adapter(batch) for batch in pictures(4).split(2)])

    base = run(name.removeprefix("mix"))
    assert_close(run(name, test_weight=(1, 1)), base, **EXACT)
    assert not torch.equal(run(name), base)


@given(st.permutations(range(5)), st.integers(1, 5), st.integers(1, 4), st.sampled_from(["mixttt", "spectral", "memo"]))
def test_per_sample_results_ignore_order_batch_size_and_chunk(order, size, chunk, name):
    model, images, order = tiny(), pictures(5), torch.tensor(order)
    settings = {"source": pool(), "steps": 2, "copies": 4, "lr": 0.05}
    expected = adapt(model, name, **settings)(images)
    adapter = adapt(model, name, chunk=chunk, **settings)
    assert_close(torch.cat([adapter(images[rows], rows) for rows in order.split(size)]), expected[order], **CLOSE)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("norm", "statistics"), [("layer", "source"), ("batch", "source"), ("batch", "batch")])
@pytest.mark.parametrize("settings", [{"optimizer": "adam"}, {"momentum": 0.9, "clip": 0.1}, {"predict": "before"}])
def test_batched_episodes_equal_single_ones(norm, statistics, settings):
    def run(chunk):
        adapter = adapt(tiny(norm), "mixttt", source=pool(), steps=3, statistics=statistics, chunk=chunk, **settings)
        assert adapter.unit_size(pictures(5)) == chunk
        return adapter(pictures(5))

    assert_close(run(3), run(1), rtol=1e-6, atol=1e-6)


@given(st.integers(1, 9), st.sampled_from(["spectral_online", "mixttt_online"]))
def test_a_paced_stream_ignores_the_batching(size, name):
    def run(size):
        adapter = adapt(tiny(), name, source=pool(), copies=4, lr=0.05)
        return torch.cat([adapter(batch) for batch in pictures(21).split(size)])

    assert_close(run(size), run(21), **CLOSE)


@pytest.mark.parametrize("name", presets("methods"))
def test_each_preset_leaves_the_model_alone_and_can_be_reset(name):
    model = tiny("batch").train()
    model.classifier.bias.requires_grad_(False)
    before, generator = deepcopy(model.state_dict()), torch.get_rng_state()
    adapter = adapt(model, name, source=pool())
    first = adapter(pictures(3))
    adapter(pictures(3, seed=5))
    adapter.reset()
    assert_close(adapter(pictures(3)), first, **EXACT)
    assert_close(model.state_dict(), before, **EXACT)
    assert all(layer.training and not layer._forward_hooks for layer in model.modules())
    assert [n for n, p in model.named_parameters() if not p.requires_grad or p.grad is not None] == ["classifier.bias"]
    assert torch.equal(torch.get_rng_state(), generator)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("name", ["mixttt_online", "tent", "tttpp", "spectral", "sar"])
def test_adapts_where_gradients_are_off(mode, name):
    model = tiny("batch")
    expected = adapt(model, name, source=pool())(pictures(4))
    with mode():
        assert_close(adapt(model, name, source=pool())(pictures(4)), expected, **EXACT)


def test_the_seed_and_the_index_key_the_randomness():
    def run(seed, index):
        return adapt(tiny(), "ttt", seed=seed, steps=1)(pictures(1), [index])

    assert torch.equal(run(1, 2), run(1, 2))
    assert not torch.equal(run(1, 2), run(2, 1))
    assert not torch.equal(run(1, 2), run(1, 3))


def test_confident_images_are_skipped():
    model, images = tiny(), pictures(6)
    confidence = model(images).softmax(1).amax(1)
    threshold = confidence.mean().item()
    logits = adapt(model, "ttt", steps=1, skip_above=threshold)(images)
    expected = torch.where(confidence[:, None] < threshold, adapt(model, "ttt", steps=1)(images), model(images))
    assert_close(logits, expected.detach(), **CLOSE)


@pytest.mark.parametrize("chunk", [1, 3])
def test_views_are_averaged_under_each_images_own_adapted_weights(chunk):
    model, images, expected = tiny(), pictures(3), []
    for index, image in enumerate(images.split(1)):
        stream, adapted = adapt(model, "ttt", lr=0.1, steps=2, reset="never"), deepcopy(model)
        stream(image, [index])
        adapted.load_state_dict({**model.state_dict(), **stream.adapted_weights()})
        expected.append(adapt(adapted, "average", average=4)(image, [index]))
    assert_close(adapt(model, "ttt", lr=0.1, steps=2, average=4, chunk=chunk)(images), torch.cat(expected), **CLOSE)


def test_a_stream_cannot_average_views():
    with pytest.raises(ValueError, match="average with an objective needs"):
        adapt(tiny(), "tent", average=2)


def test_average_of_two_is_the_mean_with_the_mirror_image():
    model, images = tiny(), pictures(3)
    expected = (model(images).softmax(1) + model(images.flip(3)).softmax(1)).detach() / 2
    assert_close(adapt(model, "average", average=2)(images).exp(), expected, **CLOSE)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"weights": "norm"}, {"encoder.1", "encoder.4"}),
        ({"weights": "all", "depth": 0.34}, {"encoder.0", "encoder.1"}),
        ({"weights": "encoder+head"}, {"encoder.0", "encoder.1", "encoder.3", "encoder.4", "heads.rotation"}),
    ],
)
def test_chooses_the_weights(settings, expected):
    loop = Loop(tiny(), Method(objective=Rotation(), mixup=Mixup(), **settings), source=pool())
    assert {name.rpartition(".")[0] for name in loop.adapted_weights()} == expected


def test_diagnosis_gives_the_prediction_of_every_shorter_run():
    adapter = adapt(tiny(), "ttt", steps=3, lr=0.1, chunk=2)
    adapter.diagnose = True
    adapter(pictures(3))
    logits = torch.cat([path[0] for path in adapter.trace.paths])
    for steps in range(4):
        assert_close(logits[:, steps], adapt(tiny(), "ttt", steps=steps, lr=0.1)(pictures(3)), **CLOSE)
    summary = adapter.trace.summarise_paths()
    assert summary["features"].shape == (3, 3, 64)
    assert (summary["feature_drift"][:, 0] == 0).all() and (summary["weight_drift"][:, 1:] > 0).all()
