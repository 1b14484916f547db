"""Any number of labels an image, each with a sigmoid of its own."""

import torch
from torch import Tensor

from mixttt_pl.tasks.task import Task


class Multilabel(Task):
    """A model's N x labels logits are N x 2 x labels inside the Loop: each label is absent or present."""

    name = "multilabel"

    def read(self, output: Tensor) -> Tensor:
        return super().read(output[:, None])

    def for_caller(self, logits: Tensor, outputs: int) -> Tensor:
        return logits[:, 1] - logits[:, 0]

    def shares(self, logits: Tensor) -> Tensor:
        return logits.softmax(1)[:, 1]

    def overlap(self, first: Tensor, second: Tensor, classes: int) -> Tensor:
        return torch.stack([first * second, first, second], 1).long()

    def agreement_score(self, means: Tensor) -> Tensor:
        """Cohen's kappa on probabilities, with the disagreements of all labels pooled."""
        both, first, second = means.unbind(-2)
        return 1 - (first + second - 2 * both).sum(-1) / ((first + second - 2 * first * second).sum(-1) + 1e-6)
