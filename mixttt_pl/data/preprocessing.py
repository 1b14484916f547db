"""How a picture of any size becomes one of the size that a model takes."""

import json
import math
from dataclasses import asdict, dataclass
from functools import cache
from typing import Any, Literal, get_args

import numpy as np
from PIL import Image, ImageOps

from mixttt_pl.data.images import Images, Relabelled, rounded_to_bytes

Resize = Literal["fit", "shorter", "squash", "pad"]
Interpolation = Literal["nearest", "bilinear", "bicubic", "lanczos", "box", "hamming"]
Library = Literal["pillow", "transformers"]
MAX_PIXELS = 64_000_000
TIMM_CROP_MODES: dict[str, Resize] = {"center": "shorter", "squash": "squash", "border": "pad"}

PROBE_SIZE = (96, 64)


@dataclass(frozen=True)
class Preprocessing:
    """A resize to `height / crop_share` by `width / crop_share`, rounded down, and then a crop at the centre.

    A picture that is already `height` by `width` is left alone.

    Args:
        resize: shorter keeps the picture's shape, and resizes it until it just covers that size. squash resizes each
            side by itself. fit is shorter in one step, with no rounding between the resize and the crop. pad keeps
            the shape, resizes the picture until it just fits inside that size, and fills the rest.
        crop_share: The share of the resized side that the crop keeps: timm's `crop_pct`.
        channels: 3 for RGB, 1 for grey.
        library: Whose arithmetic to follow. timm and torchvision resize with pillow. transformers resizes tensors, and
            rounds the crop's offset down.
        pixel_range: The values of black and white in the training files of more than 8 bits, if there were any.
        fill: For pad, each channel's value in the border.
        processor: The settings of a transformers processor, as JSON, where these steps cannot copy it. It then resizes.
    """

    height: int
    width: int
    resize: Resize = "fit"
    crop_share: float = 1.0
    interpolation: Interpolation = "bicubic"
    channels: int = 3
    library: Library = "pillow"
    pixel_range: tuple[float, float] | None = None
    fill: tuple[int, ...] | None = None
    processor: str | None = None

    def __post_init__(self) -> None:
        choices = {"resize": Resize, "interpolation": Interpolation, "library": Library, "channels": Literal[1, 3]}
        for name, kind in choices.items():
            if getattr(self, name) not in get_args(kind):
                raise ValueError(f"{name} must be one of {get_args(kind)}, not {getattr(self, name)!r}.")
        if min(self.height, self.width) < 1:
            raise ValueError(f"An image size must be positive, not {self.height} x {self.width}.")
        if not 0.1 <= self.crop_share <= 2:  # A few timm models have a share above 1, and are padded with black.
            raise ValueError(
                f"crop_share, which is timm's crop_pct, must be from 0.1 to 2, such as 0.875, not {self.crop_share}."
            )

    @classmethod
    def of(cls, size: "int | Preprocessing") -> "Preprocessing":
        """A bare side stands for a square RGB picture, fitted bicubically."""
        return size if isinstance(size, Preprocessing) else cls(size, size)

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.channels, self.height, self.width

    def describe(self) -> dict[str, Any]:
        values = {name: value for name, value in asdict(self).items() if value is not None}
        return {name: list(value) if isinstance(value, tuple) else value for name, value in values.items()}

    def __str__(self) -> str:
        colour = "RGB" if self.channels == 3 else "grey"
        steps = f"resize {self.resize}, {self.interpolation}, crop_pct {self.crop_share:.3g}"
        return f"{self.height} x {self.width} {colour} ({'resized by its own processor' if self.processor else steps})"

    def __call__(self, image: Image.Image) -> np.ndarray:
        """Height x width x channels, uint8."""
        mode = "RGB" if self.channels == 3 else "L"
        image = image if image.mode == mode else image.convert(mode)
        if image.size != (self.width, self.height):
            if self.processor:
                return stored_processor(self.processor, self.channels).pixels(image)
            image = self._cropped(self._resized(image))
        return np.atleast_3d(np.asarray(image))

    def _resized(self, image: Image.Image) -> Image.Image:
        width, height = math.floor(self.width / self.crop_share), math.floor(self.height / self.crop_share)
        resample = Image.Resampling[self.interpolation.upper()]
        if self.resize == "fit":
            return ImageOps.fit(image, (width, height), resample)
        if self.resize == "shorter" and width == height:
            width, height = (int(width * side / min(image.size)) for side in image.size)
        elif self.resize != "squash":
            ratio = (max if self.resize == "pad" else min)(image.width / width, image.height / height)
            width, height = (max(1, round(side / ratio)) for side in image.size)
        if width * height > MAX_PIXELS:
            raise ValueError(f"resized to {width} x {height}, it would be over the limit of {MAX_PIXELS:,} pixels")
        if self.library == "pillow" or self.interpolation not in ("nearest", "bilinear", "bicubic"):
            return image.resize((width, height), resample)
        from torchvision.transforms.v2 import InterpolationMode, functional  # Slow to import.

        mode = InterpolationMode("nearest-exact" if self.interpolation == "nearest" else self.interpolation)
        return functional.to_pil_image(functional.resize(functional.pil_to_tensor(image), [height, width], mode))

    def _cropped(self, image: Image.Image) -> Image.Image:
        def offset(spare: int) -> int:
            return round(spare / 2) if self.library == "pillow" and spare > 0 else int(spare / 2)

        left, top = offset(image.width - self.width), offset(image.height - self.height)
        if self.fill is None:
            return image.crop((left, top, left + self.width, top + self.height))
        padded = Image.new(image.mode, (self.width, self.height), self.fill)
        padded.paste(image, (-left, -top))
        return padded


