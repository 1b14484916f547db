"""The files that a static model is written as."""

import json
import subprocess
import sys
from pathlib import Path

import onnxruntime
import pytest
import torch
from helpers import mixttt
from safetensors.torch import load_file
from torch import nn
from torch.testing import assert_close

import mixttt_pl
from mixttt_pl import load
from mixttt_pl.models.export import write_program, write_weights
from mixttt_pl.models.load import open_model
from mixttt_pl.models.options import ModelOptions

WITHOUT_OUR_PACKAGE = """
import sys
sys.modules["mixttt_pl"] = sys.modules["my_nets"] = None
import onnxruntime, torch
images, expected = torch.load("cases.pth")
program, session = torch.export.load("static.pt2").module(), onnxruntime.InferenceSession("static.onnx")
for count in (1, 40):
    torch.testing.assert_close(program(images[:count]), expected[:count])
    torch.testing.assert_close(torch.tensor(session.run(None, {"images": images[:count].numpy()})[0]), expected[:count])
"""


@pytest.fixture
def network(mine):
    torch.save({"model": mine.Net(4).state_dict(prefix="module."), "epoch": 3}, "weights.pth")
    options = ModelOptions(image_size=[8, 12], mean=0.4, std=0.2, classes=["a", "b", "c"])
    return open_model("weights.pth", options, {"class_path": "my_nets.Net", "width": 4}).network


def test_a_program_takes_any_batch_and_names_its_classes(network):
    write_program(network, network.architecture, Path("static.pt2"))
    notes, images = {"mixttt.json": ""}, torch.rand(20, 3, 8, 12)
    assert_close(torch.export.load("static.pt2", extra_files=notes).module()(images), network(images))
    assert json.loads(notes["mixttt.json"])["classes"] == ["a", "b", "c"]


@pytest.mark.slow
def test_programs_run_without_our_package(network):
    images = torch.rand(40, 3, 8, 12)
    torch.save((images, network(images).detach()), "cases.pth")
    for name in ("static.pt2", "static.onnx"):
        write_program(network, network.architecture, Path(name))
    subprocess.run([sys.executable, "-c", WITHOUT_OUR_PACKAGE], check=True)


def test_weights_go_out_as_they_came_in(network):
    network.encoder.backbone.norm.bias.data += 1
    expected = dict(torch.load("weights.pth")["model"])
    expected["module.norm.bias"] += 1
    write_weights(network, network, Path("out.pth"))
    write_weights(network, network, Path("out.safetensors"))
    assert_close(torch.load("out.pth"), {"model": expected})
    assert_close(load_file("out.safetensors"), expected)


def test_the_weights_of_our_checkpoint_open_as_one(rotation):
    network, images = load(rotation), torch.rand(2, 3, 8, 8)
    write_weights(network, network, Path("out.pth"))
    assert_close(load("out.pth")(images), network(images))


def test_a_file_that_differs_from_the_model_is_not_written(network):
    with pytest.raises(ValueError, match="did not give the model's logits"):
        write_weights(network, nn.Sequential(network, nn.Softmax(1)), Path("out.pth"))
    assert not list(Path().glob("*out.pth*"))


@pytest.mark.parametrize("name", ["static.pt2", pytest.param("static.onnx", marks=pytest.mark.slow)])
def test_a_program_holds_no_path_of_this_machine(network, name):
    write_program(network, network.architecture, Path(name))
    content = Path(name).read_bytes()
    for folder in (Path.cwd(), Path(torch.__file__).parent, Path(mixttt_pl.__file__).parent):
        assert str(folder).encode() not in content


@pytest.mark.parametrize("name", ["out.pth", "out.pt2"])
def test_of_two_exports_to_one_name_the_later_is_refused(network, name, monkeypatch):
    monkeypatch.setattr("mixttt_pl.models.export._check", lambda *_: Path(name).write_text("the other export"))
    with pytest.raises(ValueError, match="exists already"):
        if name == "out.pt2":
            write_program(network, network.architecture, Path(name))
        else:
            write_weights(network, network, Path(name))
    assert Path(name).read_text() == "the other export"


