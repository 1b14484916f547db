"""What `auto` costs against plain inference: along a stream, from the command line, and in memory.

python benchmarks/auto_costs.py stream --model cifar10_contrastive
python benchmarks/auto_costs.py stream --model timm/resnet18.a1_in1k
python benchmarks/auto_costs.py settled
python benchmarks/auto_costs.py predict
python benchmarks/auto_costs.py memory --model resnet18    # or unet
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from multiprocessing import get_context
from pathlib import Path

import timm
import torch
from costs import noisy_images, seconds
from PIL import Image
from segmenters import UNet
from torch import Tensor, nn
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

import mixttt_pl
from mixttt_pl.common.tensors import as_bytes, as_floats
from mixttt_pl.methods.auto.candidates import BOTH
from mixttt_pl.methods.auto.constants import SETTLED_AFTER, TRIAL_IMAGES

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
    model, summary = mixttt_pl.load(options.model).to(options.device), None
    if model.summary:
        images = noisy_images(options.root)[: options.images]
    else:
        # There are too few photographs for a long stream, and a repeat would be no evidence. So it is of crops.
        clean, crop = photographs(options.root / "imagenet/source", 800, 288), v2.RandomResizedCrop(224, (0.3, 1))
        # A list of them would leave a gigabyte free in the heap, which may spare plain inference its page faults.
        images = torch.empty(options.images, 3, 224, 224, dtype=torch.uint8)
        for image, row in zip(images, torch.randperm(options.images) % len(clean), strict=True):
            image.copy_(as_bytes(with_noise(crop(clean[row]))))
        summary = mixttt_pl.summarise(model, torch.stack([crop(image) for image in clean]), check=False)

    def timed(adapter: mixttt_pl.Loop, images: Tensor, size: int) -> Tensor:
        calls = map(as_floats, images.to(options.device).split(size))
        return torch.tensor([(seconds(adapter, call), seconds(model, call)) for call in calls])

    def report(name: str, times: Tensor) -> None:
        longest = times[:, 0].max() / times[:, 1].median()
        print(f"{name}: {times[:, 0].sum() / times[:, 1].sum():.2f} times inference, longest call {longest:.1f}")

    adapter = mixttt_pl.adapt(model, summary=summary, cuda_graph=True)
    timed(adapter, images[:1], 1)
    report(f"Batch size 1, on trial, {SINGLES} images", timed(adapter, images[1 : 1 + SINGLES], 1))
    adapter.reset()
    times = timed(adapter, images[:-SINGLES], BATCH)
    report(f"Batch size {BATCH}, on trial", times[: TRIAL_IMAGES // BATCH])
    if len(later := times[SETTLED_AFTER // BATCH + 1 :]):
        report(f"Batch size {BATCH}, from image {SETTLED_AFTER}", later)
    report(f"Batch size {BATCH}, all {len(images) - SINGLES} images", times)
    report(f"Batch size 1, settled, {SINGLES} images", timed(adapter, images[-SINGLES:], 1))
    print(f"Images in each shift: {[shift.count for shift in adapter._state.stages[0].shifts]}")
    print(f"A plain call of {BATCH} takes {1000 * times[:, 1].median():.1f} ms. {adapter.health()}")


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


def large_case(options: argparse.Namespace) -> tuple[nn.Module, Tensor, int]:
    """A model, 8 large pictures as bytes, and the batch size."""
    torch.manual_seed(0)  # Both processes must build the same decoder.
    if options.model == "unet":
        model, size, batch = UNet(19, pretrained=True).eval(), (1024, 2048), 1
    else:
        model, size, batch = timm.create_model("resnet18.a1_in1k", pretrained=True).eval(), (1024, 1024), 2
    files = ImageFolder(options.root / "imagenet/source", v2.Compose([v2.Resize(size), v2.PILToTensor()]))
    return model, torch.stack([files[row][0] for row in range(8)]), batch


def summarise_large(options: argparse.Namespace, file: Path) -> None:
    mixttt_pl.summarise(*large_case(options)[:2], check=False).save(file)


@torch.no_grad()
def memory(options: argparse.Namespace) -> None:
    """The process's peak after plain calls, and then after calls on trial."""
    with tempfile.TemporaryDirectory() as folder:
        with ProcessPoolExecutor(1, get_context("spawn")) as apart:  # That peak must not count.
            apart.submit(summarise_large, options, file := Path(folder, "source.summary")).result()
        model, pictures, batch = large_case(options)

        def peak_after(predict: Callable[[Tensor], Tensor]) -> int:
            for call in pictures[:4].split(batch):
                predict(with_noise(call / 255))
            return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10

        peaks = peak_after(model), peak_after(adapter := mixttt_pl.adapt(model, summary=file))
        torch.save(adapter.state_dict(), file)
        state = file.stat().st_size >> 10
    print(f"Peak {peaks[1]} MiB for {peaks[0]}: {peaks[1] / peaks[0]:.2f} times. State {state} KiB.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["stream", "settled", "predict", "memory"])
    parser.add_argument("--model", default="cifar10_contrastive")
    parser.add_argument("--images", type=int, default=10000)
    parser.add_argument("--root", type=Path, default=Path("data"))
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--device", default="cpu", help="for a stream")
    parser.add_argument("--seed", type=int, default=0, help="draws the crops and their noise")
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    torch.manual_seed(options.seed)
    {"stream": stream, "settled": settled, "predict": predict, "memory": memory}[options.what](options)


if __name__ == "__main__":
    main()
