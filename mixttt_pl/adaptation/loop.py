"""The test-time loop."""

import math
import threading
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from mixttt_pl.adaptation.freezing import freeze
from mixttt_pl.adaptation.health import Health, assess
from mixttt_pl.adaptation.inputs import check_count, check_images, checked_indices
from mixttt_pl.adaptation.memory import keep_freed_memory
from mixttt_pl.adaptation.method import Method
from mixttt_pl.adaptation.model import PrivateModel, classify
from mixttt_pl.adaptation.objectives.base import Objective, full_precision
from mixttt_pl.adaptation.precision import PRECISIONS, ambient_dtype, check_precision
from mixttt_pl.adaptation.schedule import STUDIED_AT_ONCE, Schedule
from mixttt_pl.adaptation.source import Images, LazyImages, Source
from mixttt_pl.adaptation.state import State
from mixttt_pl.adaptation.static import Records
from mixttt_pl.adaptation.step import Context, Step
from mixttt_pl.adaptation.summary import Summary
from mixttt_pl.adaptation.trace import Trace
from mixttt_pl.storage.migrations import migrated

Indices = Sequence[int] | Tensor | None


class Loop:
    """Adapts a copy of `model` to unlabelled images, and predicts. Calls from several threads take turns.

    Args:
        model: Maps N x C x H x W images in [0, 1] to logits. The copy stays on the device that it is on now.
        method: What to do.
        source: Unlabelled training images, as a float or uint8 tensor or a Dataset, for the methods that use them.
        summary: Their statistics, which serve align and auto in their place.
        seed: Keys the randomness, together with each image's index.
        precision: 32-true, bf16-mixed or 16-mixed. By default the caller's autocast, or else the model's own type.
    """

    @torch.inference_mode(False)
    def __init__(
        self,
        model: nn.Module,
        method: Method,
        *,
        source: Images | LazyImages | None = None,
        summary: Summary | None = None,
        seed: int = 0,
        precision: str | None = None,
    ) -> None:
        check_count("seed", seed, 0)
        if precision is not None:
            check_precision(precision)
        self.method, self.seed, self._precision = method, seed, precision
        self._model = PrivateModel(model)
        self._source = Source(self._model, source, summary, method.pool_size, seed)
        self._state = State(self._model, method)
        self._check_method()
        self._context = Context(self._model, self._state, self._source, seed, Trace())
        self._schedule, self._lock, self._prepared = Schedule(self._context), _Lock(), False
        keep_freed_memory()
        self.diagnose = False
        """Whether per-sample methods also predict after every step, for `trace`."""

    @property
    def trace(self) -> Trace:
        """What happened in the latest call."""
        return self._context.trace

    @property
    def plan(self) -> str | None:
        """For align and auto, a sentence on what they use, given this model and this source."""
        step = Step(self._context, self._model.source_weights[:0], [])
        return next(filter(None, (stage.plan(step) for stage in self._state.stages)), None)

    def __call__(self, images: Tensor, indices: Indices = None) -> Tensor:
        """Adapts, and gives N x classes logits in at least float32. `indices` default to a running count.

        A call that raises leaves the stream as it was.
        """
        with self._working(images) as own, self._state.transaction():
            self._state.note_shape(own)
            logits = self._schedule.logits(own, checked_indices(indices, self._state.count, len(own)))
            logits = self._finite(logits, own).to(images.device)
            self._state.recent.add(own, logits.argmax(1))
            self._state.count += len(own)
            return logits

    def study(self, batches: Iterable[Tensor]) -> None:
        """For a method with a `sample`: starts again from these images. Later calls predict without any change."""
        with self._lock, torch.inference_mode(False), self._state.transaction():
            self._state.reset()
            for batch in batches:
                with self._working(batch) as own:
                    self._state.note_shape(own)
                    self._schedule.study(own)
            self._state.studied = True

    def reset(self) -> None:
        """Returns to the source weights, forgets the stream, and counts images from 0 again."""
        with self._lock, torch.inference_mode(False):
            self._state.reset()

    def unadapted(self, images: Tensor) -> Tensor:
        """The source model's logits, in the same precision."""
        with self._working(images) as own:
            offline = self.method.protocol.unit in ("set", "sample")
            parts = own.split(self.method.offline_batch_size if offline else len(own))
            return torch.cat([self._model.run(classify, part) for part in parts]).to(images.device)

    def mixed(self, images: Tensor) -> Tensor:
        """The images as a first step would mix them."""
        with self._working(images, keep_trace=True) as own:
            indices = list(range(len(own)))
            return Step(self._context, own, indices).mixer(0, indices)(own).to(images.device)

    def preview(self, images: Tensor) -> dict[str, Tensor]:
        """The images as the method would now have them `filtered` and `mixed`; or else a training view for each."""
        found = {"mixed": self.mixed(images)} if self.method.mixup else {}
        with self._working(images, keep_trace=True) as own, self._state.transaction(undo=True):
            step, objective = Step(self._context, own, list(range(len(own)))), self._state.objective
            for stage in self._state.stages:
                found |= {name: changed.to(images.device) for name, changed in stage.preview(step).items()}
            if objective and objective.touches_pixels and not (found or objective.optional or objective.offline_only):
                objective.observe(step.filtered)
                views = [view for view in step.views(step.filtered, 0) if view.shape[1:] == own.shape[1:]]
                if views and len(views[-1]) >= len(own):
                    found["views"] = views[-1][:: len(views[-1]) // len(own)][: len(own)].to(images.device)
        return found

    def health(self, images: Tensor | None = None, predictions: Tensor | None = None) -> Health:
        """Facts without labels: is there a shift, what is corrected, and how have the predictions changed?

        It judges the latest images, up to 512; or these, in the order of their arrival, with their predicted classes.
        That takes one pass over them for `auto`, and up to nine for other methods.
        """
        if (images is None) != (predictions is None) or (images is not None and predictions.shape != images.shape[:1]):  # type: ignore[union-attr]
            raise ValueError("Give both the images and one predicted class for each, or neither.")
        with self._lock:
            past = images is not None
            if images is None or predictions is None:
                if (latest := self._state.recent.latest(self._model.dtype)) is None:
                    return Health()
                images, predictions = latest
            with self._working(images, keep_trace=True) as own:
                return assess(self._context, own, predictions.to(own.device), past)

    def frozen(self, images: Tensor | None = None) -> Records:
        """What a static model of each shift needs, or why there is none. `images` stand in for the latest ones."""
        with self._lock:
            if images is None and (latest := self._state.recent.latest(self._model.dtype)):
                images = latest[0]
            if images is None and not self._state.shapes:
                return freeze(self._context, self._model.source_weights[:0])
            with self._working(torch.zeros(1, *self._state.shapes[-1]) if images is None else images, True) as own:
                return freeze(self._context, own[:0] if images is None else own)

    def holds_pictures(self) -> bool:
        """Whether the method's state now holds test images."""
        with self._lock:
            return self._state.holds_pictures()

    def next_epoch(self, images: Tensor, indices: Indices = None) -> bool:
        """Takes one of the passes that an offline call with these arguments would take. False if none is left."""
        with self._working(images) as own, self._state.transaction():
            return self._schedule.next_epoch(own, checked_indices(indices, self._state.count, len(own)))

    def chunk_size(self, images: Tensor) -> int:
        """How many images like these a per-sample method adapts at once."""
        with self._working(images[:1]) as own:
            return self._schedule.budget.chunk(own)

    def fitted_sizes(self) -> dict[str, int]:
        """The sizes that the objective fitted to the data."""
        return self._state.objective.sizes() if self._state.objective else {}

    def adapted_weights(self) -> dict[str, Tensor]:
        """The parameters and buffers that differ from the source's now, by name."""
        with self._lock:
            values = self._model.unflatten(self._state.episode.weights) | self._state.episode.buffers
            return {name: value.clone() for name, value in values.items()}

    def state_dict(self) -> dict[str, Any]:
        """A copy of all that later predictions rest on, as tensors and plain values."""
        with self._lock:
            return tree_map_only(Tensor, lambda value: value.to("cpu", copy=True), self._state.state_dict())

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Continues from the state of a Loop with the same model and method."""
        state = migrated({"format_version": 1} | state, "stream", Path("The state"))
        with self._lock, torch.inference_mode(False), self._state.transaction():
            state = tree_map_only(Tensor, lambda value: value.to(self._model.device, copy=True), state)
            self._state.load_state_dict(state)
            for images in state.get("replay", ()):
                for batch in images.split(STUDIED_AT_ONCE):
                    with self._working(batch / 255 if batch.dtype == torch.uint8 else batch) as own:
                        Step(self._context, own, [0] * len(own)).observe()

    @contextmanager
    def _working(self, images: Tensor, keep_trace: bool = False) -> Iterator[Tensor]:
        """Leaves the caller's gradient and autocast modes, and yields checked images that autograd can use."""
        model = self._model
        architecture = getattr(model.module, "architecture", None)
        check_images(images, getattr(architecture, "channels", 3) if hasattr(architecture, "backbone") else None)
        ambient = ambient_dtype(model.device)
        with self._lock, torch.inference_mode(False), torch.no_grad(), full_precision(model.source_weights):
            model.low_precision = ambient if self._precision is None else PRECISIONS[self._precision]
            self._context.trace, self._context.diagnose = self.trace if keep_trace else Trace(), self.diagnose
            own = images.detach().to(model.device, model.dtype, copy=True).contiguous()
            self._source.shape = own.shape[1:]
            if self._pooled and (reader := self._source.reader) is not None:
                reader.check_fits(own)
            model.inspect(own)
            self._schedule.budget.check(own)
            if not self._prepared:
                self._prepare(own)
            yield own

    def _check_method(self) -> None:
        method = self.method
        if method.needs_source and not self._source.has_images:
            raise ValueError("This method needs source images: pass some of the training images as `source`.")
        self._pooled = method.uses_source or method.guard
        if self._pooled:
            # Bad source images are refused now, not at the first call. Only a method that draws from them holds them.
            self._source.pool if method.needs_source or method.guard else self._source.reader  # noqa: B018
        if method.statistics != "source":
            self._model.require_statistics(f"a method with statistics: {method.statistics}")
            if not (self._model.has_batch_norm or method.objective or method.stages):
                warnings.warn("This model has no BatchNorm, so new statistics do nothing. Try auto.", stacklevel=4)

    def _prepare(self, images: Tensor) -> None:
        objective = self._state.objective
        with torch.enable_grad():
            if (
                objective is not None
                and not (objective.head or objective.optional)
                and not self._model.reaches_weights(images)
            ):
                raise ValueError(
                    "The model's logits have no gradient with respect to the weights that adapt, so steps would do "
                    "nothing. Remove no_grad or detach from its forward, or use a method without steps, such as align."
                )
            prepares = objective is not None and type(objective).prepare is not Objective.prepare
            if objective is not None and prepares and self._pooled and self._source.pool is not None:
                self._model.run(objective.prepare, self._source.pool)
        self._prepared = True

    def _finite(self, logits: Tensor, images: Tensor) -> Tensor:
        """Where the weights have diverged, the source model answers, and a stream starts again."""
        if not math.isfinite(logits.sum()) and (failed := ~logits.isfinite().all(1)).any():
            logits[failed] = torch.cat([self._model.run(classify, image[None]) for image in images[failed]])
            self.trace.fallbacks += int(failed.sum())
            self.trace.resets += self.method.protocol.carries_state
            self._state.restart()
        return logits


class _Lock:
    """A re-entrant lock that a copy or a pickle replaces with a new one."""

    def __init__(self) -> None:
        self._lock = threading.RLock()

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def __reduce__(self) -> tuple[type, tuple]:
        return _Lock, ()
