"""Brings the content of a stored file from its format version to today's, and is the one way to read one."""

import csv
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from torch import nn
from torch.nn.modules.batchnorm import _NormBase
from torch.utils._pytree import tree_map_only

from mixttt_pl.common.tensors import on_host
from mixttt_pl.storage.configs import with_todays_settings, with_todays_stages
from mixttt_pl.storage.files import check_version, read_json
from mixttt_pl.storage.old_runs import checkpoint_with_its_claim, claim_with_what_it_implies, results_with_every_key
from mixttt_pl.storage.old_summaries import summary_marked_if_of_probabilities
from mixttt_pl.storage.tensors import read_tensors

FORMAT_VERSION = 2
Content = dict[str, Any]
Kind = Literal["checkpoint", "stream", "summary", "claim", "results", "trials", "journal", "arrays"]


def _export_as_a_list_of_shifts(checkpoint: Content) -> Content:
    if not isinstance(record := checkpoint.get("export"), dict):
        return checkpoint
    about = {"name": "1", "main": True, "agreement": None, "images": checkpoint["loop"]["count"], "rows": None}
    about["task"] = "classification"
    return checkpoint | {"export": [record | about]}


def _origin_with_todays_stages(checkpoint: Content) -> Content:
    if "adapted_from" not in checkpoint:
        return checkpoint
    origin = checkpoint["adapted_from"]
    origin = {key: value for key, value in origin.items() if key != "code"}  # It was hashed in another way.
    method = with_todays_settings(with_todays_stages(origin["method"]))
    if method["guard"] and origin.get("source_images", "") is None:  # A guard did not note the model's summary.
        del origin["source_images"]
    return checkpoint | {"adapted_from": origin | {"method": method}}


def _holdout_by_position(checkpoint: Content) -> Content:
    """The first checkpoints held out the last images, and did not record them; the earliest not even their number."""
    return {"source_count": None, "held_out": None} | checkpoint if "holdout" in checkpoint else checkpoint


def _stream_with_stages(stream: Content) -> Content:
    """The first streams had torch.optim's state, a place for the guard, and no names for the weights."""
    if "stages" in stream:
        return stream
    optimizer = {name: value for name, value in stream["episode"]["optimizer"].get(0, {}).items() if value is not None}
    if "step" in optimizer:
        optimizer["step"] = optimizer["step"].view(1)
    episode = stream["episode"] | {"optimizer": optimizer, "names": None}
    return stream | {"episode": episode, "stages": {"guard": stream["guard"]}}


def _stream_without_a_window(stream: Content) -> Content:
    """The images of auto's window are replayed into its sums, and the latest ones go back into RAM."""
    parts = stream.get("recent", {}).get("parts", [])
    recent = [torch.cat(column) for column in zip(*parts, strict=True)]
    stream = stream | {"recent": recent, "shapes": [list(images.shape[1:]) for images in recent[:1]]}
    stream |= {"statistics": {}, "studied": False}
    if "window" not in stream["stages"]:
        return stream
    replay = [*stream["stages"]["window"].get("images", []), *stream["waiting"]]
    return stream | {"stages": {}, "waiting": [], "replay": [images for images in replay if len(images)]}


def _votes_as_arrays(stream: Content) -> Content:
    """The memory of `ClassOrder` was stored as tensors."""
    votes = tree_map_only(torch.Tensor, on_host, stream["stages"].get("order", {}))
    return stream | {"stages": stream["stages"] | {"order": votes}}


MIGRATIONS: dict[int, dict[Kind, list[Callable[[Content], Content]]]] = {
    2: {
        "checkpoint": [_export_as_a_list_of_shifts, _origin_with_todays_stages, _holdout_by_position],
        "stream": [_stream_with_stages, _stream_without_a_window, _votes_as_arrays],
        "summary": [summary_marked_if_of_probabilities],
    }
}
"""By the version that they lead to and the kind of file, in the order in which they run."""
COMPLETIONS: dict[int, dict[Kind, Callable[[Content, Path], Content]]] = {
    2: {"checkpoint": checkpoint_with_its_claim, "claim": claim_with_what_it_implies, "results": results_with_every_key}
}
"""Likewise, the migrations that also read the files in the same folder. They run after the others."""


def read(path: Path, kind: Kind) -> Content:
    """A file that mixttt wrote, as today's release would have written it."""
    if kind == "arrays":
        with np.load(path) as stored:
            return migrated({**stored, "format_version": int(stored["format_version"])}, kind, path)
    return migrated(read_json(path, FORMAT_VERSION) if path.suffix == ".json" else read_tensors(path), kind, path)


def migrated(content: Content, kind: Kind, path: Path) -> Content:
    """`content` as today's release would have written it. Refuses a file from a later release."""
    check_version(content, FORMAT_VERSION, path)
    for version in range(content["format_version"] + 1, FORMAT_VERSION + 1):
        for migration in MIGRATIONS[version].get(kind, []):
            content = migration(content)
        if completion := COMPLETIONS[version].get(kind):
            try:
                content = completion(content, path.parent)
            except (KeyError, csv.Error) as error:
                raise ValueError(f"{path.parent} holds files that are not as mixttt wrote them: {error}") from error
    return content | {"format_version": FORMAT_VERSION}


def migrated_stream(state: Content, model: nn.Module, names: list[str], norms_only: bool) -> Content:
    """A Loop's state for a model of which the weights `names` adapt.

    The first states had no version and no names, and only torch's own classes counted as norm layers.
    """
    state = migrated({"format_version": 1} | state, "stream", Path("The state"))
    if state["episode"]["names"] is not None:
        return state
    kinds = (_NormBase, nn.GroupNorm, nn.LayerNorm, nn.RMSNorm) if norms_only else nn.Module
    names = [name for name in names if isinstance(model.get_submodule(name.rpartition(".")[0]), kinds)]
    return state | {"episode": state["episode"] | {"names": names}}
