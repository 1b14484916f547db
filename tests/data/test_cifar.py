"""Made-up images in the real file formats."""

import hashlib
import pickle
import socket
import tarfile
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import mixttt, predictions, refusal, results
from PIL import Image
from torchvision.datasets import CIFAR10

from mixttt_pl import load
from mixttt_pl.data.builtin.cifar import ARCHIVES, CIFAR10_CLASSES, cifar, cifar_c
from mixttt_pl.data.corruptions.apply import corrupt
from mixttt_pl.data.options import DataOptions
from mixttt_pl.data.training_images import recorded_rows, split_source
from mixttt_pl.evaluation.inputs import read_partners

PIXELS = np.random.default_rng(0).integers(0, 256, (20, 32, 32, 3), np.uint8)
LABELS = [3, 8, 8, 0, 6, 6, 1, 9, 2, 4]
TEST = ["test", "--ckpt_path", "cifar10_rotation", "--out", "run", "--trainer.accelerator=cpu"]


@pytest.fixture
def release(tmp_path, monkeypatch):
    folder = tmp_path / "data" / "cifar-10-batches-py"
    folder.mkdir(parents=True)

    def write(name, content):
        (folder / name).write_bytes(pickle.dumps(content))
        return hashlib.md5((folder / name).read_bytes()).hexdigest()

    for attribute, name, rows in [
        ("train_list", "data_batch_1", PIXELS[10:]),
        ("test_list", "test_batch", PIXELS[:10]),
    ]:
        checksum = write(name, {"data": rows.transpose(0, 3, 1, 2).reshape(10, -1), "labels": LABELS})
        monkeypatch.setattr(CIFAR10, attribute, [[name, checksum]])
    monkeypatch.setattr(
        CIFAR10, "meta", CIFAR10.meta | {"md5": write("batches.meta", {"label_names": CIFAR10_CLASSES})}
    )
    return tmp_path / "data"


def test_corrupt_writes_the_official_layout_and_test_reads_it(release):
    mixttt("corrupt", "cifar10", "--corruptions", "contrast", "fog", "--workers", 1)
    stored = np.load(release / "CIFAR-10-C" / "fog.npy")
    assert (stored.shape, stored.dtype) == ((50, 32, 32, 3), np.uint8)
    np.testing.assert_array_equal(stored[23], corrupt(PIXELS[3], "fog", 3, 0, 3))
    assert np.load(release / "CIFAR-10-C" / "labels.npy").tolist() == LABELS * 5
    images = cifar_c("cifar10", release, "fog", 3, CIFAR10_CLASSES, False)
    assert isinstance(images.pixels, np.memmap) and np.array_equal(images.read(3), stored[23])
    mixttt(*TEST, "--data.shifts", "[fog,clean]", "--data.severity", "[1,3]", "--data.limit", 4)
    found = results(release.parent / "run")
    assert [(s["name"], s["severity"], s["count"]) for s in found["shifts"]] == [
        ("fog", 1, 4),
        ("fog", 3, 4),
        ("clean", 0, 4),
    ]
    assert found["corruptions"] == "generated"
    assert [int(row["label"]) for row in predictions(release.parent / "run")] == LABELS[:4] * 3


@pytest.mark.parametrize("flags", [[], ["--root=~/data"]])
def test_corrupt_leaves_files_that_it_did_not_write(release, capsys, monkeypatch, flags):
    monkeypatch.setenv("HOME", str(release.parent))
    (release / "CIFAR-10-C").mkdir()
    (release / "CIFAR-10-C" / "fog.npy").write_text("official")
    assert "did not write" in refusal(capsys, "corrupt", "cifar10", *flags)


