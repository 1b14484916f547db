"""The ResNets of TTT and TTT++, for small images. Each comes as a trunk, a top, and the top's output width."""

from collections import OrderedDict
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

Norm = Callable[[int], nn.Module]
Halves = tuple[nn.Sequential, nn.Sequential, int]


def conv(inputs: int, outputs: int, size: int = 3, stride: int = 1) -> nn.Conv2d:
    layer = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    nn.init.kaiming_normal_(layer.weight, mode="fan_out")
    return layer


class PreActivationBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, norm: Norm) -> None:
        super().__init__()
        self.added = outputs - inputs
        self.bn1, self.conv1 = norm(inputs), conv(inputs, outputs, stride=2 if self.added else 1)
        self.bn2, self.conv2 = norm(outputs), conv(outputs, outputs)

    def forward(self, x: Tensor) -> Tensor:
        residual = self.conv2(self.bn2(self.conv1(self.bn1(x).relu_())).relu_())
        if self.added:
            x = F.pad(self._halve(x), (0, 0, 0, 0, 0, self.added))
        return x + residual

    def _halve(self, x: Tensor) -> Tensor:
        """Averages 2 x 2 blocks. On a CPU, sums beat the pooling kernel unless the channels come last."""
        if x.is_cpu and x.stride(1) > 1 and x.shape[2] % 2 == x.shape[3] % 2 == 0:
            rows = torch.add(*x.unflatten(2, (-1, 2)).unbind(3))
            return torch.add(*rows.unflatten(3, (-1, 2)).unbind(4)) / 4
        return F.avg_pool2d(x, 2, ceil_mode=True)


class Bottleneck(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int, norm: Norm) -> None:
        super().__init__()
        self.conv1, self.bn1 = conv(inputs, width, 1), norm(width)
        self.conv2, self.bn2 = conv(width, width, 3, stride), norm(width)
        self.conv3, self.bn3 = conv(width, 4 * width, 1), norm(4 * width)
        reshapes = stride != 1 or inputs != 4 * width
        self.shortcut = nn.Sequential(*([conv(inputs, 4 * width, 1, stride), norm(4 * width)] if reshapes else []))

    def forward(self, x: Tensor) -> Tensor:
        inner = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_())).relu_()
        return (self.bn3(self.conv3(inner)) + self.shortcut(x)).relu_()


def preactivation_resnet(depth: int, norm: Norm, channels: int = 3) -> Halves:
    def stage(inputs: int, outputs: int) -> nn.Sequential:
        blocks = range((depth - 2) // 6)
        return nn.Sequential(*(PreActivationBlock(outputs if block else inputs, outputs, norm) for block in blocks))

    trunk = _named(conv1=conv(channels, 16), layer1=stage(16, 16), layer2=stage(16, 32))
    top = _named(layer3=stage(32, 64), bn=norm(64), relu=nn.ReLU(), pool=nn.AdaptiveAvgPool2d(1), flat=nn.Flatten())
    return trunk, top, 64


def resnet50(norm: Norm, channels: int = 3) -> Halves:
    def stage(inputs: int, width: int, blocks: int, stride: int) -> nn.Sequential:
        first = Bottleneck(inputs, width, stride, norm)
        return nn.Sequential(first, *(Bottleneck(4 * width, width, 1, norm) for _ in range(blocks - 1)))

    trunk = _named(
        conv1=conv(channels, 64),
        bn1=norm(64),
        relu1=nn.ReLU(),
        layer1=stage(64, 64, 3, 1),
        layer2=stage(256, 128, 4, 2),
        layer3=stage(512, 256, 6, 2),
    )
    return trunk, _named(layer4=stage(1024, 512, 3, 2), pool=nn.AdaptiveAvgPool2d(1), flat=nn.Flatten()), 2048


def _named(**layers: nn.Module) -> nn.Sequential:
    return nn.Sequential(OrderedDict(layers))
