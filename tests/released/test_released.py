"""Today's code against the recording of the release."""

import json
import shutil
from pathlib import Path

import pytest
import released_cases as released
import torch
from helpers import mixttt, pool, predictions, results, tiny
from released_cases import STORED
from torch.testing import assert_close

from mixttt_pl import adapt
from mixttt_pl.methods.settings import read_method
from mixttt_pl.storage.configs import with_todays_settings
from mixttt_pl.storage.presets import presets

INTERFACE = json.loads((STORED / "interface.json").read_text())
RECORDED = torch.load(STORED / "logits.pt")
CASES = released.cases(INTERFACE["presets"]["methods"])


def close(name, norm):
    """With BatchNorm, TTT++ magnifies rounding: on another CPU the release itself is 2.5e-6 from its recording."""
    return {"rtol": 0, "atol": 2e-5 if "tttpp" in name and norm == "batch" else 1e-6}


def adapter_for(name, norm):
    """The recorded calls have 5 or 6 images, so they are compared as published."""
    model, (method, settings) = tiny(norm), CASES[name]
    model.load_state_dict(RECORDED["weights"][norm])
    return adapt(model, method, source=pool(), small_call=0, **settings)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("name", "norm"), RECORDED["logits"])
def test_logits_and_descriptions(name, norm):
    adapter = adapter_for(name, norm)
    assert_close(released.logits_of(adapter, released.calls()), RECORDED["logits"][name, norm], **close(name, norm))
    assert adapter.method.describe() == with_todays_settings(RECORDED["descriptions"][name]) | {"small_call": 0}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", released.STREAMS)
def test_a_stream_saved_midway_continues(name):
    adapter = adapter_for(name, "batch")
    adapter.restore(STORED / "streams" / f"{name}.ckpt")
    logits = released.logits_of(adapter, released.calls()[1:])
    assert_close(logits, RECORDED["logits"][name, "batch"][5:], **close(name, "batch"))


def test_names_keep_their_parameters_and_new_ones_are_optional():
    today = released.signatures()
    undocumented = ("Adapter.chunk_size", "Adapter.fitted_sizes")
    for name, parameters in INTERFACE["signatures"].items():
        if name in undocumented:
            continue
        now = {parameter: (kind, default) for parameter, kind, default in today[name]}
        positional = [parameter for parameter, kind, _ in parameters if kind == "POSITIONAL_OR_KEYWORD"]
        assert list(now)[: len(positional)] == positional, name
        for parameter, kind, default in parameters:
            if (name, parameter) == ("Adapter.save", "record"):
                continue
            kind_now, default_now = now.pop(parameter)
            assert kind_now == kind and default in (None, default_now), (name, parameter)
        assert all(default is not None or kind.startswith("VAR") for kind, default in now.values()), name


@pytest.mark.parametrize("command", released.COMMANDS)
def test_flags(command):
    assert INTERFACE["flags"][command] or command == "configs"
    assert set(INTERFACE["flags"][command]) <= set(released.flags(command))


def test_presets():
    assert all(set(names) <= set(presets(kind)) for kind, names in INTERFACE["presets"].items())


@pytest.fixture
def inputs():
    released.lay_out_pictures()
    shutil.copy(STORED / "batchnorm.ckpt", "model.ckpt")


def assert_as_released(folder, name):
    rows, expected = predictions(Path(folder)), predictions(STORED / "finished" / name)
    assert [row["prediction"] for row in rows] == [row["prediction"] for row in expected]
    assert [float(r["confidence"]) for r in rows] == pytest.approx([float(r["confidence"]) for r in expected], abs=1e-3)


@pytest.mark.parametrize("kind", ["unfinished", "finished"])
@pytest.mark.parametrize("name", released.UNFINISHED)
def test_a_run_resumes_or_is_reused(inputs, kind, name):
    shutil.copytree(STORED / kind / name, "run")
    assert len(list(Path("run").glob("journal/*.piece"))) == (3 if kind == "unfinished" else 0)
    mixttt("test", "-c", name, *released.RUN_FLAGS, *released.UNFINISHED[name], "--out", "run")
    assert_as_released("run", name)


def test_a_config_repeats_its_run_and_a_report_pairs_the_two(inputs):
    mixttt("test", "-c", STORED / "finished/spectral_online/config.yaml", "--out", "run")
    assert_as_released("run", "spectral_online")
    mixttt("report", "run", STORED / "finished/tent", "--against", "tent", "--out", "report")
    assert "spectral_online,tent," in Path("report/differences.csv").read_text()


def test_a_tuning_folder_is_reused_and_its_config_runs(inputs):
    shutil.copytree(STORED / "tuned", "tuned")
    mixttt(
        "tune", "-c", "tent", "--ckpt_path=model.ckpt", "--data.source=train", "--search={lr: [0.01]}", "--out=tuned"
    )
    assert Path("tuned/trials.json").read_bytes() == (STORED / "tuned/trials.json").read_bytes()
    mixttt("test", "-c", "tuned/tuned.yaml", *released.RUN_FLAGS, "--out", "run")
    assert results(Path("run"))["method"] == read_method("tuned/tuned.yaml").describe()
