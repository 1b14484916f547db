"""The model and the images that `validate`, `test`, `predict` and `tune` work on."""

import hashlib
import logging
import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import torch
from lightning import LightningDataModule
from torch import Tensor

from mixttt_pl.common.draws import choose
from mixttt_pl.data.images import Images, Selection, UnreadableImageError
from mixttt_pl.data.loaders.datamodule import ModuleData
from mixttt_pl.data.options import DataOptions, ShiftOptions
from mixttt_pl.data.order import Shift
from mixttt_pl.data.preprocessing import Preprocessing
from mixttt_pl.data.shifts import match_labels, restrict, shifts_of, shifts_to_test, with_dataset
from mixttt_pl.data.training_images import source_classes, source_folder, source_images, split_source
from mixttt_pl.data.truth import check_options, with_truth
from mixttt_pl.evaluation.request import Command, Request
from mixttt_pl.evaluation.results import Contents, SourceImages
from mixttt_pl.loop.loop import Loop
from mixttt_pl.methods.method import Method
from mixttt_pl.models.load import is_pretrained, open_model
from mixttt_pl.models.options import UNSET, ModelOptions
from mixttt_pl.models.user_code import Spec, UserClass
from mixttt_pl.source.check.check import Advice, Subject, check_model
from mixttt_pl.source.check.sample import IMAGES, Sample, draw, restricted
from mixttt_pl.source.pool import check_pool_size
from mixttt_pl.source.summarise import read_summary, summary_for
from mixttt_pl.source.summary import Summary
from mixttt_pl.storage.identity import array_digest, code_digests, digest, further_options
from mixttt_pl.storage.presets import shipped_checkpoints
from mixttt_pl.tasks.outputs import task_named
from mixttt_pl.tasks.task import Task

UNNAMED = "Your weights have no class names: give the training folder as --data.source, or list --model.classes."
OVERRIDE = "--check false"
IMAGES_FOR_HEALTH = 512
log = logging.getLogger(__name__)


class Source(NamedTuple):
    """uint8 training images, in memory or read as they are needed, and what results.json says of them."""

    images: Tensor | Images
    record: SourceImages


