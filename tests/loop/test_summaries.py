"""Summaries, and the forms that a source may take."""

import pytest
import torch
from helpers import pictures, pool, tiny
from PIL import Image
from torch import nn
from torch.testing import assert_close
from torch.utils.data import DataLoader, TensorDataset

from mixttt_pl import adapt, load, summarise

CLOSE = {"rtol": 1e-6, "atol": 1e-6}


def test_a_summary_serves_as_the_images_do_and_only_its_own_model(tmp_path):
    model, source, images = tiny("batch", dtype=torch.float32), pool(60), pictures(70) / 4
    summarise(model, source).save(tmp_path / "source.summary")
    expected = adapt(model, "align_single", source=source)(images)
    for same in (model, nn.DataParallel(model)):
        assert_close(
            adapt(same, "align_single", summary=tmp_path / "source.summary")(images), expected, rtol=0, atol=1e-4
        )
    with pytest.raises(ValueError, match=r"made for another model \(its logits"):
        adapt(tiny("batch", seed=1), "align_single", summary=tmp_path / "source.summary")
    flexible = nn.Sequential(nn.AdaptiveAvgPool2d(8), model)
    with pytest.raises(ValueError, match=r"summary is of \(3, 8, 8\) images"):
        adapt(flexible, "align_single", summary=tmp_path / "source.summary")(pictures(2, size=16))
    torch.save(torch.load(tmp_path / "source.summary") | {"format_version": 3}, tmp_path / "later.summary")
    with pytest.raises(ValueError, match="Upgrade"):
        adapt(model, summary=tmp_path / "later.summary")


@pytest.mark.parametrize(
    "name", ["cifar10_rotation", "cifar10_contrastive", "cifar100_rotation", "cifar100_contrastive"]
)
def test_a_shipped_checkpoint_brings_its_summary_until_its_weights_change(name):
    network = load(name)
    assert "a summary of the source" in adapt(network).plan
    next(network.parameters()).data += 1
    assert "a summary of the source" not in adapt(network).plan.partition(",")[0]


def test_the_source_may_be_a_loader_or_a_folder(tmp_path):
    source = pool(20)
    for row, image in enumerate(source):
        Image.fromarray(image.permute(1, 2, 0).numpy()).save(tmp_path / f"{row:02}.png")
    expected = adapt(tiny(), "align_single", source=source)(pictures(40) / 4)
    for given in (tmp_path, DataLoader(TensorDataset(source / 255), 8)):
        assert_close(adapt(tiny(), "align_single", source=given)(pictures(40) / 4), expected, **CLOSE)
