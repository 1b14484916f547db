"""Trains the shared encoder with its heads."""

import math
from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from lightning import LightningModule
from torch import Tensor
from torchmetrics.classification import MulticlassAccuracy

from mixttt_pl.common import augment
from mixttt_pl.common.draws import Draws
from mixttt_pl.common.tensors import as_floats, full_precision, precise
from mixttt_pl.loop.objective import unmixed
from mixttt_pl.methods.simclr import Contrastive
from mixttt_pl.methods.ttt import Rotation
from mixttt_pl.models.backbones.build import example_for
from mixttt_pl.models.checkpoint import header
from mixttt_pl.models.network import Network
from mixttt_pl.models.precision import ambient_dtype, region
from mixttt_pl.models.weights.state_dicts import not_finite
from mixttt_pl.training.recipe import MuonAdam, Recipe
from mixttt_pl.training.start import Training


class SourceModule(LightningModule):
    """Joint training on batches of uint8 images and labels."""

    dtype: torch.dtype

    def __init__(self, training: Training, recipe: Recipe, claim: dict[str, Any]) -> None:
        super().__init__()
        network, data = training.network, training.data
        self.network, self.recipe, self.seed = network.train(), recipe, data.seed
        self.accuracy = MulticlassAccuracy(len(data.training.classes), average="micro")
        self._record = data.record() | {"fit": claim}
        self._earlier_batches: int | None = None
        if recipe.freeze_encoder:
            network.encoder.requires_grad_(False).eval()
            if not recipe.class_weight:
                network.classifier.requires_grad_(False).eval()

    def on_train_start(self) -> None:
        if self._earlier_batches not in (None, self.trainer.num_training_batches):
            raise ValueError(
                f"An epoch had {self._earlier_batches} batches, and has {self.trainer.num_training_batches} now, which "
                "would upset the schedule. Resume with the same devices and batch size, or start anew with --init_from."
            )

    def training_step(self, batch: tuple[Tensor, Tensor], batch_idx: int) -> Tensor:
        # Dropout draws from torch's generator, which a checkpoint does not hold.
        key = np.random.SeedSequence((self.seed, self.current_epoch, batch_idx, self.global_rank))
        torch.manual_seed(int(key.generate_state(1)[0]))
        with region(self.device, ambient_dtype(self.device)):
            return self._loss(batch, batch_idx)

    def _loss(self, batch: tuple[Tensor, Tensor], batch_idx: int) -> Tensor:
        images, labels = as_floats(batch[0], self.dtype), batch[1]
        rng = Draws([(self.seed, self.current_epoch, batch_idx, self.global_rank)], self.device)
        view = self._view(images, self.recipe.augment, rng)
        shared = max(2, math.ceil(len(images) * self.recipe.auxiliary_share))  # BatchNorm cannot train on one.
        if "projection" in self.network.heads:
            main, auxiliary = self._contrastive_losses(view, self._view(images[:shared], "simclr", rng), labels)
        else:
            main, auxiliary = F.cross_entropy(precise(self.network(view)), labels), None
        if "rotation" in self.network.heads:
            task = Rotation(self.recipe.rotations, balanced=self.recipe.rotations == 4, augment=False)
            auxiliary = task.loss(self.network, *task.views(view[:shared], unmixed, rng))
        self.log("train/class_loss", main, prog_bar=True)
        if auxiliary is None:
            return self.recipe.class_weight * main
        self.log("train/auxiliary_loss", auxiliary)
        return self.recipe.class_weight * main + self.recipe.auxiliary_weight * auxiliary

    def _view(self, images: Tensor, kind: str, rng: Draws) -> Tensor:
        with full_precision(images):
            view = getattr(augment, kind)(images, rng, bool(self.recipe.flip))
            if self.current_epoch < self.recipe.small_epochs:
                return F.interpolate(view, scale_factor=0.75, mode="bilinear", antialias=True)
            return view

    def _contrastive_losses(self, first: Tensor, second: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """Both views pass as one batch and both are classified. `second` views the leading images of `first`."""
        features = self.network.encoder(torch.cat([first, second]))
        logits = precise(self.network.classifier(features))
        main = F.cross_entropy(logits, torch.cat([labels, labels[: len(second)]]), reduction="sum") / len(first)
        pairs = torch.cat([features[: len(second)], features[len(first) :]])
        return main, Contrastive().agreement(self.network.heads["projection"](pairs))

    def on_train_epoch_end(self) -> None:
        """Runs before the checkpoint is saved."""
        check_converging(self.network, self.current_epoch, self.current_epoch + 1 == self.trainer.max_epochs)

    def validation_step(self, batch: tuple[Tensor, Tensor], batch_idx: int) -> None:
        if len(batch[1]):
            with region(self.device, ambient_dtype(self.device)):
                self.accuracy.update(self.network(as_floats(batch[0], self.dtype)).argmax(1), batch[1])

    def on_validation_epoch_end(self) -> None:
        self.log("held_out/error", 100 * (1 - self.accuracy.compute()), prog_bar=True)
        self.accuracy.reset()

    def configure_optimizers(self) -> Any:
        recipe, trained = self.recipe, [p for p in self.network.parameters() if p.requires_grad]
        kinds: Any = {"sgd": partial(torch.optim.SGD, momentum=0.9), "adamw": torch.optim.AdamW, "muon": MuonAdam}
        optimizer = kinds[recipe.optimizer](trained, lr=recipe.lr, weight_decay=recipe.weight_decay)
        steps, epochs = max(int(self.trainer.estimated_stepping_batches), 1), max(self.trainer.max_epochs or 1, 1)
        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: recipe.rate_factor(step, steps, epochs))
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint.update(header(self.network), **self._record)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        # Each start has the whole of its time limit, and saves to its own folder.
        states = checkpoint.get("callbacks", {})
        fresh = ("Timer", "ModelCheckpoint", "LastWholeEpoch")
        checkpoint["callbacks"] = {name: state for name, state in states.items() if not name.startswith(fresh)}
        loop = checkpoint["loops"]["fit_loop"]
        epochs, batches = loop["epoch_progress"], loop["epoch_loop.batch_progress"]
        if batches["is_last_batch"]:
            self._earlier_batches = batches["current"]["ready"]
            # The epoch is marked as over. With max_steps, Lightning would go into it again, and count it twice.
            batches.update(current=dict.fromkeys(batches["current"], 0), is_last_batch=False)
            for counts in epochs.values():
                counts["completed"] = counts["processed"]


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
