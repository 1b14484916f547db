"""A stored result is reused for the same contents, and for nothing else."""

import json
import random
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from helpers import coloured, mixttt, predictions, refusal, results

from mixttt_pl import Loop

STORED = Path(__file__).parents[1] / "stored" / "v1"
PARTS = """
from dataclasses import dataclass
import mixttt_pl

@dataclass
class Mirror(mixttt_pl.Objective):
    scale: float = 1.0

    def views(self, images, mix, rng):
        return images, mix(images.flip(3))

    def loss(self, model, plain, mirrored):
        return self.scale * (model(plain) - model(mirrored)).square().mean()
"""
METHOD = {"objective": {"class_path": "my_parts.Mirror"}, "mixup": {"test_weight": [0.7, 0.9]}, "lr": 0.05}
METHOD |= {"weights": "norm", "reset": "never", "statistics": "batch"}


@pytest.fixture
def inputs(contrastive, photos, train, monkeypatch):
    """Copies to change, with a method whose objective lies in the working folder."""
    shutil.copytree(photos, "photos")
    shutil.copytree(train, "train")
    shutil.copy(contrastive, "model.ckpt")
    Path("my_parts.py").write_text(PARTS)
    Path("mine.yaml").write_text(yaml.safe_dump({"method": METHOD}))
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield
    sys.modules.pop("my_parts", None)


def command(name):
    data = {"images": "photos", "source": "train", "batch_size": 8}
    quiet = ["--trainer.logger=false", "--trainer.enable_progress_bar=false"]
    model = ["-c", "mine.yaml", "--ckpt_path=model.ckpt", "--data.source=train", "--data.batch_size=8"]
    fit = ["--model.backbone=resnet8", "--model.image_size=8", "--data.batch_size=8", "--trainer.max_epochs=1"]
    rows = [{"config": "mine.yaml", "ckpt_path": "model.ckpt", "data": data, "trainer": {"logger": False}}]
    return {
        "test": ["test", *model, "--data.images=photos", *quiet],
        "tune": ["tune", *model, "--data.shifts=saturate", "--trials=2", "--search={scale: [1.0, 30.0]}"],
        "benchmark": ["benchmark", f"--methods={json.dumps(rows)}", "--shifts=[clean]"],
        "fit": ["fit", "--data.source=train", "--init_from=model.ckpt", *fit, *quiet],
    }[name]


def outcome(name, out):
    if name == "fit":
        content = torch.load(Path(out, "model.ckpt"))
        return content["hyper_parameters"], {key: value.tolist() for key, value in content["state_dict"].items()}
    if name == "tune":
        return [(t["settings"], t["error"]) for t in json.loads(Path(out, "trials.json").read_text())["trials"]]
    folders = [path.parent for path in Path(out).rglob("results.json")]
    return [([row | {"path": ""} for row in predictions(f)], results(f)["mean"]["error"]) for f in folders]


def edit_checkpoint(change):
    content = torch.load("model.ckpt")
    change(content)
    torch.save(content, "model.ckpt")


def edit_objective(rng):
    Path("my_parts.py").write_text(PARTS.replace("self.scale *", f"{rng.randint(5, 50)} * self.scale *"))
    sys.modules.pop("my_parts", None)


def any_picture(rng, folder):
    return rng.choice(sorted(Path(folder).rglob("*.png")))


def repaint(rng, folder):
    coloured("red", np.random.default_rng(rng.randrange(100, 999))).save(any_picture(rng, folder))


# Each changes a file, or gives flags.
CHANGES = {
    "a test picture": lambda rng: repaint(rng, "photos"),
    "a source picture": lambda rng: repaint(rng, "train"),
    "one training picture fewer": lambda rng: any_picture(rng, "train").unlink(),
    "a class folder": lambda rng: shutil.rmtree(f"photos/{rng.choice(['red', 'blue'])}"),
    "a label": lambda rng: shutil.move(any_picture(rng, "photos/red"), "photos/blue/moved.png") and None,
    "the class names": lambda rng: edit_checkpoint(lambda c: c["hyper_parameters"]["classes"].reverse()),
    "the normalisation": lambda rng: edit_checkpoint(lambda c: c["hyper_parameters"].update(mean=[rng.random()] * 3)),
    "the weights": lambda rng: edit_checkpoint(lambda c: next(iter(c["state_dict"].values())).mul_(-1)),
    "the objective's code": edit_objective,
    "the rate": lambda rng: Path("mine.yaml").write_text(yaml.safe_dump({"method": METHOD | {"lr": 2.0}})) and None,
    "the batch size": lambda rng: [f"--data.batch_size={rng.randint(9, 12)}"],
    "the seed": lambda rng: [f"--seed_everything={rng.randint(1, 9)}"],
    "the order": lambda rng: ["--data.class_order=sorted"],
    "the held-out share": lambda rng: ["--data.holdout=2"],
    "the precision": lambda rng: ["--trainer.precision=bf16-mixed"],
}
NOT_FOR = {"fit": ["the order"], "benchmark": ["the seed", "the batch size"]}


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("test", "the class names"),
        ("test", "the objective's code"),
        ("benchmark", "a class folder"),
        ("benchmark", "the weights"),
        ("tune", "the objective's code"),
    ],
)
def test_a_changed_input_is_refused(inputs, name, change, capsys):
    mixttt(*command(name), "--out=run")
    CHANGES[change](random.Random(0))
    assert "holds a different run" in refusal(capsys, *command(name), "--out=run")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["test", "fit", "tune", "benchmark"])
