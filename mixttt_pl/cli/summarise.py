"""`mixttt summarise`."""

from dataclasses import replace
from pathlib import Path

from mixttt_pl.cli.lightning import Parser, add_model_arguments, filled, lightning_for_people, resolve_configs
from mixttt_pl.common.checks import check_count
from mixttt_pl.common.text import say
from mixttt_pl.data.options import ShiftOptions
from mixttt_pl.evaluation.inputs import Inputs
from mixttt_pl.evaluation.request import Request
from mixttt_pl.source.summarise import IMAGES, mismatches, read_summary, summarise
from mixttt_pl.source.summary import Summary
from mixttt_pl.storage.files import replacing
from mixttt_pl.training.trainer import one_device


@lightning_for_people()
def main(args: list[str]) -> None:
    flags, _ = resolve_configs(args, "methods")
    options = _parser().read(flags)
    out, data = Path(options.out).expanduser(), options.data
    count = data.limit or IMAGES
    check_count("--seed_everything", options.seed_everything, 0)
    earlier = _earlier_summary(out)
    if data.class_subset and data.source and not (data.images or options.datamodule):
        raise ValueError("A summary for --data.class_subset needs the test images too: give --data.images.")
    # Inputs takes a built-in data set where no folder of test images is named.
    options.data = replace(data, images=None if options.datamodule else data.images or data.source, summary=None)
    inputs = Inputs(filled(Request, options), "test" if data.class_subset is True else "predict")
    if earlier and (faults := mismatches(earlier, inputs.network)):
        raise ValueError(f"{out} holds the summary of another model ({faults[0]}). Choose another --out.")
    say(inputs.describe())
    device = one_device(options.trainer.accelerator)
    if line := inputs.check(device):
        say(line)
    images = inputs.source_images(count).images
    summary = summarise(inputs.network.to(device), images, count=count, check=False)
    with replacing(out, overwrite=earlier is not None) as scratch:  # Another may have been written meanwhile.
        replace(summary, classes=inputs.all_classes).save(scratch)
    say(f"Wrote {out}, from {len(images)} images. Give it as --data.summary in place of --data.source.")


def _earlier_summary(out: Path) -> Summary | None:
    try:
        return read_summary(out) if out.exists() else None
    except (ValueError, OSError) as error:
        raise ValueError(f"{out} exists, and is no summary. Choose another --out.") from error


def _parser() -> Parser:
    parser = Parser(prog="mixttt summarise", description="Writes a small file that stands in for the source images.")
    parser.add_argument("-c", "--config", action="config", help="A YAML file with these options.")
    parser.add_argument("--out", type=str, required=True, help="The file to write.")
    parser.add_argument("--seed_everything", type=int, default=0, help="Chooses the images, up to --data.limit.")
    parser.add_argument("--trainer.accelerator", type=str, default="auto")
    parser.add_class_arguments(ShiftOptions, "data")
    add_model_arguments(parser)
    return parser
