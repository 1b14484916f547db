"""What `fit` trains, and what tells one fit from another."""

import json
import math
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import torch
from lightning import Trainer
from lightning.pytorch import callbacks

from mixttt_pl.common.differences import differences
from mixttt_pl.data.builtin.digits import SIZE as DIGIT_SIZE
from mixttt_pl.data.options import DataOptions
from mixttt_pl.data.training_images import SourceData, source_classes
from mixttt_pl.models import checkpoint
from mixttt_pl.models.architecture import ALWAYS_STORED, TRANSFORMERS, Architecture
from mixttt_pl.models.backbones.build import DEPTHS, build, default_architecture
from mixttt_pl.models.copying import copy_model
from mixttt_pl.models.load import Opened, is_pretrained, open_model
from mixttt_pl.models.network import Network
from mixttt_pl.models.options import ModelOptions
from mixttt_pl.models.weights.transfer import start_from
from mixttt_pl.source.pool import MAX_POOL_BYTES
from mixttt_pl.source.summarise import IMAGES, summarise
from mixttt_pl.source.summary import FEWEST_IMAGES
from mixttt_pl.storage.claims import CLAIM, Identity, read_json
from mixttt_pl.storage.configs import first_resizing
from mixttt_pl.storage.identity import array_digest, digest
from mixttt_pl.storage.migrations import FORMAT_VERSION
from mixttt_pl.storage.presets import find_checkpoint
from mixttt_pl.storage.tensors import read_tensors
from mixttt_pl.training.recipe import Recipe

# The Trainer flags that change the weights. Others, such as max_time, may differ when a run resumes.
LENGTH = ("max_epochs", "max_steps")
DECISIVE = (
    *LENGTH,
    "min_epochs",
    "min_steps",
    "precision",
    "accumulate_grad_batches",
    "gradient_clip_val",
    "gradient_clip_algorithm",
    "limit_train_batches",
    "overfit_batches",
    "fast_dev_run",
    "sync_batchnorm",
)
# Lightning's callbacks that change the weights.
DECISIVE_CALLBACKS = (
    "EarlyStopping",
    "GradientAccumulationScheduler",
    "ModelPruning",
    "WeightAveraging",
    "Finetuning",
)


@dataclass(frozen=True)
class Training:
    """A network as training starts, and its data. `start` is a hash of the weights that it was given."""

    network: Network
    data: SourceData
    start: str | None
    lost_classifier: bool = False
    """Whether those weights were for other classes, so that the last layer is new."""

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

    def identity(self, recipe: Recipe, flags: dict[str, Any], trainer: Trainer) -> Identity:
        """All that decides the weights, by content. `flags` are those that the Trainer was made from."""
        training, listed = self.data.training, flags["callbacks"] or []
        described = [json.dumps(one, default=str) for one in (listed if isinstance(listed, list) else [listed])]
        identity = {
            "network": replace(self.architecture, pixel_range=None).describe(),  # The data's digest covers that.
            "recipe": asdict(recipe),
            "start": self.start,
            "seed_everything": self.data.seed,
            "trainer": {key: flags[key] for key in DECISIVE},
            "devices": trainer.num_devices * trainer.num_nodes,
            "callbacks": [text for text in described if any(name in text for name in DECISIVE_CALLBACKS)],
            "data": {
                "batch_size": self.data.options.batch_size,
                "sha256": training.digest(),
                "labels": array_digest(training.labels),
            },
        }
        return json.loads(json.dumps(identity, default=str))


def prepare(
    model: ModelOptions, options: DataOptions, seed: int, pretrained: bool, init_from: str | None, released: bool
) -> Training:
    """With `released`, as release 0.1 did: with one preprocessing, and the whole network from `init_from`."""
    options = replace(options, source=options.images or options.source)
    if init_from and released:
        model = ModelOptions(head=model.head, image_size=model.image_size, classes=model.classes)
    donor = _donor(init_from, model, options, released) if init_from else None
    if donor is None:
        base = default_architecture(model.backbone or Architecture.backbone)
        base = replace(base, **first_resizing(model.backbone)) if released else base
    else:
        base = replace(donor.architecture, head=None, outputs=None, subset=None)
        model = replace(model, backbone=None)
    architecture = model.applied_to(replace(base, classes=None))
    if architecture.task != "classification":
        raise ValueError(f"fit trains classifiers, and no model for {architecture.task}.")
    if options.source is None:
        size = DIGIT_SIZE if options.dataset == "digits" else 32
        if architecture.channels != 3 or (model.image_size and architecture.image_size != size):
            raise ValueError(
                f"This data set's images are RGB and {size} pixels wide, not {architecture.preprocessing}."
            )
        architecture = replace(architecture, image_size=size)
    if architecture.head == "rotation" and not isinstance(architecture.image_size, int):
        raise ValueError("A rotation head needs square images: give --model.image_size one side.")
    earlier = donor.record if donor and "held_out" in donor.record and options.holdout is None else None
    data = SourceData(options, architecture.preprocessing, seed, earlier)
    if architecture.classes not in (None, data.training.classes):
        raise ValueError("fit takes the class names from the data: leave out --model.classes.")
    pixel_range = data.deep_range and list(data.deep_range)
    network = build(
        replace(architecture, classes=data.training.classes, pixel_range=pixel_range), pretrained and not donor
    )
    network.layout = None
    if donor is not None:
        start = digest([checkpoint.fingerprint(donor.network), donor.classes])
        return Training(network, data, start, lost_classifier=not start_from(network, donor.network))
    return Training(network, data, checkpoint.fingerprint(network.encoder) if pretrained else None)


