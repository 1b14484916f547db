"""The one way in for models: public weights, a checkpoint of ours, or a user's weights file."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch

from mixttt_pl.models.architecture import Architecture, numbered
from mixttt_pl.models.backbones.build import build, default_architecture
from mixttt_pl.models.checkpoint import is_checkpoint, rebuild
from mixttt_pl.models.network import Network
from mixttt_pl.models.options import UNSET, ModelOptions
from mixttt_pl.models.static import chosen, made_static, records_in
from mixttt_pl.models.user_code import Spec, UserClass
from mixttt_pl.models.weights.foreign import WeightsFile, with_backbone, with_class
from mixttt_pl.models.weights.state_dicts import MERGE_ADAPTER, check_finite, tensor_keys
from mixttt_pl.storage.identity import digest
from mixttt_pl.storage.migrations import migrated
from mixttt_pl.storage.presets import find_checkpoint, shipped_checkpoints
from mixttt_pl.storage.tensors import read_tensors

LIBRARIES, HUB = ("timm/", "torchvision/"), "hf/"
ADAPTER_CONFIG = "adapter_config.json"
WEIGHT_SUFFIXES = (".ckpt", ".pth", ".pt", ".bin", ".safetensors", ".tar")
GetNames = Callable[[], list[str]]
log = logging.getLogger(__name__)


@dataclass
class Opened:
    """A network in eval mode, and what is known about it.

    Args:
        name: What it is, for people.
        names_from: Where its class names come from; None if it has none, so that they are numbers.
        record: All else that a checkpoint of ours holds.
    """

    network: Network
    name: str
    names_from: str | None
    record: dict[str, Any] = field(default_factory=dict)
    user_class: UserClass | None = None

    @property
    def architecture(self) -> Architecture:
        assert self.network.architecture is not None
        return self.network.architecture

    @property
    def classes(self) -> list[str]:
        return self.architecture.classes or []

    def digest(self) -> str:
        """A SHA-256 of what decides the logits beside the weights and the preprocessing."""
        facts = [getattr(self.architecture, name) for name in ("backbone", "norm", "bgr", "subset")]
        facts += [] if self.architecture.task == "classification" else [self.architecture.task]
        parts = {type(layer) for layer in self.network.modules()}
        code = self.user_class.digest(parts) if self.user_class else self.architecture.config
        return digest([facts, code])

    def rename(self, classes: list[str], origin: str | None) -> None:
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
        classes, subset = [self.classes[number] for number in numbers], [kept[number] for number in numbers]
        outputs = self.architecture.output_count
        self.network.set_architecture(replace(self.architecture, classes=classes, outputs=outputs, subset=subset))


def load(
    checkpoint: str | Path,
    shift: str | int | None = None,
    *,
    classes: Sequence[str] | str | None = None,
    prompt: str | None = None,
) -> Network:
    """A network on the CPU and in eval mode. An adapted checkpoint gives the static model that an export gives.

    Args:
        checkpoint: A file that mixttt wrote, a shipped checkpoint's name, a transformers folder, or timm/NAME,
            torchvision/NAME or hf/NAME for pretrained weights.
        shift: Which shift of an adapted checkpoint, where it has several.
        classes: The class names, or a text file with one on each line. A CLIP or SigLIP model needs them.
        prompt: For such a model, a text with {} in the place of each class name.
    """
    names = classes if classes is None or isinstance(classes, str) else list(classes)
    return open_model(checkpoint, ModelOptions(classes=names, prompt=prompt), shift=shift).network


@torch.random.fork_rng(devices=[])
def open_model(
    name: str | Path,
    options: ModelOptions,
    module: Spec | None = None,
    source_classes: GetNames = list,
    fed: ModelOptions = UNSET,
    to_train: bool = False,
    shift: str | int | None = None,
) -> Opened:
    """Whatever --ckpt_path names.

    Args:
        module: The class for a user's weights, in place of a backbone.
        source_classes: Gives the names for a model that has none, if the options have none either.
        fed: The size and normalisation of a loader's images, which a user's weights get as they come.
        to_train: Accept public weights that end in an embedding.
    """
    user_class = None if module is None else UserClass.named(module, "--module")
    if is_pretrained(name):
        if user_class or options.head or options.norm or options.key or options.backbone not in (None, name):
            raise ValueError(
                f"{name} says what its network is: leave out --module, and --model.backbone, norm, head and key."
            )
        options = replace(options, backbone=None, image_size=options.image_size or fed.image_size)
        network = _pretrained(str(name), options, source_classes, to_train)
        opened = Opened(network, str(name), "the model")
        if opened.architecture.prompt is not None and options.classes is None:
            opened.names_from = "the source data"
        _name_classes(opened, options, source_classes if opened.classes == numbered(len(opened.classes)) else list)
        return opened
    path = find_checkpoint(name)
    content = read_tensors(path)
    if not is_checkpoint(content):
        return _weights_file(content, path, options.or_else(fed), user_class, source_classes)
    content = migrated(content, "checkpoint", path)
    if content.get("hyper_parameters", {}) is None and (user_class or options.backbone):
        return _weights_file(_weights_alone(content, path), path, options.or_else(fed), user_class, source_classes)
    network = rebuild(content, path, user_class)
    if isinstance(content.get("export"), list) or shift is not None:
        made_static(network, chosen(records_in(content) or "This checkpoint holds no shifts.", shift))
    record = {key: value for key, value in content.items() if key != "state_dict"}
    opened = Opened(network, str(name), "the checkpoint", record, user_class)
    options.check_against(opened.architecture, opened.name)
    if options.key is not None:
        raise ValueError(f"{name} holds one set of weights: leave out --model.key.")
    return opened


def is_pretrained(checkpoint: str | Path) -> bool:
    path = Path(checkpoint).expanduser()
    if checkpoint in shipped_checkpoints() or path.is_file():
        return False
    return path.is_dir() or (isinstance(checkpoint, str) and checkpoint.startswith((*LIBRARIES, HUB)))


def _pretrained(name: str, options: ModelOptions, source_classes: GetNames, to_train: bool) -> Network:
    """With its library's preprocessing, but for the `options`."""
    folder = Path(name).expanduser()
    if not name.startswith((*LIBRARIES, HUB)):
        _check_folder(folder)
    if (is_folder := (folder / "config.json").is_file()) or name.startswith(HUB):
        from mixttt_pl.models.backbones.huggingface import pretrained_network  # An extra, and slow to import.

        return pretrained_network(str(folder) if is_folder else name.removeprefix(HUB), options, source_classes).eval()
    from mixttt_pl.models.backbones.libraries import gives_embeddings

    architecture = replace(options, classes=None).applied_to(default_architecture(name))
    if not architecture.classes:
        raise ValueError(f"{name} has no pretrained classifier: train one with `mixttt fit`.")
    if gives_embeddings(architecture) and not to_train:
        raise ValueError(
            f"The outputs of {name} are embeddings, not classes. Train a classifier on it: mixttt fit -c finetune "
            f"--model.backbone {name} --data.images FOLDER"
        )
    return build(architecture, pretrained=True).eval()


