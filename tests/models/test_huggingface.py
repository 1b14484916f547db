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
from mixttt_pl.models.load import open_model
from mixttt_pl.models.options import ModelOptions

PICTURE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (41, 58, 3), np.uint8))
VIT = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8, "image_size": 16}


def saved(processor, kind=None, **settings):
    config = transformers.ViTConfig(
        **VIT, patch_size=8, id2label={0: "cat", 1: "dog"}, initializer_range=1.0, **settings
    )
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
        ("Perceiver", {"size": {"height": 16, "width": 16}, "crop_size": {"height": 20, "width": 20}}),
        ("PPLCNet", {"resize_short": 20, "crop_size": 16}),
        ("TextNet", {"size": {"shortest_edge": 17}, "size_divisor": 8, "do_center_crop": True, "crop_size": 16}),
        ("Bit", {"do_resize": False, "crop_size": {"height": 16, "width": 16}}),
    ],
)
def test_a_folder_predicts_as_its_processor_and_model_do(kind, settings):
    processor = getattr(transformers, f"{kind}ImageProcessor")(**settings)
    model = saved(processor)
    checkpoint.save(load("folder"), Path("ours.ckpt"))
    network = load("ours.ckpt")
    pixels = torch.tensor(network.architecture.preprocessing(PICTURE).copy()).permute(2, 0, 1)[None] / 255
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
    write_weights(load("ours.ckpt"), load("ours.ckpt"), Path("out.safetensors"))
    assert_close(load_file("out.safetensors"), load_file("folder/model.safetensors"))


def test_refuses_a_model_without_a_classifier():
    saved(transformers.ViTImageProcessor(size={"height": 16, "width": 16}), transformers.ViTModel)
    with pytest.raises(ValueError, match=r"lacks classifier\.bias.*embeddings"):
        load("folder")


@pytest.mark.parametrize(
    ("kind", "settings", "cause"),
    [
        ("TextNet", {"size": {"shortest_edge": 32}}, "not bring pictures to one size"),
        ("ViT", {"do_resize": False}, "not bring pictures to one size"),
        ("Siglip2", {}, "patches or tokens"),
    ],
)
def test_refuses_a_processor_that_gives_no_pictures_of_one_size(kind, settings, cause):
    saved(getattr(transformers, f"{kind}ImageProcessor")(**settings))
    with pytest.raises(ValueError, match=cause):
        load("folder")


def test_a_model_that_takes_pictures_as_they_are_runs_at_a_given_size():
    processor, picture = transformers.ViTImageProcessor(do_resize=False), PICTURE.resize((16, 16))
    model, network = saved(processor), open_model("folder", ModelOptions(image_size=16)).network
    pixels = torch.tensor(network.architecture.preprocessing(picture)).permute(2, 0, 1)[None] / 255
    assert_close(network(pixels), model(**processor(picture, return_tensors="pt")).logits, atol=1e-4, rtol=1e-4)


def test_the_problem_type_gives_the_task():
    processor = transformers.ViTImageProcessor(size={"height": 16, "width": 16})
    saved(processor, problem_type="multi_label_classification")
    assert (load("folder").architecture.task, load("folder").architecture.classes) == ("multilabel", ["cat", "dog"])
    with pytest.raises(ValueError, match="its task cannot be segmentation"):
        open_model("folder", ModelOptions(task="segmentation"))
    with pytest.raises(ValueError, match="only for the CLIP and SigLIP"):
        load("folder", prompt="a {}")
    saved(processor, problem_type="regression")
    with pytest.raises(ValueError, match="problem_type of folder is regression"):
        load("folder")


def segmenter(kind):
    names = {"id2label": {0: "road", 1: "sky", 2: "car"}, "initializer_range": 0.3}
    if kind == "Segformer":
        sizes = {"hidden_sizes": [4] * 4, "depths": [1] * 4, "num_attention_heads": [1] * 4, "sr_ratios": [1] * 4}
        return transformers.SegformerConfig(**sizes, decoder_hidden_size=4, **names)
    stages = [f"stage{number}" for number in range(1, 5)]
    backbone = transformers.ConvNextConfig(hidden_sizes=[4] * 4, depths=[1] * 4, out_features=stages)
    return transformers.UperNetConfig(backbone_config=backbone, hidden_size=4, auxiliary_in_channels=4, **names)


@pytest.mark.parametrize("kind", ["Segformer", "UperNet"])
def test_a_segmenter_predicts_as_its_processor_and_model_do_and_keeps_its_keys(kind):
    model = getattr(transformers, f"{kind}ForSemanticSegmentation")(segmenter(kind)).eval()
    processor = transformers.SegformerImageProcessor(size={"height": 32, "width": 64})
    model.save_pretrained("folder")
    processor.save_pretrained("folder")
    checkpoint.save(load("folder"), Path("ours.ckpt"))
    network = load("ours.ckpt")
    assert (network.architecture.task, network.architecture.classes) == ("segmentation", ["road", "sky", "car"])
    pixels = torch.tensor(network.architecture.preprocessing(PICTURE).copy()).permute(2, 0, 1)[None] / 255
    assert_close(network(pixels), model(**processor(PICTURE, return_tensors="pt")).logits, atol=1e-4, rtol=1e-4)
    write_weights(network, network, Path("out.safetensors"))
    assert_close(load_file("out.safetensors"), load_file("folder/model.safetensors"))


def test_a_segmenter_gets_whole_pictures_from_a_processor_that_crops():
    transformers.SegformerForSemanticSegmentation(segmenter("Segformer")).save_pretrained("folder")
    transformers.BitImageProcessor(size={"shortest_edge": 40}, crop_size=32).save_pretrained("folder")
    steps = load("folder").architecture.preprocessing
    assert (steps.shape, steps.resize, steps.crop_share, steps.processor) == ((3, 32, 32), "squash", 1, None)


@pytest.mark.parametrize("with_base", [True, False])
def test_an_adapter_is_refused_with_the_line_that_merges_it(with_base):
    if with_base:
        saved(transformers.ViTImageProcessor(size={"height": 16, "width": 16}))
    Path("folder").mkdir(exist_ok=True)
    Path("folder/adapter_config.json").write_text('{"peft_type": "LORA"}')
    torch.save({"base_model.model.query.lora_A.weight": torch.ones(1, 8)}, "folder/adapter_model.bin")
    for name in ("folder", "folder/adapter_model.bin"):
        with pytest.raises(ValueError, match=r"LoRA.*merge_and_unload"):
            open_model(name, ModelOptions())


def test_a_trainers_folder_names_its_checkpoints():
    for step in (500, 1000):
        Path(f"out/checkpoint-{step}").mkdir(parents=True)
        Path(f"out/checkpoint-{step}/config.json").touch()
    with pytest.raises(ValueError, match=r"Give one of them: out.checkpoint-500, out.checkpoint-1000"):
        load("out")
