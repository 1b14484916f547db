"""Gathers what `mixttt_pl` exports."""

# ruff: noqa: F401, F403
from mixttt_pl.adaptation.loop import Loop
from mixttt_pl.adaptation.method import Method
from mixttt_pl.adaptation.mixup import Mixup
from mixttt_pl.adaptation.objectives import *
from mixttt_pl.adaptation.stages.base import Stage
from mixttt_pl.adapter import adapt
from mixttt_pl.heads import add_head
from mixttt_pl.models.checkpoint import load
from mixttt_pl.models.network import Network
from mixttt_pl.modules.classifier import AdaptiveClassifier
from mixttt_pl.summaries import summarise
