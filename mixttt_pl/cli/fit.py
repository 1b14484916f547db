"""`mixttt fit`."""

from contextlib import ExitStack
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import yaml
from lightning.pytorch.callbacks import LearningRateMonitor, ModelCheckpoint
from lightning.pytorch.cli import LightningArgumentParser

from mixttt_pl.cli.arguments import command_line, method_for
from mixttt_pl.cli.lightning import Command
from mixttt_pl.data.digits import SIZE as DIGIT_SIZE
from mixttt_pl.data.options import DataOptions
from mixttt_pl.data.source import SourceData
from mixttt_pl.files import write_text
from mixttt_pl.models import checkpoint
from mixttt_pl.models.architecture import Architecture
from mixttt_pl.models.build import build, default_architecture
from mixttt_pl.models.transfer import start_from
from mixttt_pl.modules.recipe import Recipe
from mixttt_pl.modules.source import SourceModule
from mixttt_pl.presets import find_checkpoint
from mixttt_pl.runs import board
from mixttt_pl.runs.folder import claim, new_folder

# The Trainer flags that change the weights. Others may differ when a run resumes.
DECISIVE = (
    "max_epochs",
    "max_steps",
    "precision",
    "accumulate_grad_batches",
    "gradient_clip_val",
    "limit_train_batches",
)


class Fit(Command):
    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_class_arguments(Architecture, "model")
        parser.add_class_arguments(Recipe, "recipe")
        parser.add_class_arguments(DataOptions, "data")
        parser.add_argument("--pretrained", type=bool, default=False, help="Start from the backbone's public weights.")
        parser.add_argument("--init_from", type=str | None, help="Start from this checkpoint, with fresh heads.")
        parser.set_defaults({"trainer.max_epochs": 10, "trainer.num_sanity_val_steps": 0})

    def fit(self, **_: Any) -> None:
        out = Path(self.options.out or new_folder("checkpoints", "_".join(self.config_names) or "model")).expanduser()
        module, data = self._module_and_data()
        module.record = data.record()
        callbacks: list[Any] = [] if self.options.trainer.logger is False else [LearningRateMonitor()]
        if self.options.trainer.enable_checkpointing is not False:
            callbacks.append(ModelCheckpoint(out, "last", enable_version_counter=False, save_on_train_epoch_end=True))
        self.trainer = self.make_trainer(out, *callbacks)
        config, final = self.resolved_config(), out / "model.ckpt"
        with ExitStack() as stack:
            if self.trainer.is_global_zero:
                stack.enter_context(claim(out, self._identity(config, data)))
                write_text(out / "config.yaml", yaml.safe_dump(config))
            if not final.exists():
                self.trainer.fit(module, datamodule=data, ckpt_path=self._resume_point(out), weights_only=True)
                if self.trainer.is_global_zero:
                    checkpoint.save(module.network, final, **data.record())
                    self._log_settings(config)
        if self.trainer.is_global_zero:
            self._print_next(final, data)

    def _module_and_data(self) -> tuple[SourceModule, SourceData]:
        options, architecture = self.settings.data, self.settings.model
        options = replace(options, source=options.images or options.source)
        donor = checkpoint.load(self.options.init_from) if self.options.init_from else None
        if donor is not None and donor.architecture is not None:
            head, size = architecture.head, architecture.image_size or donor.architecture.image_size
            architecture = replace(donor.architecture, head=head, image_size=size, classes=architecture.classes)
        size = architecture.image_size or default_architecture(architecture.backbone, True).image_size
        if options.source is None:
            size = DIGIT_SIZE if options.dataset == "digits" else 32
            if architecture.image_size not in (None, size):
                raise ValueError(f"This data set's images are {size} pixels wide, not {architecture.image_size}.")
        data = SourceData(options, size, self.seed)
        classes = data.training.classes
        if architecture.classes not in (None, classes):
            raise ValueError("fit takes the class names from the data: leave out --model.classes.")
        network = build(replace(architecture, classes=classes, image_size=size), self.options.pretrained and not donor)
        if donor is not None:
            start_from(network, donor)
        return SourceModule(network, self.settings.recipe, len(classes), self.seed), data

    def _identity(self, config: dict[str, Any], data: SourceData) -> dict[str, Any]:
        return {
            **{key: config[key] for key in ("model", "recipe", "pretrained", "init_from", "seed_everything")},
            "trainer": {key: config["trainer"][key] for key in DECISIVE},
            "data": {"batch_size": data.options.batch_size, "sha256": data.training.digest()},
        }

    def _resume_point(self, out: Path) -> Path | None:
        path = out / "last.ckpt"
        if not path.exists():
            if not self.checkpoint:
                return None
            path = find_checkpoint(str(self.checkpoint))
        if "optimizer_states" not in checkpoint.read(path):
            raise ValueError(f"{path} holds weights alone, so training cannot resume. Start from it with --init_from.")
        return path

    def _log_settings(self, config: dict[str, Any]) -> None:
        settings = {key: config[key] for key in ("model", "recipe", "data")}
        scores = {f"final/{name}": float(value) for name, value in self.trainer.progress_bar_metrics.items()}
        for logger in self.trainer.loggers:
            board.log_settings(logger, settings, scores)
            logger.finalize("success")

    def _print_next(self, final: Path, data: SourceData) -> None:
        options, network = asdict(data.options), checkpoint.load(final)
        method = method_for(network.heads)
        if options["source"]:
            where = ["--data.source", options["source"], "--data.images", "TEST_FOLDER"]
        else:
            where = ["--data.dataset", options["dataset"] or "cifar10", "--data.root", options["root"]]
            where += ["--data.limit", 100]
        if data.unreadable:
            print(f"{len(data.unreadable)} unreadable images were left out. The checkpoint lists them.")
        print(f"Wrote {final}. Test it with:\n{command_line('test', '-c', method, '--ckpt_path', final, *where)}")


def main(args: list[str]) -> None:
    Fit(args, "fit")
