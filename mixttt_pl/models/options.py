"""The --model options."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Any, Literal

from mixttt_pl.data.preprocessing import Interpolation, Resize
from mixttt_pl.models.architecture import NO_TEXT_TOWER, Architecture, Head, sides, size_of
from mixttt_pl.tasks.outputs import TaskName

GEOMETRY = ("image_size", "resize", "crop_share", "interpolation")


@dataclass(frozen=True)
class ModelOptions:
    """The network, for fit or for weights that mixttt did not write. What is left out is the backbone's own.

    Args:
        backbone: timm/NAME, torchvision/NAME, or resnet8, resnet14, resnet20, resnet26 or resnet50 for small images.
        norm: The normalisation layers of those built-in ResNets. For fit, group by default.
        head: The auxiliary head, if any.
        image_size: The side of the input, or [height, width].
        mean: Subtracted from pixels in [0, 1]: one value, or one for each channel.
        std: Then divides them.
        classes: The class names in the order of the logits, or a text file with one on each line. By default the
            sorted folders of --data.source.
        channels: 1 for grey, 3 for RGB. By default what the weights take.
        resize: shorter keeps a picture's shape and crops its centre; squash stretches it; fit is shorter in one step;
            pad keeps all of it, and fills the rest with the mean.
        crop_share: The share of the resized side that the crop keeps: timm's crop_pct.
        interpolation: How pictures are resized.
        key: Which weights to take from a file that holds several sets, such as model_ema.
        bgr: The weights take blue, green, red, as OpenCV reads pictures. The mean and std are then in that order too.
        task: multilabel gives each output a sigmoid of its own. By default the task follows from the model.
        prompt: For CLIP and SigLIP, a text with {} in the place of each class name. By default "This is a photo of {}."
    """

    backbone: str | None = None
    norm: Literal["group", "batch"] | None = None
    head: Head | None = None
    image_size: int | list[int] | None = None
    mean: float | list[float] | None = None
    std: float | list[float] | None = None
    classes: list[str] | list[int] | str | None = None
    channels: Literal[1, 3] | None = None
    resize: Resize | None = None
    crop_share: float | None = None
    interpolation: Interpolation | None = None
    key: str | None = None
    bgr: bool | None = None
    task: TaskName | None = None
    prompt: str | None = None

    @property
    def class_names(self) -> list[str]:
        given = self.classes or []
        if isinstance(given, str):
            path = Path(given).expanduser()
            if not path.is_file():
                raise ValueError(
                    f"--model.classes must be a list such as [cat, dog] or a file, and {given} is neither."
                )
            try:
                given = [line.strip() for line in path.read_text("utf-8-sig").splitlines() if line.strip()]
            except UnicodeDecodeError as error:
                raise ValueError(f"{path} is not UTF-8 text: save it as such.") from error
        names = [str(name) for name in given]
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise ValueError(f"--model.classes names {repeated[0]!r} more than once.")
        return names

    def applied_to(self, architecture: Architecture) -> Architecture:
        """The architecture with the options that are set."""
        values = self._values(architecture)
        if self.task == "segmentation":
            values = {"resize": "squash", "crop_share": 1.0} | values
        if any(values[name] != getattr(architecture, name) for name in GEOMETRY if name in values):
            values["processor"] = None
        return replace(architecture, **values)

    def or_else(self, others: "ModelOptions") -> "ModelOptions":
        """These options, and the others where these are unset."""
        return replace(others, **{name: value for name, value in asdict(self).items() if value is not None})

    def check_against(self, architecture: Architecture, checkpoint: str, names: Iterable[str] | None = None) -> None:
        """Refuses the options, of these or of all, that differ from what a checkpoint records."""
        values = self._values(architecture)
        if names is None and self.prompt is not None and architecture.prompt is None:
            raise ValueError(NO_TEXT_TOWER)
        for name in values if names is None else names:
            if name in values and values[name] != (recorded := getattr(architecture, name)):
                raise ValueError(
                    f"--model.{name} is {values[name]!s:.80}, and {checkpoint} was made with {recorded!s:.80}. "
                    "Leave it out, or give that value."
                )

    def _values(self, architecture: Architecture) -> dict[str, Any]:
        values = {name: value for name, value in asdict(self).items() if value is not None and name != "key"}
        if self.image_size is not None:
            values["image_size"] = size_of(*sides(self.image_size))
        if self.classes is not None:
            values["classes"] = self.class_names
        channels = self.channels or architecture.channels
        for name in ("mean", "std"):
            given, own = getattr(self, name), getattr(architecture, name)
            if given is not None:
                listed = given if isinstance(given, list) else [given]
                values[name] = [float(value) for value in (listed * channels if len(listed) == 1 else listed)]
            elif own is not None and len(own) != channels:
                values[name] = [round(fmean(own), 6)] * channels
        return values


UNSET = ModelOptions()
