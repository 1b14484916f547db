import pytest
import torch
from digit_models import weights, write_folders


@pytest.fixture(scope="session")
def source(tmp_path_factory):
    return write_folders(tmp_path_factory.mktemp("source"), True, 120)


@pytest.fixture(scope="session")
def unseen(tmp_path_factory):
    return write_folders(tmp_path_factory.mktemp("unseen"), False, 64)


@pytest.fixture
def module():
    """The flags for a class of digit_models, with weights that were trained in some way."""

    def flags(name="Net", **training):
        torch.save(weights(**training), "weights.pth")
        made = {f"--module.{key}={training[key]}" for key in ("norm", "outputs") if key in training}
        return ["--ckpt_path=weights.pth", f"--module=digit_models.{name}", *made, "--model.image_size=16"]

    return flags
