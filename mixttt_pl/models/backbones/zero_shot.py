"""CLIP and SigLIP as plain classifiers: the image tower, and a Linear layer of the classes' text embeddings."""

import re
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mixttt_pl.data.classes import IMAGENET_CLASS
from mixttt_pl.models.architecture import Architecture
from mixttt_pl.models.network import Network, assembled

MODEL_TYPES = ("clip", "siglip")
PROMPT = "This is a photo of {}."
"""That of transformers' pipeline."""
TEXTS_AT_ONCE = 64


class ImageTower(nn.Module):
    """The unit-length image embeddings of a CLIPModel or SiglipModel."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.vision_model = model.vision_model
        self.visual_projection = getattr(model, "visual_projection", nn.Identity())

    def forward(self, images: Tensor) -> Tensor:
        return F.normalize(self.visual_projection(self.vision_model(images).pooler_output), dim=1)


def classifier_of(model: Any, architecture: Architecture) -> Network:
    """Its last layer is yet to be filled."""
    width = getattr(model, "projection_dim", model.config.vision_config.hidden_size)
    last = nn.Linear(width, architecture.output_count)
    return assembled(architecture, [("backbone", ImageTower(model))], last, {})


@torch.no_grad()
def embedded(model: Any, architecture: Architecture, tokenizer: Any, texts: list[str]) -> Network:
    """The classifier that gives the model's own logits for these texts."""
    network = classifier_of(model, architecture)
    last: Any = network.classifier
    # SigLIP reads the last token, and was trained on texts that are padded to its full length.
    padding = "max_length" if model.config.model_type == "siglip" else True
    length = model.config.text_config.max_position_embeddings
    for start in range(0, len(texts), TEXTS_AT_ONCE):
        some = slice(start, start + TEXTS_AT_ONCE)
        tokens = tokenizer(texts[some], padding=padding, max_length=length, truncation=True, return_tensors="pt")
        embeddings = model.get_text_features(tokens["input_ids"], tokens.get("attention_mask")).pooler_output
        last.weight[some] = F.normalize(embeddings, dim=1) * model.logit_scale.exp()
    last.bias[:] = getattr(model, "logit_bias", 0)
    return network


def prompts(architecture: Architecture, model_type: str) -> list[str]:
    """The text for each class. ImageNet's go by their first synonym."""
    prompt, classes = architecture.prompt or "", architecture.classes or []
    if "{}" not in prompt:
        raise ValueError(f"The prompt needs {{}} in the place of the class name, and is {prompt!r}.")
    if architecture.task == "multilabel" and model_type != "siglip":
        raise ValueError(
            "CLIP's logits only compare classes. For multilabel take SigLIP, which has a sigmoid for each."
        )
    if len(classes) < (1 if architecture.task == "multilabel" else 2):
        raise ValueError(
            'A zero-shot model needs two or more class names: give --model.classes "[cat,dog]" or a file with one on '
            "each line, or classes= in Python."
        )
    names = [found[2].split(",")[0] if (found := IMAGENET_CLASS.fullmatch(name)) else name for name in classes]
    return [prompt.replace("{}", name) for name in names]


def classes_of_folders(folders: list[str]) -> list[str]:
    """Names that a text tower can read, or none. ImageNet's ids get their synonyms."""
    if all(re.fullmatch(r"n\d{8}", name) for name in folders):
        from mixttt_pl.models.backbones.libraries import imagenet_classes

        known = {name.split()[0]: name for name in imagenet_classes()}
        return [known[name] for name in folders] if known.keys() >= set(folders) else []
    return [] if all(map(str.isdigit, folders)) else [name.replace("_", " ") for name in folders]
