"""The network and the data that `fit` starts from."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import nn

from mixttt_pl.data.builtin.digits import SIZE as DIGIT_SIZE
from mixttt_pl.data.options import DataOptions
from mixttt_pl.data.training_images import SourceData, source_classes
from mixttt_pl.models import checkpoint
from mixttt_pl.models.architecture import TRANSFORMERS, Architecture
from mixttt_pl.models.backbones.build import build, default_architecture
from mixttt_pl.models.copying import copy_model
from mixttt_pl.models.load import Opened, is_pretrained, open_model
from mixttt_pl.models.network import DEPTHS, Network
from mixttt_pl.models.options import ModelOptions
from mixttt_pl.models.weights.state_dicts import fill
from mixttt_pl.source.measuring import FEWEST_IMAGES
from mixttt_pl.source.pool import MAX_POOL_BYTES
from mixttt_pl.source.summarise import IMAGES, summarise
from mixttt_pl.storage.identity import digest
from mixttt_pl.storage.presets import find_checkpoint
from mixttt_pl.storage.tensors import read_tensors
from mixttt_pl.training.recipe import Recipe


@dataclass(frozen=True, kw_only=True)
class FitRequest:
    """Each field is the command line's option of that name, and `trainer` holds the Trainer's arguments."""

    model: ModelOptions
    recipe: Recipe
    data: DataOptions
    seed_everything: int = 0
    pretrained: bool = False
    init_from: str | None = None
    ckpt_path: str | None = None
    trainer: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Training:
    """A network as training starts, and its data. `start` is a hash of the weights that it was given."""

    network: Network
    data: SourceData
    start: str | None

    @property
    def architecture(self) -> Architecture:
        assert self.network.architecture is not None
        return self.network.architecture

    def summary(self, device: torch.device) -> dict[str, Any] | None:
        """Of the training images under the network as it is now, in plain form. None if they are too few."""
        images = self.data.training
        if len(images) < FEWEST_IMAGES:
            return None
        count = min(IMAGES, MAX_POOL_BYTES // math.prod(self.architecture.preprocessing.shape))
        network = copy_model(self.network).to(device, torch.float32)
        return summarise(network, images, count=count, check=False).to_dict()


def prepare(request: FitRequest) -> Training:
    model, options = request.model, replace(request.data, source=request.data.images or request.data.source)
    donor = _donor(request.init_from, model, options) if request.init_from else None
    if donor is None:
        base = default_architecture(model.backbone or Architecture.backbone)
    else:
        base = replace(donor.architecture, head=None, outputs=None, subset=None)
        model = replace(model, backbone=None)
    architecture = model.applied_to(replace(base, classes=None))
    if architecture.task != "classification":
        raise ValueError(f"fit trains classifiers, and no model for {architecture.task}.")
    if options.source is None and not model.image_size:
        architecture = replace(architecture, image_size=DIGIT_SIZE if options.dataset == "digits" else 32)
    if architecture.head == "rotation" and not isinstance(architecture.image_size, int):
        raise ValueError("A rotation head needs square images: give --model.image_size one side.")
    earlier = donor.record if donor and donor.record.get("held_out") is not None and options.holdout is None else None
    data = SourceData(options, architecture.preprocessing, request.seed_everything, earlier)
    if architecture.classes not in (None, data.training.classes):
        raise ValueError("fit takes the class names from the data: leave out --model.classes.")
    pixel_range = data.deep_range and list(data.deep_range)
    architecture = replace(architecture, classes=data.training.classes, pixel_range=pixel_range)
    network = build(architecture, request.pretrained and not donor)
    network.layout = None
    if donor is None:
        return Training(network, data, checkpoint.fingerprint(network.encoder) if request.pretrained else None)
    kept_classifier = start_from(network, donor.network)
    if request.recipe.freeze_encoder and not (kept_classifier or request.recipe.class_weight):
        raise ValueError(
            f"The classes of {request.init_from} are not those of the training images, so it needs a new last "
            "layer, which --recipe.class_weight 0 would leave untrained."
        )
    return Training(network, data, digest([checkpoint.fingerprint(donor.network), donor.classes]))


def _donor(name: str, model: ModelOptions, options: DataOptions) -> Opened:
    """The model to start from. The options describe a foreign file, and may not contradict the network of any other."""
    described = not is_pretrained(name) and not checkpoint.is_checkpoint(read_tensors(find_checkpoint(name)))
    own = replace(model, head=None, classes=None) if described else ModelOptions()
    donor = open_model(name, own, None, lambda: source_classes(options) if described else [], to_train=True)
    if donor.architecture.backbone == TRANSFORMERS:
        raise ValueError("fit trains the built-in, timm and torchvision backbones, and not those of transformers.")
    names = ["backbone", "channels", *(["norm"] if donor.architecture.backbone in DEPTHS else [])]
    model.check_against(donor.architecture, name, names)
    return donor


def start_from(network: Network, donor: Network) -> bool:
    """Copies all but the auxiliary heads, and the last layer only if the classes are the same. Tells if they are.

    The two share a backbone, but may be cut into encoder and classifier at different depths.
    """
    assert network.architecture is not None and donor.architecture is not None
    layers = list(zip(_main_layers(network), _main_layers(donor), strict=True))
    own_classes, given_classes = network.architecture.classes or [], donor.architecture.classes or []
    same_outputs = network.architecture.output_count == donor.architecture.output_count
    same_classes = same_outputs and sorted(own_classes) == sorted(given_classes)
    for own, given in layers if same_classes else layers[:-1]:
        weights = given.state_dict()
        fill(own, weights, {key: key for key in weights}, "The weights to start from do not fit this image size")
    if same_classes:
        rows = [given_classes.index(name) for name in own_classes]
        for value in layers[-1][0].state_dict().values():
            value.copy_(value[rows])
    return same_classes


def _main_layers(network: Network) -> list[nn.Module]:
    top = network.classifier
    return [*network.encoder.children(), *(top.children() if isinstance(top, nn.Sequential) else [top])]
