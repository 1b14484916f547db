"""How a user's model takes its images: through Lightning's batch hooks, which a plain call passes by, or as bytes."""

from collections.abc import Sequence
from contextlib import ExitStack, suppress
from copy import copy
from typing import Any

import torch
from lightning import LightningModule
from torch import Tensor, nn

from mixttt_pl.data.loaders.batches import IMAGE_KEYS, LABEL_KEYS, stand_in_trainer
from mixttt_pl.models.copying import eager_copy, is_scripted

HOOKS = ("on_before_batch_transfer", "on_after_batch_transfer")


def with_batch_hooks(
    model: nn.Module, mean: Sequence[float] | None = None, std: Sequence[float] | None = None
) -> nn.Module:
    """A model that shares these weights, and runs its batch hooks on the images of each call. Without any, `model`.

    Args:
        mean: With `std`, how its images are normalised already. Hooks that would do just that again are left out.
    """
    if not isinstance(model, LightningModule):
        return model
    if all(hook in vars(model) or getattr(type(model), hook) is getattr(LightningModule, hook) for hook in HOOKS):
        return model
    if mean and std and _normalises_by(model, mean, std):
        return model
    hooked = copy(model)
    hooked._forward_pre_hooks, hooked._forward_hooks = copy(model._forward_pre_hooks), copy(model._forward_hooks)
    hooked.register_forward_pre_hook(_run_hooks)
    vars(hooked).update(dict.fromkeys(HOOKS, _unchanged))  # A Trainer must not run them a second time.
    return hooked


def _normalises_by(model: LightningModule, mean: Sequence[float], std: Sequence[float]) -> bool:
    if {*mean} == {0} and {*std} == {1}:
        return False
    pixels = torch.linspace(0, 1, 32).repeat(2, len(mean), 32, 1)
    expected = (pixels - torch.tensor(mean)[:, None, None]) / torch.tensor(std)[:, None, None]
    with suppress(ValueError):
        (found,) = _run_hooks(model, (pixels,))
        return found.shape == expected.shape and torch.allclose(found, expected, rtol=0.05, atol=0.05)
    return False


def _run_hooks(model: Any, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    """The hooks were written for one loader's batches, so each usual form of batch is tried."""
    labels = torch.zeros(inputs[0].shape[0], dtype=torch.int64, device=inputs[0].device)
    forms = (
        lambda images: [images, labels],
        lambda images: dict.fromkeys(IMAGE_KEYS, images) | dict.fromkeys(LABEL_KEYS, labels),
        lambda images: [images, labels, labels],
        lambda images: images,
    )
    trainer, errors = model._trainer, []
    model._trainer = stand_in_trainer("test")
    try:
        for form in forms:
            batch = form(images := inputs[0].clone())
            try:
                for hook in HOOKS:
                    batch = getattr(type(model), hook)(model, batch, 0)
                return _images_in(batch, images), *inputs[1:]
            except (TypeError, ValueError, LookupError, AttributeError) as error:
                errors.append(error)
    finally:
        model._trainer = trainer
    raise ValueError(
        f"{type(model).__name__} prepares its batches in a hook such as {HOOKS[1]}, which cannot be run on images "
        f"alone ({errors[0]}). Move what it does to the images into `forward`."
    )


def _images_in(batch: Any, given: Tensor) -> Tensor:
    if isinstance(batch, dict):
        return next((batch[key] for key in IMAGE_KEYS if batch.get(key, given) is not given), given)
    return batch if isinstance(batch, Tensor) else batch[0]


def _unchanged(batch: Any, *_: Any, **__: Any) -> Any:
    return batch


@torch.no_grad()
def takes_bytes(model: nn.Module, images: Tensor) -> bool:
    """Whether a model takes these uint8 images on their own scale, 0 to 255, as one does that divides by 255 itself."""
    ramp = torch.linspace(0, 255, images.shape[3], device=images.device).byte().expand(2, *images.shape[1:])
    model = eager_copy(model)
    try:
        of_bytes, of_floats = _first_input(model, ramp.clone()), _first_input(model, ramp.float())
    except (RuntimeError, TypeError, ValueError, AssertionError):
        return False
    # Values beyond 255 come from a normalisation that is meant for [0, 1].
    in_range = of_bytes.abs().max().item() <= 255
    return in_range and torch.allclose(of_bytes.float(), of_floats.float(), rtol=1e-2, atol=1e-3)


def _first_input(model: nn.Module, images: Tensor) -> Tensor:
    """What the first layer with weights gets. Where no layer can be watched, the output."""
    seen: list[Tensor] = []
    with ExitStack() as hooks:
        for layer in model.modules():
            if isinstance(layer, nn.Conv2d | nn.Linear | nn.BatchNorm2d) and not is_scripted(layer):
                hooks.enter_context(layer.register_forward_pre_hook(lambda _, given: seen.append(given[0].clone())))
        output = model(images)
    return seen[0] if seen else torch.as_tensor(output)
