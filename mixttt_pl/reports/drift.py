"""The report's tables of drift and class separation."""

from collections.abc import Iterator
from itertools import chain, permutations

import numpy as np
from sklearn.metrics import silhouette_samples

from mixttt_pl.evaluation.diagnostics import CURVES, Diagnostics, spread
from mixttt_pl.reports import intervals, paired
from mixttt_pl.reports.groups import Group
from mixttt_pl.reports.tables import Cell, Table
from mixttt_pl.storage.run_files import DIAGNOSTICS


def diagnostics_of(groups: list[Group]) -> dict[str, Diagnostics]:
    folders = {g.name: [run.folder for run in g.runs if (run.folder / DIAGNOSTICS).exists()] for g in groups}
    return {name: Diagnostics.read(own) for name, own in folders.items() if own}


def drift_table(methods: dict[str, Diagnostics]) -> Table:
    rows: list[list[Cell]] = []
    for name, diagnostics in methods.items():
        curves = diagnostics.curves()
        for place, step in enumerate(diagnostics.steps):
            values = [float(curves[key][step]) if key in curves else None for key in CURVES]
            rows.append([name, step, *values, diagnostics.separation(place)])
    note = (
        "The silhouette measures how far the true classes lie apart among the features: from -1 to 1, higher is better."
        " Where a method ends by averaging views, the last step's error is that of the average."
    )
    header = ["method", "step", "error", "weight drift", "feature drift", "silhouette"]
    return Table("Drift by step", header, rows, note, digits=3)


def mixing_table(groups: list[Group], methods: dict[str, Diagnostics]) -> Table:
    """Leaves out a method whose diagnostics do not follow its predictions row for row."""
    aligned = [g for g in groups if g.name in methods and np.array_equal(methods[g.name].label, g.rows["label"])]
    rows: list[list[Cell]] = []
    for group, base in permutations(aligned, 2):
        if not paired.is_base_of(base, group):
            continue
        own, other = methods[group.name], methods[base.name]
        shared = np.array(list(dict.fromkeys(chain(*paired.pairs_by_seed(group, base)))), int).reshape(-1, 2)
        own_rows, base_rows = shared[own.finite[shared[:, 0]] & other.finite[shared[:, 1]]].T
        if not len(own_rows):
            continue
        pairs = zip(_measures(own, own_rows), _measures(other, base_rows), strict=True)
        for (step, measure, values, kept), (_, _, base_values, _) in pairs:
            change = values - base_values
            bounds = intervals.interval(change, group.rows["index"][kept])
            rows.append([group.name, base.name, step, measure, float(change.mean()), *bounds, len(change)])
    header = ["method", "against", "step", "measure", "difference", "95% from", "to", "pairs"]
    note = (
        "Paired differences, with intervals that resample pictures. Mixing limits drift where that is below zero, and "
        "keeps classes apart where the silhouette's is above."
    )
    return Table("Did mixing limit the drift?", header, rows, note, digits=4)


def _measures(diagnostics: Diagnostics, rows: np.ndarray) -> Iterator[tuple[int, str, np.ndarray, np.ndarray]]:
    """A step, a measure, its values, and the rows that they are for."""
    sample = spread(rows)
    labels = diagnostics.label[sample]
    for place, step in enumerate(diagnostics.steps):
        yield step, "error", 100.0 * (diagnostics.prediction[rows, step] != diagnostics.label[rows]), rows
        yield step, "weight drift", diagnostics.weight_drift[rows, step], rows
        yield step, "feature drift", diagnostics.feature_drift[rows, step], rows
        if 1 < len(set(labels)) < len(labels):
            yield step, "silhouette", silhouette_samples(diagnostics.features[sample, place], labels), sample
