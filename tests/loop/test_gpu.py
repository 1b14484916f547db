import json
from copy import deepcopy
from pathlib import Path

import pytest
import torch
from helpers import mixttt, pictures, pool, predictions, results, tiny
from shapes import hazy, scenes, segmenter
from torch.testing import assert_close

from mixttt_pl import adapt, load
from mixttt_pl.evaluation.diagnostics import Diagnostics
from mixttt_pl.loop import graphs
from mixttt_pl.storage.presets import presets

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


@pytest.fixture
def captures(monkeypatch):
    done, record = [], graphs.record

    def counted(*arguments):
        done.append(record(*arguments))
        return done[-1]

    monkeypatch.setattr(graphs, "record", counted)
    return done


@pytest.mark.parametrize("name", presets("methods"))
@pytest.mark.parametrize("norm", ["group", "batch"])
def test_equals_the_cpu_in_float64_across_a_saved_state(name, norm):
    def adapter(device):
        stable = {"lr": 1e-5} if "tttpp" in name else {}  # At its own rate, TTT++ diverges on the tiny network.
        return adapt(tiny(norm).to(device), name, source=pool(), **stable)

    first, second = pictures(6) / 4, pictures(12, seed=3) / 4
    cpu, gpu, continued = adapter("cpu"), adapter("cuda"), adapter("cuda")
    assert_close(gpu(first), cpu(first), rtol=1e-4, atol=1e-4)
    continued.load_state_dict(gpu.state_dict())
    assert_close(continued(second), cpu(second), rtol=1e-4, atol=1e-4)
    assert_close(continued.adapted_weights(), cpu.adapted_weights(), rtol=1e-4, atol=1e-5, check_device=False)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_answers_on_the_device_of_the_images(device):
    adapter, images = adapt(tiny().cuda(), "mixttt", source=pool(), steps=1), pictures(2).to(device)
    assert {call(images).device for call in (adapter, adapter.unadapted, adapter.mixed)} == {images.device}


@pytest.mark.filterwarnings("error:This model cannot be batched")
@pytest.mark.parametrize("precision", ["bf16-mixed", "16-mixed"])
def test_mixed_precision_moves_the_output_as_float32_does(precision):
    def movement(precision):
        adapter = adapt(tiny(dtype=torch.float32).cuda(), "mixttt", source=pool(), lr=0.01, precision=precision)
        return adapter(pictures(6)) - adapter.unadapted(pictures(6))

    assert 0 < (movement(precision) - movement("32-true")).norm() < 0.15 * movement("32-true").norm()


@pytest.mark.parametrize("precision", ["bf16-mixed", "16-mixed"])
@pytest.mark.parametrize("name", ["mixttt", "tent", "mixtttpp", "spectral_online"])
def test_the_command_line(own, tmp_path, name, precision):
    mixttt(
        "test", *own(name), "--trainer.accelerator=cuda", "--trainer.precision", precision, "--out", tmp_path / "run"
    )
    found = results(tmp_path / "run")
    assert (found["precision"], found["mean"]["count"], found["mean"]["fallbacks"]) == (precision, 15, 0)


@pytest.mark.parametrize(
    ("head", "norm", "optimizer", "precision"),
    [("rotation", "group", "sgd", "16-mixed"), ("projection", "batch", "muon", "bf16-mixed")],
)
def test_fit_learns_weights_that_the_cpu_can_use(train, photos, head, norm, optimizer, precision):
    model = ["--model.backbone=resnet8", "--model.image_size=8", "--model.head", head, "--model.norm", norm]
    recipe = ["--recipe.optimizer", optimizer, "--recipe.lr=0.02", "--data.batch_size=8", "--trainer.max_epochs=8"]
    trainer = ["--trainer.accelerator=cuda", "--trainer.precision", precision]
    mixttt("fit", "--data.images", train, *model, *recipe, *trainer, "--out", "fit")
    flags = ["--ckpt_path", "fit/model.ckpt", "--data.images", photos, "--trainer.accelerator=cpu"]
    mixttt("test", "-c", "source", *flags, "--out", "run")
    assert results(Path("run"))["mean"]["error"] < 34


def test_diagnostics(own):
    mixttt("test", *own("mixttt"), "--trainer.accelerator=cuda", "--diagnose=true", "--out", "run")
    assert Diagnostics.read([Path("run")]).weight_drift[:, 1:].min() > 0


def test_adapted_weights_are_saved_and_continued(own):
    flags = [*own("tent"), "--trainer.accelerator=cuda", "--save_adapted=true"]
    mixttt("test", *flags, "--out", "first")
    mixttt("predict", *flags, "--continue_from=first/adapted.ckpt", "--out", "second")
    first, second = (load(f"{run}/adapted.ckpt").state_dict() for run in ("first", "second"))
    assert any(not first[name].equal(second[name]) for name in first)
    assert len(predictions(Path("second"))) == 15


def test_tune(rotation, train):
    flags = ["--ckpt_path", rotation, "--data.source", train, "--method.steps=2", "--trainer.accelerator=cuda"]
    mixttt("tune", "-c", "spectral", *flags, "--search", "{lr: [0.0001]}", "--out", "tuned")
    assert len(json.loads(Path("tuned/trials.json").read_text())["trials"]) == 2


@pytest.mark.parametrize("name", ["mixttt", "mixttt_fast", "tent", "mixtent", "memo", "spectral", "spectral_online"])
@pytest.mark.parametrize("norm", ["group", "batch"])
def test_a_cuda_graph_equals_eager_steps(name, norm, captures):
    eager, graphed = (adapt(tiny(norm).cuda(), name, source=pool(), cuda_graph=on) for on in (False, True))
    for batch in (pictures(67) / 2).split(8):
        assert_close(graphed(batch), eager(batch), rtol=1e-6, atol=1e-6)
    assert captures
    assert_close(deepcopy(graphed)(pictures(8)), eager(pictures(8)), rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed"])
@pytest.mark.parametrize("shifted", [False, True])
def test_settled_auto_gives_the_same_bits_as_a_graph(shifted, precision, captures):
    model, source, stream = deepcopy(segmenter()).cuda(), scenes(256)[0], scenes(1024, seed=1)[0]
    eager, graphed = (adapt(model, source=source, precision=precision, cuda_graph=on) for on in (False, True))
    for batch in (hazy(stream) if shifted else stream).split(64):
        assert torch.equal(graphed(batch), eager(batch))
    assert captures and (graphed.health().correction != "none") == shifted


@pytest.mark.parametrize("name", ["tent", "auto"])
@pytest.mark.parametrize(
    "before",
    [
        lambda images: images if images.mean() < 0.3 else 1 - images,
        lambda images: images - torch.tensor([0.1, 0.2, 0.3], device=images.device).view(3, 1, 1),
        lambda images: images - torch.full((3, 1, 1), 0.1).to(images.device, non_blocking=True),
    ],
    ids=["branch", "constant", "upload"],
)
def test_a_model_that_no_graph_can_hold_runs_eagerly(name, before):
    model = tiny("batch").cuda()
    model.register_forward_pre_hook(lambda _, given: before(given[0]))
    eager, graphed = (adapt(model, name, cuda_graph=on) for on in (False, True))
    for seed in range(10):
        batch = pictures(8, seed) / (1 + seed % 2)
        assert_close(graphed(batch), eager(batch), rtol=1e-6, atol=1e-6)
    assert torch.rand(2, device="cuda").isfinite().all()  # After a broken capture, drawing raises.
