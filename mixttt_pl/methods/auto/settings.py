"""What a user may change of `auto`. Each group goes by its name, as in `--method.filter.strength`."""

from dataclasses import dataclass

from mixttt_pl.common.checks import bounded, check_bounds


@dataclass(frozen=True)
class FilterSettings:
    """The input filter.

    Args:
        strength: The exponent of its gain. With 0 there is no filter.
        limit: The largest gain.
    """

    strength: float = bounded(1.0, low=0, high=2)
    limit: float = bounded(8.0, low=1)

    def __post_init__(self) -> None:
        check_bounds(self, "filter.")


@dataclass(frozen=True)
class MomentSettings:
    """The correction of the norm layers' statistics.

    Args:
        follow: How much of the predicted label distribution to follow. Use 0 if the stream has the source's.
    """

    follow: float = bounded(1.0, low=0, high=1)

    def __post_init__(self) -> None:
        check_bounds(self, "moments.")


@dataclass(frozen=True)
class TeacherSettings:
    """The self-training.

    Args:
        temperature: Sharpens the targets.
        mixing: Mix each view with a source image, if there are any, at up to this weight. It tends to do harm.
        decay: The share of the way back to the source weights after each update.
    """

    temperature: float = bounded(0.5, low=0.01)
    mixing: float = bounded(0.0, low=0, high=1)
    decay: float = bounded(0.01, low=0, high=1)

    def __post_init__(self) -> None:
        check_bounds(self, "teacher.")
