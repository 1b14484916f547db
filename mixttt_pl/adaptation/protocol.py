"""How a method must be fed."""

from dataclasses import dataclass
from functools import cache
from typing import Literal


@dataclass(frozen=True)
class Protocol:
    """What callers need to know of a method in order to cut, order and share out its images.

    Args:
        unit: What a prediction depends on. image: nothing but the image. batch: the call that it comes in. stream:
            the images before it, however they were cut into calls. set: all images, which come in one call.
            sample: a sample of all images, which `Loop.study` can be given first.
        carries_state: Whether a call depends on the calls before it.
        interval: For a stream, the images between updates.
    """

    unit: Literal["image", "batch", "stream", "set", "sample"]
    carries_state: bool
    interval: int | None = None

    @property
    def whole_set(self) -> bool:
        return self.unit == "set"


@cache
def protocol(
    *, learns: bool, staged: bool, reset: str, every: int | None, epochs: int, statistics: str, sample: int | None
) -> Protocol:
    """`learns`: the method takes steps. `staged`: it lists stages."""
    carries_state = reset == "never"
    if sample:
        return Protocol("sample", carries_state)
    if epochs:
        return Protocol("set", carries_state)
    if reset == "sample" or not (learns or staged or statistics in ("batch", "prior")):
        return Protocol("image", carries_state)
    if every is not None and (learns or staged):
        return Protocol("stream", carries_state, every)
    return Protocol("batch", carries_state)
