"""The plain values that describe a network."""

import math
from dataclasses import asdict, dataclass
from typing import Any, Literal

from mixttt_pl.data.preprocessing import Interpolation, Library, Preprocessing, Resize
from mixttt_pl.tasks.outputs import TaskName, task_named

Head = Literal["rotation", "projection"]
MIN_IMAGE_SIZE, MAX_IMAGE_SIZE = 8, 2048
# The backbones that their `config` describes: a transformers model, and a user's class.
TRANSFORMERS, USER_CLASS = "transformers", "module"
ALWAYS_STORED = ("backbone", "norm", "head", "image_size", "mean", "std", "classes")
NO_TEXT_TOWER = (
    "A prompt is only for the CLIP and SigLIP models of transformers, which have a text tower. Leave it out."
)


@dataclass(frozen=True)
class Architecture:
    """The network and its input. A checkpoint records this, and the defaults are what one means by leaving a field out.

    Args:
        backbone: resnet8, 14, 20, 26 or 50, torchvision/NAME, timm/NAME, TRANSFORMERS or USER_CLASS.
        norm: As in `ModelOptions`, like `head`, `image_size`, `mean`, `std` and `task`.
        classes: The class names, in the order of the logits.
        channels: As in `Preprocessing`, like `resize`, `crop_share`, `interpolation`, `library`, `pixel_range` and
            `processor`.
        bgr: Whether the backbone reads the channels in reverse.
        outputs: The width of the last layer, where that is not the number of classes.
        subset: The outputs that `classes` name, where the others are dropped.
        prompt: For a zero-shot model, the text from which each class's row of the last layer was made.
        config: A transformers model's configuration, or the init arguments of a timm model or of a user's class.
    """

    backbone: str = "resnet26"
    norm: Literal["group", "batch"] = "group"
    head: Head | None = None
    image_size: int | list[int] | None = None
    mean: list[float] | None = None
    std: list[float] | None = None
    classes: list[str] | None = None
    channels: int = 3
    resize: Resize = "fit"
    crop_share: float = 1.0
    interpolation: Interpolation = "bicubic"
    library: Library = "pillow"
    bgr: bool = False
    outputs: int | None = None
    subset: list[int] | None = None
    config: dict[str, Any] | None = None
    pixel_range: list[float] | None = None
    processor: str | None = None
    task: TaskName = "classification"
    prompt: str | None = None

    def __post_init__(self) -> None:
        if self.norm not in ("group", "batch") or self.head not in ("rotation", "projection", None):
            raise ValueError(f"Unknown norm {self.norm!r} or head {self.head!r}.")
        lengths = () if self.image_size is None else sides(self.image_size)
        if not all(MIN_IMAGE_SIZE <= side <= MAX_IMAGE_SIZE for side in lengths):
            raise ValueError(f"image_size must be from {MIN_IMAGE_SIZE} to {MAX_IMAGE_SIZE}, not {self.image_size}.")
        if any(values is not None and len(values) != self.channels for values in (self.mean, self.std)):
            raise ValueError(f"mean and std each need {'three values' if self.channels == 3 else 'one value'}.")
        if not all(map(math.isfinite, [*(self.mean or []), *(self.std or [])])):
            raise ValueError(f"mean and std must be finite, not {self.mean} and {self.std}.")
        if self.std is not None and min(self.std) <= 0:
            raise ValueError(f"std must be positive, not {self.std}.")
        if self.prompt is not None and self.backbone != TRANSFORMERS:
            raise ValueError(NO_TEXT_TOWER)
        if task_named(self.task).spatial and (self.resize, self.crop_share) != ("squash", 1):
            raise ValueError(
                f"A segmenter's pictures are never cropped or padded, so its resize is squash and its crop_share 1, "
                f"not {self.resize} and {self.crop_share:g}."
            )

    @property
    def preprocessing(self) -> Preprocessing:
        assert self.image_size is not None
        height, width = sides(self.image_size)
        pixel_range = (self.pixel_range[0], self.pixel_range[1]) if self.pixel_range else None
        mean_colour = tuple(round(255 * value) for value in self.mean or [0] * self.channels)
        fill = mean_colour[:: -1 if self.bgr else 1] if self.resize == "pad" else None
        steps = (self.resize, self.crop_share, self.interpolation, self.channels, self.library)
        return Preprocessing(height, width, *steps, pixel_range, fill, self.processor)

    @property
    def output_count(self) -> int:
        return self.outputs or len(self.classes or [])

    @property
    def class_count(self) -> int:
        """A single output is the second of two classes, unless it is a label."""
        return self.output_count if self.task == "multilabel" else max(self.output_count, 2)

    def describe(self) -> dict[str, Any]:
        """What a checkpoint stores."""
        defaults = asdict(Architecture())
        return {name: value for name, value in asdict(self).items() if name in ALWAYS_STORED or value != defaults[name]}


def recorded(model: object, name: str) -> Any:
    """An attribute of the model's Architecture, or None without one. A user's own `architecture` does not count."""
    architecture = getattr(model, "architecture", None)
    return getattr(architecture, name) if isinstance(architecture, Architecture) else None


def sides(image_size: int | list[int]) -> tuple[int, int]:
    """Height and width."""
    if isinstance(image_size, int):
        return image_size, image_size
    if len(image_size) != 2:
        raise ValueError(f"image_size must be one side, or [height, width], not {image_size}.")
    return image_size[0], image_size[1]


def size_of(height: int, width: int) -> int | list[int]:
    """The one way in which an `image_size` is stored."""
    return height if height == width else [height, width]


def numbered(count: int) -> list[str]:
    """Class names for a model that has none."""
    return [str(number) for number in range(count)]
