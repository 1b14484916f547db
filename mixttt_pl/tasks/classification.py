"""One class an image."""

from torch import Tensor

from mixttt_pl.tasks.task import Task


class Classification(Task):
    """Logits are N x classes."""

    name = "classification"
    one_label = True

    def agreement_score(self, means: Tensor) -> Tensor:
        """Cohen's kappa on probabilities."""
        both, first, second = means.unbind(-2)
        chance = (first * second).sum(-1)
        return (both.sum(-1) - chance) / (1 - chance + 1e-6)
