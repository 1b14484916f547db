"""What `auto` costs against plain inference, on one thread: along a stream, from the command line, and in memory.

python benchmarks/auto_costs.py stream --model cifar10_contrastive
python benchmarks/auto_costs.py stream --model timm/resnet18.a1_in1k --images 640
python benchmarks/auto_costs.py settled
python benchmarks/auto_costs.py predict
python benchmarks/auto_costs.py memory
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import torch
from costs import noisy_images, seconds
from PIL import Image
from segmenters import UNet
from torch import Tensor
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

import mixttt_pl
from mixttt_pl.methods.auto.constants import SETTLED_AFTER, TRIAL_IMAGES
from mixttt_pl.methods.auto.shift import BOTH

BATCH, SINGLES = 64, 48
PLAIN_SCRIPT = """
import sys, torch
from torchvision.datasets import ImageFolder
from torchvision.transforms import ToTensor
model = torch.jit.load(sys.argv[2])
with torch.inference_mode():
    classes = [model(x).argmax(1) for x, _ in torch.utils.data.DataLoader(ImageFolder(sys.argv[1], ToTensor()), 64)]
"""


def photographs(folder: Path, count: int, size: int) -> Tensor:
    images = ImageFolder(folder, v2.Compose([v2.Resize((size, size)), v2.PILToTensor()]))
    return torch.stack([images[row][0] for row in range(count)]) / 255


def with_noise(images: Tensor) -> Tensor:
    return (images + 0.2 * torch.randn_like(images)).clamp(0, 1)


@torch.no_grad()
def stream(options: argparse.Namespace) -> None:
    """The adapter and the bare model take turns on the same calls."""
    model, summary = mixttt_pl.load(options.model), None
    if model.summary:
        images = noisy_images(options.root)[: options.images]
    else:
        clean = photographs(options.root / "imagenet/source", options.images, 224)
        images, summary = with_noise(clean), mixttt_pl.summarise(model, clean[-128:], check=False)

    def timed(adapter: mixttt_pl.Loop, images: Tensor, size: int) -> Tensor:
        return torch.tensor([(seconds(adapter, call), seconds(model, call)) for call in images.split(size)])

    def report(name: str, times: Tensor) -> None:
        longest = times[:, 0].max() / times[:, 1].median()
        print(f"{name}: {times[:, 0].sum() / times[:, 1].sum():.2f} times inference, longest call {longest:.1f}")

    adapter = mixttt_pl.adapt(model, summary=summary)
    adapter(images[:1]), model(images[:1])
    report(f"Batch size 1, on trial, {SINGLES} images", timed(adapter, images[1 : 1 + SINGLES], 1))
    adapter.reset()
    times = timed(adapter, images[:-SINGLES], BATCH)
    report(f"Batch size {BATCH}, on trial", times[: TRIAL_IMAGES // BATCH])
    report(f"Batch size {BATCH}, from image {SETTLED_AFTER}", times[SETTLED_AFTER // BATCH + 1 :])
    report(f"Batch size {BATCH}, all {len(images) - SINGLES} images", times)
    report(f"Batch size 1, settled, {SINGLES} images", timed(adapter, images[-SINGLES:], 1))
    print(f"A plain call of {BATCH} takes {times[:, 1].median():.3f} s. {adapter.health()}")


@torch.no_grad()
def settled(options: argparse.Namespace) -> None:
    """For larger models, whose trials take long: one call fits the costliest correction, which is then settled on."""
    resnet, unet = mixttt_pl.load("timm/resnet18.a1_in1k"), UNet(11, pretrained=True).eval()
    for name, model in {"ResNet-18": resnet, "U-Net": unet}.items():
        clean = photographs(options.root / "imagenet/source", 32 + 6 * 32 + SINGLES, 224)
        adapter, images = mixttt_pl.adapt(model, source=clean[:32], check=False), with_noise(clean)
        adapter(images[:32])
        memory = adapter._state.stages[0].memory
        memory["shifts"] = [replace(one, count=2 * SETTLED_AFTER, choice=BOTH) for one in memory["shifts"]]
        for size, part in ((32, images[32:-SINGLES]), (1, images[-SINGLES:])):
            times = torch.tensor([(seconds(adapter, call), seconds(model, call)) for call in part.split(size)])
            print(f"{name}, batch size {size}: {times[:, 0].sum() / times[:, 1].sum():.2f} times inference")
        print(f"Shifts: {[(one.count, one.choice) for one in adapter._state.stages[0].shifts]}")


def predict(options: argparse.Namespace) -> None:
    """From start to end, on JPEG files."""
    with tempfile.TemporaryDirectory() as folder:
        (files := Path(folder, "pictures/all")).mkdir(parents=True)
        for number, image in enumerate((noisy_images(options.root)[: options.images] * 255).round().byte()):
            Image.fromarray(image.permute(1, 2, 0).numpy()).save(files / f"{number}.jpg", quality=95)
        traced = f"{folder}/model.pt"  # The plain script imports nothing of ours.
        torch.jit.trace(mixttt_pl.load("cifar10_contrastive"), torch.rand(BATCH, 3, 32, 32)).save(traced)
        ours = [
            "-m",
            "mixttt_pl",
            "predict",
            "-c",
            "auto",
            "--ckpt_path",
            "cifar10_contrastive",
            "--data.images",
            files,
        ]
        for name, words in (
            ("plain", ["-c", PLAIN_SCRIPT, files.parent, traced]),
            ("auto", [*ours, "--out", f"{folder}/run"]),
        ):
            started = time.perf_counter()
            subprocess.run([sys.executable, *words], check=True, capture_output=True)
            print(f"{name}: {time.perf_counter() - started:.1f} s")


@torch.no_grad()
def memory(options: argparse.Namespace) -> None:
    """The process's peak for ResNet-18 at 1,024 pixels, first after plain calls of 2 images and then after a trial."""
    model, clean = mixttt_pl.load("timm/resnet18.a1_in1k"), photographs(options.root / "imagenet/source", 12, 1024)
    images = with_noise(clean)
    model.architecture = None  # It would ask for 224 pixels.
    for call in images[:4].split(2):
        model(call)
    plain = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    with tempfile.TemporaryDirectory() as folder:
        torch.save(clean[:8].clone(), file := Path(folder, "source.pt"))
        making = "import sys, torch, mixttt_pl as m; n = m.load('timm/resnet18.a1_in1k'); n.architecture = None; "
        making += "m.summarise(n, torch.load(sys.argv[1]), check=False).save(sys.argv[1])"
        subprocess.run([sys.executable, "-c", making, file], check=True)  # Its own peak must not count.
        adapter = mixttt_pl.adapt(model, summary=file)
        for call in images.split(2):
            adapter(call)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        torch.save(adapter.state_dict(), file)
        print(
            f"Peak {peak >> 10} MiB for {plain >> 10}: {peak / plain:.2f} times. State {file.stat().st_size >> 10} KiB."
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["stream", "settled", "predict", "memory"])
    parser.add_argument("--model", default="cifar10_contrastive")
    parser.add_argument("--images", type=int, default=10000)
    parser.add_argument("--root", type=Path, default=Path("data"))
    options = parser.parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    {"stream": stream, "settled": settled, "predict": predict, "memory": memory}[options.what](options)


if __name__ == "__main__":
    main()
