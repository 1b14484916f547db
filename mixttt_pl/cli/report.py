"""`mixttt report`."""

import argparse
from pathlib import Path

from mixttt_pl.reports.groups import Group, mismatches, read_groups
from mixttt_pl.reports.report import PAGE, write_report
from mixttt_pl.text import printable


def main(args: list[str]) -> None:
    parser = argparse.ArgumentParser("mixttt report", description="Compares runs in a page and in tables.")
    parser.add_argument("runs", nargs="+", type=Path, help="run folders, or folders that hold them")
    parser.add_argument("--out", type=Path, default=Path("runs/report"), help="default: runs/report")
    parser.add_argument("--against", nargs="+", default=[], metavar="NAME", help="also compare all with these methods")
    options = parser.parse_args(args[1:])
    show(read_groups(options.runs), options.out, options.against)


def show(groups: list[Group], out: Path, against: list[str], printed: tuple[str, ...] = ("differences",)) -> None:
    tables = write_report(groups, out, against)
    for name in [name for name in printed if name in tables] or ["cost"]:
        tables[name].print()
    for note in mismatches(groups):
        print(printable(note))
    print(f"The report is {printable(str(out / PAGE))}.")
