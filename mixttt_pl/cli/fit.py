"""`mixttt fit`."""

from dataclasses import replace
from pathlib import Path

from lightning.pytorch.cli import LightningArgumentParser

from mixttt_pl.cli.lightning import Command, command_line, filled, lightning_for_people, method_for
from mixttt_pl.data.options import DataOptions
from mixttt_pl.data.training_images import SourceData
from mixttt_pl.models import checkpoint
from mixttt_pl.models.options import ModelOptions
from mixttt_pl.storage.claims import new_folder
from mixttt_pl.storage.presets import find_config, read_yaml
from mixttt_pl.training.fit import FINAL, LAST, fit
from mixttt_pl.training.recipe import Recipe
from mixttt_pl.training.start import FitRequest


class Fit(Command):
    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_class_arguments(ModelOptions, "model")
        parser.add_class_arguments(Recipe, "recipe")
        parser.add_class_arguments(DataOptions, "data")
        parser.add_argument("--pretrained", type=bool, default=False, help="Start from the backbone's public weights.")
        parser.add_argument("--init_from", type=str | None, help="Start from these weights, with fresh heads.")
        parser.add_argument("--ckpt_path", type=str | None, help="Resume from this last.ckpt of the same fit.")
        parser.set_defaults({"trainer.max_epochs": 10, "trainer.num_sanity_val_steps": 0})


@lightning_for_people()
def main(args: list[str]) -> None:
    command = Fit(args, "fit")
    options, names = command.options, command.config_names
    # The finetune preset's backbone only names weights to start from, and so gives way to --init_from.
    gives_way = options.init_from and "finetune" in names and not any(a.startswith("--model.backbone") for a in args)
    if gives_way and options.model.backbone == read_yaml(find_config("finetune", "fit"))["model"]["backbone"]:
        options.model = replace(options.model, backbone=None)
    out = Path(options.out or new_folder("checkpoints", "_".join(names) or "model")).expanduser()
    if training := fit(filled(FitRequest, options), out, command.resolved_config()):
        _print_next(out, training.data)


def _print_next(out: Path, data: SourceData) -> None:
    options, final = data.options, out / FINAL
    content = checkpoint.read(final)
    method = method_for([content["hyper_parameters"]["head"]])
    if content.get("unfinished"):
        start = "from the last whole epoch" if (out / LAST).exists() else "from the start: no epoch was saved"
        print(f"Training was stopped before its end. The same command with --out {out} goes on {start}.")
    if options.source:
        where = ["--data.source", options.source, "--data.images", "TEST_FOLDER"]
    else:
        where = ["--data.dataset", options.dataset or "cifar10", "--data.root", options.root, "--data.limit", "100"]
    if data.unreadable:
        print(f"{len(data.unreadable)} unreadable images were left out. The checkpoint lists them.")
    print(f"Wrote {final}. Test it with:\n{command_line('test', '-c', method, '--ckpt_path', final, *where)}")
