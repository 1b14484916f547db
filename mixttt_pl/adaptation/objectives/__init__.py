"""The unlabelled tasks, one a file. A preset can name those imported here by their class alone."""

from mixttt_pl.adaptation.objectives.alignment import AlignedContrastive
from mixttt_pl.adaptation.objectives.base import Objective
from mixttt_pl.adaptation.objectives.contrastive import Contrastive
from mixttt_pl.adaptation.objectives.entropy import Entropy
from mixttt_pl.adaptation.objectives.memo import MarginalEntropy
from mixttt_pl.adaptation.objectives.rotation import Rotation
from mixttt_pl.adaptation.objectives.sar import ReliableEntropy
from mixttt_pl.adaptation.objectives.spectral import Spectral

__all__ = [
    "AlignedContrastive",
    "Contrastive",
    "Entropy",
    "MarginalEntropy",
    "Objective",
    "ReliableEntropy",
    "Rotation",
    "Spectral",
]
