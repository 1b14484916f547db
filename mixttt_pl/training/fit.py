"""Trains a network into a folder, or resumes there."""

import json
import re
from contextlib import nullcontext
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import yaml
from lightning import LightningModule, Trainer
from lightning.pytorch import callbacks
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.plugins import TorchCheckpointIO

from mixttt_pl.data.options import DataOptions
from mixttt_pl.models import checkpoint
from mixttt_pl.storage.claims import Claim, Identity, claim, read_claim, write_claim
from mixttt_pl.storage.files import write_text
from mixttt_pl.storage.identity import array_digest
from mixttt_pl.storage.presets import find_checkpoint
from mixttt_pl.storage.tensors import write_tensors
from mixttt_pl.training.module import SourceModule, check_converging
from mixttt_pl.training.recipe import Recipe
from mixttt_pl.training.start import FitRequest, Training, prepare
from mixttt_pl.training.termination import disconnect
from mixttt_pl.training.trainer import log_settings, make_trainer

LAST, FINAL = "last.ckpt", "model.ckpt"
# The Trainer flags that change the weights. Others, such as max_time, may differ when a run resumes.
LENGTH = ("max_epochs", "max_steps")
DECISIVE = {*LENGTH, "min_epochs", "min_steps", "limit_train_batches", "overfit_batches", "fast_dev_run", "precision"}
DECISIVE |= {"accumulate_grad_batches", "gradient_clip_val", "gradient_clip_algorithm", "sync_batchnorm"}
# Lightning's callbacks that change the weights.
DECISIVE_CALLBACKS = "EarlyStopping|GradientAccumulationScheduler|ModelPruning|WeightAveraging|Finetuning"


def fit(request: FitRequest, out: Path, config: dict[str, Any]) -> Training | None:
    """Does what is left of a fit in `out`, and writes model.ckpt. Gives None on all devices but the first.

    Args:
        config: The same options in plain values, for config.yaml.
    """
    given = _given_checkpoint(request.ckpt_path, out)
    begun = read_claim(out)
    if begun == Claim() and given:
        begun = Claim(**read_resumable(given)["fit"])
    request = begun.applied_to(request)
    recipe = _with_flip(request.recipe, request.data, begun)
    training, trainer = prepare(request), _trainer(request.trainer, out)
    config["recipe"]["flip"] = recipe.flip
    config["model"] |= {"backbone": training.architecture.backbone, "norm": training.architecture.norm}
    identity = _identity(training, recipe, config["trainer"], trainer)
    identity["continued_from"] = given and _check_continues(given, identity)
    first, facts = trainer.is_global_zero, {key: config[key] for key in ("model", "pretrained", "init_from")}
    with claim(out, identity, **facts) if first else nullcontext():
        if first:
            write_text(out / "config.yaml", yaml.safe_dump(config))
        if not (out / FINAL).exists() or checkpoint.read(out / FINAL).get("unfinished"):
            if first:
                write_claim(out, identity, begun.implied)
            module = SourceModule(training, recipe, {"identity": identity, "implied": begun.implied})
            trainer.precision_plugin.convert_module(module)  # Lightning would load float64 weights as float32 first.
            if resumed := out / LAST if (out / LAST).exists() else given:
                read_resumable(resumed)
            trainer.fit(module, datamodule=training.data, ckpt_path=resumed, weights_only=True)
            unfinished = _stopped_early(trainer)
            disconnect(trainer)
            if first:
                _finish(training, trainer, out, config, unfinished)
    return training if first else None


def read_resumable(path: Path) -> dict[str, Any]:
    content = checkpoint.read(path)
    if "optimizer_states" not in content:
        raise ValueError(f"{path} holds weights alone, so training cannot resume. Start from it with --init_from.")
    return content


def _given_checkpoint(name: str | None, out: Path) -> Path | None:
    """The file that --ckpt_path names. Once the fit has a last.ckpt of its own, that file may be gone."""
    if not name:
        return None
    return out / LAST if (out / LAST).exists() and not Path(name).expanduser().exists() else find_checkpoint(str(name))


