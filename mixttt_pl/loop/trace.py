"""What happened during one call of the Loop, for results and diagnostics."""

from dataclasses import dataclass, field

import torch
from torch import Tensor


@dataclass
class Trace:
    """What happened during one call of the Loop. It stays on the device until it is read."""

    resets: int = 0
    """Returns to the source weights that a guard or the objective asked for."""
    fallbacks: int = 0
    """Images that got the source model's prediction, because the adapted one was not finite."""
    known_finite: int = 0
    """Images whose logits a stage has seen to be finite, in a read from the device that it made anyway."""
    sizes: dict[str, int] = field(default_factory=dict)
    """Those that the objective fitted to the data."""
    paths: list[tuple[Tensor, Tensor, Tensor]] = field(default_factory=list)
    """With `Loop.diagnose`: for each chunk, the logits, features and weight drift, as images x (steps + 1) x ..."""
    _steps: list[Tensor] = field(default_factory=list)

    def note_step(self, step: int, loss: Tensor, drift: Tensor, finite: Tensor) -> None:
        self._steps.append(torch.stack([torch.full_like(drift, step), loss.view(-1), drift, finite], 1).float())

    @property
    def steps(self) -> Tensor:
        """A row for each step of each episode: its number from 1, the loss, the weight drift, and 1 if finite."""
        return torch.cat(self._steps).cpu() if self._steps else torch.empty(0, 4)

    @property
    def skipped_updates(self) -> int:
        return int((self.steps[:, 3] == 0).sum())

    def summarise_paths(self) -> dict[str, Tensor]:
        """By image and step: the prediction, and both drifts. The features are kept after each third of the steps."""
        logits, features, drift = (torch.cat(parts).float().cpu() for parts in zip(*self.paths, strict=True))
        moved = (features - features[:, :1]).norm(dim=2) / features[:, :1].norm(dim=2).clamp(min=1e-12)
        kept = features[:, kept_steps(features.shape[1] - 1)]
        return {"prediction": logits.argmax(2), "weight_drift": drift, "feature_drift": moved, "features": kept}


def kept_steps(steps: int) -> list[int]:
    return sorted({-(-steps * third // 3) for third in (1, 2, 3)})
