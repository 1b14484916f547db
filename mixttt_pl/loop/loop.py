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

from mixttt_pl.common.checks import check_count, check_images, check_layout, checked_indices
from mixttt_pl.common.tensors import as_floats, full_precision
from mixttt_pl.loop import schedule
from mixttt_pl.loop.budget import keep_freed_memory
from mixttt_pl.loop.health import Health, assess
from mixttt_pl.loop.objective import Objective
from mixttt_pl.loop.parts import Described
from mixttt_pl.loop.pictures import without_pictures
from mixttt_pl.loop.recent import Recent
from mixttt_pl.loop.saving import Origin, freeze, with_agreement
from mixttt_pl.loop.state import State
from mixttt_pl.loop.step import Step
from mixttt_pl.loop.trace import Trace
from mixttt_pl.models import checkpoint
from mixttt_pl.models.architecture import recorded
from mixttt_pl.models.copying import copy_model
from mixttt_pl.models.precision import PRECISIONS, ambient_dtype, check_precision
from mixttt_pl.models.private import PrivateModel, classify
from mixttt_pl.models.static import NOT_GATHERED, Records, chosen, made_static, records_in, static_model, stored_records
from mixttt_pl.source.given import Given, LazyImages, Source, given_images
from mixttt_pl.source.summarise import summary_for
from mixttt_pl.source.summary import Summary
from mixttt_pl.storage.migrations import migrated_stream
from mixttt_pl.tasks.task import Task

Indices = Sequence[int] | Tensor | None


