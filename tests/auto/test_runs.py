"""auto from the command line: exports, offline runs, and files without pictures."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from digit_streams import digit_images, shifted
from helpers import mixttt, pictures, pool, predictions, refusal, results, tiny
from PIL import Image
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves

from mixttt_pl import Stage, adapt, load
from mixttt_pl.storage.journal import Journal
from mixttt_pl.storage.presets import presets, read_yaml


def write(folder, images, labels):
    for number, (image, label) in enumerate(zip(images, labels.tolist(), strict=True)):
        (folder / str(label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray((image * 255).round().byte().permute(1, 2, 0).numpy()).save(
            folder / str(label) / f"{number}.png"
        )


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A folder with a model of digits, its summary, and domains/{haze,blur}."""
    root, (images, labels) = tmp_path_factory.mktemp("site"), digit_images(False)
    write(root / "train", *(part[:500] for part in digit_images(True)))
    for name in ("haze", "blur"):
        write(root / "domains" / name, shifted(images[:160], name), labels[:160])
    sizes = ["--model.backbone=resnet8", "--model.norm=batch", "--model.image_size=16", "--trainer.max_epochs=5"]
    mixttt(
        "fit",
        "--data.images",
        root / "train",
        "--out",
        root,
        "--trainer.accelerator=cpu",
        "--data.batch_size=32",
        *sizes,
    )
    return root


def run(site, config, images, out, *flags, ckpt=None):
    model = ["--ckpt_path", ckpt or site / "model.ckpt", "--trainer.accelerator=cpu", "--data.batch_size=32"]
    mixttt("test", "-c", config, *model, "--data.images", images, "--out", out, *flags)
    return results(Path(out))["mean"]


def test_an_adapted_checkpoint_scores_what_export_writes(site, capsys):
    haze = site / "domains/haze"
    adapted = run(site, "auto", haze, "run")
    assert "The correction in use is filter and statistics" in capsys.readouterr().out
    static = run(site, "source", haze, "static", ckpt="run/adapted.ckpt")
    assert static["error"] < adapted["error"] + 3 < adapted["source_error"] - 20
    assert "holds only weights, and the gain also rests on the input filter. Write .pt2" in refusal(
        capsys, "export", "run", "--out", "model.pth"
    )
    assert not Path("model.pth").exists()
    mixttt("export", "run", "--out", "model.ckpt")
    agreeing = sum(
        a["prediction"] == b["prediction"] for a, b in zip(*map(predictions, map(Path, ("run", "static"))), strict=True)
    )
    said = capsys.readouterr().out
    assert "corrected statistics, an input filter" in said and f"with the run on {agreeing} of 160" in said
    images = shifted(digit_images(False)[0][:8], "haze")
    assert_close(load("model.ckpt")(images), load("run/adapted.ckpt")(images))


def test_a_run_over_domains_takes_a_choice(site, capsys):
    run(site, "auto", site / "domains", "run", "--trainer.logger=false")
    message = refusal(capsys, "export", "run", "--out", "model.ckpt")
    assert "--shift" in message and "blur (" in message and "haze (" in message
    mixttt("export", "run", "--shift", "haze", "--out", "model.ckpt")
    haze = results(Path("run"))["shifts"][1]
    assert haze["health"]["correction"] != "none"
    assert run(site, "source", site / "domains/haze", "static", ckpt="model.ckpt")["error"] < haze["error"] + 3


def by_content(folder):
    return {
        Path(row["path"]).read_bytes(): (row["prediction"], round(float(row["confidence"]), 3))
        for row in predictions(Path(folder))
    }


@pytest.mark.filterwarnings("ignore")
def test_offline_predictions_ignore_names_and_order_and_are_the_exports(site):
    shutil.copytree(site / "domains/haze", "renamed")
    for number, file in enumerate(np.random.default_rng(0).permutation(sorted(Path("renamed").glob("*/*")))):
        file.rename(file.with_name(f"x{number}.png"))
    flags = ["--method.sample=100", "--trainer.logger=false"]
    scores = run(site, "auto_offline", site / "domains/haze", "one", *flags)
    run(site, "auto_offline", "renamed", "two", "--data.class_order=stored", *flags)
    run(site, "source", "renamed", "static", ckpt="one/adapted.ckpt")
    assert scores["error"] < scores["source_error"] - 20
    first = by_content("one")
    for other in map(by_content, ("two", "static")):
        assert all(first[key][0] == other[key][0] and abs(first[key][1] - other[key][1]) < 2e-3 for key in first)


