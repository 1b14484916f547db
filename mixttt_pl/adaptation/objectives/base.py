"""What the Loop asks of an unlabelled task."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor

from mixttt_pl.adaptation.draws import Draws
from mixttt_pl.adaptation.pool import Pool

Mix = Callable[[Tensor], Tensor]
Views = tuple[Tensor, ...]
Gradient = tuple[Tensor, Tensor | None]
Differentiate = Callable[[Tensor, Views], Gradient]


class Outcome(NamedTuple):
    """A loss, with more to say.

    Args:
        logits: The model's for the first view. Where that is the plain batch, they spare a pass that predicts.
        update: False, or a boolean scalar, asks for no update. Momentum then stays as it is too.
    """

    loss: Tensor
    logits: Tensor | None = None
    update: Tensor | bool = True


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
    capturable: ClassVar[bool] = False
    """Whether `loss` reads nothing from the device and changes no Python state, as a CUDA graph needs."""
    optional: ClassVar[bool] = False
    """Whether the method is of use without steps, so that a model that cannot take them is not refused."""
    touches_pixels: ClassVar[bool] = True
    """Whether it needs to know what a pixel's value means, as augmentations do."""
    memory: dict[str, Any]

    def __init_subclass__(cls) -> None:
        own = vars(cls)
        if "loss" in own and "outcome" not in own:  # A parent's `outcome` would pass over the new loss.
            cls.outcome = Objective.outcome  # type: ignore[method-assign]
        if "capturable" not in own and own.keys() & {"loss", "outcome", "gradient"}:
            cls.capturable = False
        if "touches_pixels" not in own and own.keys() & {"views", "loss", "outcome"}:
            cls.touches_pixels = True

    @abstractmethod
    def views(self, images: Tensor, mix: Mix, rng: Draws) -> Views:
        """Does all that is random. Each view's rows stay grouped by image, in the images' order."""

    @abstractmethod
    def loss(self, model: Any, *views: Tensor) -> Tensor:
        """One episode's loss, in at least float32. One that needs no gradient asks for no update."""

    def outcome(self, model: Any, *views: Tensor) -> Outcome:
        """What the Loop calls. Override it in order to give the logits too, or to ask for no update."""
        return Outcome(self.loss(model, *views))

    def packed_outcome(self, model: Any, *views: Tensor) -> tuple[Tensor, ...]:
        """The outcome in tensors alone, as `vmap` needs: the loss, whether to update, and any logits."""
        loss, logits, update = self.outcome(model, *views)
        update = update if isinstance(update, Tensor) else torch.full_like(loss, update, dtype=torch.bool)
        return (loss, update) if logits is None else (loss, update, logits)

    def select(self, names: list[str]) -> list[str]:
        """Of the weights that the method's `weights` and `depth` choose, those that adapt."""
        return names

    def optimizer_for(self, classes: int) -> tuple[str, float]:
        """The optimiser and learning rate that a method's `auto` stands for."""
        return "sgd", 1e-3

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


class OutcomeObjective(Objective):
    """An objective that is written as its `outcome`."""

    def loss(self, model: Any, *views: Tensor) -> Tensor:
        # A subclass that wraps this loss has the plain `outcome`, which would call it again.
        written = (vars(kind).get("outcome", Objective.outcome) for kind in type(self).__mro__)
        return next(outcome for outcome in written if outcome is not Objective.outcome)(self, model, *views).loss

    outcome = Objective.outcome


def unmixed(images: Tensor) -> Tensor:
    return images


def precise(values: Tensor) -> Tensor:
    """The values in float32, or in float64 if they are so already."""
    return values.to(torch.promote_types(values.dtype, torch.float32))


def full_precision(values: Tensor) -> torch.autocast:
    """A region without autocast on the values' device."""
    return torch.autocast(values.device.type, enabled=False)
