"""The model and the images that `validate`, `test`, `predict` and `tune` work on."""

import logging
from contextlib import suppress
from dataclasses import replace
from typing import Any

from lightning import LightningDataModule
from torch import Tensor

from mixttt_pl.adaptation.method import Method
from mixttt_pl.data.datamodule import ModuleData
from mixttt_pl.data.options import ShiftOptions
from mixttt_pl.data.partners import read_partners
from mixttt_pl.data.shifts import Shift, match_labels, shifts_of, shifts_to_test, with_dataset
from mixttt_pl.data.source import source_classes, split_source
from mixttt_pl.data.subset import restrict
from mixttt_pl.models.opening import open_model
from mixttt_pl.models.options import UNSET, ModelOptions
from mixttt_pl.models.pretrained import is_pretrained
from mixttt_pl.models.user_code import Spec, UserClass
from mixttt_pl.presets import shipped_checkpoints
from mixttt_pl.summaries import read_summary

UNNAMED = "Your weights have no class names: give the training folder as --data.source, or list --model.classes."
log = logging.getLogger(__name__)


class Inputs:
    """Opens a model, and finds images that suit it.

    Args:
        held_out: Make the shifts from the training images that `fit` left out.
        module: The class for a user's weights.
        datamodule: The class of a LightningDataModule, which then gives the images.
        released_preprocessing: Fit pictures to a square for timm/ and torchvision/ names, as release 0.1 did.
        labelled: False for `predict`.
    """

    def __init__(
        self,
        checkpoint: str | None,
        options: ShiftOptions,
        held_out: bool,
        model: ModelOptions = UNSET,
        module: Spec | None = None,
        datamodule: Spec | None = None,
        released_preprocessing: bool = False,
        labelled: bool = True,
    ) -> None:
        if not checkpoint:
            raise ValueError(
                f"A checkpoint is needed: give --ckpt_path a file, a shipped one ({', '.join(shipped_checkpoints())}) "
                "or a pretrained timm/NAME, torchvision/NAME or hf/NAME."
            )
        if held_out and options.images:
            raise ValueError("This command works on held-out training images: give their folder as --data.source.")
        self.held_out, self._data, fed = held_out, None, UNSET
        if datamodule is not None:
            stage = "validate" if held_out else "test" if labelled else "predict"
            self._data, fed = _read_datamodule(datamodule, options, stage, model)
            options, model = self._data.options, replace(model, mean=None, std=None)
        self.summary = read_summary(options.summary) if options.summary else None
        names = (self.summary and self.summary.classes) or (self._data and self._data.classes) or []
        self._model = open_model(
            checkpoint, model, module, lambda: source_classes(options) or names, released_preprocessing, fed
        )
        self.network, self.record, self.options = self._model.network, self._model.record, options
        self.all_classes, self._resizing = self._model.classes, self._model.architecture.preprocessing
        self.size = self._model.architecture.image_size
        if self._data is not None:
            self._check_loader(self._data, checkpoint)
        elif options.dataset or not (options.source if held_out else options.images):
            self.options = with_dataset(options, self.all_classes, self._resizing)
        if held_out and self._data is None and self.network.split is None and not is_pretrained(checkpoint):
            log.warning(
                "%s does not record which images it was trained on, so some of those scored here may be among them. "
                "Give images that it has not seen as --data.source.",
                checkpoint,
            )
        self._found: dict[tuple[int, bool], list[Shift]] = {}
        if options.class_subset:
            _, kept = restrict(self._find_shifts(0, labelled), self.all_classes, options.class_subset)
            self._model.restrict(kept or [])

    @property
    def classes(self) -> list[str]:
        """Those of the logits: `all_classes`, or a subset of them."""
        return self._model.classes

    @property
    def preprocessing(self) -> dict[str, Any]:
        """How a picture becomes the backbone's input, in plain values."""
        architecture = self._model.architecture
        return self._resizing.describe() | {"mean": architecture.mean, "std": architecture.std}

    @property
    def model_digest(self) -> str:
        return self._model.digest()

    def describe(self) -> str:
        """The model and its preprocessing, for people."""
        architecture, origin = self._model.architecture, self._model.names_from
        mean, std = (
            ", ".join(f"{value:.4g}" for value in values or []) for values in (architecture.mean, architecture.std)
        )
        names = f"named by {origin}" if origin else "numbered"
        model = f"{self._model.name}: {len(self.classes)} classes, {names}"
        return f"{model}. Input: {self._resizing}, mean [{mean}], std [{std}]."

    def partners(self, method: Method, seed: int) -> tuple[Tensor | None, list[str]]:
        """The uint8 source images for a method, if any, and what is wrong with those that were unreadable."""
        if self._data is not None and method.touches_pixels:
            self._data.require_pixels("This method")
        if method.needs_source or (method.uses_source and self.options.source):
            return self.source_images(method.pool_size, seed)
        offered = self._data.has_source if self._data else self.options.dataset
        if method.uses_source and offered and not self.options.summary:
            with suppress(FileNotFoundError):  # The method can go without a built-in data set's training images.
                return self.source_images(method.pool_size, seed)
        return None, []

    def source_images(self, count: int, seed: int) -> tuple[Tensor, list[str]]:
        if self._data is not None and self.options.source is None:
            return self._data.partners(count, seed)
        return read_partners(self.options, self._resizing, self.record, count, seed)

    def shifts(self, seed: int, labelled: bool = True) -> list[Shift]:
        """Their labels index `classes`."""
        return restrict(self._find_shifts(seed, labelled), self.all_classes, self.options.class_subset)[0]

    def _find_shifts(self, seed: int, labelled: bool) -> list[Shift]:
        if (seed, labelled) not in self._found:
            try:
                self._found[seed, labelled] = self._read_shifts(seed, labelled)
            except ValueError as error:
                if self._model.names_from is None and "no class named" in str(error):
                    raise ValueError(f"{error} {UNNAMED}") from error
                raise
        return self._found[seed, labelled]

    def _read_shifts(self, seed: int, labelled: bool) -> list[Shift]:
        if self._data is not None:
            return self._data.shifts(self.all_classes, seed, labelled)
        if not self.held_out:
            return shifts_to_test(self.options, self.all_classes, self._resizing, seed, labelled)
        _, images = split_source(self.options, self._resizing, True, self.record, to_score=True)
        if not len(images):
            raise ValueError("No training images are held out: set --data.holdout, for `fit` too.")
        images = match_labels(images, self.all_classes) if self.options.source else images
        return shifts_of(images, self.options, seed)

    def _check_loader(self, data: ModuleData, checkpoint: str) -> None:
        if data.shape != self._resizing.shape:
            raise ValueError(f"The data module's images are {data.shape}, and the model takes {self._resizing.shape}.")
        if self.record or is_pretrained(checkpoint):
            data.require_pixels(checkpoint)


def _read_datamodule(
    spec: Spec, options: ShiftOptions, stage: str, model: ModelOptions
) -> tuple[ModuleData, ModelOptions]:
    """Its images, and the options that give a model those images just as the loaders do."""
    mean, std = ([value] if isinstance(value, int | float) else value for value in (model.mean, model.std))
    data = ModuleData(UserClass.named(spec, "--datamodule").make(LightningDataModule), options, stage, mean, std)
    channels, height, width = data.shape
    if channels not in (1, 3):
        raise ValueError(f"The commands take grey and RGB images, and the data module's have {channels} channels.")
    size = [height, width]
    return data, ModelOptions(image_size=size, mean=data.mean, std=data.std, channels=1 if channels == 1 else 3)
