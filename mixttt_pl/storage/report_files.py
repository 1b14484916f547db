"""Writes a report's files, and replaces or deletes only those that an earlier report wrote."""

import hashlib
from pathlib import Path

from mixttt_pl.storage.files import read_json, write_json, write_text
from mixttt_pl.storage.old_runs import unlisted_report_files

FORMAT_VERSION = 1
PAGE, MANIFEST = "report.html", ".report.json"


def write_files(out: Path, files: dict[str, str]) -> None:
    """Writes nothing if one of the files would replace a user's own, or a report's that a user has edited."""
    ours = _earlier_files(out)
    if taken := [name for name in files if (out / name).exists() and name not in ours]:
        raise ValueError(
            f"{out} holds {', '.join(taken)}, which no report wrote or which has been edited since. "
            "Move it, or choose another --out."
        )
    new = [[name, _digest(text.encode("utf-8", "backslashreplace"))] for name, text in files.items()]
    # Both versions are listed first, so that an interrupted report can be written again.
    write_json(out / MANIFEST, {"format_version": FORMAT_VERSION, "files": [*ours.items(), *new]})
    for name, text in files.items():
        write_text(out / name, text)
    for name in ours.keys() - files.keys():  # An earlier report's table would pass for this one's.
        (out / name).unlink()
    write_json(out / MANIFEST, {"format_version": FORMAT_VERSION, "files": new})


def _earlier_files(out: Path) -> dict[str, str]:
    """The SHA-256 of each file that is still as a report wrote it."""
    present = {path.name for path in out.glob("*") if path.is_file()}
    if MANIFEST not in present:
        return {name: _digest((out / name).read_bytes()) for name in unlisted_report_files(out)}
    listed = read_json(out / MANIFEST, FORMAT_VERSION)["files"]
    return {name: sha for name, sha in listed if name in present and _digest((out / name).read_bytes()) == sha}


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
