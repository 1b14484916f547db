"""Rewrites the tables of docs/results.md from a run of the benchmark `auto_checks`.

Each stands between `<!-- table NAME -->` and `<!-- end -->`. The scores of each shift go to docs/auto_checks.csv.
Rows that the run lacks or has not finished are kept, so a run of some columns renews only those.
"""

import csv
from collections import Counter
from collections.abc import Iterator

from pages import DOCS, Columns, from_command_line, read_table, rewrite, shown

from mixttt_pl.reports import paired
from mixttt_pl.reports.groups import Group, mean_over_shifts

PAGE = DOCS / "results.md"
SCORES = PAGE.with_name("auto_checks.csv")
OURS = ("align", "auto", "align_single")
FOREIGN = ("published", "ResNet-18", "ViT-Tiny")
ON_THE_LEADERBOARD = ("shuffled", "continual", "sorted", "clean", "PACS", "ResNet-18")
CLEAR_EFFECT = 3
Rows = Iterator[list[str]]


def error(group: Group, score: str = "error") -> str:
    return f"{mean_over_shifts(group.cells, score):.1f}"


def worst_shift(group: Group) -> str:
    cell = max(group.cells, key=lambda cell: cell.entries[0]["error"] - cell.entries[0]["source_error"])
    rows = group.rows[cell.rows]
    wrong = (rows[column] != rows["label"] for column in ("prediction", "source_prediction"))
    return f"{shown(paired.difference(*wrong, rows['index']))}, {cell.shift[0].split('_')[0]}"


def streams(columns: Columns) -> Rows:
    yield ["Stream", "Unadapted", "`align`", "`auto`", "`auto` against unadapted", "Its worst shift"]
    for name, groups in columns.items():
        if "clean" not in name and {"align", "auto"} <= set(groups):
            auto = groups["auto"]
            errors = error(auto, "source_error"), error(groups["align"]), error(auto)
            yield [name, *errors, shown(paired.against_source(auto)), worst_shift(auto)]


def foreign(columns: Columns) -> Rows:
    yield ["Stream", "Unadapted", "`align`", "Difference", "Its worst shift"]
    for name, groups in columns.items():
        if name in FOREIGN and (group := groups.get("align")):
            errors = error(group, "source_error"), error(group)
            yield [name, *errors, shown(paired.against_source(group)), worst_shift(group)]


def rivals(columns: Columns) -> Rows:
    yield ["Stream", "Method", "Error", "`align` against it", "`auto` against it"]
    for name, groups in columns.items():
        if name in ON_THE_LEADERBOARD or not {"align", "auto"} <= set(groups):
            continue
        for rival, group in groups.items():
            if rival not in OURS and not rival.startswith(("no_", "harmful_")):
                differences = (shown(paired.against(groups[own], group)) for own in ("align", "auto"))
                yield [name, f"`{rival}`", error(group), *differences]


def clean(columns: Columns) -> Rows:
    yield ["Stream", "Unadapted", *(f"`{name}`" for name in OURS)]
    for name, groups in columns.items():
        if "clean" in name and "auto" in groups:
            differences = (shown(paired.against_source(groups[own])) if own in groups else "" for own in OURS)
            yield [name, error(groups["auto"], "source_error"), *differences]


def single(columns: Columns) -> Rows:
    yield ["Stream", "Unadapted", "`align_single`", "Difference"]
    for name, groups in columns.items():
        if "clean" not in name and (group := groups.get("align_single")):
            yield [name, error(group, "source_error"), error(group), shown(paired.against_source(group))]


def ablation(columns: Columns) -> Rows:
    yield ["Without", "Stream", "Of", "Change of error"]
    for name, groups in columns.items():
        for part, group in groups.items():
            if part.startswith("no_"):
                whole = "auto" if part == "no_learning" else "align"
                yield [part[3:], name, f"`{whole}`", shown(paired.against(group, groups[whole]))]


def health(scores: list[list[str]]) -> Rows:
    yield ["Methods", "True effect", "Shifts", "Right sign", "Cannot tell", "Wrong sign"]
    counts = {(own, truth): Counter[str]() for own in (True, False) for truth in ("helps", "harms")}
    for _, method, _, _, unadapted, adapted, verdict in scores:
        gain = round(float(unadapted) - float(adapted), 2)
        if verdict and abs(gain) >= CLEAR_EFFECT:
            counts[method in OURS, "helps" if gain > 0 else "harms"][verdict] += 1
    for (own, truth), verdicts in counts.items():
        right, unsure, total = verdicts[truth], verdicts["cannot tell"], verdicts.total()
        numbers = total, right, unsure, total - right - unsure
        yield ["`auto`" if own else "The others", truth, *map(str, numbers)]


def by_shift(columns: Columns) -> Rows:
    yield ["stream", "method", "shift", "count", "source_error", "error", "health"]
    for name, groups in columns.items():
        for method, group in groups.items():
            for entry in (cell.entries[0] for cell in group.cells):
                errors = (f"{entry[key]:.2f}" for key in ("source_error", "error"))
                verdict = (entry.get("health") or {}).get("verdict", "")
                yield [name, method, entry["name"], str(entry["count"]), *errors, verdict]


def renewed(old: list[list[str]], rows: Rows, key: int, streams: list[str]) -> list[list[str]]:
    """`rows` with their header, and those of `old` whose first `key` cells they lack, in the order of `streams`."""
    header, *new = rows
    merged = {tuple(row[:key]): row for row in [*old, *new]}.values()
    order = {name: place for place, name in enumerate(streams)}
    return [header, *sorted(merged, key=lambda row: [(order.get(cell, -1), cell) for cell in row[:key]])]


def main() -> None:
    columns = from_command_line("auto_checks", __doc__)
    names = list(columns)
    with SCORES.open(encoding="utf-8", newline="") as file:
        scores = renewed(list(csv.reader(file))[1:], by_shift(columns), 3, names)
    with SCORES.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows(scores)
    tables = {table.__name__: (table(columns), 1) for table in (streams, foreign, clean, single)}
    tables |= {table.__name__: (table(columns), 2) for table in (rivals, ablation)}
    tables["health"] = health(scores[1:]), 2
    rewrite(PAGE, {name: renewed(read_table(PAGE, name)[1:], *table, names) for name, table in tables.items()})


if __name__ == "__main__":
    main()
