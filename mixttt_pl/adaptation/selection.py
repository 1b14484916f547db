"""Which of a model's weights adapt."""

from torch import nn
from torch.nn.modules.batchnorm import _NormBase

from mixttt_pl.adaptation.method import Method

NORMS = (_NormBase, nn.GroupNorm, nn.LayerNorm, nn.RMSNorm)


def adapted_names(model: nn.Module, method: Method) -> list[str]:
    """The names of the parameters that the method's steps change."""
    if method.objective is None:
        return []
    heads = getattr(model, "heads", None)
    heads = heads if isinstance(heads, nn.ModuleDict) else nn.ModuleDict()
    head = method.objective.head
    if head is not None and head not in heads:
        raise ValueError(
            f"{type(method.objective).__name__} needs a {head} head, and this model has "
            f"{' and '.join(f'a {name} head' for name in heads) or 'none'}. Train one with `mixttt fit --model.head "
            f"{head}` or mixttt_pl.add_head, or choose a method that needs none, such as spectral or tent."
        )
    auxiliary = set(heads.parameters())
    chosen = set(_leading([p for p in model.parameters() if p not in auxiliary], method.depth))
    if method.weights == "norm":
        chosen &= {p for layer in model.modules() if isinstance(layer, NORMS) for p in layer.parameters()}
    elif method.weights != "all":
        encoder = getattr(model, "encoder", None)
        if not isinstance(encoder, nn.Module):
            raise ValueError("This model has no `encoder`: wrap it in mixttt_pl.Network, or adapt weights='all'.")
        chosen &= set(encoder.parameters())
    if method.weights == "encoder+head" and head is not None:
        chosen |= set(heads[head].parameters())
    if not chosen:
        what = "BatchNorm, GroupNorm or LayerNorm with a scale" if method.weights == "norm" else "such weights"
        raise ValueError(
            f"Nothing to adapt with weights={method.weights} and depth={method.depth}: the model has no {what} there. "
            "Adapt weights=all, or raise depth."
        )
    return [name for name, parameter in model.named_parameters() if parameter in chosen]


def _leading(parameters: list[nn.Parameter], share: float) -> list[nn.Parameter]:
    """The parameters declared before the first layer that lies beyond the share. A layer is a matrix or kernel."""
    layers = [place for place, parameter in enumerate(parameters) if parameter.ndim > 1]
    kept = round(share * len(layers))
    return parameters if kept == len(layers) else parameters[: layers[kept]]
