from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from safetensors.torch import load_file
from torch.testing import assert_close

from mixttt_pl import load
from mixttt_pl.models import checkpoint
from mixttt_pl.models.export import write_weights

PICTURE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (41, 58, 3), np.uint8))
VIT = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8, "image_size": 16}


def saved(processor, kind=None):
    config = transformers.ViTConfig(**VIT, patch_size=8, id2label={0: "cat", 1: "dog"}, initializer_range=1.0)
    model = (kind or transformers.ViTForImageClassification)(config).eval()
    model.save_pretrained("folder")
    processor.save_pretrained("folder")
    return model


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("ViT", {"size": {"height": 16, "width": 16}}),
        ("ConvNext", {"size": {"shortest_edge": 16}, "image_mean": [0.1, 0.2, 0.3]}),
        ("Bit", {"size": {"shortest_edge": 19}, "crop_size": {"height": 16, "width": 16}}),
        ("MobileViT", {"size": {"shortest_edge": 20}, "crop_size": {"height": 16, "width": 16}}),
    ],
)
def test_a_folder_predicts_as_its_processor_and_model_do(kind, settings):
    processor = getattr(transformers, f"{kind}ImageProcessor")(**settings)
    model, network = saved(processor), load("folder")
    pixels = torch.tensor(network.architecture.preprocessing(PICTURE)).permute(2, 0, 1)[None] / 255
    assert_close(network(pixels), model(**processor(PICTURE, return_tensors="pt")).logits, atol=1e-4, rtol=1e-4)
    assert network.architecture.classes == ["cat", "dog"]


def test_a_checkpoint_rebuilds_it_from_plain_settings_alone():
    saved(transformers.ViTImageProcessor(size={"height": 16, "width": 16}))
    network, images = load("folder"), torch.rand(2, 3, 16, 16)
    checkpoint.save(network, Path("ours.ckpt"))
    content = torch.load("ours.ckpt")
    assert "folder" not in str(content["hyper_parameters"])
    content["hyper_parameters"]["config"] |= {
        "attn_implementation": "no/such-kernel",
        "auto_map": {"AutoConfig": "a.B"},
    }
    torch.save(content, "ours.ckpt")
    assert_close(load("ours.ckpt")(images), network(images))


def test_exported_weights_have_the_keys_of_the_folders_file():
    saved(transformers.ViTImageProcessor(size={"height": 16, "width": 16}))
    checkpoint.save(load("folder"), Path("ours.ckpt"))
    write_weights(load("ours.ckpt"), None, Path("out.safetensors"))
    assert_close(load_file("out.safetensors"), load_file("folder/model.safetensors"))


def test_refuses_a_model_without_a_classifier():
    saved(transformers.ViTImageProcessor(size={"height": 16, "width": 16}), transformers.ViTModel)
    with pytest.raises(ValueError, match=r"lacks classifier\.bias.*embeddings"):
        load("folder")