class Resized(Relabelled):
    """A built-in data set's images for a model of another size."""

    def __init__(self, images: Images, preprocessing: Preprocessing) -> None:
        super().__init__(images, images.labels, images.classes)
        self.preprocessing = preprocessing

    def read(self, index: int) -> np.ndarray:
        return self.preprocessing(Image.fromarray(self.images.read(index)))


def resized(images: Images, size: int | Preprocessing | None) -> Images:
    if size is None or images[0][0].shape == Preprocessing.of(size).shape:
        return images
    return Resized(images, Preprocessing.of(size))


def crop_share(crop: int, resized: int) -> float:
    """The share for a pipeline that states both sides. `crop / resized` alone can round to a side one pixel short."""
    share = crop / resized
    return share if math.floor(crop / share) == resized else math.nextafter(share, 0)


class Processor:
    """A transformers image processor as a resize of bytes, followed by a mean and a standard deviation.

    Processors scale, normalise and order the channels in many ways. Plain colours show what it all comes to.
    """

    def __init__(self, processor: Any, channels: int) -> None:
        self.processor, self.channels = processor, channels
        plain = [self._values(Image.new("RGB", PROBE_SIZE, colour)) for colour in ("black", "white", "red")]
        height, width, _ = plain[0].shape
        black, white, red = (values[height // 2, width // 2] for values in plain)
        self.mean, self.std = -black / (white - black), 1 / (white - black)
        self.bgr = channels == 3 and bool(red[0] == black[0])

    def pixels(self, image: Image.Image) -> np.ndarray:
        """H x W x C uint8, RGB or grey: what the processor normalises."""
        pixels = rounded_to_bytes(self._values(image) * self.std + self.mean)
        return pixels[..., ::-1] if self.bgr else pixels

    def settings(self) -> str:
        """JSON, from which `stored_processor` makes it again."""
        return json.dumps(json.loads(self.processor.to_json_string()), sort_keys=True)

    def _values(self, image: Image.Image) -> np.ndarray:
        output = self.processor(image.convert("RGB" if self.channels == 3 else "L"), return_tensors="pt")
        values = output.get("pixel_values")
        if values is None or values.ndim != 4:
            raise ValueError(
                f"{type(self.processor).__name__} turns a picture into patches or tokens, and mixttt adapts only "
                "models that take whole pictures of one size."
            )
        return values[0].permute(1, 2, 0).double().numpy()


@cache
def stored_processor(settings: str, channels: int) -> Processor:
    """Only one of the library's own classes, so that a checkpoint can point at no code."""
    import transformers  # An extra, and slow to import.

    values = json.loads(settings)
    kind = getattr(transformers, str(values.get("image_processor_type")), None)
    if not (isinstance(kind, type) and issubclass(kind, transformers.BaseImageProcessor)):
        raise ValueError(f"transformers has no image processor named {values.get('image_processor_type')!r}.")
    return Processor(kind.from_dict(values), channels)
