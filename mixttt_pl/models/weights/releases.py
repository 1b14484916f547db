"""Reads the checkpoints of the TTT and TTT++ releases."""

import re
from pathlib import Path
from typing import Any

from torch import Tensor

from mixttt_pl.models.architecture import Architecture, numbered
from mixttt_pl.models.backbones.build import build
from mixttt_pl.models.network import DEPTHS, Network
from mixttt_pl.models.weights.state_dicts import check_finite, fill
from mixttt_pl.storage.tensors import read_tensors

TTTPP_NORMALISATION = {
    10: ([0.4914, 0.4822, 0.4465], [0.2023, 0.1994, 0.2010]),
    100: ([0.5071, 0.4867, 0.4408], [0.2675, 0.2565, 0.2761]),
}
# From the start of each of their names, prefixed with its top-level key, to ours. The first match counts.
TTT_WITH_HEAD = {
    r"net\.(?=layer3|bn\.|fc)": "classifier.",
    r"net\.": "encoder.",
    r"head\.0\.": "heads.rotation.layer3.",
    r"head\.1\.": "heads.rotation.bn.",
    r"head\.5\.": "heads.rotation.fc.",
}
TTT_ALONE = {r"net\.fc\.": "classifier.", r"net\.": "encoder."}
TTTPP = {
    r"(model\.encoder|net\.ext)\.": "encoder.",
    r"(model|net\.head)\.fc\.": "classifier.",
    r"(model\.)?head\.": "heads.projection.",
}


def import_release(path: Path, class_names: dict[int, list[str]]) -> Network:
    """The network in such a file. Its classes are named from `class_names` by their count, or else numbered."""
    content = read_tensors(path)
    theirs = {
        f"{part}.{name}".replace(".module.", "."): value
        for part in ("net", "model", "head")
        if isinstance(content.get(part), dict)
        for name, value in content[part].items()
    }
    last = next((theirs[key] for key in ("net.fc.bias", "model.fc.bias", "net.head.fc.bias") if key in theirs), None)
    if not isinstance(last, Tensor) or last.ndim != 1:
        raise ValueError(
            f"{path} is neither a TTT checkpoint (net, with fc.bias) nor a TTT++ one (model, with fc.bias)."
        )
    classes = class_names.get(len(last), numbered(len(last)))
    architecture, renames = (_ttt if "net.fc.bias" in theirs else _tttpp)(theirs, classes)
    network = build(architecture).eval()
    keys = {key: _renamed(key, renames) for key in theirs}
    fill(network, theirs, keys, f"{path} does not fit {architecture.backbone}")
    check_finite(network, path)
    return network


def _ttt(theirs: dict[str, Any], classes: list[str]) -> tuple[Architecture, dict[str, str]]:
    depth = 2 + 6 * len({key.split(".")[2] for key in theirs if key.startswith("net.layer1.")})
    if depth == 50 or f"resnet{depth}" not in DEPTHS:
        raise ValueError(f"TTT's ResNet can have depth 8, 14, 20 or 26 here, and this one has {depth}.")
    has_head = any(key.startswith("head.") for key in theirs)
    norm: Any = "batch" if "net.bn.running_mean" in theirs else "group"
    architecture = Architecture(f"resnet{depth}", norm, "rotation" if has_head else None, classes=classes)
    return architecture, TTT_WITH_HEAD if has_head else TTT_ALONE


def _tttpp(theirs: dict[str, Any], classes: list[str]) -> tuple[Architecture, dict[str, str]]:
    if len(classes) not in TTTPP_NORMALISATION:
        raise ValueError(f"TTT++'s normalisation is known for 10 and 100 classes, and this model has {len(classes)}.")
    has_head = any(key.startswith(("head.", "model.head.")) for key in theirs)
    mean, std = TTTPP_NORMALISATION[len(classes)]
    return Architecture("resnet50", "batch", "projection" if has_head else None, 32, mean, std, classes), TTTPP


def _renamed(key: str, renames: dict[str, str]) -> str:
    return next((new + key[found.end() :] for old, new in renames.items() if (found := re.match(old, key))), key)
