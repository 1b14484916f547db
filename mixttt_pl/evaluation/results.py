"""A run's files: results.json, predictions.csv, review.csv and diagnostics.npz."""

import csv
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch

from mixttt_pl.common.text import csv_path, csv_text
from mixttt_pl.data.images import UNLABELLED
from mixttt_pl.data.streams import ShiftData
from mixttt_pl.evaluation import metrics
from mixttt_pl.evaluation.comparing import UNCOMPARED
from mixttt_pl.evaluation.review import write_review
from mixttt_pl.storage.claims import read_json, write_json
from mixttt_pl.storage.configs import with_todays_settings
from mixttt_pl.storage.files import replacing
from mixttt_pl.storage.journal import Piece
from mixttt_pl.storage.migrations import FORMAT_VERSION

RESULTS, PREDICTIONS, DIAGNOSTICS = "results.json", "predictions.csv", "diagnostics.npz"
ADAPTED = "adapted.ckpt"
COLUMNS = ["shift", "severity", "index", "path", "label", "source_prediction", "prediction", "confidence"]
WHOLE_NUMBERS = ("severity", "index", "label", "source_prediction", "prediction")


@dataclass(frozen=True)
class Run:
    folder: Path
    results: dict[str, Any]
    rows: np.ndarray
    """predictions.csv without paths and class names, and with `visit`, which numbers an image's arrivals from 1.
    An empty label or source prediction is -1."""

    @cached_property
    def classes(self) -> list[str]:
        """The model's. Where results.json lacks them, those that predictions.csv names, and numbers for the rest."""
        if "classes" in self.results:
            return self.results["classes"]
        names: dict[str, str] = {}
        for row in read_predictions(self.folder):
            names |= {row[column]: row[f"{column}_name"] for column in ("label", "prediction")}
        count = 1 + max(self.rows[column].max() for column in ("label", "source_prediction", "prediction"))
        return [names.get(str(number), str(number)) for number in range(count)]

    def with_shift_name(self, name: str) -> "Run":
        """A run on one shift, with that shift under another name."""
        rows = self.rows.astype([("shift", f"U{len(name)}"), *self.rows.dtype.descr[1:]])
        rows["shift"] = name
        shifts = [shift | {"name": name} for shift in self.results["shifts"]]
        return Run(self.folder, self.results | {"shifts": shifts}, rows)


def write_run(folder: Path, outcome: Piece, data: ShiftData, classes: list[str], facts: dict[str, Any]) -> None:
    """Writes results.json last, so that it marks a finished run. `facts` go into it; `data` of them, shift by shift."""
    images = _in_order(outcome["images"], data)
    images["label"] = torch.from_numpy(data.label_of(images["position"].numpy()))
    # A journal begun before probabilities were kept has them for only some images, and then the run keeps none.
    if len(outcome.get("probabilities", {}).get("position", ())) == len(images["position"]):
        images |= _in_order(outcome["probabilities"], data)
    _write_predictions(folder / PREDICTIONS, images, data, classes)
    restore_review(folder, facts)
    if "paths" in outcome:
        paths = {name: column.numpy() for name, column in _in_order(outcome["paths"], data).items()}
        with replacing(folder / DIAGNOSTICS) as scratch, scratch.open("wb") as file:
            np.savez(file, format_version=FORMAT_VERSION, label=data.label_of(paths.pop("position")), **paths)
    shifts = [
        {**described, **_measure(number, images, outcome, data, classes)}
        for number, described in enumerate(facts["shifts"])
    ]
    measured = {"classes": classes, "shifts": shifts, "mean": metrics.overall(shifts)}
    write_json(folder / RESULTS, {"format_version": FORMAT_VERSION, **facts, **measured})


def restore_review(folder: Path, results: dict[str, Any]) -> None:
    """Writes the review.csv of a `predict` run from its predictions.csv, unless it is there."""
    if results["command"] == "predict":
        write_review(folder, list(read_predictions(folder)), results["seed"])


def read_results(folder: Path) -> dict[str, Any]:
    return read_json(folder / RESULTS, FORMAT_VERSION)


def read_run(folder: Path) -> Run:
    results = read_results(folder)
    if not (folder / PREDICTIONS).exists():
        raise ValueError(f"{folder / PREDICTIONS} is missing. The command that made the run writes it again.")
    try:
        results["method"] = with_todays_settings(results["method"])
        names = {csv_text(shift["name"]): shift["name"] for shift in results["shifts"]}
        numbers = [(name, np.int64) for name in (*WHOLE_NUMBERS, "visit")]
        layout = [("shift", f"U{max(map(len, names))}"), *numbers, ("confidence", np.float64)]
        rows = np.array(list(_rows(folder, names)), layout)
        expected = sum(shift["count"] for shift in results["shifts"])
    except (KeyError, ValueError, csv.Error) as error:
        raise ValueError(f"{folder} holds files that are not as mixttt wrote them: {error}") from error
    if len(rows) != expected:
        raise ValueError(f"{folder / PREDICTIONS} has {len(rows)} rows, and {RESULTS} counts {expected} images.")
    return Run(folder, results, rows)


def read_predictions(folder: Path) -> Iterator[dict[str, str]]:
    with (folder / PREDICTIONS).open(encoding="utf-8-sig", newline="") as file:
        yield from csv.DictReader(file)


