"""What the Loop asks of an unlabelled task."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar

import torch
from torch import Tensor

from mixttt_pl.adaptation.draws import Draws
from mixttt_pl.adaptation.pool import Pool

Mix = Callable[[Tensor], Tensor]
Views = tuple[Tensor, ...]
Gradient = tuple[Tensor, Tensor | None]
Differentiate = Callable[[Tensor, Views], Gradient]


class Objective(ABC):
    """An unlabelled task. A subclass needs `views` and `loss`; the rest serves those with more to do.

    The Loop works on its own copy, and gives it `memory`: a dictionary of tensors and numbers that is emptied at each
    reset and saved with the adapted weights.
    """

    head: ClassVar[str | None] = None
    """The auxiliary head that the model must have."""
    needs_source: ClassVar[bool] = False
    offline_only: ClassVar[bool] = False
    """Whether it needs `start_epoch`, and so whole batches: each pass then leaves out the last, partial one."""
    batchable: ClassVar[bool] = True
    """Whether `views` and `loss` can serve many episodes at once."""
    memory: dict[str, Any]

    @abstractmethod
    def views(self, images: Tensor, mix: Mix, rng: Draws) -> Views:
        """Does all that is random. Each view's rows stay grouped by image, in the images' order."""

    @abstractmethod
    def loss(self, model: Any, *views: Tensor) -> Tensor:
        """One episode's loss, in at least float32. One that needs no gradient asks for no update."""

    def rows(self, images: int) -> int:
        """How many rows pass through the model in a step on so many images."""
        return images

    def prepare(self, model: Any, pool: Pool) -> None:  # noqa: B027
        """Studies the source images with the unadapted model, once."""

    def observe(self, images: Tensor) -> None:  # noqa: B027
        """Sees each test image of a stream once, before the update that follows it."""

    def start_epoch(self, epoch: int, images: Tensor, batch_size: int, rng: Draws) -> None:  # noqa: B027
        """Sees the whole test set before each offline pass. Epochs count from 0."""

    def gradient(self, differentiate: Differentiate, weights: Tensor, views: Views) -> Gradient:
        """The loss, and the gradient that the optimiser follows. `weights` are all the adapted ones in a vector."""
        return differentiate(weights, views)

    def wants_reset(self) -> bool:
        """Whether to return to the source weights after this update."""
        return False

    def sizes(self) -> dict[str, int]:
        """Sizes that were fitted to the data, for the results."""
        return {}


def unmixed(images: Tensor) -> Tensor:
    return images


def precise(values: Tensor) -> Tensor:
    """The values in float32, or in float64 if they are so already."""
    return values.to(torch.promote_types(values.dtype, torch.float32))


def full_precision(values: Tensor) -> torch.autocast:
    """A region without autocast on the values' device."""
    return torch.autocast(values.device.type, enabled=False)
