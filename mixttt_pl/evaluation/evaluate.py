"""Adapts a model to shifted images, and writes the run's folder."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import yaml
from lightning import Callback, seed_everything

from mixttt_pl.common.checks import check_memory
from mixttt_pl.common.text import csv_text
from mixttt_pl.data.streams import ShiftData
from mixttt_pl.evaluation.board import log_run
from mixttt_pl.evaluation.ending import conclude
from mixttt_pl.evaluation.inputs import Inputs
from mixttt_pl.evaluation.module import AdaptedModule
from mixttt_pl.evaluation.progress import ImageProgress, LiveBoard
from mixttt_pl.evaluation.request import Command, Request
from mixttt_pl.evaluation.results import Results, Setup, Weights, adapts, environment, read_results
from mixttt_pl.evaluation.review import write_review
from mixttt_pl.evaluation.scoring import Cases, Scoring, mean_of
from mixttt_pl.loop.optimiser import adapted_names
from mixttt_pl.models import checkpoint
from mixttt_pl.models.static import stored_records
from mixttt_pl.storage.claims import claim, read_claim, write_claim
from mixttt_pl.storage.files import write_json, write_text
from mixttt_pl.storage.identity import array_digest, digest, file_digest, file_order
from mixttt_pl.storage.journal import FOLDER, discard, finished_positions
from mixttt_pl.storage.run_files import ADAPTED, DIAGNOSTICS, PREDICTIONS, RESULTS, TALLIES, read_predictions
from mixttt_pl.training.termination import disconnect
from mixttt_pl.training.trainer import make_trainer


class Evaluation:
    """Reads and checks a request's inputs. Nothing is written before `run`."""

    def __init__(self, request: Request, out: Path, command: Command = "test") -> None:
        self.out, self.command, self._claim = out, command, read_claim(out)
        self.request = request = self._claim.applied_to(request)
        seed = seed_everything(request.seed_everything, workers=True, verbose=False)
        self.inputs = inputs = Inputs(request, command)
        method, protocol = inputs.method, inputs.method.protocol
        method.parts.check_suits(inputs.task)  # These refusals come before the data is read.
        adapted_names(inputs.network, method.objective, method.parts.optimiser)
        self.source, self.summary = inputs.source, inputs.summary
        whole_streams = protocol.whole_set or protocol.carries_state
        options = replace(inputs.options, batch_size=inputs.batch_size(inputs.options.batch_size))
        self.data = ShiftData(inputs.shifts, options, seed, protocol.whole_set, whole_streams)
        if method.statistics == "batch" and protocol.unit != "image":  # A small batch rests on those before it.
            self.data.whole_streams |= any(span.stop - span.start < method.small_call for span in self.data.spans)
        self._one_stream = not self.data.spans[-1].stream
        self._saves_state = request.save_adapted is not False and protocol.unit != "image" and adapts(vars(method))
        self._check()
        callbacks: list[Callback] = [LiveBoard(request.save_pictures)]
        callbacks += [ImageProgress()] if request.trainer.get("enable_progress_bar") is not False else []
        fixed = {"enable_progress_bar": False, "enable_checkpointing": False}
        self.trainer = make_trainer(out, request.trainer | fixed, *callbacks)
        if getattr(self.trainer.strategy, "_start_method", "popen") != "popen":
            raise ValueError("Spawned or forked processes cannot hand their work back. Use --trainer.strategy ddp.")
        self.setup = self._setup()
        self.identity = self._identity()

    def is_finished(self) -> bool:
        """Refuses a folder that holds another run."""
        with self._claimed():
            return self._is_finished()

    def run(
        self, config: dict[str, Any] | None = None, on_start: Callable[[str], None] = lambda description: None
    ) -> Results | None:
        """Does what is left of the run, and gives its results: None on all devices but the first.

        Args:
            config: Written to config.yaml.
            on_start: Called with a line about the model and its preprocessing, unless the run was finished already.
        """
        if not self.trainer.is_global_zero:
            self._adapt()
            return None
        with self._claimed():
            if not self._is_finished():
                on_start(self._description())
                self._prepare_folder(config)
                self._write(self._adapt())
            elif self.trainer.world_size > 1:  # The other devices wait for this one.
                self._adapt(finished=True)
            discard(self.out / FOLDER)
            results = read_results(self.out)
            write_review(self.out, results)
            return results

    def _description(self) -> str:
        """It includes the check of the model, which may refuse it."""
        checked = self.inputs.check(self.trainer.strategy.root_device)
        size, asked = self.data.options.batch_size, self.inputs.options.batch_size
        note = f"The pictures are large, so the batch size is {size} in place of {asked}." if size != asked else None
        return "\n".join(filter(None, [self.inputs.describe(), note, checked]))

    def _check(self) -> None:
        request, method = self.request, self.inputs.method
        if request.diagnose and (method.protocol.unit != "image" or method.objective is None or not method.steps):
            raise ValueError("--diagnose is for methods that take steps on each image and reset, such as ttt.")
        if request.diagnose and not self.inputs.task.one_label:
            raise ValueError(
                f"--diagnose follows each image's class, and this model's task is {self.inputs.task.name}."
            )
        for name in ("images", "source", "masks") if self.inputs.task.folders else ():
            given = getattr(request.data, name)
            if given and self.out.resolve().is_relative_to(Path(given).expanduser().resolve()):
                raise ValueError(f"Masks in {self.out} would be read as --data.{name}. Give an --out outside {given}.")
        largest = max(span.stop - span.start for span in self.data.spans)
        values = math.prod(self.inputs.preprocessing[name] for name in ("channels", "height", "width"))
        cure = "Lower --data.batch_size, or --data.limit for an offline method, or raise --method.memory_limit."
        # Each value is held as a byte, as a float, and as the Loop's own float.
        check_memory(9 * largest * values, method.memory_limit * 2**30, f"{largest} images", cure)
        cannot_continue = request.continue_from and not method.protocol.carries_state
        if cannot_continue or (request.save_adapted and not self._saves_state):
            raise ValueError("--save_adapted and --continue_from are for methods that never reset, such as tent.")
        if request.save_adapted and not self._one_stream:
            raise ValueError("--save_adapted needs one stream: give one shift, or --data.stream continual.")

    @property
    def _is_limited(self) -> bool:
        stage = "val" if self.command == "validate" else self.command
        limit = getattr(self.trainer, f"limit_{stage}_batches")
        return not (isinstance(limit, float) and limit == 1)

    def _setup(self) -> Setup:
        request, inputs, data = self.request, self.inputs, self.data
        batches = [[span.stream, span.start, span.stop] for span in data.spans]
        order = digest([array_digest(data.shift_of), array_digest(data.index_of), batches])
        return Setup(
            command=self.command,
            name=request.name,
            method=inputs.method.describe(),
            revisions=inputs.method.revisions,
            seed=request.seed_everything,
            precision=self.trainer.precision,  # On a CPU, Lightning turns 16-mixed into bf16-mixed.
            stream=data.options.stream,
            batch_size=data.options.batch_size,
            weights=Weights(request.ckpt_path, checkpoint.fingerprint(inputs.network)),
            continued_from=file_digest(request.continue_from),
            source=self.source.record if self.source and inputs.method.wants_source else None,
            corruptions=min((shift.origin for shift in data.shifts if shift.origin), default=None),
            limit=data.options.limit,
            preprocessing=inputs.preprocessing,
            contents=replace(inputs.contents(), order=order),
        )

    def _identity(self) -> dict[str, Any]:
        """The setup without the paths, so that a run can resume after its files have moved."""
        identity = asdict(self.setup)
        identity |= {key: identity[key] and identity[key]["sha256"] for key in ("weights", "source")}
        identity["shifts"] = {f"{shift.name} {shift.severity}": shift.images.digest() for shift in self.data.shifts}
        identity |= file_order(self.request.data)
        # Each device applies a limit to its own share of the batches.
        limited = self._is_limited and [self.trainer.limit_val_batches, self.trainer.world_size]
        judged_by = [self.source is not None and self.source.record.sha256, self.summary and self.summary.digest()]
        identity["health"] = self.request.health and digest(judged_by)
        limits = {name: self.request.trainer.get(f"limit_{name}_batches") for name in ("val", "test", "predict")}
        limits["fast_dev_run"] = self.request.trainer.get("fast_dev_run", False)
        return identity | {"limits": limits, "limited": limited, "diagnose": self.request.diagnose}

    def _claimed(self) -> AbstractContextManager[None]:
        labels = {f"{s.name} {s.severity}": dict(enumerate(s.images.labels.tolist())) for s in self.data.shifts}
        classes = dict(enumerate(map(csv_text, self.inputs.classes)))
        return claim(self.out, self.identity, labels=labels, classes=classes)

    def _is_finished(self) -> bool:
        """Whether all the run's files are there. A deleted one is made again, by running again."""
        files = [RESULTS, PREDICTIONS]
        files += [TALLIES] if self.inputs.task.kept else []
        if (folders := self.inputs.task.folders) and (self.out / PREDICTIONS).exists():
            files += [row[column] for row in read_predictions(self.out) for column in folders if row[column]]
        files += [DIAGNOSTICS] if self.request.diagnose else []
        files += [ADAPTED] if self._saves_state and self._one_stream else []
        return all((self.out / file).exists() for file in files) and not (self.out / FOLDER).exists()

    def _prepare_folder(self, config: dict[str, Any] | None) -> None:
        write_claim(self.out, self.identity, self._claim.implied)
        if config is not None:
            write_text(self.out / "config.yaml", yaml.safe_dump(config))
        if self._is_limited:  # The Trainer would count its limit from where the last start stopped.
            discard(self.out / FOLDER)

    def _adapt(self, finished: bool = False) -> AdaptedModule:
        cases = Cases(self.data, self.inputs.task)
        module = AdaptedModule(self.inputs, cases, self.out, digest(self.identity), finished)
        quietly = {"return_predictions": False} if self.command == "predict" else {"verbose": False}
        getattr(self.trainer, self.command)(module, datamodule=self.data, **quietly)
        disconnect(self.trainer)
        return module

    def _write(self, module: AdaptedModule) -> None:
        out, outcome = self.out, module.outcome
        done, total = len(finished_positions(outcome)), len(self.data.done)
        if done < total and not self._is_limited:  # Lightning takes a StopIteration for the end of the data.
            raise ValueError(f"The run ended after {done} of {total} images, as if by a StopIteration in a step.")
        if "images" not in outcome:
            raise ValueError(f"No image was read. {next(iter(outcome.get('unreadable', {}).values()), '')}")
        healths, records = conclude(module, self.request.health, self._saves_state)
        if self._saves_state and self._one_stream:
            module.loop.save(out / ADAPTED, self.request.save_pictures, records=records)
        elif self._saves_state:
            checkpoint.save(self.inputs.network, out / ADAPTED, export=stored_records(records))
        scored = Scoring(outcome, module.cases, self.inputs.classes)
        scored.write_tables(out)
        shifts = [scored.measure(number, healths.get(number)) for number in range(len(self.data.shifts))]
        results = Results(
            **vars(self.setup),
            **environment(self.trainer.strategy.root_device, self.trainer.world_size),
            task=self.inputs.task.name,
            classes=self.inputs.classes,
            plan=module.loop.plan,
            unmatched=self.data.unmatched(),
            shifts=shifts,
            mean=mean_of(shifts),
        )
        write_json(out / RESULTS, results.plain())  # It comes last, and so marks a finished run.
        for logger in self.trainer.loggers:
            log_run(logger, out, results, outcome["steps"], self.data.shift_of)
            logger.finalize("success")