def check_labels(folder: Path, data: ShiftData, classes: list[str]) -> None:
    """Refuses a run whose predictions.csv has other labels or class names, which is where release 0.1 recorded them."""
    labels = {(csv_text(shift.name), str(shift.severity)): shift.images.labels for shift in data.shifts}
    names = dict(enumerate(map(csv_text, classes)))
    for row in read_predictions(folder):
        label = labels[row["shift"], row["severity"]][int(row["index"])]
        if label != int(row["label"] or UNLABELLED) or row["prediction_name"] != names.get(int(row["prediction"])):
            raise ValueError(f"{folder} holds a different run (its labels or class names). Choose another --out.")


def adapts(method: dict[str, Any]) -> bool:
    """Whether a described method does anything that depends on the test images."""
    return bool(method["objective"] or method.get("stages") or method["statistics"] != "source")


def _rows(folder: Path, shift_names: dict[str, str]) -> Iterator[tuple[Any, ...]]:
    seen: Counter[tuple[str, ...]] = Counter()
    for row in read_predictions(folder):
        image = (row["shift"], row["severity"], row["index"])
        numbers = [row[name] or UNLABELLED for name in WHOLE_NUMBERS]
        seen[image] += 1
        yield shift_names[row["shift"]], *numbers, seen[image], row["confidence"]


def _in_order(table: dict[str, Any], data: ShiftData) -> dict[str, Any]:
    """By shift, then in file order."""
    positions = table["position"].numpy()
    order = np.lexsort((data.file_rank_of(positions), data.shift_of[positions]))
    return {name: column[order] for name, column in table.items()}


def _measure(
    number: int, images: dict[str, Any], outcome: Piece, data: ShiftData, classes: list[str]
) -> dict[str, Any]:
    def of_shift(table: dict[str, Any]) -> dict[str, Any]:
        mine = torch.from_numpy(data.shift_of[table["position"].numpy()] == number)
        return {name: column[mine] for name, column in table.items() if name != "position"}

    own = of_shift(images)
    count, work = len(own["label"]), {name: column.sum().item() for name, column in of_shift(outcome["work"]).items()}
    if data.options.stream == "mixed":  # A batch holds many shifts, so they share the time by their counts.
        work["seconds"] = outcome["work"]["seconds"].sum().item() * count / len(images["label"])
    unreadable = [
        text for place, text in sorted(outcome.get("unreadable", {}).items()) if data.shift_of[place] == number
    ]
    sizes = of_shift(outcome["sizes"]) if "sizes" in outcome else {}
    timed = of_shift(outcome["inference"])["seconds"] if "inference" in outcome else torch.empty(0)
    return {
        "count": count,
        **_scores(own, classes),
        "images_per_second": metrics.rate(count, work["seconds"]),
        **work,
        "inference_seconds": timed.sum().item() if len(timed) == count else None,
        "sizes": {name: int(column[0]) for name, column in sizes.items() if len(column)},
        "unreadable_count": len(unreadable),
        "unreadable": unreadable,
    }


def _scores(images: dict[str, Any], classes: list[str]) -> dict[str, Any]:
    labels, before, after = images["label"], images["source_prediction"], images["prediction"]
    by_class, compared = metrics.recalls(labels, before, after), before != UNCOMPARED
    return {
        "compared": int(compared.sum()),
        "changed": int((compared & (before != after)).sum()),
        **metrics.scores(labels, before, after, images["confidence"]),
        **metrics.balanced_scores(by_class),
        "source_auroc": metrics.auroc(labels, images.get("source_log_odds")),
        "auroc": metrics.auroc(labels, images.get("log_odds")),
        "by_class": [
            {"name": classes[r.label], "count": r.count, "source_recall": r.unadapted, "recall": r.adapted}
            for r in by_class
        ],
    }


def _probability_columns(images: dict[str, Any], classes: list[str]) -> Iterator[tuple[str, list[str]]]:
    """Each column's heading and cells."""
    for place, values in enumerate(images["values"].T.tolist() if "values" in images else ()):
        cells = [f"{value:.6g}" for value in values]
        if "classes" in images:
            names = [csv_text(name) for name in classes]
            yield f"top{place + 1}_name", [names[number] for number in images["classes"][:, place].tolist()]
            yield f"top{place + 1}_probability", cells
        else:
            yield f"probability_{classes[place]}", cells


def _write_predictions(path: Path, images: dict[str, Any], data: ShiftData, classes: list[str]) -> None:
    names = [csv_text(name) for name in classes]
    columns = [images[name].tolist() for name in ("position", "label", "source_prediction", "prediction", "confidence")]
    extra = list(_probability_columns(images, classes))
    columns += [cells for _, cells in extra]
    with replacing(path) as scratch, scratch.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        writer = csv.writer(file)
        writer.writerow([*COLUMNS, "label_name", "prediction_name", *(heading for heading, _ in extra)])
        for position, label, unadapted, prediction, confidence, *probabilities in zip(*columns, strict=True):
            shift, index = data.shifts[data.shift_of[position]], int(data.index_of[position])
            truth = ("", "") if label == UNLABELLED else (label, names[label])
            where = [csv_text(shift.title), shift.severity, index, csv_path(shift.images.path(index))]
            answers = ["" if unadapted == UNCOMPARED else unadapted, prediction, f"{confidence:.6f}"]
            writer.writerow([*where, truth[0], *answers, truth[1], names[prediction], *probabilities])
