"""`mixttt validate`, `test` and `predict`."""

import hashlib
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
import yaml
from lightning.pytorch.cli import LightningArgumentParser
from lightning.pytorch.loggers import TensorBoardLogger
from torch import nn

from mixttt_pl.adaptation.inputs import check_memory
from mixttt_pl.adaptation.method import Method
from mixttt_pl.adaptation.selection import adapted_names
from mixttt_pl.adapter import Adapter
from mixttt_pl.cli.lightning import Command
from mixttt_pl.data.images import Selection, readable
from mixttt_pl.data.options import ShiftOptions
from mixttt_pl.data.streams import ShiftData
from mixttt_pl.files import write_text
from mixttt_pl.models.checkpoint import fingerprint
from mixttt_pl.modules.adapted import AdaptedModule
from mixttt_pl.modules.progress import ImageProgress
from mixttt_pl.reports.tables import run_table
from mixttt_pl.runs import board
from mixttt_pl.runs.environment import environment
from mixttt_pl.runs.folder import claim, new_folder
from mixttt_pl.runs.inputs import Inputs
from mixttt_pl.runs.journal import FOLDER, discard
from mixttt_pl.runs.run import DIAGNOSTICS, RESULTS, read_results, write_run
from mixttt_pl.text import printable

TROUBLES = {
    "unreadable_count": "unreadable images were left out",
    "skipped_updates": "updates were not finite, and were skipped",
    "fallbacks": "images got the source model's prediction, since the adapted one was not finite",
    "resets": "returns to the source weights",
}


