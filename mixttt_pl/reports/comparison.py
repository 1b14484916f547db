"""The report's tables of error and cost."""

from collections import Counter
from typing import Any

import numpy as np
import torch

from mixttt_pl.data.corruptions.names import ALL, CLEAN
from mixttt_pl.data.images import UNLABELLED
from mixttt_pl.reports import paired
from mixttt_pl.reports.groups import Group
from mixttt_pl.reports.tables import Cell, Table, shift_name
from mixttt_pl.runs.metrics import rate, scores

UNADAPTED = "no adaptation"


def differences_table(groups: list[Group], bases: list[Group]) -> Table:
    adapting = [
        g for g in groups if (g.rows["prediction"] != g.rows["source_prediction"]).any() or g.method["objective"]
    ]
    found = [(group.name, UNADAPTED, paired.against_source(group)) for group in adapting]
    for group in groups:
        for base in groups:
            if base is not group and (paired.is_base_of(base, group) or any(base is wanted for wanted in bases)):
                found.append((group.name, base.name, paired.against(group, base)))
    rows: list[list[Cell]] = [
        [name, base, d.mean, d.low, d.high, d.verdict, d.fixed, d.broken, d.pairs, d.images]
        for name, base, d in found
        if d is not None
    ]
    header = ["method", "against", "difference", "95% from", "to", "verdict", "fixed", "broken", "pairs", "pictures"]
    note = (
        "Paired differences in points of error; below zero is better. The intervals resample pictures, each with all "
        "its shifts and seeds. They cover neither the training of the model nor the order of a stream."
    )
    return Table("Did it help?", header, rows, note, digits=2)


def errors_table(groups: list[Group]) -> Table:
    """A column for each method, and before it the unadapted model's wherever that is not on show yet."""
    columns: list[tuple[str, dict[Any, float]]] = []
    for group in groups:
        unadapted = _errors(group, "source_prediction")
        own = _errors(group, "prediction")
        if own != unadapted and all(unadapted != errors for _, errors in columns):
            columns.append((f"{UNADAPTED} ({group.name}'s images)" if columns else UNADAPTED, unadapted))
        columns.append((group.name, own))
    order = {name: place for place, name in enumerate((CLEAN, *ALL))}
    shifts = {shift for _, errors in columns for shift in errors if shift != "mean"}
    names: dict[Any, str] = {s: shift_name(*s) for s in sorted(shifts, key=lambda s: (order.get(s[0], -1), s[1]))}
    names |= {"mean": "mean"} if len(shifts) > 1 else {}
    rows: list[list[Cell]] = [[name, *(errors.get(key) for _, errors in columns)] for key, name in names.items()]
    note = "In percent. The mean is over all the shifted images."
    return Table("Error by shift", ["shift", *(name for name, _ in columns)], rows, note)


def cost_table(groups: list[Group]) -> Table:
    rows: list[list[Cell]] = []
    for group in groups:
        scored = group.rows[list(group.scored.values())]
        columns = ("label", "source_prediction", "prediction", "confidence")
        measured = scores(*(torch.from_numpy(scored[name].copy()) for name in columns))
        total: Counter[str] = Counter()
        for run in group.runs:
            total.update({key: value for key, value in run.results["mean"].items() if value is not None})
        changed = int((group.rows["prediction"] != group.rows["source_prediction"]).sum())
        speed, hardware = rate(total["count"], total["seconds"]), group.runs[0].results["hardware"]
        machine = f"{hardware['device']}, threads: {hardware['threads']}, {group.runs[0].results['precision']}"
        troubles = [total["resets"], total["skipped_updates"], total["unreadable_count"]]
        cost = 1000 / speed if speed else None
        figures = [total["count"], changed, measured["error"], measured["calibration_error"], cost]
        rows.append([group.name, *figures, *troubles, machine])
    header = ["method", "images", "changed", "error", "calibration error", "ms an image", "resets", "skipped updates"]
    note = (
        "Changed counts the predictions that adaptation altered. Calibration error is in percent, over 15 bins. "
        "Time is one device's, spent adapting and predicting, with whatever else its machine was doing."
    )
    return Table("Calibration and cost", [*header, "unreadable", "ran on"], rows, note)


def _errors(group: Group, column: str) -> dict[Any, float]:
    wrong, known = group.rows[column] != group.rows["label"], group.rows["label"] != UNLABELLED
    errors: dict[Any, float] = {}
    for name, severity in group.data_hashes():
        if (mine := known & (group.rows["shift"] == name) & (group.rows["severity"] == severity)).any():
            errors[name, severity] = 100 * float(wrong[mine].mean())
    return errors | ({"mean": 100 * float(np.mean(wrong[list(group.scored.values())]))} if errors else {})
