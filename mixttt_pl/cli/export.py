"""`mixttt export`."""

from pathlib import Path

from mixttt_pl.cli.lightning import Parser, add_module_argument
from mixttt_pl.common.text import say
from mixttt_pl.models.export import FORMATS, WEIGHTS, export


def main(args: list[str]) -> None:
    parser = Parser(prog="mixttt export", description="Writes a run's last state as a static model.")
    parser.add_argument("run", type=str, help="A run's folder, or an adapted checkpoint.")
    parser.add_argument("--out", type=str, required=True, help=f"The file to write: {', '.join(FORMATS)}.")
    parser.add_argument("--shift", type=str | int | None, help="Which domain or shift, where the run has several.")
    add_module_argument(parser)
    options = parser.read(args[1:])
    out = Path(options.out).expanduser()
    written = export(Path(options.run).expanduser(), out, options.module, options.shift)
    if out.suffix in WEIGHTS:
        keys = ", under the keys of the weights that came in" if written.same_keys else ""
        say(f"Wrote {out}{keys}.")
    else:
        say(f"Wrote {out}. It takes any number of images in [0, 1], {written.architecture.preprocessing}.")
    record = written.record
    say(f"It holds the model with {record.contents}, for shift {record.name} of {record.images} images.")
    if record.agreement:
        agreeing, compared = record.agreement
        print(f"It agrees with the run on {agreeing:.4g} of {compared} of those ({100 * agreeing / compared:.0f}%).")
    else:
        print("How often it agrees with the run was not measured.")
    if out.suffix in WEIGHTS and written.same_keys and written.architecture.subset:
        print("Those keys cannot hold the restriction to a subset of the classes. .pt2 and .onnx keep it.")
