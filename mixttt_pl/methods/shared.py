"""What several methods share: settings, losses, a teacher and a strong augmentation."""

import math
from dataclasses import dataclass
from typing import TypeVar

import torch
import torch.nn.functional as F
import torchvision.transforms.v2.functional as T
from torch import Tensor

from mixttt_pl.common.checks import bounded
from mixttt_pl.common.draws import Draws
from mixttt_pl.loop.stage import Frozen, Stage
from mixttt_pl.loop.step import Step

Value = TypeVar("Value")

JITTERS = (
    (T.adjust_brightness, 0.6, 1.4),
    (T.adjust_contrast, 0.7, 1.3),
    (T.adjust_saturation, 0.5, 1.5),
    (T.adjust_hue, -0.06, 0.06),
    (lambda images, gamma: T.adjust_gamma(images.clamp(1e-8, 1), gamma), 0.7, 1.3),
)


def published(classes: int, cifar10: Value, cifar100: Value, imagenet: Value) -> Value:
    """The setting of the benchmark whose number of classes is nearest, on a log scale."""
    return (cifar10, cifar100, imagenet)[min(2, max(0, round(math.log10(classes)) - 1))]


def published_optimizer(classes: int, imagenet_lr: float = 2.5e-4) -> tuple[str, float]:
    return published(classes, ("adam", 1e-3), ("adam", 1e-3), ("nesterov", imagenet_lr))


def soft_cross_entropy(logits: Tensor, target_logits: Tensor) -> Tensor:
    """For each row."""
    return -(target_logits.softmax(1) * logits.log_softmax(1)).sum(1)


def symmetric_cross_entropy(first: Tensor, second: Tensor) -> Tensor:
    return (soft_cross_entropy(first, second) + soft_cross_entropy(second, first)) / 2


@dataclass
class AveragedTeacher(Stage):
    """A base for stages that predict with a teacher or learn from one. An export gets the teacher's weights.

    Args:
        rate: The share of the way to the student that the teacher moves after each update.
    """

    rate: float = bounded(1e-3, low=0, high=1)

    in_place = False

    def weights(self, step: Step) -> Tensor:
        return self.memory.get("weights", step.source_weights)

    def after_update(self, step: Step) -> None:
        self.memory["weights"] = self.weights(step).lerp(step.weights, self.rate)

    def export(self, step: Step, frozen: Frozen) -> None:
        frozen.weights = self.weights(step)


def strong(images: Tensor, rng: Draws, flip: bool = True, degrade: bool = True) -> Tensor:
    """For CoTTA, RoTTA and ROID: colour jitter, an affine map and a flip of N x C x H x W images, one draw for all.

    With `degrade` the borders repeat, and a slight blur and noise are added; without, as in ROID, the borders reflect.
    """
    if images.shape[1] not in (1, 3):
        raise ValueError(f"This method's colour jitter needs 1 or 3 channels, not {images.shape[1]}.")
    shares, order = rng.uniform(11).tolist(), rng.permutation(len(JITTERS)).tolist()
    angle, right, down, zoom, blur, mirror = shares[5:]
    images = images.clamp(0, 1)
    for number in order:
        jitter, low, high = JITTERS[number]
        images = jitter(images, low + shares[number] * (high - low))
    height, width = images.shape[2:]
    padded = F.pad(images, (width // 2,) * 2 + (height // 2,) * 2, "replicate" if degrade else "reflect")
    shift = [round((2 * right - 1) * padded.shape[3] / 16), round((2 * down - 1) * padded.shape[2] / 16)]
    moved = T.affine(padded, 30 * angle - 15, shift, 0.9 + 0.2 * zoom, [0.0, 0.0], T.InterpolationMode.BILINEAR)
    if degrade:
        moved = T.gaussian_blur(T.center_crop(moved, [height + 4, width + 4]), [5, 5], [0.001 + 0.499 * blur])
    images = T.center_crop(moved, [height, width])
    images = images.flip(3) if flip and mirror < 0.5 else images
    if degrade:
        images = torch.add(images, rng.normal(*images.shape), alpha=0.005)
    return images.clamp(0, 1)
