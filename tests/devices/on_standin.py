"""The main paths on the stand-in accelerator. test_standin.py runs this file."""

from copy import deepcopy
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from devices import standin
from devices.standin import DEVICE
from digit_streams import shifted
from helpers import mixttt, pictures, pool, results, tiny
from lightning import Trainer
from shapes import hazy, scenes, segmenter, tagger
from torch import nn
from torch.testing import assert_close
from torch.utils.data import DataLoader

from mixttt_pl import AdaptiveClassifier, Rotation, adapt, load
from mixttt_pl.loop import budget, graphs
from mixttt_pl.methods.auto import constants

OURS = ("auto", "auto_video", "auto_offline", "align_single")
CLOSE = {"rtol": 1e-3, "atol": 1e-3}


@pytest.fixture(autouse=True)
def as_a_mac():
    standin.configure(without_float64=True)


def small(norm="batch"):
    return tiny(norm, dtype=torch.float32)


def images(count, seed=1):
    return pictures(count, seed, dtype=torch.float32) / 3


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "method",
    [
        "auto",
        "auto_video",
        "auto_offline",
        "align_single",
        "norm",
        "tent",
        "mixttt",
        "mixtttpp",
        "sar",
        "cotta",
        "eata",
        "rotta",
        "spectral",
    ],
)
def test_a_method_gives_the_cpus_logits_and_continues_a_state_from_there(method):
    settings = {"steps": 2, "copies": 4} if method in ("mixttt", "spectral") else {}
    here, there, continued = (
        adapt(small().to(device), method, source=pool(40), check=False, **settings)
        for device in ("cpu", DEVICE, DEVICE)
    )
    assert_close(there(images(40).to(DEVICE)).cpu(), here(images(40)), **CLOSE)
    continued.load_state_dict(here.state_dict())
    assert_close(continued(images(12, seed=3)), here(images(12, seed=3)), **CLOSE)
    assert there.health().images == 40


@pytest.mark.parametrize(("make", "task"), [(segmenter, None), (tagger, "multilabel")])
def test_the_other_tasks(make, task):
    source, stream = scenes(64)[0], hazy(scenes(64, seed=1)[0])
    here, there = (adapt(deepcopy(make()).to(device), source=source, task=task) for device in ("cpu", DEVICE))
    assert_close(there(stream), here(stream), **CLOSE)
    assert there.health().correction == here.health().correction != "none"
    assert_close(there.export()(stream.to(DEVICE)).cpu(), here.export().to(DEVICE)(stream.to(DEVICE)).cpu(), **CLOSE)


@pytest.mark.parametrize("shifted", [False, True])
def test_a_settled_call_reads_at_most_twice(shifted, monkeypatch):
    monkeypatch.setattr(constants, "SETTLED_AFTER", constants.TRIAL_IMAGES)
    adapter = adapt(deepcopy(segmenter()).to(DEVICE), "align", source=scenes(256)[0])
    stream = scenes(320, seed=1)[0]
    for batch in (hazy(stream) if shifted else stream).to(DEVICE).split(64):
        standin.events.clear()
        adapter(batch)
    assert 0 < standin.events["read"] <= 2
    assert (adapter.health().correction != "none") == shifted
    with pytest.raises(ValueError, match="divide 0-255"):
        adapter(255 * batch)


def test_fit_predict_and_export_from_the_command_line(train, photos, monkeypatch):
    standin.use_in_lightning(monkeypatch)
    sizes = ["--model.backbone=resnet8", "--model.norm=batch", "--model.image_size=8", "--trainer.max_epochs=2"]
    mixttt("fit", "--data.images", train, "--out=model", "--data.batch_size=8", *sizes)
    data = ["--ckpt_path=model/model.ckpt", "--data.source", train, "--data.images", train, "--data.shifts=fog"]
    mixttt("test", "-c", "auto", *data, "--out=run")
    mixttt("export", "run", "--out=model.pt2")
    assert results(Path("run"))["hardware"]["device"] == "standin" and results(Path("run"))["shifts"][0]["health"]
    program = torch.export.load("model.pt2").module().to(DEVICE)
    assert_close(program(images(3).to(DEVICE)).cpu(), load("run/adapted.ckpt")(images(3)), **CLOSE)


