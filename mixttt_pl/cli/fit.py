"""`mixttt fit`."""

from contextlib import ExitStack
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import yaml
from lightning.pytorch.callbacks import LearningRateMonitor
from lightning.pytorch.cli import LightningArgumentParser
from lightning.pytorch.plugins import TorchCheckpointIO

from mixttt_pl.cli.arguments import command_line, method_for
from mixttt_pl.cli.lightning import Command
from mixttt_pl.data.options import DataOptions
from mixttt_pl.data.training_images import SourceData
from mixttt_pl.evaluation import board
from mixttt_pl.models import checkpoint
from mixttt_pl.models.options import ModelOptions
from mixttt_pl.storage.claims import CLAIM, begun_on_release, claim, complete_claim, new_folder
from mixttt_pl.storage.files import write_text
from mixttt_pl.storage.presets import find_checkpoint, find_config, read_yaml
from mixttt_pl.training.fit import (
    Training,
    as_released,
    check_continues,
    is_from_release,
    prepare,
    read_resumable,
    stopped_early,
    with_flip,
)
from mixttt_pl.training.module import SourceModule
from mixttt_pl.training.recipe import Recipe
from mixttt_pl.training.saving import LastWholeEpoch, WholeFiles, check_converging

LAST, FINAL = "last.ckpt", "model.ckpt"


class Fit(Command):
    def __init__(self, args: list[str], presets: str) -> None:
        self.backbone_flagged = any(arg.startswith("--model.backbone") for arg in args)
        super().__init__(args, presets)

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_class_arguments(ModelOptions, "model")
        parser.add_class_arguments(Recipe, "recipe")
        parser.add_class_arguments(DataOptions, "data")
        parser.add_argument("--pretrained", type=bool, default=False, help="Start from the backbone's public weights.")
        parser.add_argument("--init_from", type=str | None, help="Start from these weights, with fresh heads.")
        parser.set_defaults({"trainer.max_epochs": 10, "trainer.num_sanity_val_steps": 0})

    def fit(self, **_: Any) -> None:
        options = self.options
        out = Path(options.out or new_folder("checkpoints", "_".join(self.config_names) or "model")).expanduser()
        given = self._given_checkpoint(out)
        released = begun_on_release(out) or (given is not None and is_from_release(given))
        training = prepare(
            self._model(), self.settings.data, self.seed, options.pretrained, options.init_from, released
        )
        if training.lost_classifier and self.settings.recipe.freeze_encoder and not self.settings.recipe.class_weight:
            raise ValueError(
                f"The classes of {options.init_from} are not those of the training images, so it needs a new last "
                "layer, which --recipe.class_weight 0 would leave untrained."
            )
        self._make_trainer(out)
        self.settings.recipe = with_flip(
            self.settings.recipe, self.settings.data, [out / CLAIM, *filter(None, [given])]
        )
        config = self.resolved_config()
        config["recipe"]["flip"] = self.settings.recipe.flip
        identity = training.identity(self.settings.recipe, config["trainer"], self.trainer)
        identity |= {"continued_from": given and check_continues(given, identity), "released": released}
        claimed = as_released(identity, config) if begun_on_release(out) else identity
        config["model"] |= {"backbone": training.architecture.backbone, "norm": training.architecture.norm}
        with ExitStack() as stack:
            if self.trainer.is_global_zero:
                stack.enter_context(claim(out, claimed))
                write_text(out / "config.yaml", yaml.safe_dump(config))
            if not (out / FINAL).exists() or checkpoint.read(out / FINAL).get("unfinished"):
                if self.trainer.is_global_zero:
                    complete_claim(out, claimed)
                self._train(training, out, given, identity, config)
        if self.trainer.is_global_zero:
            self._print_next(out, training.data)

    def _model(self) -> ModelOptions:
        """The finetune preset's backbone only names weights to start from, and so gives way to --init_from."""
        model = self.settings.model
        if self.options.init_from and "finetune" in self.config_names and not self.backbone_flagged:
            preset = read_yaml(find_config("finetune", "fit"))["model"]["backbone"]
            return replace(model, backbone=None) if model.backbone == preset else model
        return model

    def _given_checkpoint(self, out: Path) -> Path | None:
        """The file that --ckpt_path names. Once the fit has a last.ckpt of its own, that file may be gone."""
        if not self.checkpoint:
            return None
        if (out / LAST).exists() and not Path(self.checkpoint).expanduser().exists():
            return out / LAST
        return find_checkpoint(str(self.checkpoint))

    def _make_trainer(self, out: Path) -> None:
        callbacks: list[Any] = [] if self.options.trainer.logger is False else [LearningRateMonitor()]
        if self.options.trainer.enable_checkpointing is not False:
            callbacks.append(LastWholeEpoch(out))
        self.trainer = self.make_trainer(out, *callbacks)
        if type(self.trainer.strategy.checkpoint_io) is TorchCheckpointIO:
            self.trainer.strategy.checkpoint_io = WholeFiles()

    def _train(
        self, training: Training, out: Path, given: Path | None, identity: dict[str, Any], config: dict[str, Any]
    ) -> None:
        network, data = training.network, training.data
        module = SourceModule(network, self.settings.recipe, len(data.training.classes), self.seed)
        module.record = {**data.record(), "fit": identity}
        resumed = out / LAST if (out / LAST).exists() else given
        if resumed:
            read_resumable(resumed)
        self.trainer.fit(module, datamodule=data, ckpt_path=resumed, weights_only=True)
        unfinished = {"unfinished": True} if stopped_early(self.trainer) else {}
        if self.trainer.is_global_zero:
            check_converging(network, self.trainer.current_epoch - 1, final=True)
            summary = training.summary(self.trainer.strategy.root_device)
            checkpoint.save(network, out / FINAL, **data.record(), **unfinished, summary=summary)
            self._log_settings(config)

    def _log_settings(self, config: dict[str, Any]) -> None:
        settings = {key: config[key] for key in ("model", "recipe", "data")}
        scores = {f"final/{name}": float(value) for name, value in self.trainer.progress_bar_metrics.items()}
        for logger in self.trainer.loggers:
            board.log_settings(logger, settings, scores)
            logger.finalize("success")

    def _print_next(self, out: Path, data: SourceData) -> None:
        options, final = asdict(data.options), out / FINAL
        content = checkpoint.read(final)
        method = method_for([content["hyper_parameters"]["head"]])
        if content.get("unfinished"):
            start = "from the last whole epoch" if (out / LAST).exists() else "from the start: no epoch was saved"
            print(f"Training was stopped before its end. The same command with --out {out} goes on {start}.")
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