@pytest.mark.slow
def test_offline_predictions_are_the_same_on_two_devices(site):
    run(site, "auto_offline", site / "domains/haze", "one")
    flags = ["--ckpt_path", site / "model.ckpt", "--data.images", site / "domains/haze", "--data.batch_size=32"]
    flags += ["--trainer.accelerator=cpu", "--trainer.devices=2", "--out=two"]
    subprocess.run([sys.executable, "-m", "mixttt_pl", "test", "-c", "auto_offline", *flags], check=True, timeout=200)
    assert predictions(Path("one")) == predictions(Path("two")) and Path("two/adapted.ckpt").exists()


def holds(content, images):
    """Whether any tensor holds the first row of pixels of one of the images, as bytes or floats."""
    rows = {(image[0, 0] * 255).round().byte().numpy().tobytes() for image in images}
    for leaf in tree_leaves(content):
        if isinstance(leaf, torch.Tensor) and leaf.numel() >= images[0].numel():
            values = (leaf if leaf.dtype == torch.uint8 else (leaf * 255).round().byte()).contiguous().numpy().tobytes()
            if any(row in values for row in rows):
                return True
    return False


class Hoarder(Stage):
    def observe(self, step):
        self.memory["all"] = [*self.memory.get("all", []), {"pixels": step.images}]
        self.memory["gain"] = torch.full(step.images.shape[1:], 3.0)


STREAMS = [name for name in presets("methods") if read_yaml(presets("methods")[name])["method"].get("reset") == "never"]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", [*STREAMS, "norm", "auto_offline", "own"])
def test_no_saved_stream_holds_a_picture(name):
    settings = {"own": {"stages": [Hoarder()]}, "cotta": {"teacher.views": 2}}.get(name, {})
    adapter, images = (
        adapt(tiny("batch"), "tent" if name == "own" else name, source=pool(), **settings),
        pictures(10, 9),
    )
    adapter(images)
    adapter.save("stream.ckpt")
    assert not holds(stored := torch.load("stream.ckpt"), images)
    assert name != "own" or list(stored["loop"]["stages"]["hoarder"]) == ["gain"]


@pytest.mark.parametrize(("name", "part"), [("rotta", "the bank's items"), ("spectral_online", "objective's recent")])
def test_a_state_of_pictures_goes_without_them_unless_asked(name, part):
    adapter, resumed = (adapt(tiny("batch"), name, source=pool()) for _ in range(2))
    adapter(images := pictures(10, 9))
    adapter.save("without.ckpt")
    with pytest.warns(UserWarning, match=f"without its test pictures.*{part}"):
        resumed.restore("without.ckpt")
    assert resumed(pictures(70)).isfinite().all()
    adapter.save("with.ckpt", pictures=True)
    assert holds(torch.load("with.ckpt"), images)


@pytest.mark.parametrize(
    ("name", "more"),
    [
        ("auto", []),
        ("rotta", ["--method.bank.size=24"]),
        ("spectral_online", ["--method.objective.copies=2", "--method.every=24"]),
    ],
)
def test_a_run_resumes_exactly_and_none_of_its_files_holds_a_picture(site, name, more, monkeypatch):
    flags = (
        [site / "domains/haze"],
        ["--data.source", site / "train", "--method.pool_size=64", "--data.limit=96", "--health=false", *more],
    )
    images = (shifted(digit_images(False)[0][:160], "haze") * 255).round() / 255
    run(site, name, *flags[0], "whole", *flags[1])
    save = Journal.save

    def dying(self, stream, state):
        save(self, stream, state)
        if state["count"] >= 60:
            raise OSError("The disk is full.")

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Journal, "due", True)
        patch.setattr(Journal, "save", dying)
        run(site, name, *flags[0], "broken", *flags[1])
    files = [*Path("broken/journal").iterdir(), Path("whole/adapted.ckpt")]
    assert any(file.suffix == ".state" for file in files) and not any(holds(torch.load(file), images) for file in files)
    run(site, name, *flags[0], "broken", *flags[1])
    assert predictions(Path("broken")) == predictions(Path("whole"))
    assert not any(b"test_images" in file.read_bytes() for file in Path("whole").glob("tensorboard/**/events*"))


@pytest.mark.parametrize(("setting", "other"), [("filter.limit", 2.0), ("moments.follow", 0.5)])
def test_a_refusal_shows_the_setting_that_differs_however_deep_it_lies(setting, other):
    first, second = (adapt(tiny(), source=pool(), check=False, **{setting: value}) for value in (1.0, other))
    first(pictures(8))
    first.save("stream.ckpt")
    name = setting.partition(".")[2]
    with pytest.raises(ValueError, match=f"was .*'{name}': 1.0.*, is now .*'{name}': {other}"):
        second.restore("stream.ckpt")
