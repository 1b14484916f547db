"""Test-time adaptation in anyone's Trainer."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

import torch
from lightning import LightningModule
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset
from torchmetrics import Metric, MetricCollection

from mixttt_pl.adaptation.inputs import RANGE_SLACK
from mixttt_pl.adaptation.method import Method
from mixttt_pl.adaptation.precision import check_precision
from mixttt_pl.adapter import Adapter
from mixttt_pl.data.given import loader_source
from mixttt_pl.data.images import UNLABELLED, as_floats
from mixttt_pl.data.loaders import Normalisation, find_normalisation, split_batch
from mixttt_pl.methods import changed, read_method
from mixttt_pl.models.network import Network, Normalise

# Stands in for an unknown normalisation. Shrinking by a power of two is exact, and brings any image near enough to 0.
SHRINKING: Normalisation = ([0.0], [2.0**-20])
NO_PIXELS = "health and export work on pixels, and the loader's normalisation is unknown: pass its mean= and std=."


class _WithoutPixels(Adapter):
    """Its images are on an unknown scale, so the bytes that it keeps of them mean nothing."""

    def health(self, images: Tensor | None = None, predictions: Tensor | None = None) -> NoReturn:
        raise ValueError(NO_PIXELS)

    def frozen(self) -> str:
        return NO_PIXELS


class AdaptiveClassifier(LightningModule):
    """Adapts a copy of `model` in `trainer.test`, `validate` or `predict`, afresh for each loader.

    `test` and `validate` log `error` and `source_error` in percent, and their steps give callbacks `logits`,
    `unadapted_logits` and `labels` (-1 where unknown). `predict` gives the logits.

    Args:
        model: Maps the loader's N x C x H x W images to logits.
        method: A preset's name, a YAML file or a Method.
        source: Unlabelled training images, as for `adapt`. They may be normalised as the loader's are.
        summary: What `summarise` made, or its file, in place of source images.
        mean: With `std`, the loader's normalisation, where its transforms or its data module do not show it.
        metrics: Computed on the logits and labels of each loader, and logged.
        seed: Keys the randomness, together with each image's place in its loader.
        settings: Override the method's, as for `adapt`.
    """

    dtype: torch.dtype
    adapter: Adapter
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
        **settings: Any,
    ) -> None:
        super().__init__()
        if (mean is None) != (std is None):
            raise ValueError("Give both mean and std, or neither.")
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

    def predict_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> Tensor:
        pixels = self._pixels(split_batch(batch)[0], dataloader_idx)
        return self.adapter(pixels)

    def test_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> dict[str, Tensor]:
        images, labels = split_batch(batch)
        pixels = self._pixels(images, dataloader_idx)
        logits, unadapted = self.adapter(pixels), self.adapter.unadapted(pixels)
        labels = torch.full((len(logits),), UNLABELLED, device=logits.device) if labels is None else labels
        if (known := labels >= 0).any():
            for name, values in (("error", logits), ("source_error", unadapted)):
                wrong = (values.argmax(1) != labels)[known]
                self.log(name, 100 * wrong.float().mean(), batch_size=len(wrong))
            if dataloader_idx not in self._scores:
                self._scores[dataloader_idx] = self._metrics.clone()
                self._scores[dataloader_idx].reset()
            self._scores[dataloader_idx].update(logits[known], labels[known])
        return {"logits": logits, "unadapted_logits": unadapted, "labels": labels}

    def on_test_epoch_end(self) -> None:
        for number, scores in self._scores.items():
            suffix = f"/dataloader_idx_{number}" if len(self._loaders()) > 1 else ""
            for name, value in scores.compute().items():
                values = value.flatten().float()
                names = [name] if len(values) == 1 else [f"{name}_{place}" for place in range(len(values))]
                for label, one in zip(names, values, strict=True):
                    self.log(f"{label}{suffix}", one, add_dataloader_idx=False)

    validation_step = test_step
    on_validation_epoch_end = on_test_epoch_end

    def _pixels(self, images: Tensor, loader: int) -> Tensor:
        """The batch as the adapter takes it. A new loader gets a new adapter."""
        if loader != self._loader:
            self._loader, self._normalisation = loader, self._normalisation_of(self._loaders()[loader], images)
            self.adapter = self._new_adapter()
        elif self.method.protocol.whole_set:
            raise ValueError("This method is offline, and needs all of a loader's images in one batch.")
        images = as_floats(images, self.dtype)
        if self._normalisation is None:
            return images
        mean, std = (images.new_tensor(values)[:, None, None] for values in self._normalisation)
        pixels = images * std + mean
        if not _are_pixels(pixels):
            raise ValueError(
                f"With the mean {self._normalisation[0]} and the deviation {self._normalisation[1]} undone, the "
                "loader's images are not in [0, 1]. Pass those that it uses as mean= and std=."
            )
        return pixels

    def _normalisation_of(self, loader: Any, images: Tensor) -> Normalisation | None:
        if images.dtype == torch.uint8:
            return None
        if found := self._stated or find_normalisation(loader, self.trainer.datamodule):  # type: ignore[attr-defined]
            return found
        if _are_pixels(images):
            return None
        if self.method.touches_pixels or self._normalises_itself:
            raise ValueError(
                "This method or model works on pixels in [0, 1], and the loader's images are normalised in a way that "
                "cannot be found. Pass its mean and deviation: AdaptiveClassifier(..., mean=[...], std=[...])."
            )
        return SHRINKING

    @property
    def _normalises_itself(self) -> bool:
        """True of what `mixttt_pl.load` gives."""
        return isinstance(self.model, Network) and self.model.architecture is not None

    @torch.inference_mode(False)
    def _new_adapter(self) -> Adapter:
        model = self.model
        if self._normalisation is not None and not self._normalises_itself:
            normalise = Normalise(*self._normalisation).to(self.device, self.dtype)
            if isinstance(model, Network):
                model = Network(nn.Sequential(normalise, model.encoder), model.classifier, dict(model.heads))
            else:
                model = nn.Sequential(normalise, model)
        kind = _WithoutPixels if self._normalisation is SHRINKING else Adapter
        return kind(model, self.method, source=self._source_pixels(), summary=self._summary, seed=self.seed)

    def _source_pixels(self) -> Any:
        """The source images with their normalisation undone: their own, or else the loader's."""
        source = self._source
        if self._normalisation is SHRINKING:
            return None
        if not isinstance(source, Tensor | Dataset | DataLoader):
            return source
        loader = source if isinstance(source, DataLoader) else DataLoader(source, 64)  # type: ignore[arg-type]
        normalisation = find_normalisation(loader)
        if normalisation is None and not _are_pixels(as_floats(split_batch(next(iter(loader), None))[0])):
            normalisation = self._normalisation
        if normalisation is None:
            return source
        if self.method.uses_source:
            return loader_source(loader, self.method.pool_size, self.seed, normalisation)
        return lambda shape: loader_source(loader, self.method.pool_size, self.seed, normalisation)  # For `health`.

    def _loaders(self) -> list[Any]:
        stage = "test" if self.trainer.testing else "predict" if self.trainer.predicting else "val"
        loaders = getattr(self.trainer, f"{stage}_dataloaders")
        if isinstance(loaders, Mapping):
            return list(loaders.values())
        return list(loaders) if isinstance(loaders, list | tuple) else [loaders]


def _are_pixels(images: Tensor) -> bool:
    """NaN passes, for the Loop to refuse by name."""
    return not bool(((images < -RANGE_SLACK) | (images > 1 + RANGE_SLACK)).any())


def _listed(values: Any) -> list[float]:
    return torch.as_tensor(values, dtype=torch.float64).flatten().tolist()
