"""Test-time adaptation in anyone's Trainer."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal, NoReturn

import torch
from lightning import LightningModule
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset, IterableDataset
from torchmetrics import Metric, MetricCollection

from mixttt_pl.common.tensors import as_floats
from mixttt_pl.data.images import UNLABELLED
from mixttt_pl.data.loaders.batches import (
    Batch,
    Normalisation,
    are_pixels,
    class_names,
    find_normalisation,
    first_images,
    fixed_draws,
    is_indexed,
    labelled_source,
    named_loaders,
    shuffled_rows,
    split_batch,
    targets_of,
)
from mixttt_pl.data.order import comes_by_class
from mixttt_pl.evaluation.results import adapts
from mixttt_pl.loop.loop import Loop
from mixttt_pl.methods.method import Method
from mixttt_pl.methods.settings import changed, read_method
from mixttt_pl.models.architecture import recorded
from mixttt_pl.models.batch_hooks import takes_bytes, with_batch_hooks
from mixttt_pl.models.copying import dtype_of
from mixttt_pl.models.network import Network, Normalise
from mixttt_pl.models.precision import check_precision
from mixttt_pl.source.check.sample import draw, draw_as_given
from mixttt_pl.source.given import check_against, given_images
from mixttt_pl.storage.journal import Piece, joined
from mixttt_pl.tasks.outputs import task_named
from mixttt_pl.tasks.task import Case

# Stands in for an unknown normalisation. Shrinking by a power of two is exact, and brings any image near enough to 0.
SHRINKING: Normalisation = ([0.0], [2.0**-20])
BYTES: Normalisation = ([0.0], [1 / 255])
FEWEST_SORTED = 16  # Fewer labels may be in order by chance.
NO_PIXELS = "health and export work on pixels, and the loader's normalisation is unknown: pass its mean= and std=."


class _WithoutPixels(Loop):
    """Its images are on an unknown scale, so the bytes that it keeps of them mean nothing."""

    def health(self, images: Tensor | None = None, predictions: Tensor | None = None) -> NoReturn:
        raise ValueError(NO_PIXELS)

    def records(self, images: Tensor | None = None, predictions: Tensor | None = None) -> str:
        return NO_PIXELS


class AdaptiveClassifier(LightningModule):
    """Adapts a copy of `model` in `trainer.test`, `validate` or `predict`, afresh for each loader.

    `test` and `validate` log `error` and `source_error` in percent, and their steps give callbacks `logits`,
    `unadapted_logits` and `labels` (-1 where unknown). `predict` gives the logits. A segmenter logs `miou` and `dice`
    in their place, without the pixels whose value is no class, and a multi-label model `map` and `auroc`.

    Args:
        model: Maps the loader's N x C x H x W images to logits.
        method: A preset's name, a YAML file or a Method.
        source: Training images, as for `adapt`. They may be normalised as the loader's are.
        summary: What `summarise` made, or its file, in place of source images.
        mean: With `std`, the loader's normalisation, where its transforms or its data module do not show it.
        metrics: Computed on the logits and labels of each loader, and logged.
        seed: Keys the randomness, together with each image's place in its loader.
        check: First run the model on a sample of the source images, and refuse it if it does not fit them.
        class_order: `test` and `validate` shuffle a loader that gives one class after another, unless this is "stored".
        task: As for `adapt`.
        settings: Override the method's, as for `adapt`.
    """

    dtype: torch.dtype
    adapter: Loop
    """The latest loader's, for `health` and `export`. It takes images in [0, 1]."""

    def __init__(
        self,
        model: nn.Module,
        method: str | Path | Method = "auto",
        *,
        source: Any = None,
        summary: Any = None,
        mean: Sequence[float] | None = None,
        std: Sequence[float] | None = None,
        metrics: Metric | MetricCollection | dict[str, Any] | None = None,
        seed: int = 0,
        check: bool = True,
        class_order: Literal["stored"] | None = None,
        task: str | None = None,
        **settings: Any,
    ) -> None:
        super().__init__()
        if (mean is None) != (std is None):
            raise ValueError("Give both mean and std, or neither.")
        if class_order not in (None, "stored"):
            raise ValueError(f'class_order must be None or "stored", not {class_order!r}.')
        self._check, self._keeps_order = check, class_order == "stored"
        self._task = task or recorded(model, "task")
        self.model, self.seed, self._source, self._summary = model, seed, source, summary
        self.method = changed(method if isinstance(method, Method) else read_method(method), settings)
        self._stated = None if mean is None else (_listed(mean), _listed(std))
        self._metrics = metrics if isinstance(metrics, MetricCollection) else MetricCollection(metrics or {})

    def setup(self, stage: str) -> None:
        if self.trainer.world_size > 1:
            raise ValueError(
                "On several devices, the Trainer cuts the stream up and repeats some images. Give it devices=1, or "
                "use `mixttt test --trainer.devices N`, which deals out whole batches or streams."
            )
        check_precision(self.trainer.precision)
        self._loader: int | None = None
        self._scores: dict[int, MetricCollection] = {}
        self._tallies: dict[int, list[Piece]] = defaultdict(list)
        self._in_order: dict[int, list[int]] = defaultdict(list)
        """By loader, the labels that reached the method in the loader's own order."""

    def predict_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> Tensor:
        images, _ = split_batch(batch)
        self._begin(images, dataloader_idx)
        return self.adapter(self._pixels(images))

    def test_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> dict[str, Tensor]:
        images, labels = split_batch(batch)
        if self._begin(images, dataloader_idx):
            self._ahead = self._shuffled_logits(dataloader_idx) if self._order_matters else None
        pixels = self._pixels(images)
        if self._ahead is None:
            logits = self.adapter(pixels)
            self._in_order[dataloader_idx] += [] if labels is None else labels.tolist()
        else:
            logits, self._ahead = self._ahead[: len(images)].to(images.device), self._ahead[len(images) :]
        unadapted, task = self.adapter.unadapted(pixels), self.adapter.task
        if not task.one_label:
            labels = None if (targets := targets_of(batch)) is None else task.truth_of(targets)
        labels = torch.full((len(logits),), UNLABELLED, device=logits.device) if labels is None else labels
        if (labels >= 0).any():
            self._tally(dataloader_idx, logits, unadapted, labels)
        return {"logits": logits, "unadapted_logits": unadapted, "labels": labels}

    def on_test_epoch_end(self) -> None:
        for labels in self._in_order.values():
            if self._order_matters and len(labels) >= FEWEST_SORTED and len({*labels}) > 1 and comes_by_class(labels):
                raise ValueError(
                    "The loader gives one class after another, which would give the labels away, and it could not be "
                    'shuffled here. Shuffle it, or pass class_order="stored" to score it in that order.'
                )
        for number, scores in self._scores.items():
            suffix = f"/dataloader_idx_{number}" if len(self._loaders()) > 1 else ""
            for name, value in (self._own_scores(number) | scores.compute()).items():
                values = torch.as_tensor(value).flatten().float()
                names = [name] if len(values) == 1 else [f"{name}_{place}" for place in range(len(values))]
                for label, one in zip(names, values, strict=True):
                    self.log(f"{label}{suffix}", one, add_dataloader_idx=False)

    validation_step = test_step
    on_validation_epoch_end = on_test_epoch_end

    @property
    def _order_matters(self) -> bool:
        in_turn = self.method.protocol.unit in ("batch", "stream") and adapts(vars(self.method))
        return in_turn and task_named(self._task or "classification").one_label and not self._keeps_order

    def _tally(self, loader: int, logits: Tensor, unadapted: Tensor, labels: Tensor) -> None:
        task, everyone = self.adapter.task, torch.ones(len(labels), dtype=torch.bool)
        cases = (Case(truth.numpy, partial(tuple, truth.shape)) for truth in labels.cpu())  # type: ignore[arg-type]
        tallies = task.tally(task.read(logits), task.read(unadapted), everyone, cases)
        self._tallies[loader].append({"images": {"label": labels.cpu()} | tallies})
        if loader not in self._scores:
            self._scores[loader] = self._metrics.clone()
            self._scores[loader].reset()
        if self._metrics:
            self._scores[loader].update(*task.for_metrics(logits, labels))

    def _own_scores(self, loader: int) -> dict[str, float]:
        """The task's, for both models."""
        task, tallies = self.adapter.task, joined(self._tallies[loader])["images"]
        scores = task.score({name: column.numpy() for name, column in tallies.items()}).overall
        names = [name for name in task.score_titles if scores.get(f"source_{name}") is not None]
        return {model + name: scores[model + name] for name in names for model in ("", "source_")}

    def _begin(self, images: Tensor, loader: int) -> bool:
        """Gives a new loader a new adapter, and says whether it did."""
        if loader == self._loader:
            if self.method.protocol.offline:
                raise ValueError("This method is offline, and needs all of a loader's images in one batch.")
            return False
        self._loader, self._normalisation = loader, self._normalisation_of(self._loaders()[loader], images)
        self.adapter = self._new_adapter()
        return True

    def _shuffled_logits(self, number: int) -> Tensor | None:
        """Of a whole loader that gives one class after another: adapted in a random order, and put back in its own."""
        data = self.trainer.datamodule or self  # type: ignore[attr-defined]

        def read(batch: Any) -> Batch:
            batch = data.transfer_batch_to_device(data.on_before_batch_transfer(batch, number), self.device, number)
            return split_batch(data.on_after_batch_transfer(batch, number))

        limits = self.trainer.num_test_batches if self.trainer.testing else self.trainer.num_val_batches
        places, logits = [], []
        for rows, images in shuffled_rows(self._loaders()[number], read, limits[number], self.seed):
            places += rows
            logits.append(self.adapter(self._pixels(images)).cpu())
        return torch.cat(logits)[torch.tensor(places).argsort()] if logits else None

    def _pixels(self, images: Tensor) -> Tensor:
        """The batch as the adapter takes it."""
        if self._normalisation is None or images.dtype == torch.uint8:
            return as_floats(images, self.dtype)
        images = images.to(self.dtype)
        mean, std = (images.new_tensor(values)[:, None, None] for values in self._normalisation)
        pixels = images * std + mean
        if not are_pixels(pixels):
            raise ValueError(
                f"With the mean {self._normalisation[0]} and the std {self._normalisation[1]} undone, the "
                "loader's images are not in [0, 1]. Pass those that it uses as mean= and std=."
            )
        return pixels

    def _normalisation_of(self, loader: Any, images: Tensor) -> Normalisation | None:
        if images.dtype == torch.uint8:
            return BYTES if not self._normalises_itself and takes_bytes(with_batch_hooks(self.model), images) else None
        if found := self._stated or find_normalisation(images, loader, self.trainer.datamodule):  # type: ignore[attr-defined]
            return found
        if are_pixels(images):
            return None
        if self.method.parts.touches_pixels or self._normalises_itself:
            raise ValueError(
                "This method or model works on pixels in [0, 1], and the loader's images are normalised in a way that "
                "cannot be found. Pass its mean and std: AdaptiveClassifier(..., mean=[...], std=[...])."
            )
        return SHRINKING

    @property
    def _normalises_itself(self) -> bool:
        """True of what `mixttt_pl.load` gives."""
        return isinstance(self.model, Network) and self.model.architecture is not None

    @torch.inference_mode(False)
    def _new_adapter(self) -> Loop:
        model = inner = with_batch_hooks(self.model, *(self._normalisation or ()))
        if self._normalisation is not None and not self._normalises_itself:
            # As a child of this module, it follows the model when the Trainer moves that back to the CPU.
            normalise = self._normalise = Normalise(*self._normalisation).to(self.device, dtype_of(model, self.dtype))
            if isinstance(model, Network):
                model = Network(nn.Sequential(normalise, model.encoder), model.classifier, dict(model.heads))
            else:
                model = nn.Sequential(normalise, model)
        if self._normalisation is SHRINKING:
            self._check_as_given(inner)
            return _WithoutPixels(model, self.method, summary=self._summary, seed=self.seed, task=self._task)
        source = self._source_pixels(model)
        return Loop(model, self.method, source=source, summary=self._summary, seed=self.seed, task=self._task)

    def _source_pixels(self, model: nn.Module) -> Any:
        """The source images with their normalisation undone: their own, or else the loader's."""
        source, count, scored = self._source, self.method.pool_size, not self.trainer.predicting
        if source is None:
            return None
        if not isinstance(source, Tensor | Dataset | DataLoader) or self._is_in_pixels(source):
            return given_images(source, model, count, self.seed, self._check, scored, self._task)
        images = labelled_source(_as_loader(source), count, self.seed, self._normalisation)
        if self._check:
            check_against(model, draw(images, class_names(source)), scored, self._task)
        return images

    def _is_in_pixels(self, source: Tensor | Dataset | DataLoader) -> bool:
        """False also where that cannot be seen without using images up."""
        if isinstance(source, DataLoader | IterableDataset):
            return False
        with fixed_draws():
            first, _ = first_images(map(split_batch, _as_loader(source)))
        return first.dtype == torch.uint8 or (are_pixels(first) and find_normalisation(first, source) is None)

    def _check_as_given(self, model: nn.Module) -> None:
        """Where the normalisation is unknown, source images can be checked only if they have it too."""
        source = self._source if self._check else None
        if isinstance(source, Tensor | Dataset | DataLoader) and is_indexed(loader := _as_loader(source)):
            sample = draw_as_given(loader)
            if sample.images.is_floating_point() and not are_pixels(sample.images):
                check_against(model, sample, not self.trainer.predicting, self._task)

    def _loaders(self) -> list[Any]:
        stage = "test" if self.trainer.testing else "predict" if self.trainer.predicting else "val"
        return list(named_loaders(getattr(self.trainer, f"{stage}_dataloaders")).values())


def _as_loader(source: Any) -> DataLoader:
    return source if isinstance(source, DataLoader) else DataLoader(source, 32)


def _listed(values: Any) -> list[float]:
    return torch.as_tensor(values, dtype=torch.float64).flatten().tolist()
