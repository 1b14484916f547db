"""Test-time training with mixup. The names load on first use, so that the command line starts at once."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mixttt_pl.api import *  # noqa: F403

__all__ = [  # noqa: F405
    "AdaptiveClassifier",
    "AlignedContrastive",
    "Contrastive",
    "Entropy",
    "Loop",
    "MarginalEntropy",
    "Method",
    "Mixup",
    "Network",
    "Objective",
    "ReliableEntropy",
    "Rotation",
    "Spectral",
    "Stage",
    "adapt",
    "add_head",
    "load",
    "summarise",
]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'mixttt_pl' has no attribute {name!r}")
    return getattr(import_module("mixttt_pl.api"), name)


def __dir__() -> list[str]:
    return __all__
