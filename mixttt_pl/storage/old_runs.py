"""The migrations of what the commands left in their folders in format version 1.

Release 0.1 recorded the least, and its claims lack `complete`. The rest may lie in the files beside them.
"""

import re
from collections import defaultdict
from itertools import islice
from pathlib import Path
from typing import Any

from mixttt_pl.storage.configs import names_old_stages, with_todays_settings, with_todays_stages
from mixttt_pl.storage.files import read_json
from mixttt_pl.storage.run_files import CLAIM, PREDICTIONS, read_predictions

Content = dict[str, Any]
FIRST_RESIZING = {"resize": "fit", "crop_share": 1.0, "interpolation": "bicubic"}
"""How release 0.1 resized the pictures for every model."""
FROM_THE_DONOR = ("backbone", "norm", "mean", "std")
"""The --model options that release 0.1 took from --init_from, whatever was given."""
LATER_SCORES = ("source_balanced_error", "balanced_error", "majority_error", "source_auroc", "auroc")
CONTENTS = ("classes", "labels", "selection", "source_images", "summary", "model", "code", "data_options", "order")
# Release 0.1 kept no manifest. Its files are known by how they start, in a folder that holds its page.
REPORT_STARTS = {
    "report.html": r"<!doctype html>.{0,200}<title>Test-time training report</title>",
    "report.md": r"> The runs differ in |## (Did it help\?|Error by shift|Calibration and cost)\n",
    "report.tex": r"\\begin\{table\}\n\\caption\{(Did it help\?|Error by shift|Calibration and cost)\}",
    "differences.csv": r"method,against,difference,95% from,to,verdict,",
    "errors.csv": r"shift,[^\n]*\r\n",
    "cost.csv": r"method,images,changed,error,calibration error,",
    "drift.csv": r"method,step,error,weight drift,feature drift,",
    "drift_differences.csv": r"method,against,step,measure,difference,",
}


def claim_with_what_it_implies(claim: Content, folder: Path) -> Content:
    """In the layout of `Claim`."""
    identity, partial = claim["identity"], not claim.get("complete")
    if "method" not in identity:
        return _claim_of_a_fit(identity, partial)
    identity, method = dict(identity), with_todays_settings(identity["method"])
    implied: Content = {"data": {"legacy_order": True}}
    if partial or "begun_on" in claim:
        implied["model"] = FIRST_RESIZING
    if "stream" in identity:  # Not that of tune. Our own methods were at their first revision.
        if "model" in implied:
            implied["save_adapted"] = identity.pop("save_adapted", False)
        identity["revisions"], method = {"auto": 1} if names_old_stages(method) else None, with_todays_stages(method)
        if method["statistics"] == "batch":  # Small calls used their own statistics alone.
            implied["method"] = {"small_call": 0}
    identity["method"] = method | implied.get("method", {})
    if not partial:  # A user's code was hashed in another way.
        return {"identity": identity, "implied": implied, "unknown": ["contents.code"]}
    unknown = ["preprocessing", "contents", "health", "limited"]
    return {"identity": identity, "implied": implied, "unknown": unknown, "expected": _labels_in(folder)}


def checkpoint_with_its_claim(checkpoint: Content, folder: Path) -> Content:
    """A last.ckpt of release 0.1 tells its fit only by its network, its optimiser, and perhaps its folder's claim."""
    if "optimizer_states" not in checkpoint:
        return checkpoint
    if "fit" in checkpoint:
        return checkpoint | {"fit": _claim_of_a_fit(checkpoint["fit"], partial=False)}
    group = checkpoint["optimizer_states"][0]["param_groups"][0]
    known = {"recipe": {"lr": group["initial_lr"], "weight_decay": group["weight_decay"]}}
    beside = read_json(folder / CLAIM, 2) if (folder / CLAIM).is_file() else {}
    known |= beside["identity"] if beside.get("format_version") == 1 else {}
    claim = _claim_of_a_fit(known, partial=True)
    claim["expected"] = {key: known[key] for key in known if key in ("recipe", "seed_everything", "trainer", "data")}
    claim["expected"] |= {"network": checkpoint["hyper_parameters"], "recipe": {"flip": True} | known["recipe"]}
    return checkpoint | {"fit": claim}


def results_with_every_key(results: Content, folder: Path) -> Content:
    """What was not recorded is None. predictions.csv gives the changes, and the names of the classes that occur."""
    rows, names = _predictions(folder), dict[str, str]()
    for row in rows:
        names |= {row["label"]: row["label_name"], row["prediction"]: row["prediction_name"]}
    numbers = (row[column] for row in rows for column in ("label", "source_prediction", "prediction"))
    count = 1 + max((int(number or 0) for number in numbers), default=-1)
    later, left, shifts = dict.fromkeys(LATER_SCORES), iter(rows), []
    for shift in results["shifts"]:
        changed = sum(row["prediction"] != row["source_prediction"] for row in islice(left, shift["count"]))
        missing = later | dict.fromkeys(["folder", "labels_sha256", "health", "inference_seconds"])
        missing |= {"visit": 1, "cycle": 1, "compared": shift["count"], "changed": changed, "by_class": []}
        shifts.append(missing | shift)
    totals = {name: sum(shift[name] for shift in shifts) for name in ("compared", "changed")}
    missing = dict.fromkeys(["revisions", "preprocessing", "plan"]) | {"task": "classification", "unmatched": {}}
    missing["classes"] = [names.get(str(number), str(number)) for number in range(count)]
    return (missing | results) | {
        "method": with_todays_settings(results["method"]),
        "contents": dict.fromkeys(CONTENTS) | results.get("contents", {}) | {"code": None},
        "shifts": shifts,
        "mean": later | totals | results["mean"],
    }


def unlisted_report_files(folder: Path) -> list[str]:
    """Those that release 0.1 wrote. It kept no manifest, so they are known by how they start, beside its page."""
    files = [name for name in REPORT_STARTS if (folder / name).is_file()]
    files = [name for name in files if re.match(REPORT_STARTS[name].encode(), (folder / name).read_bytes(), re.DOTALL)]
    return files if "report.html" in files else []


def _claim_of_a_fit(identity: Content, partial: bool) -> Content:
    """Release 0.1 recorded the command's flags in place of contents."""
    implied: Content = {}
    if partial or identity["released"]:
        implied["model"] = FIRST_RESIZING | dict.fromkeys(FROM_THE_DONOR if identity.get("init_from") else ())
    if not partial:
        flags = ("released", "model", "pretrained", "init_from")
        return {"identity": {key: identity[key] for key in identity if key not in flags}, "implied": implied}
    model = {key: value for key, value in identity.get("model", {}).items() if key not in implied["model"]}
    return {"identity": None, "implied": implied, "expected": identity | {"model": model}}


def _labels_in(folder: Path) -> Content:
    """Release 0.1 recorded labels and class names only in predictions.csv."""
    labels, classes = defaultdict[str, dict](dict), {}
    for row in _predictions(folder):
        labels[f"{row['shift']} {row['severity']}"][int(row["index"])] = int(row["label"] or -1)
        classes[int(row["prediction"])] = row["prediction_name"]
    return {"labels": dict(labels), "classes": classes} if classes else {}


def _predictions(folder: Path) -> list[dict[str, str]]:
    return list(read_predictions(folder)) if (folder / PREDICTIONS).exists() else []
