"""What the Loop, the methods and a run ask of a kind of output."""

from abc import ABC, abstractmethod
from typing import ClassVar

import torch
from torch import Tensor


class Task(ABC):
    """Inside the Loop, logits are N x K x ...: the K classes exclude each other at each place along the other axes.

    So `softmax(1)` and `argmax(1)` hold for every task. S is the number of classes that results name.
    """

    name: ClassVar[str]
    one_label: ClassVar[bool] = False
    """Whether an image has just one class, so that a stream can be sorted or skewed by class."""
    spatial: ClassVar[bool] = False
    """Whether the places are the image's own. Images may then differ in size, and no view may crop or move them."""

    def read(self, output: Tensor) -> Tensor:
        """From the model's own logits. A single logit z, for two classes, becomes [0, z]."""
        return torch.cat([torch.zeros_like(output), output], 1) if output.shape[1] == 1 else output

    def for_caller(self, logits: Tensor, outputs: int) -> Tensor:
        """In the shape that callers get from a model with so many outputs."""
        return logits

    def unflipped(self, logits: Tensor) -> Tensor:
        """The logits of mirror images, as those of the images."""
        return logits

    def thinned(self, values: Tensor) -> Tensor:
        """Logits or predictions at a few thousand places at most, which is enough to compare two models by."""
        return values

    def predictions(self, logits: Tensor) -> Tensor:
        """The class at each `thinned` place."""
        return self.thinned(logits).argmax(1)

    def rows(self, logits: Tensor) -> Tensor:
        """M x K: the logits at each `thinned` place of each image."""
        return self.thinned(logits).movedim(1, -1).flatten(0, -2)

    def shares(self, logits: Tensor) -> Tensor:
        """N x S: each image's expected share of each class."""
        return logits.softmax(1)

    def overlap(self, first: Tensor, second: Tensor, classes: int) -> Tensor:
        """N x 3 x S: at how many places two predictions both give a class, the first does, and the second does."""
        first, second = (values.reshape(len(values), -1).long() for values in (first, second))
        ones, empty = torch.ones_like(first), first.new_zeros(len(first), classes)
        counted = [(first, (first == second).long()), (first, ones), (second, ones)]
        return torch.stack([empty.scatter_add(1, places, counts) for places, counts in counted], 1)

    def agreement(self, first: Tensor, second: Tensor) -> Tensor:
        """N x 3 x S: the `overlap` to be expected from the logits of two views, as shares of an image."""
        first, second = self.shares(first), self.shares(second)
        return torch.stack([first * second, first, second], 1)

    @abstractmethod
    def agreement_score(self, means: Tensor) -> Tensor:
        """From ... x 3 x S means of `agreement`, one differentiable score that a collapse to one class cannot raise."""
