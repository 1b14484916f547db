"""Rewrites the tables of docs/results.md from a finished run of the benchmark `auto_checks`.

Each stands between `<!-- table NAME -->` and `<!-- end -->`. The scores of each shift go to docs/auto_checks.csv.
"""

import argparse
import re
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

from mixttt_pl.presets import find_config, read_yaml
from mixttt_pl.reports import paired
from mixttt_pl.reports.groups import Group, mean_over_shifts, read_groups
from mixttt_pl.reports.tables import Table

DOCS = Path(__file__).parents[1] / "docs"
OURS = ("align", "auto", "align_single")
CLEAR_EFFECT = 3
Columns = dict[str, dict[str, Group]]
Rows = Iterator[list[str]]


def error(group: Group, score: str = "error") -> str:
    return f"{mean_over_shifts(group.cells, score):.1f}"


def shown(difference: paired.Difference | None) -> str:
    assert difference is not None
    mean, low, high = (round(value or 0, 1) + 0.0 for value in (difference.mean, difference.low, difference.high))
    return f"{mean:+.1f} [{low:.1f}, {high:.1f}]".replace("-", "\N{MINUS SIGN}")


def worst_shift(group: Group) -> str:
    cell = max(group.cells, key=lambda cell: cell.entries[0]["error"] - cell.entries[0]["source_error"])
    rows = group.rows[cell.rows]
    wrong = (rows[column] != rows["label"] for column in ("prediction", "source_prediction"))
    return f"{shown(paired.difference(*wrong, rows['index']))}, {cell.shift[0].split('_')[0]}"


def streams(columns: Columns) -> Rows:
    yield ["Stream", "Unadapted", "`align`", "`auto`", "`auto` against unadapted", "Its worst shift"]
    for name, groups in columns.items():
        if "clean" not in name and "auto" in groups:
            auto = groups["auto"]
            errors = error(auto, "source_error"), error(groups["align"]), error(auto)
            yield [name, *errors, shown(paired.against_source(auto)), worst_shift(auto)]


def rivals(columns: Columns) -> Rows:
    yield ["Stream", "Method", "Error", "`align` against it", "`auto` against it"]
    for name, groups in columns.items():
        for rival, group in groups.items():
            if rival not in OURS and not rival.startswith(("no_", "harmful_")):
                differences = (shown(paired.against(groups[own], group)) for own in ("align", "auto"))
                yield [name, f"`{rival}`", error(group), *differences]


def clean(columns: Columns) -> Rows:
    yield ["Stream", "Unadapted", *(f"`{name}`" for name in OURS)]
    for name, groups in columns.items():
        if "clean" in name:
            differences = (shown(paired.against_source(groups[own])) if own in groups else "" for own in OURS)
            yield [name, error(groups["auto"], "source_error"), *differences]


def single(columns: Columns) -> Rows:
    yield ["Stream", "Unadapted", "`align_single`", "Difference"]
    for name, groups in columns.items():
        if "clean" not in name and (group := groups.get("align_single")):
            yield [name, error(group, "source_error"), error(group), shown(paired.against_source(group))]


def ablation(columns: Columns) -> Rows:
    yield ["Without", "Stream", "Of", "Change of error"]
    rows = []
    for name, groups in columns.items():
        for part, group in groups.items():
            if part.startswith("no_"):
                whole = "auto" if part == "no_learning" else "align"
                rows.append([part[3:], name, f"`{whole}`", shown(paired.against(group, groups[whole]))])
    yield from sorted(rows, key=lambda row: row[0])


def health(columns: Columns) -> Rows:
    yield ["Methods", "True effect", "Shifts", "Right sign", "Cannot tell", "Wrong sign"]
    counts = {(own, truth): Counter[str]() for own in (True, False) for truth in ("helps", "harms")}
    for _, method, entry in entries(columns):
        gain = entry["source_error"] - entry["error"]
        if entry.get("health") and abs(gain) >= CLEAR_EFFECT:
            counts[method in OURS, "helps" if gain > 0 else "harms"][entry["health"]["verdict"]] += 1
    for (own, truth), verdicts in counts.items():
        right, unsure, total = verdicts[truth], verdicts["cannot tell"], verdicts.total()
        numbers = total, right, unsure, total - right - unsure
        yield ["`auto`" if own else "The others", truth, *map(str, numbers)]


def entries(columns: Columns) -> Iterator[tuple[str, str, dict]]:
    for name, groups in columns.items():
        yield from ((name, method, cell.entries[0]) for method, group in groups.items() for cell in group.cells)


def markdown(rows: Rows) -> str:
    header, *body = rows
    numeric = [all(re.match(r"[+\N{MINUS SIGN}\d]|$", row[place]) for row in body) for place in range(len(header))]
    lines = [header, ["--:" if right else "---" for right in numeric], *body]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


TABLES: list[Callable[[Columns], Rows]] = [streams, rivals, clean, single, ablation, health]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="the benchmark's --out")
    folder = parser.parse_args().run / "columns"
    names = [column["name"] for column in read_yaml(find_config("auto_checks", "benchmarks"))["columns"]]
    columns = {name: {group.name: group for group in read_groups([folder / name])} for name in names}
    page = (DOCS / "results.md").read_text(encoding="utf-8")
    for table in TABLES:
        before, mark, rest = page.partition(f"<!-- table {table.__name__} -->\n")
        page = f"{before}{mark}\n{markdown(table(columns))}\n{rest[rest.index('<!-- end -->') :]}"
    (DOCS / "results.md").write_text(page, encoding="utf-8")
    keys = ["name", "count", "source_error", "error"]
    rows = [
        [name, method, *(entry[key] for key in keys), (entry.get("health") or {}).get("verdict")]
        for name, method, entry in entries(columns)
    ]
    scores = Table("", ["stream", "method", "shift", *keys[1:], "health"], rows)
    (DOCS / "auto_checks.csv").write_text(scores.csv(), encoding="utf-8", newline="")


if __name__ == "__main__":
    main()
