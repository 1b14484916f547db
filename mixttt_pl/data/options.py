"""The --data options."""

import math
from dataclasses import dataclass
from typing import Literal

from mixttt_pl.adaptation.inputs import check_range

Stream = Literal["separate", "continual", "mixed", "sorted"]


@dataclass(frozen=True)
class DataOptions:
    """The data.

    Args:
        dataset: A built-in data set. By default cifar10, or cifar100 for a checkpoint with 100 classes.
        root: The folder of the built-in data sets.
        download: Download a built-in data set that is missing.
        images: A folder of your own images, in place of a built-in data set.
        source: A folder of training images. At test time they are the mixing partners, and need no labels.
        holdout: How many training images are kept for validation and tuning. By default a tenth, at most 2,000.
        batch_size: Images in a batch.
        num_workers: Processes that decode images.
        pixel_range: For files of more than 8 bits: the value of white, such as 4095, or [black,white].
    """

    dataset: Literal["cifar10", "cifar100", "cifar10.1", "digits"] | None = None
    root: str = "data"
    download: bool = False
    images: str | None = None
    source: str | None = None
    holdout: int | None = None
    batch_size: int = 128
    num_workers: int = 0
    pixel_range: float | list[float] | None = None

    def __post_init__(self) -> None:
        check_range("data.batch_size", self.batch_size, 1)
        check_range("data.num_workers", self.num_workers, 0)
        check_range("data.holdout", self.holdout or 0, 0)
        black_and_white(self.pixel_range)


def black_and_white(pixel_range: float | list[float] | None) -> tuple[float, float] | None:
    if pixel_range is None:
        return None
    ends = pixel_range if isinstance(pixel_range, list) else [0, pixel_range]
    if len(ends) != 2 or not -math.inf < ends[0] < ends[1] < math.inf:
        raise ValueError(f"The pixel range is the value of white, or black's and a higher white's, not {pixel_range}.")
    return float(ends[0]), float(ends[1])


@dataclass(frozen=True)
class ShiftOptions(DataOptions):
    """The data.

    Args:
        shifts: A corruption, clean, or a list of them. By default the 15 where they exist, else clean.
        severity: From 1 to 5, or a list.
        limit: Images taken from each shift.
        stream: separate resets at each shift; continual never resets; mixed shuffles all shifts together; sorted is
            separate, with each shift sorted by class.
        summary: A file from `mixttt summarise`, in place of source images.
    """

    shifts: str | list[str] | None = None
    severity: int | list[int] = 5
    limit: int | None = None
    stream: Stream = "separate"
    summary: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.shifts == [] or self.severity == []:
            raise ValueError("data.shifts and data.severity cannot be empty.")
        for severity in self.severities:
            check_range("data.severity", severity, 1, 5)
        if self.limit is not None:
            check_range("data.limit", self.limit, 1)

    @property
    def severities(self) -> list[int]:
        return list(dict.fromkeys(self.severity)) if isinstance(self.severity, list) else [self.severity]