class Inputs:
    """Opens a request's model, and finds images that suit it. Those are read when they are first asked for.

    For `validate`, the shifts are made from the training images that `fit` left out, or from others' unseen images.
    """

    def __init__(self, request: Request, command: Command) -> None:
        checkpoint, options, model = request.ckpt_path, request.data, request.model
        if not checkpoint:
            raise ValueError(
                f"A checkpoint is needed: give --ckpt_path a file, a shipped one ({', '.join(shipped_checkpoints())}) "
                "or a pretrained timm/NAME, torchvision/NAME or hf/NAME."
            )
        self.request, self.command, self.seed = request, command, request.seed_everything
        self._data, fed = None, UNSET
        if request.datamodule is not None:
            self._data, fed = _read_datamodule(request.datamodule, options, command, model)
            options, model = self._data.options, replace(model, mean=None, std=None)
        self._summary = read_summary(options.summary) if options.summary else None
        names = (self._summary and self._summary.classes) or (self._data and self._data.classes) or []
        self.model = open_model(checkpoint, model, request.module, lambda: source_classes(options) or names, fed)
        self.network, self.record, self.options = self.model.network, self.model.record, options
        self.all_classes, self._resizing = self.model.classes, self.model.architecture.preprocessing
        self.task = task_named(self.model.architecture.task)
        self.method = request.method.for_model(self.network)
        self._check_task()
        self._recorded = bool(self.record) or (is_pretrained(checkpoint) and model.mean is model.std is None)
        if self._data is not None:
            self._check_loader(self._data, checkpoint)
        elif command == "validate":
            self._check_unseen(checkpoint)
        has_own = self._data or options.images or (command == "validate" and options.source)
        if options.dataset or not has_own:
            self.options = with_dataset(options, self.all_classes, self._resizing)
        if options.class_subset:
            self.shifts, kept = restrict(self.shifts, self.all_classes, options.class_subset)
            self.model.restrict(kept or [])

    @property
    def classes(self) -> list[str]:
        """Those of the logits: `all_classes`, or a subset of them."""
        return self.model.classes

    @property
    def preprocessing(self) -> dict[str, Any]:
        """How a picture becomes the backbone's input, in plain values."""
        architecture = self.model.architecture
        return self._resizing.describe() | {"mean": architecture.mean, "std": architecture.std}

    def batch_size(self, most: int) -> int:
        return self.task.batch_size(most, self._resizing.height * self._resizing.width)

    def describe(self) -> str:
        """The model and its preprocessing, for people."""
        architecture, origin = self.model.architecture, self.model.names_from
        mean, std = (
            ", ".join(f"{value:.4g}" for value in values or []) for values in (architecture.mean, architecture.std)
        )
        names = f"named by {origin}" if origin else "numbered"
        model = f"{self.model.name}: {len(self.classes)} classes, {names}"
        return f"{model}. Input: {self._resizing}, mean [{mean}], std [{std}]."

    def check(self, device: torch.device) -> str | None:
        """Runs the model on a sample of its source images, if there are any. Gives a line for people, or refuses."""
        if not self.request.check or (sample := self._sample()) is None:
            return None
        if self.classes != self.all_classes:
            sample = restricted(sample, self.all_classes, self.classes)
        native = None if self._recorded else self._native_size()
        subject = Subject(
            self.network, self.classes, self._recorded, order_matters=True, native_size=native, task=self.task.name
        )
        advice = Advice(OVERRIDE, flags=not self.record and self._data is None, all_classes=self.all_classes)
        return check_model(subject, sample, advice, device)

    @cached_property
    def source(self) -> Source | None:
        """The source images for the method, or else for its health. They stay in memory only if it draws from them."""
        method, options = self.method, self.options
        if self._data is not None and method.parts.touches_pixels:
            self._data.require_pixels("This method")
        if method.parts.needs_source or (method.wants_source and options.source):
            return self.source_images(method.pool_size, held=method.parts.needs_source)
        if options.summary:
            return None
        if method.wants_source and (self._data.has_source if self._data else options.dataset):
            with suppress(FileNotFoundError):  # The method can go without a built-in data set's training images.
                return self.source_images(method.pool_size)
        elif self.request.health and options.source and not method.guard:  # A guard would use them.
            try:
                return self.source_images(min(IMAGES_FOR_HEALTH, method.pool_size))
            except (ValueError, OSError) as error:
                log.warning("The health is judged without source images. %s", error)
        return None

    def source_images(self, count: int, held: bool = False) -> Source:
        if self._data is None or self.options.source is not None:
            return read_partners(self.options, self._resizing, self.record, count, self.seed, held)
        images = self._data.partners(count, self.seed)
        return Source(images, SourceImages(len(images), array_digest(images.numpy()), []))

    @cached_property
    def summary(self) -> Summary | None:
        return summary_for(self.network, self._summary, self.source is not None)

    @cached_property
    def shifts(self) -> list[Shift]:
        """Their labels index `classes`."""
        try:
            return self._read_shifts()
        except ValueError as error:
            if self.model.names_from is None and "no class named" in str(error):
                raise ValueError(f"{error} {UNNAMED}") from error
            raise

    def loop(self, method: Method, precision: str) -> Loop:
        """On the device that the network is on now."""
        images = self.source.images if self.source else None
        return Loop(self.network, method, source=images, summary=self.summary, seed=self.seed, precision=precision)

    def contents(self) -> Contents:
        return Contents(
            classes=digest(self.classes),
            labels=digest([shift.labels_digest() for shift in self.shifts]),
            selection=digest([[shift.name, shift.severity, array_digest(shift.indices)] for shift in self.shifts]),
            source_images=self.source.record.sha256 if self.source and self.method.wants_source else None,
            summary=self.summary.digest() if self.summary and self.method.wants_source else None,
            model=self.model.digest(),
            code=code_digests(self.method.parts.members),
            data_options=further_options(self.options),
        )

    def _read_shifts(self) -> list[Shift]:
        options, labelled = self.options, self.command != "predict"
        if self._data is not None:
            return self._data.shifts(self.all_classes, self.seed, labelled)
        if self.command != "validate" or options.images:
            return labelled_shifts(options, self.all_classes, self._resizing, self.seed, self.task, labelled)
        _, images = split_source(options, self._resizing, True, self.record, to_score=True)
        if not len(images):
            raise ValueError("No training images are held out: set --data.holdout, for `fit` too.")
        images = match_labels(images, self.all_classes) if options.source else images
        return shifts_of(images, options, self.seed)

    def _sample(self) -> Sample | None:
        """Of the source images. A checkpoint of ours is not checked against a built-in data set that nobody gave."""
        options = self.options
        if options.source is not None:
            return draw(source_images(options, self._resizing, labelled=False))
        # A method that needs these images refuses their absence itself. Their labels number the outputs.
        with suppress(FileNotFoundError):
            if self._data is not None:
                return draw(self._data.training_images(IMAGES, 0)) if self._data.has_source else None
            if options.dataset and not self.record:
                return replace(draw(source_images(options, self._resizing, labelled=False)), names=None)
        return None

    def _native_size(self) -> tuple[int, int] | None:
        """The height and width of the source files, if a few of them have the same."""
        if self.options.source is not None:
            with suppress(UnreadableImageError):
                images = source_images(self.options, None, labelled=False)
                sizes = {images.read(row).shape[:2] for row in range(min(len(images), 3))}
                return sizes.pop() if len(sizes) == 1 else None
        return None

    def _check_task(self) -> None:
        check_options(self.options, self.task.name)
        if not self.task.one_label and (self._data is not None or not self.options.images):
            lacking = "--datamodule gives one class an image" if self._data else "No pictures were given"
            raise ValueError(
                f"{lacking}, and this model's task is {self.task.name}. Give a folder as --data.images, or use "
                "AdaptiveClassifier in your own Trainer."
            )

    def _check_unseen(self, checkpoint: str) -> None:
        """Refuses to score images that the model may have been trained on."""
        images, source = (
            path and Path(path).expanduser().resolve() for path in (self.options.images, self.options.source)
        )
        if self.network.split is not None:
            if images:
                raise ValueError("This command works on held-out training images: give their folder as --data.source.")
        elif self.request.check and not is_pretrained(checkpoint):
            overlap = images and source and source.is_relative_to(images)
            overlap = overlap or (images and source and images.is_relative_to(source_folder(self.options).resolve()))
            if not images or overlap:
                raise ValueError(
                    f"{checkpoint} does not record which images it was trained on, so this would score its training "
                    "images. Give labelled images that it has not seen, apart from the test images, as --data.images. "
                    f"If it has seen none of the source images, give {OVERRIDE}."
                )

    def _check_loader(self, data: ModuleData, checkpoint: str) -> None:
        if data.shape != self._resizing.shape:
            raise ValueError(f"The data module's images are {data.shape}, and the model takes {self._resizing.shape}.")
        if self.record or is_pretrained(checkpoint):
            data.require_pixels(checkpoint)


