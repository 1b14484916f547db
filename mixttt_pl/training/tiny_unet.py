"""The demo's segmenter. It is trained with plain PyTorch, as a user's own model would be."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

STEPS, BATCH_SIZE = 120, 8


class TinyUNet(nn.Module):
    """From N x 3 x H x W pixels in [0, 1] to N x classes x H x W logits."""

    def __init__(self, classes: int = 4) -> None:
        super().__init__()
        self.down = nn.ModuleList([_block(3, 8), _block(8, 16, stride=2), _block(16, 32, stride=2)])
        self.up = nn.ModuleList([_block(32 + 16, 16), _block(16 + 8, 8)])
        self.head = nn.Conv2d(8, classes, 1)

    def forward(self, images: Tensor) -> Tensor:
        values, skips = images, []
        for block in self.down:
            skips.append(values := block(values))
        for block, skip in zip(self.up, reversed(skips[:-1]), strict=True):
            values = block(torch.cat([F.interpolate(values, skip.shape[2:]), skip], 1))
        return self.head(values)


def trained_unet(pictures: np.ndarray, masks: np.ndarray) -> TinyUNet:
    """On N x H x W x 3 uint8 pictures and their N x H x W class numbers."""
    torch.manual_seed(0)
    images, targets = torch.from_numpy(pictures).permute(0, 3, 1, 2) / 255, torch.from_numpy(masks).long()
    model = TinyUNet().to(memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.03, total_steps=STEPS)
    for rows in torch.randint(len(images), (STEPS, BATCH_SIZE)):
        optimizer.zero_grad()
        F.cross_entropy(model(images[rows]), targets[rows]).backward()
        optimizer.step()
        schedule.step()
    return model.eval()


def _block(inputs: int, outputs: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU())
