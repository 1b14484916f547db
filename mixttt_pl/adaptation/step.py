"""One path for every method: observe, update if there is an objective, predict."""

import zlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from mixttt_pl.adaptation import graphs
from mixttt_pl.adaptation.draws import MIXING, PARTNERS, VIEWS, Draws
from mixttt_pl.adaptation.episodes import Episodes
from mixttt_pl.adaptation.model import PrivateModel, Setting, classify
from mixttt_pl.adaptation.norms import Correction
from mixttt_pl.adaptation.objectives.base import Gradient, Mix, Views, unmixed
from mixttt_pl.adaptation.outputs import Output
from mixttt_pl.adaptation.small_calls import LatestStatistics
from mixttt_pl.adaptation.source import Source
from mixttt_pl.adaptation.stages.base import Predict, Stage, overrides
from mixttt_pl.adaptation.state import State
from mixttt_pl.adaptation.trace import Trace

AnyStage = TypeVar("AnyStage", bound=Stage)


@dataclass
class Context:
    """What all the steps of one Loop share."""

    model: PrivateModel
    state: State
    source: Source
    seed: int
    trace: Trace
    diagnose: bool = False


class Step:
    """One unit of images on its way through a method. Every hook of a Stage gets it.

    Attributes:
        images: N x C x H x W, as they came.
        indices: Each image's index, which keys the randomness.
        weights: The adapted weights as one vector. `source_weights` is that vector before any update.
        source: `source.pool` has the source images, and `source.summary` their statistics.
        classes: The number of logits.
        trace: What has happened in this call.
        notes: For stages to leave things for later hooks of this step.
    """

    def __init__(self, context: Context, images: Tensor, indices: list[int], episodes: Episodes | None = None) -> None:
        self.images, self.indices, self.notes = images, indices, dict[str, Any]()
        self.model, self.source, self.method = context.model, context.source, context.state.method
        self._context, self._episodes = context, episodes or context.state.episode
        self._objective, self._stages = context.state.objective, context.state.stages
        self.weights, self.source_weights = self._episodes.weights, self.model.source_weights
        self.classes, self.trace = self.model.classes, context.trace
        self._keys = indices[: self._episodes.count]
        self._statistics, self._latest = self.method.statistics, None
        if self._statistics == "batch" and self.method.small_call and self.method.protocol.unit in ("batch", "stream"):
            small = len(images) < self.method.small_call
            if self.model.has_batch_norm and (small or not self.method.cuda_graph):
                self._latest = LatestStatistics(context.state.statistics, len(images), small)
                self._statistics = "source" if small else "batch"

    def logits(self, images: Tensor, weights: Tensor | None = None, correction: Correction | None = None) -> Tensor:
        """N x classes, by default with the adapted weights and the stages' correction."""
        return self._infer(classify, images, weights, correction)

    def forward(self, images: Tensor, weights: Tensor | None = None, correction: Correction | None = None) -> Output:
        """As `logits`, with the features."""
        return Output(*self._infer(self.model.with_features, images, weights, correction))

    def gradient(self, loss: Callable[[nn.Module], Tensor], weights: Tensor) -> Tensor | None:
        """Of `loss(model)` at these weights, as a vector like them."""
        return self.model.differentiate(lambda module: (loss(module),), setting=self._setting(weights))[1]

    def draws(self, name: str) -> Draws:
        """Random numbers that depend only on the seed, the images' indices, the updates so far and this name."""
        return self.keyed_draws(self._keys, zlib.crc32(name.encode()), self._episodes.steps)

    def keyed_draws(self, keys: Sequence[int], stream: int, number: int) -> Draws:
        return Draws([(self._context.seed, key, number, stream) for key in keys], self.model.device)

    def stage(self, kind: type[AnyStage]) -> AnyStage | None:
        """The method's stage of this class, if it has one."""
        return next((stage for stage in self._stages if isinstance(stage, kind)), None)

    def with_images(self, images: Tensor) -> "Step":
        """A step of other images in the same stream, to predict them as it stands now."""
        return Step(self._context, images, self.indices[:1] * len(images), self._episodes)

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
        before = self.method.predict == "before"
        staged = any(overrides(stage, hook) for stage in self._stages for hook in ("predict", "batches"))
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
        if self._objective is None or not self.method.steps:
            return None
        batches: Iterable[Tensor] = [self.filtered]
        for stage in self._stages:
            batches = stage.batches(self, batches)
        logits, path = None, []
        diagnosed = self._context.diagnose and self.method.protocol.unit == "image"
        for batch in batches:
            self._objective.observe(batch)
            for number in range(first, first + self.method.steps):
                path += [self._diagnosis()] if diagnosed else []
                logits = self._update(batch, number, logits_wanted and number == first + self.method.steps - 1)
            first += self.method.steps
        if diagnosed:
            columns = zip(*path, self._diagnosis(), strict=True)
            self._context.trace.paths.append(tuple(torch.stack(column, 1) for column in columns))  # type: ignore[arg-type]
        return logits

    def views(self, batch: Tensor, number: int) -> Views:
        """All that is random in an update. It is drawn outside the update, which can therefore be captured."""
        assert self._objective is not None
        return self._objective.views(batch, self.mixer(number), self.keyed_draws(self._keys, VIEWS, number))

    def mixer(self, number: int, keys: list[int] | None = None) -> Mix:
        if self.method.mixup is None or (pool := self.source.pool) is None:
            return unmixed
        keys = keys or self._keys
        episode_rng = self.keyed_draws([0] * len(keys) if self.method.protocol.carries_state else keys, PARTNERS, 0)
        step_rng = self.keyed_draws(keys, MIXING, number)
        return partial(self.method.mixup.blend, pool=pool, step_rng=step_rng, episode_rng=episode_rng)

    def _update(self, batch: Tensor, number: int, logits_wanted: bool) -> Tensor | None:
        episodes = self._episodes
        views = self.views(batch, number)
        views = (*views, *(target for stage in self._stages for target in stage.targets(self, batch)))
        # The loss's own pass is the prediction only if it is over the plain batch, and normalises as a prediction does.
        shared = logits_wanted and bool(views) and views[0] is batch and not episodes.buffers
        descend = partial(self._descend, logits_wanted=logits_wanted, shared=shared)
        views = (*views, batch) if logits_wanted else views
        if self.method.cuda_graph and not self._latest and graphs.can_capture(self.model.device):
            variant = logits_wanted, shared, self.model.low_precision
            loss, drift, finite, logits = graphs.replayed(descend, views, episodes, variant)
        else:
            loss, drift, finite, logits = descend(views)
        episodes.steps += 1
        self._context.trace.note_step(episodes.steps, loss, drift, finite)
        for stage in self._stages:
            stage.after_update(self)
        return logits

    def _descend(self, views: Views, logits_wanted: bool, shared: bool) -> tuple[Tensor, Tensor, Tensor, Tensor | None]:
        """One update, in place and without a read from the device. If logits are wanted, the last view is the batch."""
        objective, episodes = self._objective, self._episodes
        assert objective is not None
        loss_views = views[:-1] if logits_wanted else views
        wishes: list[Tensor] = []
        seen: list[Tensor] = []
        current = self.weights.detach().requires_grad_()

        def differentiate(weights: Tensor, views: Views) -> Gradient:
            setting = Setting(weights, episodes.buffers, self._statistics, self._correction)
            (loss, wish, *logits), gradient = self.model.differentiate(
                objective.packed_outcome, *views, setting=setting
            )
            wishes.append(wish)
            if shared and weights is current and views[0] is loss_views[0]:
                seen.extend(logits)
            return loss, gradient

        statistics_before = {name: value.clone() for name, value in episodes.buffers.items()}
        with torch.enable_grad():
            loss, gradient = objective.gradient(differentiate, current, loss_views)
        logits = None
        if logits_wanted:
            logits = seen[0].flatten(0, -2) if seen else self.logits(views[-1])
        for stage in self._stages if gradient is not None else ():
            gradient = stage.filter_gradient(self, gradient)  # type: ignore[arg-type]
        wanted = wishes[-1] if wishes else torch.ones_like(loss, dtype=torch.bool)
        finite = episodes.update(loss, gradient, wanted)
        episodes.undo_statistics(statistics_before, finite)
        return loss.detach(), episodes.drift(), finite.view(-1), logits

    def predict(self) -> Tensor:
        """The logits for the filtered images, through the stages' `predict` hooks."""
        predict: Predict = self.logits
        for stage in self._stages:
            predict = partial(stage.predict, self, inner=predict)
        return predict(self.filtered)

    def _filter_output(self, logits: Tensor) -> Tensor:
        for stage in self._stages:
            logits = stage.filter_output(self, logits)
        if self._latest:
            self._context.state.statistics = self._context.state.statistics | self._latest.noted
        return logits

    def _diagnosis(self) -> tuple[Tensor, Tensor, Tensor]:
        """The logits that the method would give if it stopped here, the features and the weights' drift."""
        logits, features = self.forward(self.filtered)
        staged = any(overrides(stage, "predict") for stage in self._stages)
        return self.predict() if staged else logits, features, self._episodes.drift()

    @cached_property
    def _correction(self) -> Correction | None:
        corrections = [found for stage in self._stages if (found := stage.correction(self)) is not None]
        if len(corrections) > 1:
            raise ValueError("Only one of a method's stages can correct the statistics.")
        return corrections[0] if corrections else self._latest

    def _setting(self, weights: Tensor | None, correction: Correction | None = None) -> Setting:
        """For a prediction. Statistics that the steps have moved go with the adapted weights alone."""
        statistics = "source" if self._statistics == "running" else self._statistics
        buffers = None if weights is self.source_weights else self._episodes.buffers
        return Setting(
            self.weights if weights is None else weights, buffers, statistics, correction or self._correction
        )

    def _infer(self, function: Callable, images: Tensor, weights: Tensor | None, correction: Correction | None) -> Any:
        result = self.model.run(function, images, setting=self._setting(weights, correction))
        if self._episodes.count == 1 or weights is not None:
            return result
        return [part[:, 0] for part in result] if isinstance(result, tuple) else result[:, 0]
