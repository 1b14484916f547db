"""CLIP and SigLIP with class names and a prompt."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import tokenizers
import torch
import transformers
from helpers import mixttt, predictions, refusal
from PIL import Image
from torch.testing import assert_close

from mixttt_pl import adapt, load
from mixttt_pl.models import checkpoint
from mixttt_pl.models.export import write_weights
from mixttt_pl.models.load import open_model
from mixttt_pl.models.options import ModelOptions

PICTURE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (41, 58, 3), np.uint8))
WORDS = "<unk> <pad> a photo of red green blue tench sea lion </s>"
NAMES, PROMPT = ["red", "sea lion", "tench"], "a photo of a {}"


def saved(kind):
    torch.manual_seed(0)
    vocabulary = {word: number for number, word in enumerate(WORDS.split())}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "<unk>"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing("$A </s>", special_tokens=[("</s>", 11)])
    inputs = ["input_ids", "attention_mask"] if kind == "CLIP" else ["input_ids"]
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, pad_token="<pad>", model_input_names=inputs
    )
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    text = sizes | {"vocab_size": 12, "bos_token_id": 0, "eos_token_id": 11}
    config = getattr(transformers, f"{kind}Config")(
        text_config=text, vision_config=sizes | {"image_size": 16, "patch_size": 8}
    )
    model = transformers.AutoModel.from_config(config).eval()
    for weight in model.parameters():
        weight.data.normal_(0.2, 0.5)
    size = {"size": {"shortest_edge": 16}, "crop_size": 16} if kind == "CLIP" else {"size": {"height": 16, "width": 16}}
    processor = getattr(transformers, f"{kind}ImageProcessor")(**size)
    for part in (model, tokenizer, processor):
        part.save_pretrained("folder")
    return transformers.ZeroShotImageClassificationPipeline(
        model=model, tokenizer=tokenizer, image_processor=processor, device="cpu"
    )


@pytest.mark.parametrize("kind", ["CLIP", "Siglip"])
@pytest.mark.parametrize("prompt", [PROMPT, None])
def test_it_equals_the_pipeline_and_rebuilds_without_a_text_tower(kind, prompt, monkeypatch):
    monkeypatch.setattr("mixttt_pl.models.backbones.zero_shot.TEXTS_AT_ONCE", 2)
    answers = saved(kind)(PICTURE, NAMES, **{"hypothesis_template": prompt} if prompt else {})
    checkpoint.save(load("folder", classes=NAMES, prompt=prompt), Path("ours.ckpt"))
    shutil.rmtree("folder")
    write_weights(load("ours.ckpt"), load("ours.ckpt"), Path("out.pth"))
    assert not [key for key in torch.load("out.pth")["state_dict"] if "text" in key]
    network = load("out.pth")
    logits = network(torch.tensor(network.architecture.preprocessing(PICTURE).copy()).permute(2, 0, 1)[None] / 255)[0]
    scores = dict(zip(NAMES, (logits.softmax(0) if kind == "CLIP" else logits.sigmoid()).tolist(), strict=True))
    assert scores == pytest.approx({answer["label"]: answer["score"] for answer in answers}, abs=1e-6)
    assert np.ptp(list(scores.values())) > 1e-4


def test_imagenets_names_and_folders_are_prompted_in_words():
    saved("Siglip")
    plain = load("folder", classes=["tench", "sea lion"]).classifier.weight
    assert_close(load("folder", classes=["n01440764 tench, Tinca tinca", "sea lion"]).classifier.weight, plain)
    for folders in (["n01440764", "n02077923"], ["tench", "sea_lion"]):
        opened = open_model("folder", ModelOptions(), None, folders.copy)
        assert_close(opened.network.classifier.weight, plain)
        assert opened.names_from == "the source data"


def test_refusals(rotation):
    saved("CLIP")
    for options, cause in [
        ({}, "needs two or more class names"),
        ({"classes": ["red"]}, "needs two or more class names"),
        ({"classes": NAMES, "prompt": "a photo"}, "needs {} in the place"),
        ({"classes": NAMES, "image_size": 24}, "takes only 16 x 16"),
        ({"classes": NAMES, "task": "multilabel"}, "take SigLIP"),
    ]:
        with pytest.raises(ValueError, match=cause):
            open_model("folder", ModelOptions(**options))
    for name in ("timm/test_resnet", rotation):
        with pytest.raises(ValueError, match="only for the CLIP and SigLIP"):
            load(name, prompt=PROMPT)
    Path("folder/tokenizer_config.json").unlink()
    with pytest.raises(ValueError, match="Save the model's tokenizer"):
        load("folder", classes=NAMES)


def test_any_pictures_are_its_source(train, photos, capsys):
    saved("Siglip")
    shutil.copytree(train / "red", "source/red")
    shutil.copytree(train / "red", "source/red/again")
    model = ["--ckpt_path=folder", "--model.classes", "[red,green,blue]", "--model.prompt", PROMPT]
    mixttt("test", "-c", "auto", *model, "--data.source=source", "--data.images", photos, "--out=run")
    assert "Checked on 28 source images" in capsys.readouterr().out
    assert {row["prediction_name"] for row in predictions(Path("run"))} <= {"red", "green", "blue"}
    mixttt("predict", *model, "--ckpt_path=run/adapted.ckpt", "--data.images", photos, "--out=again")
    assert "was made with" in refusal(capsys, "predict", *model, "--ckpt_path=run/adapted.ckpt", "--model.prompt=a {}")
    mixttt("export", "run", "--out=static.pt2")
    images = torch.rand(3, 3, 16, 16)
    assert_close(torch.export.load("static.pt2").module()(images), load("run/adapted.ckpt")(images))
    network = load("folder", classes=NAMES)
    assert adapt(network, source="source")(torch.rand(2, 3, 16, 16)).shape == (2, 3)
