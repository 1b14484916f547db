"""Takes the classifier out of a whole model, which then gives features."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch
from torch import Tensor, nn

from mixttt_pl.models.copying import SCRIPTED, is_scripted
from mixttt_pl.tasks.outputs import ReadLogits, find_logits


class MeanOfTwo(nn.Module):
    """A distilled model's two classifiers. It reads their features concatenated, and halved."""

    def __init__(self, first: nn.Linear, second: nn.Linear) -> None:
        super().__init__()
        self.first, self.second = first, second
        self.in_features, self.out_features = first.in_features + second.in_features, first.out_features

    def forward(self, features: Tensor) -> Tensor:
        cut = self.first.in_features
        return (self.first(2 * features[:, :cut]) + self.second(2 * features[:, cut:])) / 2


Classifier = nn.Linear | MeanOfTwo


@torch.no_grad()
def cut(model: nn.Module, example: Tensor) -> tuple[Classifier, dict[str, str]]:
    """Of a model in eval mode: the last of its Linear layers that run, or else timm's classifier.

    Also gives the name that each of the classifier's layers had in the model, by its name in the classifier.
    """
    if is_scripted(model):
        raise ValueError(f"{SCRIPTED}, so it cannot be cut in two. Pass the eager model.")
    model.register_forward_hook(ReadLogits())
    ran: set[nn.Module] = set()
    with _refusals(model, example), ExitStack() as hooks:
        for layer in model.modules():
            if isinstance(layer, nn.Linear):
                hooks.enter_context(layer.register_forward_pre_hook(lambda layer, _: ran.add(layer)))
        logits = model(example)
    if not isinstance(logits, Tensor):
        read_logits, logits = logits_of(model, example)
        model.register_forward_hook(read_logits)
    for names in _candidates(model, ran):
        layers = [model.get_submodule(name) for name in names.values()]
        classifier, stand_ins = _parts(*map(_as_linear, layers))
        for name, stand_in in zip(names.values(), stand_ins, strict=True):
            model.set_submodule(name, stand_in)
        with suppress(RuntimeError, AttributeError):  # Its `forward` may read the layer's attributes.
            if torch.allclose(classifier(model(example)), logits, atol=1e-4):
                return classifier, names
        for name, layer in zip(names.values(), layers, strict=True):
            model.set_submodule(name, layer)
    raise ValueError(
        f"{type(model).__name__} does not end in one Linear layer, so it cannot be cut in two. Methods that need no "
        "head run it whole, through --module or `adapt`."
    )


def with_outputs(classifier: Classifier, count: int) -> Classifier:
    """A fresh classifier for the same features."""
    if isinstance(classifier, MeanOfTwo):
        return MeanOfTwo(*(nn.Linear(part.in_features, count) for part in (classifier.first, classifier.second)))
    return nn.Linear(classifier.in_features, count)


@contextmanager
def _refusals(model: nn.Module, example: Tensor) -> Iterator[None]:
    try:
        yield
    except NotImplementedError as error:
        raise ValueError(f"{type(model).__name__} needs a `forward` that maps images to logits.") from error
    except (RuntimeError, AssertionError, TypeError) as error:
        raise ValueError(f"{type(model).__name__} cannot take {tuple(example.shape[1:])} images: {error}") from error


def logits_of(model: nn.Module, example: Tensor, task: str | None = None) -> tuple[ReadLogits, Any]:
    """As `find_logits`, but it says why a model cannot run."""
    with _refusals(model, example):
        return find_logits(model, example, task)


def _candidates(model: nn.Module, ran: set[nn.Module]) -> Iterator[dict[str, str]]:
    """The names of the one or two layers that may be the classifier. `ran` are the Linear layers that ran."""
    names = {layer: name for name, layer in model.named_modules() if name}
    if linears := [name for layer, name in names.items() if layer in ran]:
        yield {"": linears[-1]}
    if callable(ask := getattr(model, "get_classifier", None)):
        heads = ask()
        heads = heads if isinstance(heads, tuple) else (heads,)
        layers = [[layer for layer in head.modules() if _is_linear(layer)] for head in heads if head is not None]
        if 0 < len(layers) <= 2 and all(layers):
            parts = [""] if len(layers) == 1 else ["first", "second"]
            yield {part: names[of_head[-1]] for part, of_head in zip(parts, layers, strict=True)}


def _is_linear(layer: nn.Module) -> bool:
    pointwise = isinstance(layer, nn.Conv2d) and layer.kernel_size == (1, 1) and layer.groups == 1
    return pointwise or isinstance(layer, nn.Linear)


def _as_linear(layer: Any) -> nn.Linear:
    if isinstance(layer, nn.Linear):
        return layer
    linear = nn.Linear(layer.in_channels, layer.out_channels, device="meta")
    linear.weight, linear.bias = nn.Parameter(layer.weight.flatten(1)), layer.bias
    return linear


def _parts(first: nn.Linear, second: nn.Linear | None = None) -> tuple[Classifier, list[nn.Module]]:
    """The classifier, and what takes each layer's place in the model."""
    if second is None:
        return first, [nn.Identity()]
    # The model averages the two, so padding them on opposite sides concatenates their features.
    return MeanOfTwo(first, second), [nn.ZeroPad1d((0, second.in_features)), nn.ZeroPad1d((first.in_features, 0))]
