"""The model and the images that `validate`, `test`, `predict` and `tune` work on."""

import logging
from typing import Any

from torch import Tensor

from mixttt_pl.adaptation.method import Method
from mixttt_pl.data.options import ShiftOptions
from mixttt_pl.data.partners import read_partners
from mixttt_pl.data.shifts import Shift, match_labels, shifts_of, shifts_to_test, with_dataset
from mixttt_pl.data.source import source_classes, split_source
from mixttt_pl.models.opening import open_model
from mixttt_pl.models.options import UNSET, ModelOptions
from mixttt_pl.models.pretrained import is_pretrained
from mixttt_pl.models.user_code import Spec
from mixttt_pl.presets import shipped_checkpoints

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
        self.held_out = held_out
        self._model = open_model(checkpoint, model, module, lambda: source_classes(options), released_preprocessing)
        self.network, self.record = self._model.network, self._model.record
        self._all_classes, self._resizing = self._model.classes, self._model.architecture.preprocessing
        self.size = self._model.architecture.image_size
        self.kept: dict[str, Any] = {}
        own_images = options.source if held_out else options.images
        own_images = own_images and not options.dataset
        self.options = options if own_images else with_dataset(options, self._all_classes, self._resizing)
        if held_out and self.network.split is None and not is_pretrained(checkpoint):
            log.warning(
                "%s does not record which images it was trained on, so some of those scored here may be among them. "
                "Give images that it has not seen as --data.source.",
                checkpoint,
            )

    @property
    def classes(self) -> list[str]:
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
        if not method.needs_source:
            return None, []
        return read_partners(self.options, self._resizing, self.record, method.pool_size, seed)

    def shifts(self, seed: int, labelled: bool = True) -> list[Shift]:
        if not self.held_out:
            return shifts_to_test(self.options, self._all_classes, self._resizing, seed, labelled)
        _, images = split_source(self.options, self._resizing, True, self.record, to_score=True)
        if not len(images):
            raise ValueError("No training images are held out: set --data.holdout, for `fit` too.")
        images = match_labels(images, self._all_classes) if self.options.source else images
        return shifts_of(images, self.options, seed)
