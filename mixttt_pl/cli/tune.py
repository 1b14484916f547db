"""`mixttt tune`."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch
import yaml
from lightning.fabric import Fabric

from mixttt_pl.adaptation.inputs import check_range
from mixttt_pl.adaptation.loop import Loop
from mixttt_pl.adaptation.method import Method
from mixttt_pl.adaptation.precision import check_precision
from mixttt_pl.cli.arguments import command_line, resolve_configs
from mixttt_pl.cli.lightning import Parser
from mixttt_pl.data.corruptions.names import CLEAN, VALIDATION
from mixttt_pl.data.images import Selection, readable
from mixttt_pl.data.options import ShiftOptions
from mixttt_pl.data.shifts import Shift
from mixttt_pl.files import write_text
from mixttt_pl.methods import changed
from mixttt_pl.models.checkpoint import fingerprint
from mixttt_pl.runs.folder import claim, new_folder, read_json, write_json
from mixttt_pl.runs.inputs import Inputs
from mixttt_pl.runs.search import Sample, Trial, search_space, trials

FORMAT_VERSION = 1
TUNED, TRIALS = "tuned.yaml", "trials.json"


def main(args: list[str]) -> None:
    args, names = resolve_configs(args, "methods")
    parser = _parser()
    options = parser.instantiate(parser.parse_args(args[1:]))
    check_range("--minutes", options.minutes, 0)
    check_precision(options.trainer.precision)
    method, seed = options.method, options.seed_everything
    space = search_space(method, options.search)
    inputs = Inputs(options.ckpt_path, _validation_only(options.data, method), held_out=True)
    partners, _ = inputs.partners(method, seed)
    shifts = inputs.shifts(seed)
    out = Path(options.out or new_folder("runs", "_".join(["tuned", *names]))).expanduser()
    identity = {
        "method": method.describe(),
        "weights": fingerprint(inputs.network),
        "data": {f"{shift.name} {shift.severity}": [len(shift.indices), shift.images.digest()] for shift in shifts},
        "search": {name: str(distribution) for name, distribution in space.items()},
        "batch_size": inputs.options.batch_size,
        "minutes": options.minutes,
        "precision": options.trainer.precision,
        "seed": seed,
    }
    with claim(out, identity):
        if not (out / TUNED).exists():
            network = inputs.network.to(Fabric(accelerator=options.trainer.accelerator, devices=1).device)

            def make_loop(method: Method) -> Loop:
                return Loop(network, method, source=partners, seed=seed, precision=options.trainer.precision)

            stored = read_json(out / TRIALS, FORMAT_VERSION)["trials"] if (out / TRIALS).exists() else []
            done = [Trial(**trial) for trial in stored]
            samples, size = [_sample(shift) for shift in shifts], inputs.options.batch_size
            for trial in trials(method, space, make_loop, samples, size, 60 * options.minutes, seed, list(done)):
                print(f"{trial.error:6.2f}% in {trial.seconds:.0f} s with {trial.settings}", flush=True)
                done.append(trial)
                write_json(
                    out / TRIALS, {"format_version": FORMAT_VERSION, **identity, "trials": list(map(asdict, done))}
                )
            _write_best(out, method, done, size)
    print(f"Test it with:\n{command_line('test', '-c', out / TUNED, '--ckpt_path', options.ckpt_path)}")


def _parser() -> Parser:
    parser = Parser(prog="mixttt tune", description="Chooses a method's settings on held-out training images.")
    parser.add_argument("-c", "--config", action="config", help="A method's preset or file.")
    parser.add_argument("--ckpt_path", type=str | None, help="A checkpoint's file or name.")
    parser.add_argument("--out", type=str | None, help="The output folder. The same command resumes in it.")
    parser.add_argument("--minutes", type=float, default=10.0, help="The budget.")
    search = "Such as '{lr: {low: 0.001, high: 0.1}, copies: [8, 16]}'. By default lr, from a tenth to ten times."
    parser.add_argument("--search", type=dict[str, Any] | None, help=search)
    parser.add_argument("--seed_everything", type=int, default=0)
    parser.add_argument("--trainer.precision", type=str, default="32-true")
    parser.add_argument("--trainer.accelerator", type=str, default="auto")
    parser.add_class_arguments(Method, "method")
    parser.add_class_arguments(ShiftOptions, "data", skip={"stream"})
    return parser


def _validation_only(options: ShiftOptions, method: Method) -> ShiftOptions:
    names = [options.shifts] if isinstance(options.shifts, str) else options.shifts or list(VALIDATION)
    if reserved := [name for name in names if name not in (*VALIDATION, CLEAN)]:
        raise ValueError(f"Tuning may not see {', '.join(reserved)}. It can use {', '.join(VALIDATION)} and clean.")
    return replace(options, shifts=names, limit=options.limit or (100 if method.reset == "sample" else 500))


def _sample(shift: Shift) -> Sample:
    images, _ = readable(Selection(shift.images, shift.indices))
    if not len(images):
        raise ValueError("No held-out image can be read.")
    pixels = torch.stack([images[row][0] for row in range(len(images))])
    return pixels, torch.arange(len(images)), torch.from_numpy(images.labels)


def _write_best(out: Path, method: Method, done: list[Trial], batch_size: int) -> None:
    if not done:
        raise ValueError(
            "The budget ended before one trial did. Raise --minutes or lower --data.limit, in a new --out."
        )
    best = min(done, key=lambda trial: trial.error)  # A tie goes to the earlier, and the first is the method as given.
    summary = (
        f"The best of {len(done)} trials: {best.error:.2f}% error on held-out images, against {done[0].error:.2f}%."
    )
    config = {"method": changed(method, best.settings).describe(), "data": {"batch_size": batch_size}}
    write_text(out / TUNED, f"# {summary}\n{yaml.safe_dump(config, sort_keys=False)}")
    print(summary)
