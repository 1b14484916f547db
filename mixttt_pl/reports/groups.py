"""Gathers runs into methods: a benchmark's cells and seeds are one method."""

import json
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from mixttt_pl.data.corruptions.names import CLEAN
from mixttt_pl.data.images import UNLABELLED
from mixttt_pl.runs.run import RESULTS, Run, read_run

Key = tuple[int, str, int, int]
PROTOCOL = ("precision", "stream", "command", "corruptions", "continued_from")


@dataclass
class Group:
    """Runs of one method on one model, which share no image under one seed."""

    name: str
    runs: list[Run] = field(default_factory=list)

    @property
    def method(self) -> dict[str, Any]:
        return self.runs[0].results["method"]

    @property
    def weights(self) -> str:
        return self.runs[0].results["weights"]["sha256"]

    @cached_property
    def rows(self) -> np.ndarray:
        return np.concatenate([run.rows for run in self.runs])

    @cached_property
    def scored(self) -> dict[Key, int]:
        """The row for each seed, shift, severity and index that enters the means.

        Those are the labelled rows, without the clean ones if there are others.
        """
        seeds = [run.results["seed"] for run in self.runs for _ in run.rows]
        wanted = self.rows["label"] != UNLABELLED
        if (shifted := self.rows["shift"] != CLEAN).any():
            wanted &= shifted
        keys = zip(seeds, *(self.rows[name].tolist() for name in ("shift", "severity", "index")), strict=True)
        return {key: row for row, key in enumerate(keys) if wanted[row]}

    def data_hashes(self) -> dict[tuple[str, int], str]:
        return {(s["name"], s["severity"]): s["sha256"] for run in self.runs for s in run.results["shifts"]}


def read_groups(paths: list[Path]) -> list[Group]:
    """From run folders, or folders that hold runs at any depth."""
    folders: dict[Path, Path] = {}
    for path in paths:
        found = [path.parent] if path.name == RESULTS and path.is_file() else [p.parent for p in path.rglob(RESULTS)]
        if not found:
            raise ValueError(f"{path} holds no finished run: there is no {RESULTS} in or below it.")
        folders |= {folder.resolve(): folder for folder in sorted(found)}
    groups: list[Group] = []
    for run in map(read_run, folders.values()):
        group = next((group for group in groups if _belongs(run, group)), None)
        if group is None:
            groups.append(group := Group(run.results["name"]))
        group.runs.append(run)
    uses = Counter(group.name for group in groups)
    for number, group in enumerate(groups, 1):
        if uses[group.name] > 1:
            group.name += f" ({number}: {group.runs[0].folder.resolve().name})"
    return groups


def mismatches(groups: list[Group]) -> list[str]:
    """The ways in which the runs are not like for like."""

    def listed(what: str, values: dict[str, Any]) -> list[str]:
        names: dict[str, list[str]] = {}
        for name, value in values.items():
            if value is not None:
                names.setdefault(str(value), []).append(name)
        each = "; ".join(f"{value} for {', '.join(users)}" for value, users in names.items())
        return [f"The runs differ in {what}: {each}."] if len(names) > 1 else []

    def among(group: Group, key: str) -> str | None:
        return ", ".join(sorted({str(run.results[key]) for run in group.runs if run.results[key] is not None})) or None

    notes = listed("weights", {group.name: group.weights[:8] for group in groups})
    for key in (*PROTOCOL, "seed"):
        notes += listed(key, {group.name: among(group, key) for group in groups})
    batched = [g for g in groups if g.method["statistics"] == "batch" and not g.method["epochs"]]
    notes += listed("batch size", {group.name: among(group, "batch_size") for group in batched})
    notes += listed("protocol", {g.name: "offline" if g.method["epochs"] else "one pass" for g in groups})
    notes += listed("the number of images", {group.name: len(group.rows) for group in groups})
    hashes = {group.name: group.data_hashes() for group in groups}
    notes += listed("shifts", {name: ", ".join(f"{n} {s}" for n, s in sorted(own)) for name, own in hashes.items()})
    for shift in sorted({shift for own in hashes.values() for shift in own}):
        found = {name: own[shift][:8] for name, own in hashes.items() if shift in own}
        notes += listed(f"the data of {shift[0]} {shift[1]}", found)
    return notes


def _belongs(run: Run, group: Group) -> bool:
    def kind(run: Run) -> str:
        results = run.results
        protocol = [results[key] for key in ("name", "method", "batch_size", *PROTOCOL) if key != "corruptions"]
        return json.dumps([results["weights"]["sha256"], protocol])

    def cells(run: Run) -> set[tuple[int, str, int]]:
        return {(run.results["seed"], shift["name"], shift["severity"]) for shift in run.results["shifts"]}

    return kind(run) == kind(group.runs[0]) and not any(cells(run) & cells(other) for other in group.runs)
