"""What decides a result, by contents and not by names. A stored result is reused only where all of it is unchanged."""

import hashlib
import json
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from mixttt_pl.adaptation.description import code_digests
from mixttt_pl.adaptation.method import Method
from mixttt_pl.adaptation.summary import Summary
from mixttt_pl.data.options import ShiftOptions
from mixttt_pl.data.shifts import Shift
from mixttt_pl.runs.folder import Identity
from mixttt_pl.runs.inputs import Inputs

# Where things are and how they are fetched, which changes no result.
LOCATIONS = {"dataset", "root", "download", "images", "source", "labels", "summary", "num_workers"}
# These enter under names of their own, or through the images that they select.
RECORDED_APART = {"shifts", "severity", "limit", "stream", "batch_size", "holdout", "legacy_order"}


def contents(
    inputs: Inputs, method: Method, partners: Tensor | None, summary: Summary | None, shifts: list[Shift]
) -> dict[str, Any]:
    """SHA-256 digests of the inputs beside weights and pixels, and any further data option that is set."""
    options = inputs.options
    further = [field for field in fields(ShiftOptions) if field.name not in LOCATIONS | RECORDED_APART]
    return {
        "classes": digest(inputs.classes),
        "labels": digest([array_digest(shift.images.labels) for shift in shifts]),
        "selection": digest([[shift.name, shift.severity, array_digest(shift.indices)] for shift in shifts]),
        "source_images": None if partners is None else array_digest(partners.numpy()),
        "summary": summary.digest() if summary and method.uses_source else None,
        "model": inputs.model_digest,
        "code": code_digests(method),
        "data_options": {f.name: value for f in further if (value := getattr(options, f.name)) != f.default},
    }


def released_part(stored: Identity, wanted: Identity) -> Identity:
    """What release 0.1 recorded of an evaluation or a search. Whether the last state is saved changes no result."""
    return {key: wanted.get(key) for key in stored} | {"save_adapted": stored.get("save_adapted")}


def digest(plain: Any) -> str:
    return hashlib.sha256(json.dumps(plain, sort_keys=True, default=str).encode()).hexdigest()


def array_digest(array: np.ndarray) -> str:
    return hashlib.sha256(np.ascontiguousarray(array).data).hexdigest()


def file_digest(path: str | None) -> str | None:
    if not path:
        return None
    with Path(path).expanduser().open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
