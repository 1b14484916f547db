"""The names of the shifts."""

from collections.abc import Iterable

CLEAN = "clean"
TEST = (
    "gaussian_noise",
    "shot_noise",
    "impulse_noise",
    "defocus_blur",
    "glass_blur",
    "motion_blur",
    "zoom_blur",
    "snow",
    "frost",
    "fog",
    "brightness",
    "contrast",
    "elastic_transform",
    "pixelate",
    "jpeg_compression",
)
VALIDATION = ("speckle_noise", "gaussian_blur", "spatter", "saturate")
ALL = TEST + VALIDATION
SEVERITIES = (1, 2, 3, 4, 5)


def checked(names: Iterable[str], known: tuple[str, ...]) -> list[str]:
    """The names, each once."""
    names = list(dict.fromkeys(names))
    if unknown := [name for name in names if name not in known]:
        raise ValueError(f"Unknown shift {', '.join(unknown)}. Choose from {', '.join(known)}.")
    return names
