"""`mixttt export`."""

from pathlib import Path

from mixttt_pl.cli.lightning import Parser
from mixttt_pl.cli.model_flags import add_module_argument
from mixttt_pl.models.export import PROGRAMS
from mixttt_pl.runs.export import export
from mixttt_pl.text import printable


def main(args: list[str]) -> None:
    parser = Parser(prog="mixttt export", description="Writes a run's last state as a static model.")
    parser.add_argument("run", type=str, help="A run's folder, or an adapted checkpoint.")
    parser.add_argument("--out", type=str, required=True, help="A .pt2, .onnx, .safetensors or .pth file to write.")
    add_module_argument(parser)
    options = parser.instantiate(parser.parse_args(args[1:]))
    out = Path(options.out).expanduser()
    architecture, lost = export(Path(options.run).expanduser(), out, options.module)
    if out.suffix in PROGRAMS:
        print(printable(f"Wrote {out}. It takes any number of images in [0, 1], {architecture.preprocessing}."))
    else:
        print(printable(f"Wrote {out}, under the keys of the weights that came in."))
    if lost:
        print(f"Part of the gain is lost, since those keys cannot hold {'; '.join(lost)}. .pt2 and .onnx keep it.")
