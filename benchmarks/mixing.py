"""Rewrites the table of seeds in docs/results.md from a run of the benchmark `cifar10c_seeds`.

The rows of a pair that the runs lack are kept.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

from pages import PAGE, read_table, rewrite, shown

from mixttt_pl.reports import paired
from mixttt_pl.reports.comparison import mean_error
from mixttt_pl.reports.groups import Group, read_groups

HEADER = ["Method", "Unadapted", "Error", "By seed", "With mixing", "By seed", "Against without"]


def errors(group: Group) -> list[str]:
    mean = mean_error(group)
    if mean is None or mean.deviation is None:
        raise SystemExit(f"{group.name} needs labelled runs under several seeds.")
    return [f"{mean.value:.1f} ± {mean.deviation:.1f}", ", ".join(f"{error:.1f}" for error in group.by_seed().values())]


def pairs(groups: dict[str, Group]) -> Iterator[list[str]]:
    for name, plain in groups.items():
        if mixed := groups.get(f"mix{name}"):
            cells = [{(cell.seed, cell.shift) for cell in group.cells} for group in (plain, mixed)]
            if cells[0] != cells[1]:
                raise SystemExit(f"{name} and {mixed.name} have not run on the same shifts and seeds.")
            unadapted, difference = mean_error(plain, "source_error"), shown(paired.against(mixed, plain), digits=2)
            assert unadapted is not None
            yield [f"`{name}`", f"{unadapted.value:.1f}", *errors(plain), *errors(mixed), difference]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=Path, nargs="+", help="each benchmark's --out")
    groups = {group.name: group for group in read_groups(parser.parse_args().runs)}
    rows = {row[0]: row for row in [*read_table(PAGE, "seeds")[1:], *pairs(groups)]}
    rewrite(PAGE, {"seeds": [HEADER, *rows.values()]})


if __name__ == "__main__":
    main()
