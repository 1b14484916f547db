"""Test-time training with mixup. The names load on first use, so that the command line starts at once."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mixttt_pl.api import *  # noqa: F403

# ruff: noqa: F405

__all__ = ["AdaptiveClassifier", "Loop", "Method", "Mixup", "Network", "adapt", "add_head", "load", "summarise"]
__all__ += ["Objective", "Stage"]
__all__ += ["AlignedContrastive", "Contrastive", "Entropy", "MarginalEntropy", "ReliableEntropy"]
__all__ += ["Rotation", "Spectral"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'mixttt_pl' has no attribute {name!r}")
    return getattr(import_module("mixttt_pl.api"), name)


def __dir__() -> list[str]:
    return __all__
