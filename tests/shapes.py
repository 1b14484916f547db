"""Pictures of discs and squares on a textured ground, with a tiny segmenter and a tiny tagger for them."""

from functools import cache

import torch
import torch.nn.functional as F
from torch import nn


def scenes(count, seed=0, height=24, width=32):
    """Images, and their masks: 0 is the ground, 1 a disc and 2 a square. Each shape is in two thirds of them."""
    rng = torch.Generator().manual_seed(seed)
    images = 0.2 + 0.2 * F.interpolate(torch.rand(count, 3, height // 4, width // 4, generator=rng), (height, width))
    masks, rows, columns = torch.zeros(count, height, width).long(), torch.arange(height)[:, None], torch.arange(width)
    for label, colour in ((1, (0.6, 0.4, 0.3)), (2, (0.3, 0.4, 0.6))):
        top, left, shown = torch.rand(3, count, 1, 1, generator=rng)
        down, across = (rows - top * height).abs(), (columns - left * width).abs()
        inside = ((down.hypot(across) if label == 1 else down.maximum(across)) < 7) & (shown < 2 / 3)
        masks[inside] = label
        images = torch.where(inside[:, None], images / 2 + torch.tensor(colour)[:, None, None] - 0.15, images)
    return images, masks


def tags(masks):
    return torch.stack([(masks == label).flatten(1).any(1) for label in (1, 2)], 1)


def hazy(images):
    return 0.55 + 0.3 * images


def body():
    layers = [nn.Conv2d(3, 8, 3, 2, 1), nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, 8, 3, 1, 1), nn.BatchNorm2d(8)]
    return nn.Sequential(*layers, nn.ReLU())


def trained(make, loss):
    with torch.random.fork_rng(), torch.enable_grad():
        torch.manual_seed(0)
        model = make()
        optimizer = torch.optim.Adam(model.parameters(), 0.02)
        for step in range(80):
            images, masks = scenes(16, seed=100 + step)
            optimizer.zero_grad()
            loss(model(images), masks).backward()
            optimizer.step()
    return model.eval()


def enlarged(logits, masks):
    return F.interpolate(logits, masks.shape[1:], mode="bilinear")


@cache
def segmenter():
    """Its logits have half the resolution. Callers must not change it."""
    return trained(
        lambda: nn.Sequential(body(), nn.Conv2d(8, 3, 1)),
        lambda logits, masks: F.cross_entropy(enlarged(logits, masks), masks),
    )


@cache
def tagger():
    return trained(
        lambda: nn.Sequential(body(), nn.AdaptiveMaxPool2d(1), nn.Flatten(), nn.Linear(8, 2)),
        lambda logits, masks: F.binary_cross_entropy_with_logits(logits, tags(masks).float()),
    )


def mean_iou(logits, masks):
    predicted = enlarged(logits, masks).argmax(1)
    both, either = (
        [op(predicted == k, masks == k).sum() for k in range(3)] for op in (torch.logical_and, torch.logical_or)
    )
    return 100 * (torch.stack(both) / torch.stack(either)).mean().item()
