"""How AdaptiveClassifier reads a user's loader: on which scale the model takes its bytes, and in which order."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import RandomSampler

from mixttt_pl.data.loaders.batches import LABEL_KEYS, Batch, fixed_draws, is_indexed, over
from mixttt_pl.data.order import comes_by_class
from mixttt_pl.models.copying import eager_copy, is_scripted

LOOKED_AT = 128
"""The images at the start of a loader that show whether one class comes after another."""


def targets_of(batch: Any) -> Tensor | None:
    """A batch's masks or label vectors, as the loader gives them."""
    if isinstance(batch, Mapping):
        found = [batch[key] for key in ("mask", "masks", *LABEL_KEYS) if key in batch]
    else:
        found = list(batch[1:]) if isinstance(batch, tuple | list) else []
    return found[0] if found and isinstance(found[0], Tensor) else None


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


def shuffled_rows(
    loader: Any, read: Callable[[Any], Batch], batches: float, seed: int
) -> Iterator[tuple[list[int], Tensor]]:
    """If its first `batches` come class by class: batches of their images in a random order, each with its places."""
    if not is_indexed(loader) or isinstance(loader.sampler, RandomSampler):
        return
    with fixed_draws():
        indices = [
            int(index) for number, batch in enumerate(loader.batch_sampler) if number < batches for index in batch
        ]
        first = [read(batch)[1] for batch in over(loader, indices[:LOOKED_AT])]
    if any(labels is None for labels in first) or not comes_by_class(torch.cat(first).tolist()):  # type: ignore[arg-type]
        return
    places, start = np.random.default_rng(seed).permutation(len(indices)).tolist(), 0
    for batch in over(loader, [indices[place] for place in places]):
        images, _ = read(batch)
        yield places[start : start + len(images)], images
        start += len(images)


def _first_input(model: nn.Module, images: Tensor) -> Tensor:
    """What the first layer with weights gets. Where no layer can be watched, the output."""
    seen: list[Tensor] = []
    with ExitStack() as hooks:
        for layer in model.modules():
            if isinstance(layer, nn.Conv2d | nn.Linear | nn.BatchNorm2d) and not is_scripted(layer):
                hooks.enter_context(layer.register_forward_pre_hook(lambda _, given: seen.append(given[0].clone())))
        output = model(images)
    return seen[0] if seen else torch.as_tensor(output)