def with_flip(recipe: Recipe, options: DataOptions, resumed: list[Path]) -> Recipe:
    """Settles `flip`: as in the fit that is resumed, or else only for CIFAR, whose classes all survive a mirror.

    Args:
        resumed: The claim and the checkpoints that a fit would have left. They need not exist.
    """
    if recipe.flip is not None:
        return recipe
    for path in filter(Path.is_file, resumed):
        stored = read_json(path, FORMAT_VERSION)["identity"] if path.name == CLAIM else read_resumable(path).get("fit")
        return replace(recipe, flip=(stored or {}).get("recipe", {}).get("flip", True))
    return replace(recipe, flip=not (options.images or options.source or options.dataset == "digits"))


def as_released(identity: Identity, flags: dict[str, Any]) -> Identity:
    """The identity with the command's own `flags`, which release 0.1 recorded in place of contents."""
    model = {key: flags["model"][key] for key in ALWAYS_STORED}
    model |= {key: model[key] or getattr(Architecture, key) for key in ("backbone", "norm")}
    return identity | {"model": model, "pretrained": flags["pretrained"], "init_from": flags["init_from"]}


def read_resumable(path: Path) -> dict[str, Any]:
    content = checkpoint.read(path)
    if "optimizer_states" not in content:
        raise ValueError(f"{path} holds weights alone, so training cannot resume. Start from it with --init_from.")
    return content


def is_from_release(path: Path) -> bool:
    """Whether release 0.1 began the fit that wrote this last.ckpt."""
    return read_resumable(path).get("fit", {"released": True})["released"]


def check_continues(path: Path, identity: Identity) -> str | None:
    """Refuses another fit's last.ckpt unless only the length differs. Where that does, gives its weights' digest."""
    content = read_resumable(path)
    network = checkpoint.rebuild(content, path)
    stored = content.get("fit") or _released_identity(content, path)
    wanted = {key: value for key, value in identity.items() if key in stored}
    for key in ("trainer", "data", "recipe"):
        wanted[key] = {name: value for name, value in identity[key].items() if name in stored[key]}
    changes = differences({key: stored[key] for key in wanted}, wanted)
    if others := [change for change in changes if not change.startswith(tuple(f"trainer.{key} " for key in LENGTH))]:
        raise ValueError(
            f"{path} comes from a different fit ({'; '.join(others[:6])}). --ckpt_path resumes the same one. To start "
            "from its weights, give it as --init_from."
        )
    return checkpoint.fingerprint(network) if changes or "fit" not in content else stored.get("continued_from")


def stopped_early(trainer: Trainer) -> bool:
    """Whether a time limit or a callback ended training before its steps were done. Early stopping ends it for good."""
    patient = [one for one in trainer.callbacks if isinstance(one, callbacks.EarlyStopping)]  # type: ignore[attr-defined]
    if not trainer.should_stop or any(one.stopping_reason_message for one in patient):
        return False
    return trainer.global_step < trainer.estimated_stepping_batches


def _released_identity(content: dict[str, Any], path: Path) -> Identity:
    """What release 0.1 left to tell a fit by: its network, its optimiser, and perhaps its folder's claim."""
    groups = content["optimizer_states"][0]["param_groups"]
    recipe = {"lr": groups[0]["initial_lr"], "weight_decay": groups[0]["weight_decay"]}
    claim = path.with_name(CLAIM)
    recorded = read_json(claim, FORMAT_VERSION)["identity"] if claim.is_file() else {}
    return {"recipe": recipe, "trainer": {}, "data": {}} | recorded | {"network": content["hyper_parameters"]}


def _donor(name: str, model: ModelOptions, options: DataOptions, released: bool) -> Opened:
    """The model to start from. The options describe a foreign file, and may not contradict the network of any other."""
    described = not is_pretrained(name) and not checkpoint.is_checkpoint(read_tensors(find_checkpoint(name)))
    own = replace(model, head=None, classes=None) if described else ModelOptions()
    own = own.or_else(ModelOptions(**first_resizing(name))) if released else own
    donor = open_model(name, own, None, lambda: source_classes(options) if described else [], to_train=True)
    if donor.architecture.backbone == TRANSFORMERS:
        raise ValueError("fit trains the built-in, timm and torchvision backbones, and not those of transformers.")
    names = ["backbone", "channels", *(["norm"] if donor.architecture.backbone in DEPTHS else [])]
    model.check_against(donor.architecture, name, names)
    return donor
