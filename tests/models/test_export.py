"""The files that a static model is written as."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch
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
