import pytest
import torch
from helpers import class_folders, mixttt
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=20, database=None)
settings.load_profile("seeded")
torch.set_num_threads(1)  # Before any fixture: the thread count changes the last bits of trained weights.


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    torch.manual_seed(0)  # Otherwise a new layer's weights depend on which tests ran before.
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("MIXTTT_DEBUG", raising=False)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    # Its thread would end the whole test process at any later SIGTERM. Tests of several devices start their own.
    monkeypatch.setattr("mixttt_pl.training.trainer.watch", lambda trainer: None)


@pytest.fixture(scope="session")
def train(tmp_path_factory):
    return class_folders(tmp_path_factory.mktemp("train"), 14)


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    return class_folders(tmp_path_factory.mktemp("photos"), 5, seed=1)


def fitted(folder, train, *flags):
    sizes = ["--model.backbone=resnet8", "--model.image_size=8", "--data.batch_size=8", "--trainer.max_epochs=3"]
    mixttt("fit", "--data.images", train, "--out", folder, "--trainer.accelerator=cpu", *sizes, *flags)
    return folder / "model.ckpt"


@pytest.fixture(scope="session")
def rotation(tmp_path_factory, train):
    return fitted(tmp_path_factory.mktemp("rotation"), train, "--model.head=rotation")


@pytest.fixture(scope="session")
def contrastive(tmp_path_factory, train):
    return fitted(tmp_path_factory.mktemp("contrastive"), train, "--model.head=projection", "--model.norm=batch")


@pytest.fixture
def own(rotation, contrastive, train, photos):
    """The flags that run a method on the coloured pictures, with a checkpoint that suits it."""

    def flags(method):
        batch_norm = any(word in method for word in ("tent", "tttpp", "norm", "sar"))
        checkpoint = contrastive if batch_norm else rotation
        data = ["--data.images", photos, "--data.source", train]
        return ["-c", method, "--ckpt_path", checkpoint, *data, "--trainer.accelerator=cpu"]

    return flags
