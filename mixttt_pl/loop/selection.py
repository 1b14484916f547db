"""Which of a model's weights adapt."""

from torch import Tensor, nn

from mixttt_pl.loop.parts import Parts
from mixttt_pl.models.norms import norm_weights


def adapted_names(model: nn.Module, parts: Parts) -> list[str]:
    """The names of the weights that the method's steps change."""
    if parts.objective is None:
        return []
    heads, settings = getattr(model, "heads", None), parts.optimiser
    heads = heads if isinstance(heads, nn.ModuleDict) else nn.ModuleDict()
    head = parts.objective.head
    if head is not None and head not in heads:
        raise ValueError(
            f"{type(parts.objective).__name__} needs a {head} head, and this model has "
            f"{' and '.join(f'a {name} head' for name in heads) or 'none'}. Train one with `mixttt fit --model.head "
            f"{head}` or mixttt_pl.add_head, or choose a method that needs none, such as auto or tent."
        )
    of_norms = {weight for name, layer in model.named_modules() for weight in norm_weights(name, layer)}
    weights = _named_weights(model, of_norms if settings.weights == "norm" else set())
    auxiliary = set(heads.parameters())
    chosen = set(_leading([weight for weight in weights if weight not in auxiliary], settings.depth))
    if settings.weights == "norm":
        chosen &= of_norms
    elif settings.weights != "all":
        encoder = getattr(model, "encoder", None)
        if not isinstance(encoder, nn.Module):
            raise ValueError("This model has no `encoder`: wrap it in mixttt_pl.Network, or adapt weights='all'.")
        chosen &= set(encoder.parameters())
    if settings.weights == "encoder+head" and head is not None:
        chosen |= set(heads[head].parameters())
    names = [name for weight, name in weights.items() if weight in chosen and weight.is_floating_point()]
    if not (names := parts.objective.select(names)) and not parts.objective.optional:
        what = "BatchNorm, GroupNorm or LayerNorm with a scale" if settings.weights == "norm" else "such weights"
        raise ValueError(
            f"Nothing to adapt with weights={settings.weights} and depth={settings.depth}: the model has no {what} "
            "there. Adapt weights=all, or raise depth."
        )
    return names


def _named_weights(model: nn.Module, buffers: set[Tensor]) -> dict[Tensor, str]:
    """Each parameter and each of these buffers with its first name, in the order of declaration."""
    found: dict[Tensor, str] = {}
    for prefix, layer in model.named_modules():
        own = [(name, value) for name, value in layer.named_buffers(prefix, recurse=False) if value in buffers]
        for name, value in [*layer.named_parameters(prefix, recurse=False), *own]:
            found.setdefault(value, name)
    return found


def _leading(weights: list[Tensor], share: float) -> list[Tensor]:
    """The weights declared before the first layer that lies beyond the share. A layer is a matrix or kernel."""
    layers = [place for place, weight in enumerate(weights) if weight.ndim > 1]
    kept = round(share * len(layers))
    return weights if kept == len(layers) else weights[: layers[kept]]