class Evaluate(Command):
    def __init__(self, args: list[str], quiet: bool = False) -> None:
        self.quiet = quiet
        super().__init__(args, "methods")

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_class_arguments(Method, "method")
        parser.add_class_arguments(ShiftOptions, "data")
        parser.add_argument("--name", type=str | None, help="The method's name in reports. By default the configs'.")
        for flag, kind, default, summary in (
            ("--diagnose", bool, False, "Per-sample methods: record error, drift and features by step."),
            ("--save_adapted", bool, False, "Methods that never reset: write the last weights to adapted.ckpt."),
            ("--continue_from", str | None, None, "Start each stream from this adapted.ckpt."),
        ):
            parser.add_argument(flag, type=kind, default=default, help=summary)

    def test(self, **_: Any) -> None:
        self.options.name = self.options.name or "+".join(self.config_names) or "source"
        self.method: Method = self.settings.method
        data = self._read_inputs()
        out = Path(self.options.out or new_folder("runs", "_".join(self.config_names) or self.name)).expanduser()
        bar = [ImageProgress()] if self.options.trainer.enable_progress_bar is not False else []
        self.trainer = self.make_trainer(out, *bar, enable_progress_bar=False, enable_checkpointing=False)
        self.precision = self.trainer.precision  # On a CPU, Lightning turns 16-mixed into bf16-mixed.
        facts = self._facts(data)
        with ExitStack() as stack:
            if self.trainer.is_global_zero:
                stack.enter_context(claim(out, self._identity(facts)))
            if not (out / RESULTS).exists() or (out / FOLDER).exists():
                self._run(out, data, facts)
            if self.trainer.is_global_zero:
                discard(out / FOLDER)
                self._print(out)

    validate = predict = test

    def _read_inputs(self) -> ShiftData:
        method, options = self.method, self.options
        self.inputs = Inputs(self.checkpoint, self.settings.data, held_out=self.name == "validate")
        adapted_names(self.inputs.network, method)  # Its refusals come before the data is read.
        if options.diagnose and (method.reset != "sample" or method.objective is None or not method.steps):
            raise ValueError("--diagnose is for methods that take steps on each image and reset, such as ttt.")
        self.partners, self.unreadable_partners = self.inputs.partners(method, self.seed)
        shifts = self.inputs.shifts(self.seed, labelled=self.name != "predict")
        whole_shifts = method.epochs > 0
        data = ShiftData(shifts, self.inputs.options, self.seed, whole_shifts, whole_shifts or method.reset == "never")
        largest = max(span.stop - span.start for span in data.spans)
        cure = "Lower --data.batch_size, or --data.limit for an offline method, or raise --method.memory_limit."
        # Each pixel is held as a byte, as a float, and as the Loop's own float.
        check_memory(9 * 3 * largest * self.inputs.size**2, method.memory_limit * 2**30, f"{largest} images", cure)
        if (options.save_adapted or options.continue_from) and method.reset != "never":
            raise ValueError("--save_adapted and --continue_from are for methods that never reset, such as tent.")
        if options.save_adapted and data.spans[-1].stream:
            raise ValueError("--save_adapted needs one stream: give one shift, or --data.stream continual.")
        return data

    def _facts(self, data: ShiftData) -> dict[str, Any]:
        """All that decides the predictions."""
        origins = {shift.origin for shift in data.shifts} - {None}
        source = self.partners is not None and {
            "count": len(self.partners),
            "sha256": hashlib.sha256(self.partners.numpy().data).hexdigest(),
            "unreadable": self.unreadable_partners,
        }
        continued = self.options.continue_from
        return {
            "command": self.name,
            "name": self.options.name,
            "method": self.method.describe(),
            "seed": self.seed,
            "precision": self.precision,
            "stream": data.options.stream,
            "batch_size": data.options.batch_size,
            "weights": {"checkpoint": self.checkpoint, "sha256": fingerprint(self.inputs.network)},
            "continued_from": continued and hashlib.sha256(Path(continued).read_bytes()).hexdigest(),
            "source": source or None,
            "corruptions": origins.pop() if origins else None,
            "shifts": [
                {"name": s.name, "severity": s.severity, "available": len(s.images), "sha256": s.images.digest()}
                for s in data.shifts
            ],
            "limit": data.options.limit,
        }

    def _identity(self, facts: dict[str, Any]) -> dict[str, Any]:
        """The facts without the paths, so that a run can resume after its files have moved."""
        identity = facts | {key: facts[key] and facts[key]["sha256"] for key in ("weights", "source")}
        identity["shifts"] = {f"{s['name']} {s['severity']}": s["sha256"] for s in facts["shifts"]}
        limits = {name: self.options.trainer[f"limit_{name}_batches"] for name in ("val", "test", "predict")}
        limits["fast_dev_run"] = self.options.trainer.fast_dev_run
        return identity | {"limits": limits} | {key: self.options[key] for key in ("diagnose", "save_adapted")}

    def _run(self, out: Path, data: ShiftData, facts: dict[str, Any]) -> None:
        if self.trainer.is_global_zero:
            write_text(out / "config.yaml", yaml.safe_dump(self.resolved_config()))
        module = AdaptedModule(self.inputs.network, data, self._adapter, out)
        quietly = {"return_predictions": False} if self.name == "predict" else {"verbose": False}
        getattr(self.trainer, self.name)(module, datamodule=data, **quietly)
        if not self.trainer.is_global_zero:
            return
        if self.options.save_adapted:
            if state := module.journal.state(0):
                self.adapter.load_state_dict(state)
            self.adapter.save(out / "adapted.ckpt")
        facts |= environment(self.trainer.strategy.root_device, self.trainer.world_size)
        write_run(out, module.outcome, data, self.inputs.classes, facts)
        for logger in self.trainer.loggers:
            board.log_run(logger, read_results(out), module.outcome, data.shift_of)
            if isinstance(logger, TensorBoardLogger):
                self._log_pictures(logger, out, data)
            logger.finalize("success")

    def _adapter(self, network: nn.Module) -> Adapter:
        self.adapter = Adapter(network, self.method, source=self.partners, seed=self.seed, precision=self.precision)
        self.adapter.diagnose = self.options.diagnose
        if self.options.continue_from:
            self.adapter.restore(self.options.continue_from)
        return self.adapter

    def _log_pictures(self, logger: TensorBoardLogger, out: Path, data: ShiftData) -> None:
        if self.method.mixup is not None:
            first, _ = readable(
                Selection(data.shifts[0].images, data.shifts[0].indices[: board.GRID_IMAGES]), warn=False
            )
            if len(first):
                images = torch.stack([first[row][0] for row in range(len(first))]) / 255
                board.log_mixing(logger, images, self.adapter.mixed(images))
        if (out / DIAGNOSTICS).exists():
            from mixttt_pl.runs.diagnostics import log_diagnostics  # matplotlib and t-SNE are slow to import.

            log_diagnostics(logger.experiment, self.options.name, out)

    def _print(self, out: Path) -> None:
        if self.quiet:
            return
        results = read_results(out)
        run_table(results).print()
        for key, trouble in TROUBLES.items():
            if results["mean"][key]:
                print(f"{results['mean'][key]} {trouble}: see {RESULTS}.")
        print(f"The results are in {printable(str(out))}.")


def main(args: list[str]) -> None:
    Evaluate(args)
