"""Brings the content of a stored file from its format version to today's, by pure functions."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

import torch

from mixttt_pl.storage.configs import names_old_stages, with_todays_settings, with_todays_stages
from mixttt_pl.storage.files import check_version

FORMAT_VERSION = 2
Content = dict[str, Any]
Kind = Literal["checkpoint", "stream", "summary", "claim", "results", "journal"]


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
    return checkpoint | {
        "adapted_from": origin | {"method": with_todays_settings(with_todays_stages(origin["method"]))}
    }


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


def _summary_marked_if_of_probabilities(summary: Content) -> Content:
    """A model's probabilities were taken for logits. Each then has a mean m, and a variance of at most m (1 - m)."""
    moments = summary.get("layers", {}).get("logits")
    if moments is None or (moments["variance"] > moments["mean"] * (1 - moments["mean"]) + 1e-6).any():
        return summary
    return summary | {"identity": summary["identity"] | {"of_probabilities": True}}


def _claim_with_revisions(claim: Content) -> Content:
    """Our own methods were at their first revision, and small calls used their own statistics alone."""
    identity = claim.get("identity")
    if not isinstance(identity, dict) or "method" not in identity:  # That of fit.
        return claim
    method = with_todays_settings(identity["method"])
    if "stream" not in identity:  # That of tune.
        return claim | {"identity": identity | {"method": method}}
    revisions = {"auto": 1} if names_old_stages(method) else None
    method = with_todays_stages(method) | ({"small_call": 0} if method["statistics"] == "batch" else {})
    return claim | {"identity": identity | {"method": method, "revisions": revisions}}


MIGRATIONS: dict[int, dict[Kind, list[Callable[[Content], Content]]]] = {
    2: {
        "checkpoint": [_export_as_a_list_of_shifts, _origin_with_todays_stages],
        "stream": [_stream_with_stages, _stream_without_a_window],
        "summary": [_summary_marked_if_of_probabilities],
        "claim": [_claim_with_revisions],
    },
}
"""By the version that they lead to and the kind of file, in the order in which they run."""


def migrated(content: Content, kind: Kind, path: Path) -> Content:
    """`content` as today's release would have written it. Refuses a file from a later release."""
    check_version(content, FORMAT_VERSION, path)
    for version in range(content["format_version"] + 1, FORMAT_VERSION + 1):
        for migration in MIGRATIONS[version].get(kind, []):
            content = migration(content)
    return content | {"format_version": FORMAT_VERSION}
