"""Brings the content of a stored file from its format version to today's, by pure functions."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

from mixttt_pl.files import check_version

FORMAT_VERSION = 2
Content = dict[str, Any]
Kind = Literal["checkpoint", "summary", "claim", "results", "journal"]


def _summary_without_mirror_counts(summary: Content) -> Content:
    return summary | {"mirror_counts": None}


MIGRATIONS: dict[int, dict[Kind, list[Callable[[Content], Content]]]] = {
    2: {
        "summary": [_summary_without_mirror_counts],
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