def test_the_adapted_model_is_on_one_device_after_a_trainer_has_run(monkeypatch):
    standin.use_in_lightning(monkeypatch)
    module, stream = AdaptiveClassifier(deepcopy(segmenter()), source=scenes(64)[0]), hazy(scenes(64, seed=1)[0])
    (logits,) = Trainer(logger=False, enable_progress_bar=False).predict(module, DataLoader(stream, 64))
    assert_close(module.adapter.adapted_model()(stream), logits.cpu(), **CLOSE)


def test_an_exported_filter_keeps_its_precision_under_autocast():
    adapter, seen = adapt(deepcopy(segmenter()).to(DEVICE), source=scenes(64)[0]), []
    stream = shifted(scenes(64, seed=1)[0], "noise").to(DEVICE)  # Under noise the filter clearly wins.
    adapter(stream)
    static = adapter.export()
    static.model.register_forward_pre_hook(lambda _, given: seen.append(given[0].cpu()))
    for enabled in (False, True):
        with torch.autocast("standin", torch.bfloat16, enabled):
            static(stream)
    assert torch.equal(*seen) and not torch.equal(seen[0], stream.cpu())


def test_sync_batch_norm_never_asks_the_other_devices(monkeypatch):
    plain, synced = (
        adapt(model.to(DEVICE), "tent") for model in (small(), nn.SyncBatchNorm.convert_sync_batchnorm(small()))
    )
    monkeypatch.setattr(torch.distributed, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.distributed, "get_world_size", lambda group=None: 2)
    for seed in range(2):
        assert_close(synced(images(16, seed)), plain(images(16, seed)), **CLOSE)


def with_subset(rotation):
    model = load(rotation)
    model.set_architecture(replace(model.architecture, classes=["blue", "red"], outputs=3, subset=[0, 2]))
    return model


def cumulative():
    model = small()
    for layer in model.modules():
        layer.momentum = None
    return model


@pytest.mark.parametrize("case", ["chunks", "stream", "subset", "cumulative"])
def test_graphs_equal_eager_updates_across_previews_and_resets(case, rotation, monkeypatch):
    standin.use_graphs(monkeypatch)
    monkeypatch.setattr(graphs, "EAGER_RUNS", 2)
    make, method, settings, captures = {
        "chunks": (lambda: small("group"), "mixttt", {"steps": 2, "chunk": 4, "copies": 4}, 4),
        "stream": (small, "mixtent", {}, 2),
        "subset": (lambda: with_subset(rotation), "tent", {}, 2),
        "cumulative": (cumulative, "tent", {"statistics": "running"}, 0),
    }[case]
    eager, graphed = (
        adapt(make().to(DEVICE), method, source=pool(), check=False, cuda_graph=on, lr=0.05, **settings)
        for on in (False, True)
    )
    for seed in range(10):
        assert_close(graphed(images(8, seed)), eager(images(8, seed)), **CLOSE)
        for adapter in (eager, graphed):
            adapter.reset() if seed == 4 else adapter.preview(images(2))
    assert standin.events["capture"] == captures


def test_a_settled_correction_is_replayed_while_another_shift_comes_and_goes(monkeypatch):
    standin.use_graphs(monkeypatch)
    monkeypatch.setattr(constants, "SETTLED_AFTER", constants.TRIAL_IMAGES)
    eager, graphed = (adapt(deepcopy(segmenter()).to(DEVICE), cuda_graph=on) for on in (False, True))
    first, second = hazy(scenes(512, seed=1)[0]), scenes(64, seed=2)[0] / 4
    for batch in (*first[:256].split(64), *first[256:384].split(16), second, *first[384:].split(16)):
        assert torch.equal(graphed(batch), eager(batch))
    assert standin.events["capture"] == 2 and graphed.health().correction == "statistics"


def test_the_chunk_suits_the_card_and_shrinks_when_memory_runs_out(monkeypatch):
    class Hungry(Rotation):
        def views(self, images, mix, rng):
            if len(images) > 3:
                raise torch.OutOfMemoryError("out of memory")
            return super().views(images, mix, rng)

    here, there = (adapt(small("group").to(device), "ttt", objective=Hungry(4), steps=1) for device in ("cpu", DEVICE))
    assert there.unit_size(images(1)) == budget.ACCELERATOR_CHUNK
    monkeypatch.setattr(budget, "device_bytes", lambda device: 2**18)
    assert 3 < there.unit_size(images(1)) < budget.ACCELERATOR_CHUNK
    assert_close(there(images(12)), here(images(12)), **CLOSE)
    assert 1 < there.unit_size(images(1)) <= 3
