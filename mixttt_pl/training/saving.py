"""Writes the checkpoint that `fit` resumes from."""

from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.plugins import TorchCheckpointIO

from mixttt_pl.models.backbones.build import example_for
from mixttt_pl.models.network import Network
from mixttt_pl.models.weights.state_dicts import not_finite
from mixttt_pl.storage.tensors import write_tensors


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


@torch.no_grad()
def check_converging(network: Network, epoch: int, final: bool) -> None:
    """Only the `final` model must give finite logits: until then, BatchNorm's stored statistics may lag the weights."""
    assert network.architecture is not None
    example = example_for(network.architecture).to(next(network.parameters()))
    if not_finite(network) or (final and not deepcopy(network).eval()(example).isfinite().all()):
        raise ValueError(
            f"Training diverged in epoch {epoch + 1}: the weights or the logits are no longer finite, and were not "
            "saved. Lower --recipe.lr, or set --trainer.gradient_clip_val."
        )
