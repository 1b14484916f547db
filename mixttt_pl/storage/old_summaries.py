"""Summaries of format version 1, which have no probes of their model."""

import hashlib
from itertools import chain
from typing import Any

import torch
from torch import nn

from mixttt_pl.common.text import differences

Content = dict[str, Any]


def summary_marked_if_of_probabilities(summary: Content) -> Content:
    """A model's probabilities were taken for logits. Each then has a mean m, and a variance of at most m (1 - m)."""
    moments = summary.get("layers", {}).get("logits")
    if moments is None or (moments["variance"] > moments["mean"] * (1 - moments["mean"]) + 1e-6).any():
        return summary
    return summary | {"identity": summary["identity"] | {"of_probabilities": True}}


def check_usable(identity: Content) -> None:
    if identity.get("of_probabilities"):
        raise ValueError("The summary took the model's probabilities for its logits. Summarise the source again.")


def mismatches_by_weights(identity: Content, model: nn.Module) -> list[str]:
    """They know their model by a hash of its weights' values in float32, which wrapping or moving it leaves alone."""
    digest = hashlib.sha256()
    for value in chain(model.parameters(), model.buffers()):
        if value.is_floating_point():
            digest.update(value.detach().to("cpu", torch.float32).contiguous().numpy().tobytes())
    return differences(identity, identity | {"weights": digest.hexdigest()}) if "weights" in identity else []
