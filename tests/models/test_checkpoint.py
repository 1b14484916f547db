import os
import sys
from pathlib import Path

import pytest
import torch
from helpers import pictures
from safetensors.torch import save_file

from mixttt_pl import adapt, load
from mixttt_pl.models.checkpoint import fingerprint
from mixttt_pl.storage.presets import shipped_checkpoints
from mixttt_pl.storage.tensors import read_tensors

STORED = Path(__file__).parents[1] / "stored"


def edited(path, target, **changes):
    content = torch.load(path, weights_only=True)
    content["hyper_parameters"] |= changes.pop("architecture", {})
    torch.save(content | changes, target)
    return target


@pytest.mark.parametrize(
    ("name", "first"),
    [
        ("cifar10_rotation", "airplane"),
        ("cifar10_contrastive", "airplane"),
        ("cifar100_rotation", "apple"),
        ("cifar100_contrastive", "apple"),
    ],
)
def test_a_bare_name_means_the_shipped_file(name, first, tmp_path):
    (tmp_path / name).write_text("not this")
    network = load(name)
    assert fingerprint(network) == fingerprint(load(shipped_checkpoints()[name]))
    assert network.architecture.classes[0] == first and not network.training


def test_the_shipped_checkpoints_stay_under_15_mb():
    assert 0 < sum(path.stat().st_size for path in shipped_checkpoints().values()) < 15e6


def test_version_1_still_gives_its_logits_and_continues_its_stream():
    model, images = load(STORED / "v1" / "model.ckpt"), pictures(2, dtype=torch.float32)
    assert model(images)[0].tolist() == pytest.approx([-0.13561, 0.17504, 0.01846], abs=1e-4)
    adapter = adapt(model, "tent", lr=0.05, small_call=0)
    adapter.restore(STORED / "v1" / "adapted.ckpt")
    adapter(images)
    assert adapter(images)[0].tolist() == pytest.approx([-1.34948, 0.67012, 0.17137], abs=1e-3)


def test_a_checkpoint_cannot_run_code(tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"format_version": 1, "extra": Payload()}, tmp_path / "bad.ckpt")
    with pytest.raises(ValueError, match="could run code"):
        load(tmp_path / "bad.ckpt")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"format_version": 3}, "Upgrade mixttt-pl"),
        ({"architecture": {"class_path": "torch.nn.Identity"}}, "does not describe a network"),
        ({"architecture": {"backbone": "torch.nn.Identity"}}, "Unknown backbone"),
        ({"architecture": {"backbone": "timm/local-dir:model"}}, "is not available"),
        ({"architecture": {"backbone": "resnet14"}}, "do not fit"),
    ],
)
def test_refuses_a_checkpoint_that_it_cannot_rebuild(rotation, tmp_path, changes, cause):
    with pytest.raises(ValueError, match=cause):
        load(edited(rotation, tmp_path / "edited.ckpt", **changes))


def test_names_an_error_page_and_a_cut_download(rotation, tmp_path):
    for content, cause in [
        (b"<!DOCTYPE html>", "error page"),
        (rotation.read_bytes()[:9000], "damaged"),
        (b"", "damaged"),
    ]:
        (tmp_path / "got.ckpt").write_bytes(content)
        with pytest.raises(ValueError, match=cause):
            load(tmp_path / "got.ckpt")


def test_refuses_weights_that_are_not_finite(rotation, tmp_path):
    weights = torch.load(rotation)["state_dict"]
    weights["network.encoder.conv1.weight"][0, 0, 0, 0] = torch.nan
    with pytest.raises(ValueError, match=r"NaN or infinite values in encoder\.conv1\.weight"):
        load(edited(rotation, tmp_path / "edited.ckpt", state_dict=weights))


def test_an_adapted_checkpoint_goes_to_the_home_folder_and_knows_what_was_held_out(contrastive, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    adapter = adapt(load(contrastive), "tent")
    adapter.save("~/x")
    adapter.restore("~/x")
    assert not Path("~").exists()
    held_out = torch.load(tmp_path / "home" / "x")["held_out"]
    assert len(held_out) == 4 and held_out == torch.load(contrastive)["held_out"]


@pytest.mark.parametrize("module", ["pathlib", "pathlib._local"])
@pytest.mark.parametrize("kind", ["PosixPath", "WindowsPath", "PurePosixPath"])
def test_paths_of_any_python_and_platform_are_read(module, kind):
    torch.save({"out": Path("runs")}, "saved.pth", _use_new_zipfile_serialization=False)
    own = f"{type(Path()).__module__}\n{type(Path()).__name__}\n".encode()
    stored = Path("saved.pth").read_bytes()
    assert own in stored
    Path("saved.pth").write_bytes(stored.replace(own, f"{module}\n{kind}\n".encode()))
    assert str(read_tensors(Path("saved.pth"))["out"]) == "runs"


@pytest.mark.skipif(sys.platform != "linux", reason="It reads the process's maps.")
def test_a_file_that_was_read_is_not_left_mapped():
    save_file({"weight": torch.ones(5000)}, "mapped.safetensors")
    weights = read_tensors(Path("mapped.safetensors"))
    assert "mapped.safetensors" not in Path("/proc/self/maps").read_text()
    assert weights["weight"].sum() == 5000
