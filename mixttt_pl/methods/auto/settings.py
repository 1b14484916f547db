"""What a user may change of `auto`. Each group goes by its name, as in `--method.filter.strength`."""

from dataclasses import dataclass

from mixttt_pl.common.checks import check_range


@dataclass(frozen=True)
class FilterSettings:
    """The input filter.

    Args:
        strength: The exponent of its gain. With 0 there is no filter.
        limit: The largest gain.
    """

    strength: float = 1.0
    limit: float = 8.0

    def __post_init__(self) -> None:
        check_range("filter.strength", self.strength, 0, 2)
        check_range("filter.limit", self.limit, 1)


@dataclass(frozen=True)
class MomentSettings:
    """The correction of the norm layers' statistics.

    Args:
        follow: How much of the predicted label distribution to follow. Use 0 if the stream has the source's.
    """

    follow: float = 1.0

    def __post_init__(self) -> None:
        check_range("moments.follow", self.follow, 0, 1)


@dataclass(frozen=True)
class TeacherSettings:
    """The self-training.

    Args:
        temperature: Sharpens the targets.
        mixing: Mix each view with a source image, if there are any, at up to this weight. It tends to do harm.
        decay: The share of the way back to the source weights after each update.
    """

    temperature: float = 0.5
    mixing: float = 0.0
    decay: float = 0.01

    def __post_init__(self) -> None:
        check_range("teacher.temperature", self.temperature, 0.01)
        check_range("teacher.mixing", self.mixing, 0, 1)
        check_range("teacher.decay", self.decay, 0, 1)
