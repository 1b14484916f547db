"""One prediction from several views."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from mixttt_pl.adaptation.augment import crop
from mixttt_pl.adaptation.draws import Draws


def averaged_logits(
    predict: Callable[[Tensor], Tensor], images: Tensor, views: int, rng: Callable[[int], Draws]
) -> Tensor:
    """The log of the mean probabilities for the images, their mirror images, and then random crops of the two."""
    if views == 1:
        return predict(images)
    logs = []
    for view in range(views):
        rows = images.flip(3) if view % 2 else images
        logs.append(predict(rows if view < 2 else crop(rows, rng(view), flip=False)).log_softmax(1))
    return torch.stack(logs).logsumexp(0) - math.log(views)
