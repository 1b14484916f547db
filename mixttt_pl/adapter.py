"""`mixttt_pl.adapt`: a Loop made from a preset, which can be saved, continued and exported."""

import warnings
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from mixttt_pl.adaptation.copying import copy_model
from mixttt_pl.adaptation.description import canonical, code_digests
from mixttt_pl.adaptation.loop import Loop
from mixttt_pl.adaptation.method import Method
from mixttt_pl.adaptation.pictures import without_pictures
from mixttt_pl.adaptation.recent import evenly
from mixttt_pl.adaptation.static import NOT_GATHERED, Records, chosen, made_static, static_model
from mixttt_pl.adaptation.summary import Summary
from mixttt_pl.differences import differences
from mixttt_pl.methods import changed, read_method
from mixttt_pl.models import checkpoint
from mixttt_pl.models.batch_hooks import with_batch_hooks
from mixttt_pl.sources import Given, source_images
from mixttt_pl.summaries import summary_for

COMPARED_IMAGES, COMPARED_AT_ONCE = 200, 8


class Adapter(Loop):
    def __init__(self, model: nn.Module, method: Method, **arguments: Any) -> None:
        if (source := arguments.get("source")) is not None:
            arguments["source"] = source_images(source, model, method.pool_size, arguments.get("seed", 0))
        arguments["summary"] = summary = summary_for(model, arguments.get("summary"), source is not None)
        super().__init__(model, method, **arguments)
        self._original, self._given_summary = model, summary
        self._identity = {"weights": checkpoint.fingerprint(model), "method": method.describe()}
        self._restored: tuple[Any, int, Records] = None, 0, None

    @torch.inference_mode(False)
    def adapted_model(self, shift: str | int | None = None) -> nn.Module:
        """What `export` gives, as a copy of the model itself. An input filter is a hook, and so is in no state dict."""
        records = self._records()
        if not isinstance(records, list):
            return self._with_adapted_weights()
        return made_static(copy_model(self._unchanged_original()), chosen(records, shift))

    @torch.inference_mode(False)
    def export(self, shift: str | int | None = None) -> nn.Module:
        """A model that no longer adapts, and keeps the gain: the weights, the stream's statistics and the input filter.

        It maps N x C x H x W images in [0, 1] to logits, each image on its own.

        Args:
            shift: Which shift it is for, where none has two thirds of the stream. The error names them.
        """
        record = chosen(self._records(), shift)
        if record["left_out"]:
            warnings.warn(f"The export goes without {', '.join(record['left_out'])}: no `export` hook.", stacklevel=3)
        return static_model(self._unchanged_original(), record)

    @torch.inference_mode(False)
    def save(self, path: str | Path, pictures: bool = False, **record: Any) -> None:
        """Writes the adapted model for `mixttt_pl.load` and `mixttt export`, and the stream's state for `restore`.

        Args:
            pictures: Also write the test images that the method's state holds, so that the stream continues exactly.
        """
        with self._lock:
            if "export" not in record:
                latest = self._state.recent.latest(self._model.dtype)
                record["export"] = self.measured_records(*latest) if latest else self._records()
            state = self.state_dict() if pictures else without_pictures(self.state_dict())
            several = isinstance(record["export"], list) and len(record["export"]) > 1  # Each has its own weights.
            model = self._unchanged_original() if several else self._with_adapted_weights()
            checkpoint.save(model, Path(path), adapted_from=self._origin(), loop=state, **record)

    def restore(self, path: str | Path) -> None:
        """Continues from a file that `save` wrote, for the same source model, method and source images."""
        content = checkpoint.read(Path(path))
        if "loop" not in content:
            raise ValueError(f"{path} holds no adaptation to continue. Only a run of one stream leaves one.")
        stored, own = content["adapted_from"], self._origin()
        # What small calls do may change in mid-stream: the state is the same.
        stored, own = (side | {"method": canonical(side["method"]) | {"small_call": None}} for side in (stored, own))
        shared = stored.keys() & own.keys()  # An earlier file is compared on what it recorded.
        if changes := differences({key: stored[key] for key in shared}, {key: own[key] for key in shared}):
            raise ValueError(f"{path} comes from another source model or method ({'; '.join(changes[:6])}).")
        self.load_state_dict(content["loop"])
        self._restored = self._state.recent, self._state.count, content.get("export")
        if left_out := content["loop"].get("left_out"):
            warnings.warn(
                f"{path} was saved without its test pictures, so the stream continues without {', '.join(left_out)}. "
                "Save with pictures=True, or --save_pictures true, to continue exactly.",
                stacklevel=2,
            )

    @torch.inference_mode(False)
    @torch.no_grad()
    def measured_records(self, images: Tensor, predictions: Tensor) -> Records:
        """The stream's records, each with how often its static model gives these images the classes that they got."""
        records = self.frozen(images)
        for record in records if isinstance(records, list) else ():
            own = range(len(images)) if record["rows"] is None else record["rows"]
            if rows := [own[place] for place in evenly(len(own), COMPARED_IMAGES)]:
                static, parts = static_model(self._unchanged_original(), record), images[rows].split(COMPARED_AT_ONCE)
                classes = torch.cat([static(part.to(self._model.device)).argmax(1).cpu() for part in parts])
                record["agreement"] = [int((classes == predictions[rows].cpu()).sum()), len(rows)]
        return records

    def _records(self) -> Records:
        """A restored stream has no images to measure statistics on, and keeps its file's records until it gets some."""
        records, (recent, count, stored) = self.frozen(), self._restored
        unchanged = recent is self._state.recent and count == self._state.count
        return stored if records == NOT_GATHERED and unchanged and stored else records

    def _origin(self) -> dict[str, Any]:
        """All that a saved stream rests on. The source is left out while it is a folder of unknown image size."""
        origin = self._identity | {"code": code_digests(self.method)}
        if not self._pooled:
            return origin
        reader, summary = self._source.reader, self._given_summary
        if reader is not None:
            return origin | {"source_images": reader.digest()}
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
