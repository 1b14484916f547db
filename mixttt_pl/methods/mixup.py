"""MixTTT: Mixup for Test-Time Training. It blends test images with source images."""

from dataclasses import dataclass
from typing import Literal

from torch import Tensor

from mixttt_pl.common.augment import each
from mixttt_pl.common.checks import check_choices, check_range
from mixttt_pl.common.draws import Draws
from mixttt_pl.source.pool import Pool


@dataclass(frozen=True)
class Mixup:
    """Gives each row a partner from the source pool.

    Args:
        test_weight: The range from which the test image's weight is drawn. The partner has the rest.
        ratio: Draw one weight for each step, or for each row.
        partners: Draw them afresh at each step, or keep an episode's first.
    """

    test_weight: tuple[float, float] = (0.7, 1.0)
    ratio: Literal["step", "row"] = "step"
    partners: Literal["fresh", "fixed"] = "fresh"

    def __post_init__(self) -> None:
        check_choices(self)
        if not isinstance(self.test_weight, tuple | list) or len(self.test_weight) != 2:
            raise ValueError(f"test_weight must be a range such as [0.7, 1.0], not {self.test_weight!r}.")
        for weight in self.test_weight:
            check_range("test_weight", weight, 0, 1)
        if self.test_weight[0] > self.test_weight[1]:
            raise ValueError(f"test_weight must give its lower end first, not {list(self.test_weight)}.")

    def blend(self, images: Tensor, pool: Pool, step_rng: Draws, episode_rng: Draws) -> Tensor:
        """Mixes rows that are grouped by episode. `episode_rng` gives the same numbers at every step."""
        low, high = self.test_weight
        draws = len(images) if self.ratio == "row" else step_rng.episodes
        weight = each(step_rng.uniform(draws, low=low, high=high).repeat_interleave(len(images) // draws))
        rows = (step_rng if self.partners == "fresh" else episode_rng).integers(len(pool), len(images))
        weight = weight.to(images.dtype)
        return weight * images + (1 - weight) * pool[rows]
