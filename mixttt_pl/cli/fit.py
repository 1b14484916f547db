"""`mixttt fit`."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from lightning.pytorch.cli import LightningArgumentParser

from mixttt_pl.cli.lightning import Command, command_line, method_for
from mixttt_pl.data.options import DataOptions
from mixttt_pl.data.training_images import SourceData
from mixttt_pl.models import checkpoint
from mixttt_pl.models.options import ModelOptions
from mixttt_pl.storage.claims import new_folder
from mixttt_pl.storage.presets import find_config, read_yaml
from mixttt_pl.training.fit import FINAL, LAST, FitRequest, fit
from mixttt_pl.training.recipe import Recipe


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
        request = replace(FitRequest(**self.options_for(FitRequest)), model=self._model())
        if training := fit(request, out, self.resolved_config()):
            self._print_next(out, training.data)

    def _model(self) -> ModelOptions:
        """The finetune preset's backbone only names weights to start from, and so gives way to --init_from."""
        model = self.settings.model
        if self.options.init_from and "finetune" in self.config_names and not self.backbone_flagged:
            preset = read_yaml(find_config("finetune", "fit"))["model"]["backbone"]
            return replace(model, backbone=None) if model.backbone == preset else model
        return model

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