ON_A_FULL_DISK = """
import resource, sys
from pathlib import Path
from mixttt_pl import load
from mixttt_pl.models.export import write_program
network = load(sys.argv[1])
resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
try:
    write_program(network, network.architecture, Path("out/static.pt2"))
except OSError as error:
    sys.exit(str(error))
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="It limits the size of files.")
def test_a_full_disk_is_an_error_and_leaves_no_file(rotation):
    ended = subprocess.run(
        [sys.executable, "-c", ON_A_FULL_DISK, rotation], capture_output=True, text=True, check=False
    )
    assert ended.returncode == 1 and "Cannot write out/static.pt2" in ended.stderr
    assert not list(Path("out").iterdir())


class Ramp(nn.Module):
    """It names a device, as position encodings and attention masks do."""

    def forward(self, images):
        ramp = torch.arange(images.shape[3], device=images.device) + torch.tensor([1.0]).to(images.device)
        return images.double().float() * ramp


def test_a_program_follows_its_images_to_another_device(network):
    model, images = nn.Sequential(Ramp(), network), torch.rand(5, 3, 8, 12)
    write_program(model, network.architecture, Path("static.pt2"))
    program = torch.export.load("static.pt2").module()
    assert_close(program(images), model(images))
    assert program.to("meta")(images.to("meta")).is_meta


@pytest.mark.slow
def test_large_onnx_weights_go_into_a_second_file_that_replaces_none(network, monkeypatch, caplog):
    monkeypatch.setattr("mixttt_pl.models.export.ONNX_WEIGHT_BYTES", 0)
    model, images = nn.Sequential(network, nn.Linear(3, 4000)), torch.rand(2, 3, 8, 12)
    Path("out").mkdir()
    for taken in (Path("out/big.onnx"), Path("out/big.onnx.data")):
        taken.write_text("another's")
        with pytest.raises(ValueError, match="exists already"):
            write_program(model, network.architecture, Path("out/big.onnx"))
        assert list(Path("out").iterdir()) == [taken] and taken.read_text() == "another's"
        taken.unlink()
    write_program(model, network.architecture, Path("out/big.onnx"))
    assert "Keep the two together" in caplog.text and Path("out/big.onnx.data").stat().st_size >= 64000
    session = onnxruntime.InferenceSession(Path("out").rename("moved") / "big.onnx")
    assert_close(torch.tensor(session.run(None, {"images": images.numpy()})[0]), model(images))


@pytest.mark.parametrize("suffix", ["pt2", "safetensors", pytest.param("onnx", marks=pytest.mark.slow)])
@pytest.mark.parametrize(("kind", "outputs", "task"), [("Segmenter", 1, None), ("Net", 3, "multilabel")])
def test_other_tasks_go_out_in_the_models_own_shape(mine, kind, outputs, task, suffix):
    torch.save(getattr(mine, kind)(4, outputs).state_dict(), "weights.pth")
    spec = {"class_path": f"my_nets.{kind}", "width": 4, "outputs": outputs}
    adapter = mixttt_pl.adapt(open_model("weights.pth", ModelOptions(image_size=8, task=task), spec).network, "tent")
    images, out = torch.rand(16, 3, 8, 8), Path(f"static.{suffix}")
    adapter(images)
    adapter.save("adapted.ckpt")
    mixttt("export", "adapted.ckpt", f"--module=my_nets.{kind}", "--out", out)
    if suffix == "pt2":
        files = {"mixttt.json": ""}
        logits, notes = torch.export.load(out, extra_files=files).module()(images), json.loads(files["mixttt.json"])
    elif suffix == "onnx":
        session = onnxruntime.InferenceSession(out)
        logits = torch.tensor(session.run(None, {"images": images.numpy()})[0])
        notes = json.loads(session.get_modelmeta().custom_metadata_map["mixttt.json"])
    else:
        network = open_model(out, ModelOptions(image_size=8), spec).network
        logits, notes = network(images), network.architecture.describe()
    assert notes["task"] == (task or "segmentation") and logits.shape == ((16, 3) if task else (16, 1, 6, 6))
    assert_close(logits, adapter.export()(images))
