"""The plain values that describe a network."""

from dataclasses import dataclass
from typing import Literal

Head = Literal["rotation", "projection"]
MAX_IMAGE_SIZE = 2048


@dataclass(frozen=True)
class Architecture:
    """The network. A checkpoint records all of this.

    Args:
        backbone: resnet8, resnet14, resnet20, resnet26, resnet50 (all for small images), torchvision/NAME or timm/NAME.
        norm: The normalisation layers of the built-in ResNets.
        head: The auxiliary head, if any.
        image_size: Images are resized and centre-cropped to this side. By default the backbone's own.
        mean: Subtracted from the three channels. By default the backbone's own.
        std: Divides the three channels. By default the backbone's own.
        classes: The class names, in the order of the logits. By default the training data's.
    """

    backbone: str = "resnet26"
    norm: Literal["group", "batch"] = "group"
    head: Head | None = None
    image_size: int | None = None
    mean: list[float] | None = None
    std: list[float] | None = None
    classes: list[str] | None = None

    def __post_init__(self) -> None:
        if self.norm not in ("group", "batch") or self.head not in ("rotation", "projection", None):
            raise ValueError(f"Unknown norm {self.norm!r} or head {self.head!r}.")
        if self.image_size is not None and not 8 <= self.image_size <= MAX_IMAGE_SIZE:
            raise ValueError(f"image_size must be from 8 to {MAX_IMAGE_SIZE}, not {self.image_size}.")
        if any(values is not None and len(values) != 3 for values in (self.mean, self.std)):
            raise ValueError("mean and std each need three values.")
        if self.std is not None and min(self.std) <= 0:
            raise ValueError(f"std must be positive, not {self.std}.")