@pytest.fixture
def server(tmp_path, monkeypatch):
    """The address at which tmp_path is served."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(SimpleHTTPRequestHandler, "log_message", lambda *_: None)
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as serving:
        threading.Thread(target=serving.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{serving.server_port}"
        serving.shutdown()


@pytest.fixture
def served(tmp_path, server, monkeypatch):
    np.save("fog.npy", np.tile(PIXELS[:10], (5, 1, 1, 1)))
    np.save("labels.npy", np.array(LABELS * 5))
    with tarfile.open("served.tar", "w") as archive:
        for name in ("fog.npy", "labels.npy"):
            archive.add(name, f"CIFAR-10-C/{name}")
    served = tmp_path / "served.tar"
    md5 = hashlib.md5(served.read_bytes()).hexdigest()
    monkeypatch.setitem(ARCHIVES, "cifar10", (f"{server}/served.tar", md5))
    return served


def test_an_interrupted_unpacking_is_repaired_from_its_archive(tmp_path, served):
    (folder := tmp_path / "data" / "CIFAR-10-C").mkdir(parents=True)
    served.rename(tmp_path / "data" / "CIFAR-10-C.tar")
    (folder / "labels.npy").write_bytes((tmp_path / "labels.npy").read_bytes())
    (folder / "fog.npy").write_bytes((tmp_path / "fog.npy").read_bytes()[:5000])
    with pytest.raises(FileNotFoundError, match=r"cut short.*--data\.download true"):
        cifar_c("cifar10", folder.parent, "fog", 5, CIFAR10_CLASSES, False)
    images = cifar_c("cifar10", folder.parent, "fog", 5, CIFAR10_CLASSES, True)
    np.testing.assert_array_equal(images.pixels, PIXELS[:10])
    assert not (tmp_path / "data" / "CIFAR-10-C.tar").exists()


def test_a_silent_server_ends_the_download(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("mixttt_pl.data.builtin.cifar.TIMEOUT_SECONDS", 0.05)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}/a.tar"
        monkeypatch.setitem(ARCHIVES, "cifar10", (url, "0"))
        monkeypatch.setattr(CIFAR10, "url", url)
        with pytest.raises(OSError, match="timed out"):
            cifar_c("cifar10", tmp_path, "fog", 5, CIFAR10_CLASSES, True)
        with pytest.raises(OSError, match="timed out"):
            cifar("cifar10", tmp_path, False, True)
    assert socket.getdefaulttimeout() is None


@pytest.mark.parametrize("sound", [True, False])
def test_the_download_is_checked(tmp_path, served, capsys, sound):
    command = [*TEST, "--data.shifts=fog", "--data.download=true"]
    if sound:
        mixttt(*command)
        assert results(tmp_path / "run")["corruptions"] == "official"
    else:
        served.write_text("<html>Too many requests</html>")
        assert "fails its checksum" in refusal(capsys, *command)


def test_missing_data_names_both_ways_to_get_it(capsys):
    message = refusal(capsys, *TEST)
    assert "mixttt corrupt cifar10" in message and "--data.download true" in message
    message = refusal(capsys, *TEST, "--data.shifts=clean")
    assert "unpack http" in message and "--data.download true" in message


def test_held_out_images_are_the_last_and_never_partners(release):
    options, record = (
        DataOptions(dataset="cifar10", root=str(release)),
        {"holdout": 3, "source_count": 10, "held_out": None},
    )
    _, held_out = split_source(options, 32, True, record)
    np.testing.assert_array_equal([held_out.read(index) for index in range(len(held_out))], PIXELS[17:])
    partners, _ = read_partners(options, 32, record, 100, 0)
    np.testing.assert_array_equal(partners.permute(0, 2, 3, 1), PIXELS[10:17])


def test_a_named_data_set_is_resized_for_a_model_of_another_size(release, capsys):
    model = ["--model.backbone=resnet8", "--model.image_size=48", "--model.interpolation=bilinear"]
    mixttt("fit", *model, "--data.holdout=2", "--trainer.max_epochs=1", "--out=fitted")
    network, test = load("fitted/model.ckpt"), ["test", "-c", "source", "--ckpt_path=fitted/model.ckpt"]
    mixttt("corrupt", "cifar10", "--corruptions", "contrast", "--workers", 1)
    mixttt(*test, "--data.dataset=cifar10", "--data.shifts=[clean, contrast]", "--out=run")
    pixels = [*PIXELS[:10], *np.load(release / "CIFAR-10-C/contrast.npy")[-10:]]
    large = np.stack([Image.fromarray(one).resize((48, 48), Image.Resampling.BILINEAR) for one in pixels])
    expected = network(torch.from_numpy(large).permute(0, 3, 1, 2) / 255).softmax(1).amax(1).tolist()
    found = [float(row["confidence"]) for row in predictions(Path("run"))]
    assert found == pytest.approx(expected, abs=1e-4)
    mixttt("validate", *test[1:], "--data.dataset=cifar10", "--data.shifts=clean", "--out=held_out")
    assert len(predictions(Path("held_out"))) == 2
    assert "--data.dataset" in refusal(capsys, *test, "--out=guessed")  # Any ten classes are not CIFAR's.


def test_class_folders_stand_in_for_the_release_in_a_shuffled_order(tmp_path):
    for number, pixels in enumerate(PIXELS):
        (folder := tmp_path / "cifar100" / "test" / "ab"[number // 10]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / f"{number}.png")
    images = cifar("cifar100", tmp_path, False, False)
    assert sorted(images.labels) == [0] * 10 + [1] * 10 != list(images.labels)
    assert list(images.labels) == list(cifar("cifar100", tmp_path, False, False).labels)


def test_cifar10_1_is_shuffled_before_the_limit(tmp_path):
    np.save("cifar10.1_v6_data.npy", PIXELS)
    np.save("cifar10.1_v6_labels.npy", np.repeat(np.arange(2, dtype=np.int32), 10))
    mixttt(*TEST, "--data.dataset=cifar10.1", "--data.root=.", "--data.limit=8")
    rows = predictions(tmp_path / "run")
    assert {row["label"] for row in rows} == {"0", "1"}
    assert all(int(row["label"]) == int(row["index"]) // 10 for row in rows)


@pytest.mark.parametrize(
    "name", ["cifar10_rotation", "cifar10_contrastive", "cifar100_rotation", "cifar100_contrastive"]
)
def test_a_shipped_checkpoint_holds_out_the_last_images(name):
    assert recorded_rows(range(50000), load(name).split, None)[1] == list(range(48000, 50000))
