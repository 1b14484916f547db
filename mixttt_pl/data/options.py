"""The --data options."""

import math
from dataclasses import dataclass
from typing import Literal, get_args

from mixttt_pl.common.checks import bounded, check_bounds, check_range

Stream = Literal["separate", "continual", "gradual", "mixed", "sorted"]
ClassOrder = Literal["stored", "shuffled", "sorted", "runs", "dirichlet"]
ORDER_SETTINGS = {"runs": "run_length", "dirichlet": "concentration"}


@dataclass(frozen=True)
class DataOptions:
    """The data.

    Args:
        dataset: A built-in data set. By default cifar10, or cifar100 for a checkpoint with 100 classes. A named one is
            resized to fit the model.
        root: The folder of the built-in data sets.
        download: Download a built-in data set that is missing.
        images: A folder of your own images, in place of a built-in data set.
        source: A folder of training images. At test time they are the mixing partners, and need no labels.
        holdout: How many training images are kept for validation and tuning. By default a tenth, at most 2,000.
        batch_size: The most images in a batch. A segmenter's batches also stay within about 2 million pixels.
        num_workers: Processes that decode images.
        pixel_range: For files of more than 8 bits: the value of white, such as 4095, or [black,white].
    """

    dataset: Literal["cifar10", "cifar100", "cifar10.1", "digits"] | None = None
    root: str = "data"
    download: bool = False
    images: str | None = None
    source: str | None = None
    holdout: int | None = bounded(None, low=0)
    batch_size: int = bounded(128, low=1)
    num_workers: int = bounded(0, low=0)
    pixel_range: float | list[float] | None = None

    def __post_init__(self) -> None:
        check_bounds(self, "data.")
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
        shifts: A corruption, clean, a domain, or a list of them. By default all domains, or the 15 corruptions where
            they exist, else clean.
        severity: From 1 to 5, or a list.
        limit: Images taken from each shift.
        stream: separate resets at each shift; continual never resets; gradual is continual, with each corruption's
            severity rising from 1 and falling back; mixed shuffles all shifts together; sorted is separate, with each
            shift sorted by class.
        summary: A file from `mixttt summarise`, in place of source images.
        repeat: How many times each stream passes through its shifts, without a reset.
        class_order: The order within a shift, or within a mixed stream. By default class-sorted data is shuffled, and
            other data is as stored.
        run_length: For class_order runs: images of one class in a row.
        concentration: For class_order dirichlet: the lower, the longer one class lasts.
        shuffle: Let the seed reorder the images, before any class order, also where the data would keep its order.
        labels: A CSV or JSONL file with the name and the class, or classes, of each picture in the images' folder.
        masks: For a segmenter: a folder with a mask for each picture, of the same name but for its ending.
        mask_ending: How the masks' names end, such as _1stHO or .png, where several files would fit a picture.
        colours: A file with a class on each line, and the colour or grey value that it has in the masks.
        ignore: Values, colours or names that are not scored. By default 255 in masks, with more than two classes.
        class_subset: Restrict the logits to these classes. true means those of the test images.
        majority: Leave images out until the commonest class has this share of each shift, such as 0.8.
        long_tail: Leave images out until each class is this many times as common as the one before, such as 0.6.
        legacy_order: Choose and order the pictures as runs of format version 1 did.
    """

    shifts: str | list[str | int] | None = None
    severity: int | list[int] = 5
    limit: int | None = bounded(None, low=1)
    stream: Stream = "separate"
    summary: str | None = None
    repeat: int = bounded(1, low=1, high=1000)
    class_order: ClassOrder | None = None
    run_length: int = bounded(32, low=1)
    concentration: float = bounded(0.1, low=1e-6)
    shuffle: bool = False
    labels: str | None = None
    class_subset: bool | list[str | int] = False
    majority: float | None = bounded(None, low=0.01, high=1)
    long_tail: float | None = bounded(None, low=0.01, high=1)
    legacy_order: bool = False
    masks: str | None = None
    mask_ending: str | None = None
    colours: str | None = None
    ignore: int | list[int | str] | str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if [] in (self.shifts, self.severity, self.class_subset):
            raise ValueError("data.shifts, data.severity and data.class_subset cannot be empty.")
        for severity in self.severities:
            check_range("data.severity", severity, 1, 5)
        if self.majority and self.long_tail:
            raise ValueError("Give only one of --data.majority and --data.long_tail.")
        for name in ("labels", "masks"):
            if getattr(self, name) is not None and self.images is None:
                raise ValueError(f"--data.{name} is for the pictures of a folder: give that folder as --data.images.")
        if self.stream not in get_args(Stream) or self.class_order not in (None, *get_args(ClassOrder)):
            raise ValueError(f"Unknown stream {self.stream!r} or class order {self.class_order!r}.")
        if self.stream == "sorted" and self.class_order not in (None, "sorted"):
            raise ValueError(f"--data.stream sorted contradicts --data.class_order {self.class_order}: use separate.")
        if self.class_order == "stored" and (self.shuffle or self.stream == "mixed"):
            raise ValueError("--data.class_order stored contradicts --data.shuffle and --data.stream mixed.")
        for order, setting in ORDER_SETTINGS.items():
            if self.class_order != order and getattr(self, setting) != getattr(ShiftOptions, setting):
                raise ValueError(f"--data.{setting} is for --data.class_order {order}.")

    @property
    def shift_names(self) -> list[str]:
        """Those that were asked for, each once."""
        names = [self.shifts] if isinstance(self.shifts, str) else self.shifts or []
        return list(dict.fromkeys(map(str, names)))

    @property
    def severities(self) -> list[int]:
        return list(dict.fromkeys(self.severity)) if isinstance(self.severity, list) else [self.severity]

    @property
    def is_imbalanced(self) -> bool:
        return bool(self.majority or self.long_tail)

    @property
    def one_stream(self) -> bool:
        """Whether all shifts follow or mingle with one another without a reset."""
        return self.stream in ("continual", "gradual", "mixed")