class Loop:
    """Adapts a copy of `model` to unlabelled images, and predicts. Calls from several threads take turns.

    The arguments are those of `adapt`, with a `Method`. The copy stays on the device that the model is on now.
    """

    @torch.inference_mode(False)
    def __init__(
        self,
        model: nn.Module,
        method: Described,
        *,
        source: Given | LazyImages | None = None,
        summary: Summary | str | Path | None = None,
        seed: int = 0,
        precision: str | None = None,
        task: str | None = None,
    ) -> None:
        check_count("seed", seed, 0)
        if precision is not None:
            check_precision(precision)
        self.method = method = method.for_model(model)
        self._precision, parts = precision, method.parts
        self._model = PrivateModel(model, task)
        images = None if source is None else given_images(source, model, parts.pool_size, seed)
        summary = summary_for(model, summary, images is not None, task)
        known = Source(self._model, images, summary, parts.pool_size, seed)
        self._state, self._origin = State(self._model, parts, known, seed), Origin(model, method, known)
        self._check_method()
        self._lock, self._prepared = threading.RLock(), False
        self._restored: tuple[Recent | None, int, Records] = None, 0, None
        self.diagnose = False
        """Whether per-image methods also predict after every step, for `trace`."""
        keep_freed_memory()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_lock": None}  # A lock can be neither copied nor pickled.

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.RLock())

    # Adapting

    def __call__(self, images: Tensor, indices: Indices = None) -> Tensor:
        """Adapts, and gives the logits in at least float32. `indices` default to a running count.

        A call that raises leaves the stream as it was.
        """
        state, model = self._state, self._model
        checked_later = self._prepared and [stage.checks_values for stage in state.stages] == [True]
        with self._working(images, checked_later=checked_later) as own, state.transaction():
            state.note_shape(own)
            logits = schedule.scheduled_logits(state, own, checked_indices(indices, state.count, len(own)))
            logits = self._finite(logits, own)
            state.recent.add(own, model.task.predictions(logits))
            state.count += len(own)
            return model.task.for_caller(logits, model.outputs).to(images.device)

    def study(self, batches: Iterable[Tensor]) -> None:
        """For a method with a `sample`: starts again from these images. Later calls predict without any change."""
        with self._lock, torch.inference_mode(False), self._state.transaction():
            self._state.reset()
            for batch in batches:
                with self._working(batch) as own:
                    schedule.study(self._state, own)
            self._state.studied = True

    def next_epoch(self, images: Tensor, indices: Indices = None) -> bool:
        """Takes one of the passes that an offline call with these arguments would take. False if none is left."""
        with self._working(images) as own, self._state.transaction():
            return schedule.next_epoch(self._state, own, checked_indices(indices, self._state.count, len(own)))

    def reset(self) -> None:
        """Returns to the source weights, forgets the stream, and counts images from 0 again."""
        with self._lock, torch.inference_mode(False):
            self._state.reset()

    # Looking

    @property
    def trace(self) -> Trace:
        """What happened in the latest call."""
        return self._state.trace

    @property
    def task(self) -> Task:
        """The model's. One that follows from the logits is known after the first call."""
        return self._model.task

    @property
    def plan(self) -> str | None:
        """For align and auto, a sentence on what they use, given this model and this source."""
        step = Step(self._state, self._model.source_weights[:0], [])
        return next(filter(None, (stage.plan(step) for stage in self._state.stages)), None)

    def unadapted(self, images: Tensor) -> Tensor:
        """The source model's logits, in the same precision."""
        with self._working(images, keep_trace=True) as own:
            model, plan = self._model, self._state.parts.schedule
            logits = [model.run(classify, part) for part in own.split(plan.batch_size if plan.offline else len(own))]
            whole = logits[0] if len(logits) == 1 else torch.cat(logits)
            return model.task.for_caller(whole, model.outputs).to(images.device)

    def mixed(self, images: Tensor) -> Tensor:
        """The images as a first step would mix them."""
        with self._working(images, keep_trace=True) as own:
            indices = list(range(len(own)))
            return Step(self._state, own, indices).mixer(0, indices)(own).to(images.device)

    def preview(self, images: Tensor) -> dict[str, Tensor]:
        """The images as the method would now have them `filtered` and `mixed`; or else a training view for each."""
        found = {"mixed": self.mixed(images)} if self._state.parts.mixup else {}
        with self._working(images, keep_trace=True) as own, self._state.transaction(undo=True):
            step, objective = Step(self._state, own, list(range(len(own)))), self._state.objective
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
        if (images is None) != (predictions is None) or (images is not None and len(predictions) != len(images)):  # type: ignore[arg-type]
            raise ValueError("Give both the images and one predicted class for each, or neither.")
        with self._lock:
            past = images is not None
            if images is None or predictions is None:
                if (latest := self._state.recent.latest(self._model.dtype)) is None:
                    return Health()
                images, predictions = latest
            with self._working(images, keep_trace=True) as own:
                return assess(self._state, own, self._model.task.thinned(predictions).to(own.device).long(), past)

    def unit_size(self, images: Tensor) -> int:
        """The fewest images like these that a call may have without changing the results or wasting time."""
        parts = self._state.parts
        if parts.learns and parts.schedule.unit == "image":
            with self._working(images[:1], keep_trace=True) as own:
                return self._state.budget.chunk(own)
        return (parts.learns and parts.schedule.interval) or len(images)

    # Keeping

    def records(self, images: Tensor | None = None, predictions: Tensor | None = None) -> Records:
        """What a static model of each shift needs, or why there is none.

        Args:
            images: Some of the stream's, in place of the latest ones.
            predictions: Theirs. Each record then says how often its static model agrees with them.
        """
        with self._lock:
            state, (recent, count, stored) = self._state, self._restored
            if images is None and (latest := state.recent.latest(self._model.dtype)):
                images = latest[0]
            if images is None and not state.shapes:
                return freeze(state, self._model.source_weights[:0])
            with self._working(torch.zeros(1, *state.shapes[-1]) if images is None else images, True) as own:
                records = freeze(state, own[:0] if images is None else own)
                if isinstance(records, list) and predictions is not None:
                    return [with_agreement(record, self._origin.model, own, predictions) for record in records]
            # A restored stream has no images to measure statistics on, and keeps its file's records until it has.
            unchanged = (recent, count) == (state.recent, state.count)
            return stored if records == NOT_GATHERED and stored and unchanged else records

    @torch.inference_mode(False)
    def export(self, shift: str | int | None = None) -> nn.Module:
        """A model that no longer adapts, and keeps the gain: the weights, the stream's statistics and the input filter.

        It maps N x C x H x W images in [0, 1] to logits, each image on its own.

        Args:
            shift: Which shift it is for, where none has two thirds of the stream. The error names them.
        """
        record = chosen(self.records(), shift)
        if record.left_out:
            warnings.warn(f"The export goes without {', '.join(record.left_out)}: no `export` hook.", stacklevel=3)
        return static_model(self._origin.model, record)

    @torch.inference_mode(False)
    def adapted_model(self, shift: str | int | None = None) -> nn.Module:
        """What `export` gives, as a copy of the model itself. An input filter is a hook, and so is in no state dict."""
        if not isinstance(records := self.records(), list):
            return self._with_adapted_weights()
        return made_static(copy_model(self._origin.model), chosen(records, shift))

    def adapted_weights(self) -> dict[str, Tensor]:
        """The parameters and buffers that differ from the source's now, by name."""
        with self._lock:
            values = self._model.unflatten(self._state.adapted.weights) | self._state.adapted.buffers
            return {name: value.clone() for name, value in values.items()}

    @torch.inference_mode(False)
    def save(self, path: str | Path, pictures: bool = False, records: Records = None) -> None:
        """Writes the adapted model for `mixttt_pl.load` and `mixttt export`, and the stream's state for `restore`.

        Args:
            pictures: Also write the test images that the method's state holds, so that the stream continues exactly.
            records: In place of those from the latest images.
        """
        with self._lock:
            records = records or self.records(*self._state.recent.latest(self._model.dtype) or ())
            state = self.state_dict() if pictures else without_pictures(self.state_dict())
            several = isinstance(records, list) and len(records) > 1  # Each has its own weights.
            model = self._origin.model if several else self._with_adapted_weights()
            origin = self._origin.describe()
            checkpoint.save(model, Path(path), adapted_from=origin, loop=state, export=stored_records(records))

    def restore(self, path: str | Path) -> None:
        """Continues from a file that `save` wrote, for the same source model, method and source images."""
        content = checkpoint.read(Path(path))
        if "loop" not in content:
            raise ValueError(f"{path} holds no adaptation to continue. Only a run of one stream leaves one.")
        self._origin.check_same(content["adapted_from"], Path(path))
        self.load_state_dict(content["loop"])
        self._restored = self._state.recent, self._state.count, records_in(content)
        if left_out := content["loop"].get("left_out"):
            warnings.warn(
                f"{path} was saved without its test pictures, so the stream continues without {', '.join(left_out)}. "
                "Save with pictures=True, or --save_pictures true, to continue exactly.",
                stacklevel=2,
            )

    def holds_pictures(self) -> bool:
        """Whether the method's state now holds test images."""
        with self._lock:
            return self._state.holds_pictures()

    def state_dict(self) -> dict[str, Any]:
        """A copy of all that later predictions rest on, as tensors and plain values."""
        with self._lock:
            return tree_map_only(Tensor, lambda value: value.to("cpu", copy=True), self._state.state_dict())

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Continues from the state of a Loop with the same model and method, on whichever device that was."""

        def moved(value: Tensor) -> Tensor:
            wide = value.dtype == torch.float64  # Not every device has that type.
            return value.to(self._model.dtype if wide else value.dtype).to(self._model.device, copy=True)

        norms_only = self._state.parts.optimiser.weights == "norm"
        state = migrated_stream(state, self._model.original_layout, self._state.names, norms_only)
        with self._lock, torch.inference_mode(False), self._state.transaction():
            state = tree_map_only(Tensor, moved, state)
            self._state.load_state_dict(state)
            for images in state.get("replay", ()):
                for batch in images.split(schedule.STUDIED_AT_ONCE):
                    with self._working(as_floats(batch, self._model.dtype)) as own:
                        Step(self._state, own, [0] * len(own)).observe()

    @contextmanager
    def _working(self, images: Tensor, keep_trace: bool = False, checked_later: bool = False) -> Iterator[Tensor]:
        """Leaves the caller's gradient and autocast modes, and yields checked images that autograd can use."""
        model, state = self._model, self._state
        (check_layout if checked_later else check_images)(images, recorded(model.module, "channels"))
        ambient = ambient_dtype(model.device)
        with self._lock, torch.inference_mode(False), torch.no_grad(), full_precision(model.source_weights):
            model.low_precision = ambient if self._precision is None else PRECISIONS[self._precision]
            state.trace, state.diagnose = self.trace if keep_trace else Trace(), self.diagnose
            own = images.detach().to(model.dtype).to(model.device, copy=True).contiguous()
            model.inspect(own)
            state.parts.check_suits(model.task)
            if own.shape[1:] != state.source.shape:
                state.graphs.clear()  # A model may have replaced a tensor that it keeps for the shape.
            state.source.note_shape(own.shape[1:])
            any_size = model.task.spatial and not state.parts.needs_source
            if state.parts.uses_source and not any_size and (reader := state.source.reader) is not None:
                reader.check_fits(own)
            state.budget.check(own)
            if not self._prepared:
                self._prepare(own)
            yield own
            state.trace.sizes = state.objective.sizes() if state.objective else {}

    def _check_method(self) -> None:
        parts, source = self._state.parts, self._state.source
        if parts.needs_source and not source.has_images:
            raise ValueError("This method needs source images: pass some of the training images as `source`.")
        if parts.uses_source:
            # Bad source images are refused now, not at the first call. Only a method that draws from them holds them.
            source.pool if parts.needs_source else source.reader  # noqa: B018
        if parts.statistics != "source":
            self._model.require_statistics(f"a method with statistics: {parts.statistics}")
            if not (self._model.has_batch_norm or parts.members):
                warnings.warn("This model has no BatchNorm, so new statistics do nothing. Try auto.", stacklevel=4)

    def _prepare(self, images: Tensor) -> None:
        objective, source = self._state.objective, self._state.source
        if objective is not None:
            if not (objective.head or objective.optional or self._model.reaches_weights(images)):
                raise ValueError(
                    "The model's logits have no gradient with respect to the weights that adapt, so steps would do "
                    "nothing. Remove no_grad or detach from its forward, or use a method without steps, such as align."
                )
            prepares = type(objective).prepare is not Objective.prepare
            if prepares and self._state.parts.uses_source and source.pool is not None:
                with torch.enable_grad():
                    self._model.run(objective.prepare, source.pool)
        self._prepared = True

    def _finite(self, logits: Tensor, images: Tensor) -> Tensor:
        """Where the weights have diverged, the source model answers, and a stream starts again."""
        unsure = self.trace.known_finite < len(images) and not math.isfinite(logits.sum())
        if unsure and (failed := ~logits.isfinite().flatten(1).all(1)).any():
            logits[failed] = torch.cat([self._model.run(classify, image[None]) for image in images[failed]])
            self.trace.fallbacks += int(failed.sum())
            self.trace.resets += self._state.parts.schedule.carries_state
            self._state.restart()
            self._state.statistics = {}
        return logits

    def _with_adapted_weights(self) -> nn.Module:
        model = copy_model(self._origin.model)
        model.load_state_dict(self.adapted_weights(), strict=False)
        return model
