"""Small networks trained on scikit-learn's digits, and shifts of those images."""

from functools import cache

import torch
import torch.nn.functional as F
from torch import nn

from mixttt_pl import adapt, summarise
from mixttt_pl.data.builtin.digits import digits


@cache
def digit_images(train):
    images = digits(train)
    return torch.stack([images[row][0] for row in range(len(images))]) / 255, torch.from_numpy(images.labels)


def network(norm, images, labels, epochs=6):
    torch.manual_seed(0)
    layer = {"batch": nn.BatchNorm2d, "group": lambda width: nn.GroupNorm(2, width), "layer": nn.Identity}[norm]
    blocks = [(nn.Conv2d(a, b, 3, 2, 1), layer(b), nn.ReLU()) for a, b in ((3, 12), (12, 24))]
    top = [nn.Linear(384, 32), nn.LayerNorm(32) if norm == "layer" else nn.Identity(), nn.ReLU()]
    model = nn.Sequential(*blocks[0], *blocks[1], nn.Flatten(), *top, nn.Linear(32, int(labels.max()) + 1))
    optimizer = torch.optim.Adam(model.parameters(), 5e-3)
    for rows in torch.cat([torch.randperm(len(images)) for _ in range(epochs)]).split(64):
        optimizer.zero_grad()
        F.cross_entropy(model(images[rows]), labels[rows]).backward()
        optimizer.step()
    return model.eval()


@cache
def trained(norm):
    """It gets about 95% of the test digits right."""
    return network(norm, *digit_images(True))


@cache
def summary_of(norm):
    return summarise(trained(norm), digit_images(True)[0])


def adapter_for(norm, name="auto", **settings):
    return adapt(trained(norm), name, summary=summary_of(norm), **settings)


def shifted(images, name):
    noise = torch.randn(images.shape, generator=torch.Generator().manual_seed(0))
    return {
        "none": images,
        "contrast": 0.4 + 0.15 * images,
        "noise": (images + 0.3 * noise).clamp(0, 1),
        "haze": (0.35 + 0.3 * images + 0.07 * noise).clamp(0, 1),
        "blur": F.avg_pool2d(F.pad(images, [2] * 4, "replicate"), 5, 1),
    }[name]


def error(logits, labels):
    return 100 * (logits.argmax(1) != labels).float().mean().item()


def streamed(adapter, images, size=64):
    return torch.cat([adapter(batch) for batch in images.split(size)])


def shifts_of(adapter):
    return adapter._state.stages[0].shifts
