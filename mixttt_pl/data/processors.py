"""A transformers image processor as a resize of bytes, followed by a mean and a standard deviation."""

import json
from functools import cache
from typing import Any

import numpy as np
from PIL import Image

from mixttt_pl.data.images import rounded_to_bytes

PROBE_SIZE = (96, 64)


class Processor:
    """Processors scale, normalise and order the channels in many ways. Plain colours show what it all comes to."""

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
