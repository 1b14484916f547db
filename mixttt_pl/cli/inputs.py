"""The checkpoint and the images that `validate`, `test`, `predict` and `tune` work on."""

from torch import Tensor

from mixttt_pl.adaptation.method import Method
from mixttt_pl.data.options import ShiftOptions
from mixttt_pl.data.partners import read_partners
from mixttt_pl.data.shifts import Shift, match_labels, shifts_of, shifts_to_test, with_dataset
from mixttt_pl.data.source import split_source
from mixttt_pl.models.checkpoint import load_with_record
from mixttt_pl.presets import shipped_checkpoints


class Inputs:
    """With `held_out`, the shifts are made from the training images that `fit` left out."""

    def __init__(self, checkpoint: str | None, options: ShiftOptions, held_out: bool) -> None:
        if not checkpoint:
            raise ValueError(
                f"A checkpoint is needed: give --ckpt_path a file, a shipped one ({', '.join(shipped_checkpoints())}) "
                "or a pretrained timm/NAME or torchvision/NAME."
            )
        self.network, self.record = load_with_record(checkpoint)
        architecture = self.network.architecture
        assert architecture and architecture.classes and architecture.image_size
        self.classes, self.size, self.held_out = architecture.classes, architecture.image_size, held_out
        if held_out and options.images:
            raise ValueError("This command works on held-out training images: give their folder as --data.source.")
        own_images = options.source if held_out else options.images
        self.options = options if own_images and not options.dataset else with_dataset(options, self.classes, self.size)

    def partners(self, method: Method, seed: int) -> tuple[Tensor | None, list[str]]:
        if not method.needs_source:
            return None, []
        return read_partners(self.options, self.size, self.record, method.pool_size, seed)

    def shifts(self, seed: int, labelled: bool = True) -> list[Shift]:
        if not self.held_out:
            return shifts_to_test(self.options, self.classes, self.size, seed, labelled)
        _, images = split_source(self.options, self.size, True, self.record)
        if not len(images):
            raise ValueError("No training images are held out: set --data.holdout.")
        return shifts_of(match_labels(images, self.classes) if self.options.source else images, self.options, seed)
