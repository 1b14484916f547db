"""Opens whatever --ckpt_path names, and gives its outputs their class names."""

import hashlib
import json
import logging
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from mixttt_pl.models import checkpoint
from mixttt_pl.models.architecture import Architecture, numbered
from mixttt_pl.models.network import Network
from mixttt_pl.models.options import UNSET, ModelOptions
from mixttt_pl.models.pretrained import is_pretrained, pretrained_network
from mixttt_pl.models.user_code import Spec, UserClass
from mixttt_pl.models.weights import foreign
from mixttt_pl.models.weights.state_dicts import MERGE_ADAPTER
from mixttt_pl.models.weights.stated import Stated
from mixttt_pl.storage.migrations import migrated
from mixttt_pl.storage.presets import find_checkpoint
from mixttt_pl.storage.tensors import read_tensors

log = logging.getLogger(__name__)


@dataclass
class Opened:
    """A network in eval mode, and what is known about it.

    Args:
        name: What it is, for people.
        names_from: Where its class names come from; None if it has none, so that they are numbers.
        record: All else that a checkpoint of ours holds.
        stated: What a file that is not ours says about its weights.
    """

    network: Network
    name: str
    names_from: str | None
    record: dict[str, Any] = field(default_factory=dict)
    user_class: UserClass | None = None
    stated: Stated | None = None

    @property
    def architecture(self) -> Architecture:
        assert self.network.architecture is not None
        return self.network.architecture

    @property
    def classes(self) -> list[str]:
        return self.architecture.classes or []

    def digest(self) -> str:
        """A SHA-256 of what decides the logits beside the weights and the preprocessing."""
        names = ("backbone", "norm", "bgr", "subset")
        facts = [getattr(self.architecture, name) for name in names]
        facts += [] if self.architecture.task == "classification" else [self.architecture.task]
        parts = {type(layer) for layer in self.network.modules()}
        code = self.user_class.digest(parts) if self.user_class else self.architecture.config
        return hashlib.sha256(json.dumps([facts, code], sort_keys=True).encode()).hexdigest()

    def rename(self, classes: list[str], origin: str | None) -> None:
        """Names the outputs."""
        outputs = self.architecture.output_count
        if len(classes) != self.architecture.class_count:
            raise ValueError(f"{origin} names {len(classes)} classes, and {self.name} has {outputs} outputs.")
        self.network.architecture = replace(self.architecture, classes=classes, outputs=1 if outputs == 1 else None)
        self.names_from = origin

    def restrict(self, numbers: list[int]) -> None:
        """Drops the logits of all other classes."""
        if len(numbers) == len(self.classes):
            return
        kept = self.architecture.subset or range(len(self.classes))
        self.network.architecture = replace(
            self.architecture,
            classes=[self.classes[number] for number in numbers],
            outputs=self.architecture.output_count,
            subset=[kept[number] for number in numbers],
        )


def open_model(
    name: str,
    options: ModelOptions,
    module: Spec | None = None,
    source_classes: Callable[[], list[str]] = list,
    fed: ModelOptions = UNSET,
    to_train: bool = False,
) -> Opened:
    """A checkpoint of ours, public weights, or a user's weights file.

    Args:
        module: The class for a user's weights, in place of a backbone.
        source_classes: Gives the names for a user's weights, if the options have none.
        fed: The size and normalisation of a loader's images, which a user's weights get as they come.
        to_train: Accept public weights that end in an embedding.
    """
    user_class = None if module is None else UserClass.named(module, "--module")
    with torch.random.fork_rng(devices=[]):
        if is_pretrained(name):
            if user_class:
                raise ValueError(f"{name} says what its network is: leave out --module.")
            options = options.or_else(ModelOptions(image_size=fed.image_size))
            opened = Opened(pretrained_network(name, options, to_train), name, "the model")
            if opened.classes != numbered(len(opened.classes)):
                source_classes = list
        else:
            opened = _open_file(name, options, user_class, fed)
    if not opened.record:
        _name_classes(opened, options, source_classes)
    return opened


def _open_file(name: str, options: ModelOptions, user_class: UserClass | None, fed: ModelOptions) -> Opened:
    path = find_checkpoint(name)
    content = read_tensors(path)
    if checkpoint.is_checkpoint(content):
        content = migrated(content, "checkpoint", path)
        from_python = content.get("hyper_parameters", {}) is None
        if not from_python or not (user_class or options.backbone):
            network = checkpoint.with_gain(checkpoint.rebuild(content, path, user_class), content)
            record = {key: value for key, value in content.items() if key != "state_dict"}
            opened = Opened(network, name, "the checkpoint", record, user_class)
            options.check_against(opened.architecture, name)
            if options.key is not None:
                raise ValueError(f"{name} holds one set of weights: leave out --model.key.")
            return opened
        records = content["export"] if isinstance(content.get("export"), list) else []
        if len(records) > 1 or any(record["corrections"] or record["filter"] for record in records):
            raise ValueError(
                f"{path} holds a stream of your own model, whose gain is not in its weights alone. In Python, "
                "`restore` it and call `export()`."
            )
        content = {"state_dict": content["state_dict"]}
    stated = Stated(content, path, own_class=user_class is not None)
    options = options.or_else(fed).or_else(stated.options())
    if user_class is not None:
        user_class = user_class.with_saved(foreign.saved_arguments(content))
        network = foreign.with_class(content, path, options, user_class)
        return Opened(network, user_class.path, None, user_class=user_class, stated=stated)
    if foreign.has_lora(content):
        raise ValueError(f"{path} holds a LoRA adapter's weights. {MERGE_ADAPTER}")
    options = replace(options, backbone=stated.backbone(options.backbone))
    if options.backbone is None:
        raise ValueError(
            f"{path} is not a mixttt checkpoint, so say what network it is for: --model.backbone timm/NAME or "
            "torchvision/NAME, or --module my_file.MyClass. `mixttt import` converts those of TTT and TTT++."
        )
    network = foreign.with_backbone(content, path, options, stated.timm_arguments())
    return Opened(network, options.backbone, "the backbone", stated=stated)


def _name_classes(opened: Opened, options: ModelOptions, source_classes: Callable[[], list[str]]) -> None:
    count = opened.architecture.class_count
    folders = source_classes if opened.architecture.task == "classification" else list
    if options.classes is not None:
        opened.rename(options.applied_to(opened.architecture).classes or [], "--model.classes")
    elif opened.stated and (names := opened.stated.classes()) and len(names) >= min(count, 2):
        if len(names) != count:
            raise ValueError(
                f"{opened.stated.path} names {len(names)} classes, and its weights have {len(opened.classes)} outputs. "
                "List the classes in the order of the logits with --model.classes."
            )
        opened.rename(names, "the checkpoint")
    elif len(names := folders()) == count:
        opened.rename(opened.stated.in_training_order(names) if opened.stated else names, "the source data")
    elif len(opened.classes) == 1 or opened.classes == numbered(count):
        opened.rename(numbered(count), None)
        if names:
            log.warning(
                "%s has %d outputs and --data.source has %d class folders, so the classes are numbered. Name them with "
                "--model.classes. If the outputs are embeddings, not classes, train a classifier on them first.",
                opened.name,
                opened.architecture.output_count,
                len(names),
            )
