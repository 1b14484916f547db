"""Writes a report's files, and replaces or deletes only those that an earlier report wrote."""

import hashlib
import re
from pathlib import Path

from mixttt_pl.storage.claims import read_json, write_json
from mixttt_pl.storage.files import write_text

FORMAT_VERSION = 1
PAGE, MANIFEST = "report.html", ".report.json"
# Release 0.1 kept no manifest. Its files are known by how they start, in a folder that holds its page.
RELEASED_STARTS = {
    PAGE: r"<!doctype html>.{0,200}<title>Test-time training report</title>",
    "report.md": r"> The runs differ in |## (Did it help\?|Error by shift|Calibration and cost)\n",
    "report.tex": r"\\begin\{table\}\n\\caption\{(Did it help\?|Error by shift|Calibration and cost)\}",
    "differences.csv": r"method,against,difference,95% from,to,verdict,",
    "errors.csv": r"shift,[^\n]*\r\n",
    "cost.csv": r"method,images,changed,error,calibration error,",
    "drift.csv": r"method,step,error,weight drift,feature drift,",
    "drift_differences.csv": r"method,against,step,measure,difference,",
}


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
    if MANIFEST in present:
        listed = read_json(out / MANIFEST, FORMAT_VERSION)["files"]
        return {name: sha for name, sha in listed if name in present and _digest((out / name).read_bytes()) == sha}
    contents = {name: (out / name).read_bytes() for name in RELEASED_STARTS if name in present}
    released = [name for name, text in contents.items() if re.match(RELEASED_STARTS[name].encode(), text, re.DOTALL)]
    return {name: _digest(contents[name]) for name in released} if PAGE in released else {}


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