def test_after_any_change_a_rerun_refuses_or_equals_a_fresh_run(inputs, name, capsys):
    mixttt(*command(name), "--out=run")
    shutil.copytree(".", "../" + (kept := f"{Path.cwd().name}-kept"))
    stored, refused = outcome(name, "run"), 0
    for change in [change for change in CHANGES if change not in NOT_FOR.get(name, [])]:
        for folder in ("photos", "train", "run", "fresh"):
            shutil.rmtree(folder, ignore_errors=True)
        shutil.copytree(f"../{kept}", ".", dirs_exist_ok=True)
        sys.modules.pop("my_parts", None)
        flags = CHANGES[change](random.Random(f"{name} {change}")) or []
        try:
            mixttt(*command(name), *flags, "--out=run")
        except SystemExit as stop:
            assert stop.code == 1 and "error:" in capsys.readouterr().err, change
            assert outcome(name, "run") == stored, change
            refused += 1
        else:
            mixttt(*command(name), *flags, "--out=fresh")
            assert outcome(name, "run") == outcome(name, "fresh"), change
    assert refused >= 6


@pytest.mark.parametrize("name", ["test", "tune", "benchmark"])
def test_unchanged_inputs_are_reused_after_they_have_moved(inputs, name, monkeypatch):
    mixttt(*command(name), "--out=run")
    stored, moves = outcome(name, "run"), {"photos": "pictures", "train": "older", "model.ckpt": "net.ckpt"}
    words = command(name)
    for old, new in moves.items():
        shutil.move(old, new)
        words = [word.replace(f"={old}", f"={new}").replace(f'"{old}"', f'"{new}"') for word in words]
    shutil.move("run", "moved")
    monkeypatch.setattr(Loop, "__init__", lambda *_, **__: pytest.fail("It ran again."))
    mixttt(*words, "--out=moved")
    assert outcome(name, "moved") == stored


def test_other_labels_for_the_same_pixels_are_refused_also_by_a_released_run(capsys):
    Path("data/CIFAR-10-C").mkdir(parents=True)
    np.save("data/CIFAR-10-C/fog.npy", np.zeros((15, 32, 32, 3), np.uint8))
    np.save("data/CIFAR-10-C/labels.npy", np.tile([2, 0, 1], 5))
    test = ["test", "--ckpt_path=cifar10_contrastive", "--data.shifts=fog", "--trainer.logger=false", "--out=run"]
    mixttt(*test)
    np.save("data/CIFAR-10-C/labels.npy", np.tile([2, 1, 0], 5))
    assert "contents.labels was" in refusal(capsys, *test)
    released = json.loads((STORED / "finished/tent/run.json").read_text())
    identity = json.loads(Path("run/run.json").read_text())["identity"] | {"save_adapted": False}
    Path("run/run.json").write_text(json.dumps(released | {"identity": {k: identity[k] for k in released["identity"]}}))
    assert "labels.fog 5.1 was 0, is now 1" in refusal(capsys, *test)
    np.save("data/CIFAR-10-C/labels.npy", np.tile([2, 0, 1], 5))
    mixttt(*test)


@pytest.mark.parametrize("file", ["predictions.csv", "adapted.ckpt"])
def test_a_deleted_file_is_written_again(inputs, file):
    mixttt(*command("test"), "--out=run")
    written = Path("run", file).read_bytes()
    Path("run", file).unlink()
    mixttt(*command("test"), "--out=run")
    assert Path("run", file).read_bytes() == written


def test_a_step_that_stops_the_iteration_is_no_finished_run(inputs, capsys, monkeypatch):
    call = Loop.__call__
    monkeypatch.setattr(Loop, "__call__", lambda loop, x, i: call(loop, x, i) if len(x) == 8 else next(iter([])))
    assert "after 8 of 15 images" in refusal(capsys, *command("test"), "--out=run")
    assert not Path("run/results.json").exists()
