"""The Loop's own copy of a model, run with any values of the weights that adapt and any statistics."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain
from typing import Any, NamedTuple
from weakref import WeakSet

import torch
from torch import Tensor, nn

from mixttt_pl.common.tensors import precise
from mixttt_pl.models.architecture import recorded
from mixttt_pl.models.copying import SCRIPTED, PassThrough, eager_copy, is_scripted
from mixttt_pl.models.norms import Buffers, Correction, Normalisation, NormLayer, Statistics, is_batch_norm
from mixttt_pl.models.precision import region
from mixttt_pl.tasks.outputs import find_logits, task_named, task_of

# Keeps small float16 gradients from vanishing. It is fixed, since a GradScaler would couple the episodes.
FLOAT16_LOSS_SCALE = 1024.0


class Output(NamedTuple):
    """Logits, and the N x D features that the last Linear layer read; without one, the logits or their means."""

    logits: Tensor
    features: Tensor


class Overrides(NamedTuple):
    """What a pass runs with in place of the model's own.

    With a matrix of `weights` each row is an episode, which takes its own share of the rows of every input.
    """

    weights: Tensor | None = None
    buffers: Buffers | None = None
    statistics: Statistics = "source"
    correction: Correction | None = None


class PrivateModel:
    """The adapted weights travel as one vector, in at least float32. `source_weights` is that vector before any step.

    `module` is the copy. Once inspected, it returns its `task`'s logits whatever the original returns. It leaves
    its input alone.
    """

    def __init__(self, model: nn.Module, task: str | None = None) -> None:
        if not isinstance(model, nn.Module):
            raise TypeError(f"The model must be an nn.Module with weights, and this is a {type(model).__name__}.")
        self.original_layout = eager_copy(model)
        """The copy, with its weights under the caller's names."""
        self.scripted = any(map(is_scripted, self.original_layout.modules()))
        self.module = PassThrough("script", self.original_layout) if is_scripted(model) else self.original_layout
        tensors = chain(self.module.parameters(), self.module.buffers(), [torch.empty(0)])
        example = next(tensor for tensor in tensors if tensor.is_floating_point())
        self.device, self.weight_dtype, self.dtype = example.device, example.dtype, precise(example).dtype
        self.low_precision: torch.dtype | None = None
        """What autocast computes in, if anything."""
        self._task_name = task or recorded(model, "task")
        self.task, self.outputs, self.classes = task_named(self._task_name or "classification"), 0, 0
        """Known after `inspect`: the task, the model's own number of logits, and the number of classes."""
        self._normalisation = Normalisation()
        layers = dict(self.original_layout.named_modules())
        norms = {n: layer for n, layer in layers.items() if is_batch_norm(layer) or isinstance(layer, nn.GroupNorm)}
        self.norms = [
            NormLayer(name, number, layer, self._normalisation)
            for number, (name, layer) in enumerate(norms.items())
            if not is_scripted(layer)
        ]
        self.has_batch_norm = any(map(is_batch_norm, layers.values()))
        self._hides_batch_norm = any(is_scripted(layer) and is_batch_norm(layer) for layer in layers.values())
        self._slots = _slots(layers)
        self._linears = [layer for layer in layers.values() if isinstance(layer, nn.Linear)]
        self.logits_key: Any = None
        self._activation_bytes: dict[torch.Size, int] = {}
        self._install_hooks()
        self.adapted: dict[str, Tensor] = {}
        self.source_weights = torch.empty(0, dtype=self.dtype, device=self.device)
        self._reaches_weights: bool | None = None

    def select(self, names: list[str]) -> None:
        """Chooses the weights that make up the vector. It keeps its address while they stay the same."""
        if names != list(self.adapted):
            self.adapted, self._reaches_weights = {name: self.stored(name) for name in names}, None
            self.source_weights = torch.cat([self.source_weights[:0], *map(Tensor.flatten, self.adapted.values())])

    def stored(self, name: str) -> Tensor:
        """A parameter or buffer, as it came."""
        table, key = self._slots[name][0]
        return table[key]

    def unflatten(self, weights: Tensor) -> dict[str, Tensor]:
        parts = weights.split([stored.numel() for stored in self.adapted.values()]) if self.adapted else []
        pairs = zip(self.adapted.items(), parts, strict=True)
        return {name: part.view(stored.shape).to(stored.dtype) for (name, stored), part in pairs}

    def statistics_buffers(self) -> Buffers:
        """Copies of what BatchNorm changes as it trains."""
        buffers = (n.layer.named_buffers(n.name, recurse=False) for n in self.norms if n.stores_statistics)
        return {name: value.clone() for name, value in chain(*buffers) if not name.endswith(("weight", "bias"))}

    def require_statistics(self, user: str) -> None:
        if self._hides_batch_norm:
            raise ValueError(f"{SCRIPTED}, and {user} must set its BatchNorm's statistics. Pass the eager model.")

    def inspect(self, images: Tensor) -> int:
        """Learns what the model returns from one pass over one image, once for each shape of image.

        Gives the bytes that the layers output for it, which is about what a backward pass must keep.
        """
        if (shape := images.shape[1:]) not in self._activation_bytes:
            sizes, seen = [], WeakSet[torch.UntypedStorage]()

            def note(_: nn.Module, __: Any, output: Any) -> None:
                if isinstance(output, Tensor) and output.untyped_storage() not in seen:
                    seen.add(output.untyped_storage())
                    sizes.append(output.nbytes)

            with ExitStack() as hooks, torch.no_grad():
                for layer in self.module.modules():
                    if not is_scripted(layer):
                        hooks.enter_context(layer.register_forward_hook(note))
                self.run(classify if self.classes else self._learn_output, images[:1])
            self._activation_bytes[shape] = sum(sizes)
        return self._activation_bytes[shape]

    def reaches_weights(self, images: Tensor) -> bool:
        """Whether the logits have a gradient with respect to the adapted weights."""
        if self._reaches_weights is None:
            with torch.enable_grad():
                overrides = Overrides(self.source_weights.clone().requires_grad_())
                self._reaches_weights = self.run(classify, images[:1], overrides=overrides).requires_grad
        return self._reaches_weights

    def run(self, function: Callable[..., Any], *inputs: Tensor | Any, overrides: Overrides = Overrides()) -> Any:  # noqa: B008
        """`function(module, *inputs)`."""
        weights = overrides.weights
        batched = weights is not None and weights.ndim == 2

        def call(weights: Tensor | None, *inputs: Any) -> Any:
            with self._using(overrides._replace(weights=weights)):
                return function(self.module, *inputs)

        with region(self.device, self.low_precision, batched):
            if weights is None or not batched:
                return call(weights, *inputs)
            return torch.vmap(call)(weights, *(rows.unflatten(0, (len(weights), -1)) for rows in inputs))

    def differentiate(self, function: Callable[..., Any], *inputs: Tensor, overrides: Overrides) -> tuple[Any, Any]:
        """The tuple that `function` gives, and the gradient of its first entry; None where that has none."""
        assert overrides.weights is not None
        weights = overrides.weights.detach().requires_grad_()
        scale = FLOAT16_LOSS_SCALE if torch.float16 in (self.low_precision, self.weight_dtype) else 1
        with torch.enable_grad(), ExitStack() as swapped:
            if weights.ndim == 2:
                result = self.run(function, *inputs, overrides=overrides._replace(weights=weights))
            else:
                # Gradient checkpointing runs the layers again during backward, so the weights stay in until then.
                swapped.enter_context(self._using(overrides._replace(weights=weights)))
                with region(self.device, self.low_precision):
                    result = function(self.module, *inputs)
            if result[0].requires_grad:
                (result[0].sum() * scale).backward()
        gradient = weights.grad if scale == 1 or weights.grad is None else weights.grad / scale
        return tuple(value.detach() for value in result), gradient

    def with_features(self, module: nn.Module, images: Tensor) -> Output:
        """A function for `run`."""
        if self.task.spatial:
            logits = module(images)
            return Output(logits, logits.mean((2, 3)))
        inputs: list[Tensor] = []
        with ExitStack() as hooks:
            for layer in self._linears:
                hooks.enter_context(layer.register_forward_pre_hook(lambda _, given: inputs.append(given[0])))
            logits = module(images)
        features = inputs[-1] if inputs and len(inputs[-1]) == len(images) else logits
        return Output(logits, precise(features).flatten(1))

    @contextmanager
    def _using(self, overrides: Overrides) -> Iterator[None]:
        values = (overrides.buffers or {}) | ({} if overrides.weights is None else self.unflatten(overrides.weights))
        swaps = [(table, key, table[key], value) for name, value in values.items() for table, key in self._slots[name]]
        shared = self._normalisation
        before = shared.statistics, shared.correction
        try:
            shared.statistics, shared.correction = overrides.statistics, overrides.correction
            for table, key, _, value in swaps:
                table[key] = value
            yield
        finally:
            shared.statistics, shared.correction = before
            for table, key, stored, _ in swaps:
                table[key] = stored

    def _install_hooks(self) -> None:
        encoder = getattr(self.module, "encoder", None)
        for entry in (self.module, encoder) if hasattr(self.module, "heads") else (self.module,):
            if isinstance(entry, nn.Module) and not is_scripted(entry):
                entry.register_forward_pre_hook(self._copy_input)

    def _copy_input(self, _: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...] | None:
        """In the weights' type. It is always a copy, since a model may change its input in place."""
        if not inputs or not isinstance(inputs[0], Tensor) or not inputs[0].is_floating_point():
            return None
        return inputs[0].to(
            self.weight_dtype if self.weight_dtype.itemsize < 4 else inputs[0].dtype, copy=True
        ), *inputs[1:]

    def _learn_output(self, module: nn.Module, images: Tensor) -> None:
        hook, logits = find_logits(module, images, self._task_name)
        self.task, self.logits_key = task_of(logits, self._task_name), hook.key
        self.outputs, self.classes = logits.shape[1], self.task.shares(self.task.read(logits)).shape[1]
        module.register_forward_hook(hook)
        module.register_forward_hook(self._for_task)

    def _for_task(self, _: nn.Module, __: Any, logits: Tensor) -> Tensor:
        return self.task.read(precise(logits))


def classify(module: nn.Module, images: Tensor) -> Tensor:
    return module(images)


def _slots(layers: dict[str, nn.Module]) -> dict[str, list[tuple[Any, str]]]:
    """For each parameter's and buffer's name, every table and key that holds it: tied weights have several."""
    holders: dict[Tensor, list[tuple[Any, str]]] = defaultdict(list)
    slots = {}
    for prefix, layer in layers.items():
        for table in (layer._parameters, layer._buffers):
            for key, value in table.items():
                if value is not None:
                    holders[value].append((table, key))
                    slots[f"{prefix}.{key}" if prefix else key] = holders[value]
    return slots
