"""Runs the smallest model of each timm and torchvision family through tent and spectral, against a plain loop.

The weights are random. Each family's outcome is appended to --out, and a second start does only the rest.
"""

import argparse
import json
import re
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable
from copy import deepcopy
from functools import partial
from pathlib import Path
from typing import Any

import timm
import torch
import torchvision
from torch import Tensor, nn

import mixttt_pl
from mixttt_pl.common.draws import VIEWS, Draws
from mixttt_pl.loop.objective import unmixed
from mixttt_pl.models.norms import is_batch_norm
from mixttt_pl.source.pool import Pool

SMALL_FIRST = (
    "test",
    "atto",
    "femto",
    "pico",
    "nano",
    "xxs",
    "micro",
    "tiny",
    "xs",
    "mini",
    "small",
    "b0",
    "18",
    "base",
)
SETTINGS = {
    "tent": {"optimizer": "sgd", "lr": 0.1, "small_call": 0},  # As published, on two images too.
    "spectral": {"steps": 1, "copies": 2, "average": 1, "lr": 0.1, "clip": None},
}
Build = Callable[..., nn.Module]


def families() -> dict[str, dict[str, Build]]:
    found: dict[str, dict[str, Build]] = defaultdict(dict)
    for module in timm.list_modules():
        for name in timm.list_models(module=module):
            found[f"timm/{module}"][name] = partial(timm.create_model, name, num_classes=10)
    for name in torchvision.models.list_models(torchvision.models):
        builder = torchvision.models.get_model_builder(name)
        quick = {"init_weights": False} if name in ("googlenet", "inception_v3") else {}
        found[f"torchvision/{builder.__module__.rpartition('.')[2]}"][name] = partial(builder, num_classes=10, **quick)
    return found


def smallest(builders: dict[str, Build]) -> tuple[float, str]:
    """By parameters. A model is abandoned as soon as it has more than the best so far."""
    best = (float("inf"), "")
    count = [0]

    def add(_: nn.Module, __: str, parameter: Tensor | None) -> None:
        count[0] += 0 if parameter is None else parameter.numel()
        if count[0] > 1.05 * best[0]:
            raise OverflowError

    def likely_order(name: str) -> tuple[int, list[int]]:
        hint = next((place for place, word in enumerate(SMALL_FIRST) if word in name), len(SMALL_FIRST))
        return hint, [int(number) for number in re.findall(r"\d+", name)]

    names = sorted(builders, key=likely_order)
    with nn.modules.module.register_module_parameter_registration_hook(add), torch.device("meta"):
        for name in names:
            count[0] = 0
            try:
                best = min(best, (sum(p.numel() for p in builders[name]().parameters()), name))
            except (OverflowError, RuntimeError, NotImplementedError):  # Some cannot be built without real tensors.
                continue
    return best if best[1] else (0, names[0])


def images_for(model: nn.Module) -> Tensor:
    """Two images, of 96 pixels if the model takes that."""
    own = getattr(model, "pretrained_cfg", {}).get("input_size", (3, 224, 224))
    try:
        with torch.no_grad():
            model(torch.rand(1, own[0], 96, 96))
        return torch.rand(2, own[0], 96, 96)
    except Exception:
        return torch.rand(2, *own)


def plain_step(model: nn.Module, method: str, names: list[str], images: Tensor, source: Tensor) -> Tensor:
    """The change of the named weights in one step of ordinary PyTorch."""
    model, objective = (
        deepcopy(model),
        deepcopy(mixttt_pl.adapt(model, method, source=source, check=False, **SETTINGS[method]).method.objective),
    )
    objective.prepare(model, Pool(source, len(source), 0, images))
    for layer in model.modules():
        layer.training = method == "tent" and is_batch_norm(layer)
    views = objective.views(images, unmixed, Draws([(0, 0, 0, VIEWS)], images.device))
    weights = [model.get_parameter(name).requires_grad_() for name in names]
    gradients = torch.autograd.grad(objective.loss(model, *views), weights, materialize_grads=True)
    return torch.cat(
        [(weight - 0.1 * part - weight).flatten() for weight, part in zip(weights, gradients, strict=True)]
    )


def outcome(model: nn.Module, method: str, images: Tensor) -> str:
    """In float32; and again in float64 where the step is so small that rounding decides."""
    found = compared(model, method, images)
    return (
        found
        if found.startswith(("adapts", "refused"))
        else compared(deepcopy(model).double(), method, images.double())
    )


def compared(model: nn.Module, method: str, images: Tensor) -> str:
    source, images = torch.rand_like(images), images[: 2 if method == "tent" else 1] / 2
    try:
        adapter = mixttt_pl.adapt(model, method, source=source, check=False, reset="never", **SETTINGS[method])
        before = adapter.adapted_weights()
        adapter(images)
    except ValueError as error:
        return f"refused: {error}"
    change = torch.cat([(value - before[name]).flatten() for name, value in adapter.adapted_weights().items()])
    expected = plain_step(model, method, list(before), images, source)
    with torch.no_grad():
        untouched = torch.allclose(adapter.unadapted(images), model(images), atol=1e-4)
    if not untouched or not (change - expected).norm() <= 0.01 * expected.norm():
        return (
            f"WRONG: the step differs by {(change - expected).norm() / expected.norm():.2g}; source kept: {untouched}"
        )
    return "adapts" if change.any() else "no gradient, as in the plain loop"


def shake(model: nn.Module, images: Tensor) -> None:
    """A zero head, zero residual scales or untrained BatchNorm statistics would hide most gradients."""
    for parameter in model.parameters():
        if parameter.abs().max() < 1e-3:
            nn.init.normal_(parameter, std=0.05)
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.training, layer.momentum = True, 0.9
    with torch.no_grad():
        model(torch.cat([images, images / 2]))
    model.eval()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("runs/families.jsonl"))
    parser.add_argument("--most", type=float, default=float("inf"), help="leave out models of more million weights")
    options = parser.parse_args()
    out = options.out
    out.parent.mkdir(parents=True, exist_ok=True)
    done: list[dict[str, Any]] = [json.loads(line) for line in out.read_text().splitlines()] if out.exists() else []
    warnings.simplefilter("ignore")
    for family, builders in families().items():
        if family not in {row["family"] for row in done}:
            size, name = smallest(builders)
            if size > 1e6 * options.most:
                print(f"Left out {family}: {name} has {size / 1e6:.0f} million weights.")
                continue
            torch.manual_seed(0)
            model = builders[name]().eval()
            shake(model, images := images_for(model))
            done.append(
                {"family": family, "model": name, **{method: outcome(model, method, images) for method in SETTINGS}}
            )
            with out.open("a") as file:
                print(json.dumps(done[-1]), file=file)
    for method in SETTINGS:
        print(method, dict(Counter(row[method].partition(":")[0] for row in done)))
        for row in done:
            if row[method] != "adapts":
                print(f"  {row['family']} ({row['model']}): {row[method]}")


if __name__ == "__main__":
    main()
