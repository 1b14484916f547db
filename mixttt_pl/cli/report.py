"""`mixttt report`."""

import argparse
from pathlib import Path

from mixttt_pl.cli import user_path
from mixttt_pl.common.text import printable, say
from mixttt_pl.reports.effect import reviewed_report
from mixttt_pl.reports.groups import read_groups
from mixttt_pl.reports.pictures import add_pictures
from mixttt_pl.reports.report import Report, compare
from mixttt_pl.storage.report_files import PAGE


def main(args: list[str]) -> None:
    parser = argparse.ArgumentParser("mixttt report", description="Compares runs in a page and in tables.")
    parser.add_argument("runs", nargs="+", type=user_path, help="run folders, or folders that hold them")
    parser.add_argument("--out", type=user_path, default=Path("runs/report"), help="default: runs/report")
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--labels", type=user_path, help="the review.csv of a `predict` run, with its labels filled in")
    choice.add_argument("--against", nargs="+", default=[], metavar="NAME", help="also compare all with these methods")
    parser.add_argument("--pictures", action="store_true", help="show a segmenter's largest gains and losses")
    options = parser.parse_args(args[1:])
    groups = read_groups(options.runs)
    report = reviewed_report(groups, options.labels) if options.labels else compare(groups, options.against)
    if options.pictures:
        add_pictures(report)
    show(report, options.out)


def show(report: Report, out: Path, printed: tuple[str, ...] = ("effect", "differences", "seeds")) -> None:
    report.write(out)
    if report.answer:
        print(printable(report.answer), end="\n\n")
    for name in [name for name in printed if name in report.tables] or ["cost"]:
        report.tables[name].print()
    for note in [*report.notes, *report.remarks]:
        say(note)
    print(f"The report is {printable(str(out / PAGE))}.")
