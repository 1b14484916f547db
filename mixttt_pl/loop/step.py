"""One path for every method: observe, update if there is an objective, predict."""

import zlib
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from functools import cached_property, partial
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from mixttt_pl.common.draws import MIXING, PARTNERS, VIEWS, Draws
from mixttt_pl.loop.budget import step_bytes
from mixttt_pl.loop.objective import Gradient, Mix, Objective, Views, unmixed
from mixttt_pl.loop.optimiser import AdaptedWeights
from mixttt_pl.loop.small_calls import LatestStatistics
from mixttt_pl.loop.stage import Predict, Stage, overrides
from mixttt_pl.loop.state import State
from mixttt_pl.models.norms import Correction
from mixttt_pl.models.private import Output, Overrides, classify

AnyStage = TypeVar("AnyStage", bound=Stage)


class Step:
    """One unit of images on its way through a method. Every hook of a Stage gets it.

    Attributes:
        images: N x C x H x W, as they came.
        indices: Each image's index, which keys the randomness.
        weights: The adapted weights as one vector. `source_weights` is that vector before any update.
        source: `source.pool` has the source images, and `source.summary` their statistics.
        task: The kind of output. `classes` is the number of its classes.
        trace: What has happened in this call.
        notes: For stages to leave things for later hooks of this step.
    """

    def __init__(self, state: State, images: Tensor, indices: list[int], adapted: AdaptedWeights | None = None) -> None:
        self.images, self.indices, self.notes = images, indices, dict[str, Any]()
        self.model, self.source, self.parts, self.trace = state.model, state.source, state.parts, state.trace
        self._state, self._adapted = state, adapted or state.adapted
        self._objective, self._stages = state.objective, state.stages
        self.weights, self.source_weights = self._adapted.weights, self.model.source_weights
        self.task, self.classes = self.model.task, self.model.classes
        self._keys, parts = indices[: self._adapted.count], self.parts
        self._statistics, self._latest = parts.statistics, None
        self.graphs = state.graphs
        streams = parts.schedule.unit in ("batch", "stream")
        if parts.statistics == "batch" and parts.small_call and streams and self.model.has_batch_norm:
            self._latest = LatestStatistics(state.statistics, len(images), small=len(images) < parts.small_call)
            self._statistics = "source" if self._latest.small else "batch"

    def logits(self, images: Tensor, weights: Tensor | None = None, correction: Correction | None = None) -> Tensor:
        """N x classes, by default with the adapted weights and the stages' correction."""
        return self._infer(classify, images, weights, correction)

    def forward(self, images: Tensor, weights: Tensor | None = None, correction: Correction | None = None) -> Output:
        """As `logits`, with the features."""
        return Output(*self._infer(self.model.with_features, images, weights, correction))

    def gradient(self, loss: Callable[[nn.Module], Tensor], weights: Tensor) -> Tensor | None:
        """Of `loss(model)` at these weights, as a vector like them."""
        return self.model.differentiate(lambda module: (loss(module),), overrides=self._overrides(weights))[1]

    def draws(self, name: str) -> Draws:
        """Random numbers that depend only on the seed, the images' indices, the updates so far and this name."""
        return self.keyed_draws(self._keys, zlib.crc32(name.encode()), self._adapted.steps)

    def keyed_draws(self, keys: Sequence[int], stream: int, number: int) -> Draws:
        return Draws([(self._state.seed, key, number, stream) for key in keys], self.model.device)

    def stage(self, kind: type[AnyStage]) -> AnyStage | None:
        """The method's stage of this class, if it has one."""
        return next((stage for stage in self._stages if isinstance(stage, kind)), None)

    def with_images(self, images: Tensor) -> "Step":
        """A step of other images in the same stream, to predict them as it stands now."""
        return Step(self._state, images, self.indices[:1] * len(images), self._adapted)

    @cached_property
    def unadapted(self) -> Tensor:
        """The source model's logits for `images`."""
        return self.model.run(classify, self.images)

    @cached_property
    def filtered(self) -> Tensor:
        """`images` after the stages' input filters."""
        images = self.images
        for stage in self._stages:
            images = stage.filter_input(self, images)
        return images

    def run(self) -> Tensor:
        """Observes, updates and predicts."""
        self.observe()
        before = self.parts.schedule.predicts_first
        staged = self._hooked("predict", "batches")
        logits = self.predict() if before and staged else None
        seen = self.learn(logits_wanted=before and not staged)
        if logits is None:
            logits = self.predict() if seen is None else seen
        return self._filter_output(logits)

    def observe(self) -> None:
        for stage in self._stages:
            stage.observe(self)

    def answer(self) -> Tensor:
        """Predicts, without an update."""
        return self._filter_output(self.predict())

    def learn(self, logits_wanted: bool = False, first: int = 0) -> Tensor | None:
        """Takes the method's updates, numbered from `first`. If wanted, gives the logits from before the last."""
        if self._objective is None or not (steps := self.parts.optimiser.steps):
            return None
        batches: Iterable[Tensor] = [self.filtered]
        for stage in self._stages:
            batches = stage.batches(self, batches)
        logits, path = None, []
        diagnosed = self._state.diagnose and self.parts.schedule.unit == "image"
        for batch in batches:
            self._objective.observe(batch)
            for number in range(first, first + steps):
                path += [self._diagnosis()] if diagnosed else []
                logits = self._update(batch, number, logits_wanted and number == first + steps - 1)
            first += steps
        if diagnosed:
            columns = zip(*path, self._diagnosis(), strict=True)
            self.trace.paths.append(tuple(torch.stack(column, 1) for column in columns))  # type: ignore[arg-type]
        return logits

    def views(self, batch: Tensor, number: int) -> Views:
        """All that is random in an update. It is drawn outside the update, which can therefore be captured."""
        assert self._objective is not None
        return self._objective.views(batch, self.mixer(number), self.keyed_draws(self._keys, VIEWS, number))

    def mixer(self, number: int, keys: list[int] | None = None) -> Mix:
        if self.parts.mixup is None or (pool := self.source.pool) is None:
            return unmixed
        keys = keys or self._keys
        episode_rng = self.keyed_draws([0] * len(keys) if self.parts.schedule.carries_state else keys, PARTNERS, 0)
        step_rng = self.keyed_draws(keys, MIXING, number)
        return partial(self.parts.mixup.blend, pool=pool, step_rng=step_rng, episode_rng=episode_rng)

    def _update(self, batch: Tensor, number: int, logits_wanted: bool) -> Tensor | None:
        adapted = self._adapted
        views = self.views(batch, number)
        views = (*views, *(target for stage in self._stages for target in stage.targets(self, batch)))
        # The loss's own pass is the prediction only if it is over the plain batch, and normalises as a prediction does.
        shared = logits_wanted and bool(views) and views[0] is batch and not adapted.buffers
        descend = partial(self._descend, logits_wanted=logits_wanted, shared=shared)
        views = (*views, batch) if logits_wanted else views
        if self.graphs.enabled and self._objective and self._objective.capturable:
            size = step_bytes(self.model, batch, self._objective.rows(len(batch)))
            loss, drift, finite, logits = self._replayed(descend, views, (logits_wanted, shared), size)
        else:
            loss, drift, finite, logits = descend(*views)
        adapted.steps += 1
        self.trace.note_step(adapted.steps, loss, drift, finite)
        for stage in self._stages:
            stage.after_update(self)
        return logits

    def _replayed(self, work: Callable[..., Any], inputs: Views, variant: Any, size: int) -> Any:
        """`work(*inputs)`, as a graph unless a stage or the earlier calls' statistics have a part in it."""
        latest = self._latest
        if self._hooked("correction", "filter_gradient") or (latest and latest.small):
            return work(*inputs)

        def with_moments(*inputs: Tensor) -> Any:
            if latest:
                latest.measured()  # A capture that failed leaves moments that were never computed.
            return work(*inputs), latest and latest.measured()

        if latest:
            latest.note(latest.measured())
        result, measured = self.graphs.run(with_moments, inputs, variant, self._adapted.tensors(), size)
        if latest:
            latest.note(measured)
        return result

    def _descend(
        self, *views: Tensor, logits_wanted: bool, shared: bool
    ) -> tuple[Tensor, Tensor, Tensor, Tensor | None]:
        """One update, in place and without a read from the device. If logits are wanted, the last view is the batch."""
        objective, adapted = self._objective, self._adapted
        assert objective is not None
        loss_views = views[:-1] if logits_wanted else views
        wishes: list[Tensor] = []
        seen: list[Tensor] = []
        current = self.weights.detach().requires_grad_()

        def differentiate(weights: Tensor, views: Views) -> Gradient:
            given = Overrides(weights, adapted.buffers, self._statistics, self._correction)
            outcome = partial(_outcome, objective, shared and objective.shares_pass)
            (loss, wish, *logits), gradient = self.model.differentiate(outcome, *views, overrides=given)
            wishes.append(wish)
            if shared and weights is current and views[0] is loss_views[0]:
                seen.extend(one if adapted.count == 1 else one.flatten(0, 1) for one in logits)  # vmap adds an axis.
            return loss, gradient

        statistics_before = {name: value.clone() for name, value in adapted.buffers.items()}
        with torch.enable_grad():
            loss, gradient = objective.gradient(differentiate, current, loss_views)
        logits = None
        if logits_wanted:
            logits = seen[0] if seen else self.logits(views[-1])
        for stage in self._stages if gradient is not None else ():
            gradient = stage.filter_gradient(self, gradient)  # type: ignore[arg-type]
        wanted = wishes[-1] if wishes else torch.ones_like(loss, dtype=torch.bool)
        finite = adapted.update(loss, gradient, wanted)
        for name, value in adapted.buffers.items():  # A step that was not finite leaves BatchNorm's statistics too.
            value.copy_(torch.where(finite, value, statistics_before[name]))
        return loss.detach(), adapted.drift(), finite.view(-1), logits

    def predict(self) -> Tensor:
        """The logits for the filtered images, through the stages' `predict` hooks."""
        if self.graphs.enabled and not self._hooked("predict"):
            size = len(self.images) * self.model.inspect(self.images)
            return self._replayed(self.logits, (self.filtered,), "predict", size)
        predict: Predict = self.logits
        for stage in self._stages:
            predict = partial(stage.predict, self, inner=predict)
        return predict(self.filtered)

    def _filter_output(self, logits: Tensor) -> Tensor:
        for stage in self._stages:
            logits = stage.filter_output(self, logits)
        if self._latest:
            self._latest.note(self._latest.measured())
            self._state.statistics = self._state.statistics | self._latest.noted
        return logits

    def _diagnosis(self) -> tuple[Tensor, Tensor, Tensor]:
        """The logits that the method would give if it stopped here, the features and the weights' drift."""
        logits, features = self.forward(self.filtered)
        return self.predict() if self._hooked("predict") else logits, features, self._adapted.drift()

    def _hooked(self, *hooks: str) -> bool:
        return any(overrides(stage, hook) for stage in self._stages for hook in hooks)

    @cached_property
    def _correction(self) -> Correction | None:
        corrections = [found for stage in self._stages if (found := stage.correction(self)) is not None]
        if len(corrections) > 1:
            raise ValueError("Only one of a method's stages can correct the statistics.")
        return corrections[0] if corrections else self._latest

    def _overrides(self, weights: Tensor | None, correction: Correction | None = None) -> Overrides:
        """For a prediction. Statistics that the steps have moved go with the adapted weights alone."""
        statistics = "source" if self._statistics == "running" else self._statistics
        buffers = None if weights is self.source_weights else self._adapted.buffers
        weights = self.weights if weights is None else weights
        return Overrides(weights, buffers, statistics, correction or self._correction)

    def _infer(self, function: Callable, images: Tensor, weights: Tensor | None, correction: Correction | None) -> Any:
        result = self.model.run(function, images, overrides=self._overrides(weights, correction))
        if self._adapted.count == 1 or weights is not None:
            return result
        return [part[:, 0] for part in result] if isinstance(result, tuple) else result[:, 0]


def _outcome(objective: Objective, watch: bool, module: nn.Module, *views: Tensor) -> tuple[Tensor, ...]:
    """In tensors alone, as `vmap` needs: the loss, whether to update, and any logits of the first view.

    Args:
        watch: Take those logits from the objective's first pass over that view, unless it gives them itself.
    """
    inputs, outputs = list[Tensor](), list[Tensor]()
    with ExitStack() as hooks:
        if watch:
            hooks.enter_context(module.register_forward_pre_hook(lambda _, given: inputs.extend(given), prepend=True))
            hooks.enter_context(module.register_forward_hook(lambda *passed: outputs.append(passed[2])))
        loss, logits, update = objective.outcome(module, *views)
    if logits is None and outputs and inputs[0] is views[0]:
        logits = outputs[0]
    update = update if isinstance(update, Tensor) else torch.full_like(loss, update, dtype=torch.bool)
    return (loss, update) if logits is None else (loss, update, logits)
