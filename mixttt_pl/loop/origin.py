"""What a saved stream rests on, so that it is never continued with another model, method or source."""

from pathlib import Path
from typing import Any

from torch import nn

from mixttt_pl.common.differences import differences
from mixttt_pl.loop.parts import Described
from mixttt_pl.models import checkpoint
from mixttt_pl.source.knowledge import Source
from mixttt_pl.storage.identity import code_digests


class Origin:
    """Holds the caller's model, which static models are made from."""

    def __init__(self, model: nn.Module, method: Described, source: Source) -> None:
        self._model, self._method, self._source = model, method, source
        self._weights = checkpoint.fingerprint(model)

    @property
    def model(self) -> nn.Module:
        if checkpoint.fingerprint(self._model) != self._weights:
            raise ValueError("The model has changed since `adapt` copied it, so the adapted weights no longer fit it.")
        return self._model

    def describe(self) -> dict[str, Any]:
        """The source is left out while it is a folder of unknown image size."""
        parts, source = self._method.parts, self._source
        origin = {"weights": self._weights, "method": self._method.describe(), "code": code_digests(parts.members)}
        if not parts.uses_source or (source.has_images and source.reader is None):
            return origin
        given = source.reader or source.given_summary
        return origin | {"source_images": given.digest() if given else None}

    def check_same(self, stored: dict[str, Any], path: Path) -> None:
        """On what both record. What small calls do may change in mid-stream, since the state is the same."""
        stored, own = (side | {"method": side["method"] | {"small_call": None}} for side in (stored, self.describe()))
        shared = stored.keys() & own.keys()
        if changes := differences({key: stored[key] for key in shared}, {key: own[key] for key in shared}):
            raise ValueError(f"{path} comes from another source model or method ({'; '.join(changes[:6])}).")