def _check_folder(folder: Path) -> None:
    """Refuses a folder that is not one whole transformers model, and says what it is."""
    if (folder / ADAPTER_CONFIG).is_file():
        raise ValueError(f"{folder} holds a PEFT adapter, such as LoRA. {MERGE_ADAPTER}")
    models = {path for path in folder.iterdir() if path.suffix in WEIGHT_SUFFIXES and path.name != "training_args.bin"}
    if models and (folder / "config.json").is_file():
        return
    models |= {path.parent for name in ("config.json", ADAPTER_CONFIG) for path in folder.glob(f"*/{name}")}
    if not models:
        raise ValueError(f"{folder} is a folder that holds no weights.")
    choices = ", ".join(sorted(map(str, models), key=lambda text: (len(text), text))[-10:])
    raise ValueError(f"{folder} is a folder of checkpoints, not a model. Give one of them: {choices}.")


def _weights_alone(content: dict[str, Any], path: Path) -> dict[str, Any]:
    """Of a stream that was saved from Python, whose model the options describe."""
    records = records_in(content)
    if isinstance(records, list) and (len(records) > 1 or any(one.corrections or one.filter for one in records)):
        raise ValueError(
            f"{path} holds a stream of your own model, whose gain is not in its weights alone. In Python, "
            "`restore` it and call `export()`."
        )
    return {"state_dict": content["state_dict"]}


def _weights_file(
    content: dict[str, Any], path: Path, options: ModelOptions, user_class: UserClass | None, folders: GetNames
) -> Opened:
    file = WeightsFile(content, path, own_class=user_class is not None)
    described = replace(options.or_else(file.options()), classes=None)
    if user_class is not None:
        user_class = user_class.with_saved(file.init_arguments())
        opened = Opened(with_class(file, described, user_class), user_class.path, None, user_class=user_class)
    elif any("lora_" in key for key in tensor_keys(content)):
        raise ValueError(f"{path} holds a LoRA adapter's weights. {MERGE_ADAPTER}")
    elif (backbone := file.backbone(options.backbone)) is not None:
        opened = Opened(with_backbone(file, replace(described, backbone=backbone)), backbone, "the backbone")
    else:
        raise ValueError(
            f"{path} is not a mixttt checkpoint, so say what network it is for: --model.backbone timm/NAME or "
            "torchvision/NAME, or --module my_file.MyClass. `mixttt import` converts those of TTT and TTT++."
        )
    check_finite(opened.network, path)
    _name_classes(opened, options, folders, file)
    return opened


def _name_classes(opened: Opened, options: ModelOptions, folders: GetNames, file: WeightsFile | None = None) -> None:
    count = opened.architecture.class_count
    folders = folders if opened.architecture.task == "classification" else list
    if options.classes is not None:
        opened.rename(options.class_names, "--model.classes")
    elif file and (names := file.classes()) and len(names) >= min(count, 2):
        if len(names) != count:
            raise ValueError(
                f"{file.path} names {len(names)} classes, and its weights have {len(opened.classes)} outputs. "
                "List the classes in the order of the logits with --model.classes."
            )
        opened.rename(names, "the checkpoint")
    elif len(names := folders()) == count:
        opened.rename(file.in_training_order(names) if file else names, "the source data")
    elif len(opened.classes) != count or opened.classes == numbered(count):
        opened.rename(numbered(count), None)
        if names:
            log.warning(
                "%s has %d outputs and --data.source has %d class folders, so the classes are numbered. Name them with "
                "--model.classes. If the outputs are embeddings, not classes, train a classifier on them first.",
                opened.name,
                opened.architecture.output_count,
                len(names),
            )