def labelled_shifts(
    options: ShiftOptions, classes: list[str], resizing: Preprocessing, seed: int, task: Task, required: bool
) -> list[Shift]:
    """The test images with their classes, or else with their masks or sets of labels, which may be `required`."""
    if task.one_label:
        return shifts_to_test(options, classes, resizing, seed, required)
    if required and not (options.masks or options.labels):
        flag = "a folder as --data.masks" if task.spatial else "a table as --data.labels"
        raise ValueError(f"To score this model's {task.name}, give {flag}. `mixttt predict` needs none.")
    shifts = shifts_to_test(replace(options, labels=None), classes, resizing, seed, False)
    return with_truth(shifts, options, classes, task.name)


def _read_datamodule(
    spec: Spec, options: ShiftOptions, stage: str, model: ModelOptions
) -> tuple[ModuleData, ModelOptions]:
    """Its images, and the options that give a model those images just as the loaders do."""
    mean, std = ([value] if isinstance(value, int | float) else value for value in (model.mean, model.std))
    data = ModuleData(UserClass.named(spec, "--datamodule").make(LightningDataModule), options, stage, mean, std)
    channels, height, width = data.shape
    if channels not in (1, 3):
        raise ValueError(f"The commands take grey and RGB images, and the data module's have {channels} channels.")
    size = [height, width]
    return data, ModelOptions(image_size=size, mean=data.mean, std=data.std, channels=1 if channels == 1 else 3)


def read_partners(
    options: DataOptions, size: int | Preprocessing, record: Mapping[str, Any], count: int, seed: int, held: bool = True
) -> Source:
    """Up to `count` training images, none of them held out. One pass finds the readable ones and their digest."""
    if options.source is None and options.dataset is None:
        raise ValueError("This method needs source images: give a folder of training images with --data.source.")
    training, _ = split_source(options, size, False, record)
    chosen, shape = Selection(training, choose(len(training), count, seed)), Preprocessing.of(size).shape
    check_pool_size(room := len(chosen) if held else 0, math.prod(shape))
    pixels, sha256, rows, problems = torch.empty(room, *shape, dtype=torch.uint8), hashlib.sha256(), list[int](), []
    for row in range(len(chosen)):
        try:
            image, _ = chosen[row]
        except UnreadableImageError as error:
            log.warning("Skipping %s", error)
            problems.append(str(error))
            continue
        if held:
            pixels[len(rows)] = image
        sha256.update(image.numpy().data)
        rows.append(row)
    if not rows:
        raise ValueError(f"No source image can be read: {problems[0]}")
    images = pixels[: len(rows)] if held else Selection(chosen, rows)
    return Source(images, SourceImages(len(rows), sha256.hexdigest(), problems))
