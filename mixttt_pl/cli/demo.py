"""`mixttt demo`."""

import argparse
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path

import torch

from mixttt_pl.cli import evaluate, fit, user_path
from mixttt_pl.cli.lightning import command_line
from mixttt_pl.cli.report import show
from mixttt_pl.data.builtin import shapes
from mixttt_pl.reports.groups import read_groups
from mixttt_pl.reports.pictures import add_pictures
from mixttt_pl.reports.report import compare
from mixttt_pl.storage.claims import new_folder
from mixttt_pl.storage.files import replacing
from mixttt_pl.training.tiny_unet import TinyUNet, trained_unet

SHIFTS = "[impulse_noise,motion_blur,contrast]"
QUIET = ["--trainer.enable_progress_bar=false", "--trainer.enable_model_summary=false"]
UPRIGHT = ["--method.objective.flip=false"]  # A mirrored digit is another shape.
FEW_COPIES = [*UPRIGHT, "--method.objective.copies=8"]
# For each training preset: the methods to run on its checkpoint, and what the tiny digits change in them.
PLAN = {
    "digits_contrastive": {
        ("auto",): [],
        ("norm", "tent", "mixtent"): ["--data.batch_size=25"],
        ("tttpp", "mixtttpp"): [*UPRIGHT, "--method.offline_batch_size=25", "--method.lr=1e-3"],
    },
    "digits_rotation": {
        ("ttt", "mixttt"): [*FEW_COPIES, "--method.steps=3"],
        ("ttt_online", "mixttt_online"): FEW_COPIES,
        ("spectral",): ["--method.average=1"],
    },
}
SEGMENTING = ("auto", "norm", "tent")


def main(args: list[str]) -> None:
    parser = argparse.ArgumentParser("mixttt demo", description="Trains, corrupts and adapts small models, offline.")
    parser.add_argument("--out", type=user_path, help="default: a new folder under runs/")
    parser.add_argument("--limit", type=int, default=75, help="test digits for each of the three corruptions")
    options = parser.parse_args(args[1:])
    out, runs = options.out or new_folder("runs", "demo"), []
    for preset, families in PLAN.items():
        print(f"Training {preset}", flush=True)
        with redirect_stdout(StringIO()):
            fit.main(["fit", f"--config={preset}", f"--out={out / preset}", "--trainer.logger=false", *QUIET])
        data = [f"--ckpt_path={out / preset / 'model.ckpt'}", f"--data.shifts={SHIFTS}"]
        data += [f"--data.limit={options.limit}"]
        for methods, changes in families.items():
            for method in methods:
                runs.append(_test(method, out, *data, *changes, f"--health={str(method == 'auto').lower()}"))
    show(compare(read_groups(runs), []), out, printed=("errors", "differences", "health"))
    _segment(out / "segmentation")
    cifar = ["--ckpt_path", "cifar10_rotation", "--data.shifts", "gaussian_noise", "--data.limit", 200]
    print("\nThese digits and shapes only show the machinery. Next, try:")
    print(f"  {command_line('--logdir', out, program='tensorboard')}")
    print(f"  {command_line('configs')}")
    print(f"  {command_line('corrupt', 'cifar10', '--download', '--corruptions', 'gaussian_noise')}")
    print(f"  {command_line('test', '-c', 'auto', *cifar)}")


def _segment(out: Path) -> None:
    """Goes the way of a user's segmenter: a class, its weights, and folders of pictures and masks."""
    print("\nTraining a U-Net on drawn shapes", flush=True)
    training, (pictures, masks) = shapes.shapes(128, seed=0), shapes.shapes(48, seed=1)
    for name, arrays in {"source": training[0], "pictures": pictures, "masks": masks}.items():
        shapes.write_pngs(out / name, arrays)
    if not (weights := out / "unet.pth").exists():
        with replacing(weights) as scratch:
            torch.save(trained_unet(*training).state_dict(), scratch)
    model = [f"--module={TinyUNet.__module__}.TinyUNet", f"--ckpt_path={weights}"]
    model += [f"--model.image_size=[{shapes.HEIGHT},{shapes.WIDTH}]", f"--model.classes=[{','.join(shapes.CLASSES)}]"]
    data = [f"--data.source={out / 'source'}", f"--data.images={out / 'pictures'}", f"--data.masks={out / 'masks'}"]
    data += [f"--data.shifts={SHIFTS}", "--data.batch_size=16"]
    runs = [_test(method, out, *model, *data, "--health=false", "--trainer.logger=false") for method in SEGMENTING]
    report = compare(read_groups(runs), [])
    add_pictures(report)
    show(report, out, printed=("miou",))


def _test(method: str, out: Path, *flags: str) -> Path:
    """Gives the run's folder."""
    print(f"  adapting with {method}", flush=True)
    with redirect_stdout(StringIO()):
        evaluate.main(["test", f"--config={method}", f"--out={out / method}", *flags, *QUIET])
    return out / method
