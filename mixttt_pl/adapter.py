"""`mixttt_pl.adapt`: a Loop made from a preset, which can be saved, continued and exported."""

import hashlib
import warnings
from pathlib import Path
from typing import Any

import torch
from torch import nn

from mixttt_pl.adaptation.copying import copy_model
from mixttt_pl.adaptation.description import canonical, code_digests
from mixttt_pl.adaptation.loop import Loop
from mixttt_pl.adaptation.method import Method
from mixttt_pl.adaptation.stages.base import overrides
from mixttt_pl.adaptation.static import static_model
from mixttt_pl.adaptation.summary import Summary
from mixttt_pl.differences import differences
from mixttt_pl.methods import changed, read_method
from mixttt_pl.models import checkpoint
from mixttt_pl.models.batch_hooks import with_batch_hooks
from mixttt_pl.sources import Given, source_images
from mixttt_pl.summaries import summary_for


class Adapter(Loop):
    def __init__(self, model: nn.Module, method: Method, **arguments: Any) -> None:
        if (source := arguments.get("source")) is not None:
            arguments["source"] = source_images(source, model, method.pool_size, arguments.get("seed", 0))
        arguments["summary"] = summary = summary_for(model, arguments.get("summary"), source is not None)
        super().__init__(model, method, **arguments)
        self._original, self._given_summary = model, summary
        self._identity = {"weights": checkpoint.fingerprint(model), "method": method.describe()}

    @torch.inference_mode(False)
    def adapted_model(self) -> nn.Module:
        """A copy of the model with the weights as they are now, in eval mode. `export` keeps more."""
        method = self.method
        by_batch = self._model.has_batch_norm and method.statistics in ("batch", "prior")
        if by_batch or any(overrides(stage, "export") for stage in method.stages):
            warnings.warn(
                "adapted_model() has the weights alone, and this method's gain also rests on the stream's statistics "
                "or on a stage, so it would lose the gain. export() keeps it.",
                stacklevel=3,
            )
        return self._with_adapted_weights()

    @torch.inference_mode(False)
    def export(self) -> nn.Module:
        """A model that no longer adapts, and keeps the gain: the weights, the stream's statistics and the input filter.

        It maps N x C x H x W images in [0, 1] to logits, each image on its own.
        """
        record = self.frozen()
        if isinstance(record, dict) and record["left_out"]:
            warnings.warn(f"The export goes without {', '.join(record['left_out'])}: no `export` hook.", stacklevel=3)
        return static_model(self._unchanged_original(), record)

    @torch.inference_mode(False)
    def save(self, path: str | Path, **record: Any) -> None:
        """Writes the adapted model for `mixttt_pl.load`, the stream's state for `restore`, and what an export needs."""
        with self._lock:
            stream = {"adapted_from": self._origin(), "loop": self.state_dict(), "export": self.frozen()}
            checkpoint.save(self._with_adapted_weights(), Path(path), **stream, **record)

    def restore(self, path: str | Path) -> None:
        """Continues from a file that `save` wrote, for the same source model, method and source images."""
        content = checkpoint.read(Path(path))
        if "loop" not in content:
            raise ValueError(f"{path} holds no adaptation to continue.")
        stored, own = content["adapted_from"], self._origin()
        stored = stored | {"method": canonical(stored["method"])}
        shared = stored.keys() & own.keys()  # An earlier file is compared on what it recorded.
        if changes := differences({key: stored[key] for key in shared}, {key: own[key] for key in shared}):
            raise ValueError(f"{path} comes from another source model or method ({'; '.join(changes[:6])}).")
        self.load_state_dict(content["loop"])

    def _origin(self) -> dict[str, Any]:
        """All that a saved stream rests on. The source is left out while it is a folder of unknown image size."""
        origin = self._identity | {"code": code_digests(self.method)}
        if not self._pooled:
            return origin
        pool, summary = self._source.pool, self._given_summary
        if pool is not None:
            return origin | {"source_images": hashlib.sha256(pool.images.cpu().numpy().tobytes()).hexdigest()}
        if self._source.has_images:
            return origin
        return origin | {"source_images": summary.digest() if summary and self.method.uses_source else None}

    def _with_adapted_weights(self) -> nn.Module:
        model = copy_model(self._unchanged_original())
        model.load_state_dict(self.adapted_weights(), strict=False)
        return model

    def _unchanged_original(self) -> nn.Module:
        if checkpoint.fingerprint(self._original) != self._identity["weights"]:
            raise ValueError("The model has changed since `adapt` copied it, so the adapted weights no longer fit it.")
        return self._original


def adapt(
    model: nn.Module,
    method: str | Path | Method = "auto",
    *,
    source: Given | None = None,
    summary: Summary | str | Path | None = None,
    seed: int = 0,
    precision: str | None = None,
    check: bool = True,
    **settings: Any,
) -> Adapter:
    """Gives a callable that adapts a copy of `model` to unlabelled images and returns their logits.

    Args:
        model: Maps N x C x H x W images in [0, 1] to logits.
        method: A preset's name, a YAML file or a Method.
        source: Unlabelled training images: a float or uint8 tensor, a Dataset, a DataLoader or a folder.
        summary: What `summarise` made of them, or its file. It serves align, auto and `health` in their place.
        seed: Keys the randomness, together with each image's index.
        precision: 32-true, bf16-mixed or 16-mixed. By default the caller's autocast, or else the model's own type.
        check: First run the model on a sample of the source images, and refuse it if it does not fit them.
        settings: Override the method's, its objective's or its mixup's, such as steps=3, copies=8; a stage's go as
            `**{"filter.strength": 0.5}`.
    """
    method = changed(method if isinstance(method, Method) else read_method(method), settings)
    model = with_batch_hooks(model)
    images = None if source is None else source_images(source, model, method.pool_size, seed, check)
    return Adapter(model, method, source=images, summary=summary, seed=seed, precision=precision)
