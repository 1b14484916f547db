"""What the Loop asks of an objective: the unlabelled loss of a method."""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

from torch import Tensor

from mixttt_pl.common.checks import check_bounds
from mixttt_pl.common.draws import Draws
from mixttt_pl.source.pool import Pool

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


class Objective:
    """An unlabelled loss. A subclass needs `loss`, and often `views`; the rest serves those with more to do.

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
    published_lr: ClassVar[float | None] = None
    """Its authors' learning rate, where that is the same for any number of classes."""
    shares_pass: ClassVar[bool] = False
    """Whether the first pass of `loss` over the plain batch may stand for the prediction, which spares a pass."""
    any_task: ClassVar[bool] = False
    """Whether it also takes the N x K x ... logits of the tasks other than classification."""
    memory: dict[str, Any]

    def __init_subclass__(cls) -> None:
        """A subclass that writes its own views or loss must renew its parent's claims about them."""
        own = vars(cls)
        if "capturable" not in own and own.keys() & {"loss", "outcome", "gradient"}:
            cls.capturable = False
        if "touches_pixels" not in own and own.keys() & {"views", "loss", "outcome"}:
            cls.touches_pixels = True

    def __post_init__(self) -> None:
        check_bounds(self)

    def views(self, images: Tensor, mix: Mix, rng: Draws) -> Views:
        """Does all that is random. Each view's rows stay grouped by image, in the images' order."""
        return (mix(images),)

    def loss(self, model: Any, *views: Tensor) -> Tensor:
        """One episode's loss, in at least float32. One that needs no gradient asks for no update."""
        raise NotImplementedError(f"{type(self).__name__} needs a `loss` or an `outcome`.")

    def outcome(self, model: Any, *views: Tensor) -> Outcome:
        """What the Loop calls. Override it in order to give the logits too, or to ask for no update."""
        return Outcome(self.loss(model, *views))

    def select(self, names: list[str]) -> list[str]:
        """Of the weights that the method's `weights` and `depth` choose, those that adapt."""
        return names

    def optimizer_for(self, classes: int) -> tuple[str, float]:
        """The optimiser and learning rate that a method's `auto` stands for."""
        return "sgd", 1e-3

    def rows(self, images: int) -> int:
        """How many rows pass through the model in a step on so many images."""
        return images

    def prepare(self, model: Any, pool: Pool) -> None:
        """Studies the source images with the unadapted model, once."""

    def observe(self, images: Tensor) -> None:
        """Sees each test image of a stream once, before the update that follows it."""

    def start_epoch(self, epoch: int, images: Tensor, batch_size: int, rng: Draws) -> None:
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
