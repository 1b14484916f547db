"""The test-time loop."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only
from torch.utils.data import Dataset

from mixttt_pl.adaptation.averaging import averaged_logits
from mixttt_pl.adaptation.draws import Draws
from mixttt_pl.adaptation.episodes import Episodes
from mixttt_pl.adaptation.guard import Guard
from mixttt_pl.adaptation.inputs import check_count, check_images, checked_indices
from mixttt_pl.adaptation.memory import Budget, keep_freed_memory
from mixttt_pl.adaptation.method import Method
from mixttt_pl.adaptation.objectives.base import Mix, full_precision, precise, unmixed
from mixttt_pl.adaptation.pool import Pool
from mixttt_pl.adaptation.precision import PRECISIONS, ambient_dtype, check_precision
from mixttt_pl.adaptation.trace import Trace
from mixttt_pl.adaptation.working import WorkingModel, classify, classify_with_features

Indices = Sequence[int] | Tensor | None
# Each use of randomness has a stream of its own, so that mixing leaves the augmentations as they were.
VIEWS, MIXING, PARTNERS, ORDER = range(4)


class Loop:
    """Adapts a copy of `model` to unlabelled images, and predicts.

    Args:
        model: Maps N x C x H x W images in [0, 1] to logits. The copy stays on the device that it is on now.
        method: What to do.
        source: Unlabelled training images, as a float or uint8 tensor or a Dataset, for the methods that need them.
        seed: Keys the randomness, together with each image's index.
        precision: 32-true, bf16-mixed or 16-mixed. By default the caller's autocast, or else the model's own type.
    """

    @torch.inference_mode(False)
    def __init__(
        self,
        model: nn.Module,
        method: Method,
        *,
        source: Tensor | Dataset | None = None,
        seed: int = 0,
        precision: str | None = None,
    ) -> None:
        check_count("seed", seed, 0)
        if precision is not None:
            check_precision(precision)
        self.method, self.seed, self._precision = method, seed, precision
        self._model = WorkingModel(model, method)
        if method.needs_source and source is None:
            raise ValueError("This method needs source images: pass some of the training images as `source`.")
        wanted = source is not None and (method.needs_source or method.guard)
        self._pool = Pool(source, method.pool_size, seed, self._model.like) if wanted else None  # type: ignore[arg-type]
        self._objective = deepcopy(method.objective)
        self._prepared = False
        self._budget = Budget(self._model, method)
        keep_freed_memory()
        self.diagnose = False
        """Whether per-sample methods also predict after every step, for `trace`."""
        self.trace = Trace()
        """What happened in the latest call."""
        self.reset()

    @torch.inference_mode(False)
    def reset(self) -> None:
        """Returns to the source weights, forgets the stream, and counts images from 0 again."""
        self._count = self._epoch = 0
        self._waiting: list[Tensor] = []
        self._guard = Guard(self._pool)
        self._restart()

    def __call__(self, images: Tensor, indices: Indices = None) -> Tensor:
        """Adapts, and gives N x classes logits in at least float32. `indices` default to a running count."""
        with self._working(images) as own:
            keys = checked_indices(indices, self._count, len(own))
            if self._objective is None or not self.method.steps:
                logits = self._without_steps(own, keys)
            elif self.method.epochs:
                logits = self._offline(own, keys)
            elif self.method.reset == "sample":
                logits = self._per_sample(own, keys)
            elif self.method.every is not None:
                logits = self._paced(own, keys)
            else:
                if self.method.reset == "batch":
                    self._restart()
                logits = self._adapt_and_predict(own, keys[0])
            self._count += len(own)
            return self._finite(logits, own).to(images.device)

    def unadapted(self, images: Tensor) -> Tensor:
        """The source model's logits, in the same precision."""
        with self._working(images) as own:
            parts = own.split(self.method.offline_batch_size if self.method.epochs else len(own))
            return torch.cat([self._model.run(classify, part) for part in parts]).to(images.device)

    def mixed(self, images: Tensor) -> Tensor:
        """The images as a first step would mix them."""
        with self._working(images) as own:
            return self._mixer(list(range(len(own))), 0)(own).to(images.device)

    def next_epoch(self, images: Tensor, indices: Indices = None) -> bool:
        """Takes one of the passes that an offline call with these arguments would take. False if none is left."""
        with self._working(images) as own:
            return self._pass(own, checked_indices(indices, self._count, len(own))[0])

    def chunk_size(self, images: Tensor) -> int:
        """How many images like these a per-sample method adapts at once."""
        with self._working(images[:1]) as own:
            return self._budget.chunk(own)

    def fitted_sizes(self) -> dict[str, int]:
        """The sizes that the objective fitted to the data."""
        return self._objective.sizes() if self._objective else {}

    def adapted_weights(self) -> dict[str, Tensor]:
        """The parameters and buffers that differ from the source's now, by name."""
        values = self._model.unflatten(self._episode.weights.detach()) | self._episode.buffers
        return {name: value.clone() for name, value in values.items()}

    def state_dict(self) -> dict[str, Any]:
        """A copy of all that `reset` clears, as tensors and plain values."""
        state = {"count": self._count, "epoch": self._epoch, "waiting": self._waiting, "guard": self._guard.memory}
        state |= {"episode": self._episode.state_dict(), "memory": self._objective.memory if self._objective else {}}
        return tree_map_only(Tensor, lambda value: value.to("cpu", copy=True), state)

    @torch.inference_mode(False)
    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Continues from the state of a Loop with the same model and method."""
        state = tree_map_only(Tensor, lambda value: value.to(self._model.like.device, copy=True), state)
        self.reset()
        self._count, self._epoch, self._waiting = state["count"], state["epoch"], state["waiting"]
        self._guard.memory = state["guard"]
        self._episode.load_state_dict(state["episode"])
        if self._objective:
            self._objective.memory = state["memory"]

    @contextmanager
    def _working(self, images: Tensor) -> Iterator[Tensor]:
        """Leaves the caller's gradient and autocast modes, and yields checked images that autograd can use."""
        model = self._model
        check_images(images, 3 if getattr(model.model, "architecture", None) else None)
        if self._pool is not None:
            self._pool.check_fits(images)
        ambient = ambient_dtype(model.like.device)
        model.low_precision = ambient if self._precision is None else PRECISIONS[self._precision]
        self.trace = Trace()
        with torch.inference_mode(False), torch.enable_grad(), full_precision(model.like):
            own = images.detach().to(model.like.device, precise(model.source).dtype, copy=True).contiguous()
            self._budget.check(own)
            if not self._prepared and self._objective is not None and self._pool is not None:
                model.run(self._objective.prepare, self._pool)
                self._prepared = True
            yield own

    def _restart(self) -> None:
        self._episode = Episodes(self._model, self.method)
        if self._objective is not None:
            self._objective.memory = {}

    def _without_steps(self, images: Tensor, keys: list[int]) -> Tensor:
        episode = Episodes(self._model, self.method)
        alone = self.method.reset == "sample" and self._model.statistics != "source"

        def predict(rows: Tensor) -> Tensor:
            return torch.cat([episode.predict(part) for part in rows.split(1 if alone else len(rows))])

        return self._averaged(predict, images, keys)

    def _per_sample(self, images: Tensor, keys: list[int]) -> Tensor:
        wanted, logits = list(range(len(images))), {}
        if self.method.skip_above is not None and not self.diagnose:
            logits = dict(enumerate(self._model.run(classify, images)))
            doubtful = torch.stack(list(logits.values())).softmax(1).amax(1) < self.method.skip_above
            wanted = doubtful.nonzero().flatten().tolist()
        while wanted:
            rows = wanted[: self._budget.chunk(images)]
            self._restart()
            try:
                episodes = self._episode if len(rows) == 1 else Episodes(self._model, self.method, len(rows))
                logits |= zip(rows, self._steps(episodes, images[rows], [keys[row] for row in rows]), strict=True)
                wanted = wanted[len(rows) :]
            except RuntimeError as error:
                if len(rows) == 1 or isinstance(error, torch.OutOfMemoryError):
                    raise
                warnings.warn(f"This model cannot be batched, so episodes run singly: {error}", stacklevel=3)
                self._budget.batchable = False
        self._restart()
        return torch.stack([logits[row] for row in range(len(images))])

    def _paced(self, images: Tensor, keys: list[int]) -> Tensor:
        """Cuts the stream where its updates fall, whatever the calls' sizes."""
        assert self.method.every is not None
        if self.method.every == 1:
            return torch.cat(
                [self._adapt_and_predict(image[None], key) for image, key in zip(images, keys, strict=True)]
            )
        logits, start = [], 0
        while start < len(images):
            due = self.method.every - sum(map(len, self._waiting))
            part = images[start : start + due]
            logits.append(self._episode.predict(part))
            self._waiting.append(part.clone())
            start += len(part)
            if len(part) == due:
                group, self._waiting = torch.cat(self._waiting), []
                self._steps(self._episode, group, [keys[start - 1]], predict=False)
                self._watch(group)
        return torch.cat(logits)

    def _adapt_and_predict(self, images: Tensor, key: int) -> Tensor:
        logits = self._steps(self._episode, images, [key])
        self._watch(images)
        return logits

    def _watch(self, images: Tensor) -> None:
        assert self._objective is not None
        if self._objective.wants_reset():
            self._episode = Episodes(self._model, self.method)
            self.trace.resets += 1
        elif self.method.guard and self._guard.collapsed(self._episode, images):
            self._restart()
            self.trace.resets += 1

    def _offline(self, images: Tensor, keys: list[int]) -> Tensor:
        while self._pass(images, keys[0]):
            pass
        self._epoch = 0
        order = self._draws(keys[:1], ORDER, self.method.epochs).permutation(len(images))
        logits = [self._episode.predict(images[rows]) for rows in order.split(self.method.offline_batch_size)]
        return torch.cat(logits)[order.argsort()]

    def _pass(self, images: Tensor, key: int) -> bool:
        if self._objective is None or not self.method.steps or self._epoch == self.method.epochs:
            return False
        if self._epoch == 0 and self.method.reset == "batch":
            self._restart()
        size, rng = min(self.method.offline_batch_size, len(images)), self._draws([key], ORDER, self._epoch)
        batches = rng.permutation(len(images)).split(size)
        self._objective.start_epoch(self._epoch, images, size, rng)
        for rows in batches:
            if len(rows) == size or not self._objective.offline_only:
                self._steps(self._episode, images[rows], [key], predict=False, first=self._episode.steps)
        self._epoch += 1
        return True

    def _steps(self, episodes: Episodes, images: Tensor, keys: list[int], predict: bool = True, first: int = 0) -> Any:
        """Takes the method's steps, with a key for each episode, and gives the logits if asked to."""
        objective, logits = self._objective, None
        assert objective is not None
        objective.observe(images)
        diagnosed = self.diagnose and self.method.reset == "sample"
        path = [(*episodes.predict(images, classify_with_features), episodes.drift())] if diagnosed else []
        for step in range(first, first + self.method.steps):
            views = objective.views(images, self._mixer(keys, step), self._draws(keys, VIEWS, step))
            with self._model.watching(images) as seen:
                loss, gradient = episodes.gradient(objective, views)
            if predict and self.method.predict == "before" and step == first + self.method.steps - 1:
                logits = seen[0] if seen else episodes.predict(images)
            finite = episodes.update(loss, gradient)
            self.trace.note_step(episodes.steps, loss, episodes.drift(), finite)
            if diagnosed:
                path.append((*episodes.predict(images, classify_with_features), episodes.drift()))
        if diagnosed:
            self.trace.paths.append(tuple(torch.stack(values, 1) for values in zip(*path, strict=True)))  # type: ignore[arg-type]
        return self._averaged(episodes.predict, images, keys) if predict and logits is None else logits

    def _averaged(self, predict: Callable[[Tensor], Tensor], images: Tensor, keys: list[int]) -> Tensor:
        return averaged_logits(predict, images, self.method.average, partial(self._draws, keys, VIEWS))

    def _mixer(self, keys: list[int], step: int) -> Mix:
        if self.method.mixup is None or self._pool is None:
            return unmixed
        episode_rng = self._draws([0] * len(keys) if self.method.reset == "never" else keys, PARTNERS, 0)
        step_rng = self._draws(keys, MIXING, step)
        return partial(self.method.mixup.blend, pool=self._pool, step_rng=step_rng, episode_rng=episode_rng)

    def _draws(self, keys: list[int], stream: int, step: int) -> Draws:
        return Draws([(self.seed, key, step, stream) for key in keys], self._model.like.device)

    def _finite(self, logits: Tensor, images: Tensor) -> Tensor:
        """Where the weights have diverged, the source model answers, and a stream starts again."""
        failed = ~logits.isfinite().all(1)
        if failed.any():
            logits[failed] = torch.cat([self._model.run(classify, image[None]) for image in images[failed]])
            self.trace.fallbacks += int(failed.sum())
            self.trace.resets += self.method.reset == "never"
            self._restart()
        return logits
