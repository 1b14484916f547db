"""The ways in which runs are not like for like."""

import json
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from mixttt_pl.evaluation.results import Run
from mixttt_pl.methods.method import schedule_of
from mixttt_pl.reports.groups import Group

# What to call each thing, and how to read it from a run. None means that a run has no say in it.
FACTS: dict[str, Callable[[Run], Any]] = {
    "weights": lambda run: _short(run.results.weights.sha256),
    "the model's definition": lambda run: _short(run.results.contents.model),
    "class names": lambda run: _short(run.results.contents.classes),
    "preprocessing": lambda run: _text(run.results.preprocessing),
    "precision": lambda run: run.results.precision,
    "stream": lambda run: run.results.stream,
    "data options": lambda run: _text(run.results.contents.data_options),
    "command": lambda run: run.results.command,
    "corruptions": lambda run: run.results.corruptions,
    "the state that they continued from": lambda run: _short(run.results.continued_from) or "none",
    "the source summary": lambda run: _short(run.results.contents.summary),
    "seed": lambda run: run.results.seed,
    "protocol": lambda run: "offline" if schedule_of(run.results.method).offline else "one pass",
}


def mismatches(groups: list[Group]) -> list[str]:
    """A sentence for each."""
    notes = []
    for what, read in FACTS.items():
        values = {group.name: {str(one) for one in map(read, group.runs) if one is not None} for group in groups}
        notes += _listed(what, {name: ", ".join(sorted(own)) or None for name, own in values.items()})
    batched = [group for group in groups if group.unit == "batch"]
    notes += _listed("batch size", {group.name: group.runs[0].results.batch_size for group in batched})
    notes += _listed("the number of images", {group.name: len(group.rows) for group in groups})
    hashes = {group.name: group.data_hashes() for group in groups}
    notes += _listed("shifts", {name: ", ".join(f"{n} {s}" for n, s in sorted(own)) for name, own in hashes.items()})
    for shift in sorted({shift for own in hashes.values() for shift in own}):
        entries = {g.name: cell.entries[0] for g in groups for cell in g.cells if cell.shift == shift}
        data = {name: _short(entry.sha256) for name, entry in entries.items()}
        labels = {name: _short(entry.labels_sha256) for name, entry in entries.items()}
        where = f"{shift[0]} {shift[1]}"
        notes += _listed(f"the data of {where}", data) or _listed(f"the labels of {where}", labels)
    pools = defaultdict[int, dict](dict)  # The seed chooses the source images, so they are compared seed by seed.
    for name, results in ((group.name, run.results) for group in groups for run in group.runs):
        if results.source:
            pools[results.seed][name] = f"{results.source.count} images, {_short(results.source.sha256)}"
    notes += [note for seed in sorted(pools) for note in _listed("source images", pools[seed])][:1]
    code = {group.name: group.runs[0].results.contents.code or {} for group in groups}
    for path in sorted({path for digests in code.values() for path in digests}):
        notes += _listed(f"the code of {path}", {name: _short(own.get(path)) for name, own in code.items()})
    return notes


def repeated_seeds(groups: list[Group]) -> list[str]:
    """A sentence about the methods whose seeds gave one and the same run."""
    repeated = [group for group in groups if any(cell.repeats for cell in group.cells)]
    if not repeated:
        return []
    sentence = f"Several seeds gave the same run of {', '.join(group.name for group in repeated)}, which counts once."
    if any(group.unit in ("batch", "stream") for group in repeated):
        sentence += " A benchmark's `shuffle: true` lets each seed reorder the stream."
    return [sentence]


def _listed(what: str, values: dict[str, Any]) -> list[str]:
    names: dict[str, list[str]] = {}
    for name, value in values.items():
        if value is not None:
            names.setdefault(str(value), []).append(name)
    each = "; ".join(f"{value} for {', '.join(users)}" for value, users in names.items())
    return [f"The runs differ in {what}: {each}."] if len(names) > 1 else []


def _short(digest: str | None) -> str | None:
    return digest and digest[:8]


def _text(value: Any) -> str | None:
    return None if value is None else json.dumps(value, sort_keys=True)