def _with_flip(recipe: Recipe, options: DataOptions, begun: Claim) -> Recipe:
    """Settles `flip`: as in the fit that is resumed, or else only for CIFAR, whose classes all survive a mirror."""
    if recipe.flip is not None:
        return recipe
    usual = not (options.images or options.source or options.dataset == "digits")
    return replace(recipe, flip=(begun.identity or begun.expected).get("recipe", {}).get("flip", usual))


def _trainer(options: dict[str, Any], out: Path) -> Trainer:
    own: list[Any] = [] if options.get("logger") is False else [callbacks.LearningRateMonitor()]
    own += [] if options.get("enable_checkpointing") is False else [LastWholeEpoch(out)]
    trainer = make_trainer(out, options, *own)
    if type(trainer.strategy.checkpoint_io) is TorchCheckpointIO:
        trainer.strategy.checkpoint_io = WholeFiles()
    return trainer


def _identity(training: Training, recipe: Recipe, flags: dict[str, Any], trainer: Trainer) -> Identity:
    """All that decides the weights, by content. `flags` are those that the Trainer was made from."""
    data, listed = training.data, flags["callbacks"] or []
    described = [json.dumps(one, default=str) for one in (listed if isinstance(listed, list) else [listed])]
    identity = {
        "network": replace(training.architecture, pixel_range=None).describe(),  # The data's digest covers that.
        "recipe": asdict(recipe),
        "start": training.start,
        "seed_everything": data.seed,
        "trainer": {key: flags[key] for key in sorted(DECISIVE)},
        "devices": trainer.num_devices * trainer.num_nodes,
        "callbacks": [text for text in described if re.search(DECISIVE_CALLBACKS, text)],
        "data": {
            "batch_size": data.options.batch_size,
            "sha256": data.training.digest(),
            "labels": array_digest(data.training.labels),
        },
    }
    return json.loads(json.dumps(identity, default=str))


def _check_continues(path: Path, identity: Identity) -> str | None:
    """Refuses another fit's last.ckpt unless only the length differs. Where that may, gives its weights' digest."""
    content = read_resumable(path)
    network, stored = checkpoint.rebuild(content, path), Claim(**content["fit"])
    continued_from = (stored.identity or {}).get("continued_from")
    changes = stored.changes(identity | {"continued_from": continued_from}, {})
    if others := [change for change in changes if not change.startswith(tuple(f"trainer.{key} " for key in LENGTH))]:
        raise ValueError(
            f"{path} comes from a different fit ({'; '.join(others[:6])}). --ckpt_path resumes the same one. To start "
            "from its weights, give it as --init_from."
        )
    return checkpoint.fingerprint(network) if changes or stored.identity is None else continued_from


def _finish(training: Training, trainer: Trainer, out: Path, config: dict[str, Any], unfinished: bool) -> None:
    check_converging(training.network, trainer.current_epoch - 1, final=True)
    record = training.data.record() | ({"unfinished": True} if unfinished else {})
    checkpoint.save(training.network, out / FINAL, **record, summary=training.summary(trainer.strategy.root_device))
    scores = {f"final/{name}": float(value) for name, value in trainer.progress_bar_metrics.items()}
    for logger in trainer.loggers:
        log_settings(logger, {key: config[key] for key in ("model", "recipe", "data")}, scores)
        logger.finalize("success")


def _stopped_early(trainer: Trainer) -> bool:
    """Whether a time limit or a callback ended training before its steps were done. Early stopping ends it for good."""
    patient = [one for one in trainer.callbacks if isinstance(one, callbacks.EarlyStopping)]  # type: ignore[attr-defined]
    if not trainer.should_stop or any(one.stopping_reason_message for one in patient):
        return False
    return trainer.global_step < trainer.estimated_stepping_batches


class WholeFiles(TorchCheckpointIO):
    """Writes beside the file that it replaces. Lightning's own may copy over it from another file system."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        if "://" in str(path):
            super().save_checkpoint(checkpoint, path, storage_options)
        else:
            write_tensors(checkpoint, Path(path))


class LastWholeEpoch(ModelCheckpoint):
    """Keeps last.ckpt. A resumed run starts an epoch, so one that a time limit cut short is not saved."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder, "last", enable_version_counter=False, save_on_train_epoch_end=True)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.is_last_batch or not trainer.should_stop:
            super().on_train_epoch_end(trainer, pl_module)
