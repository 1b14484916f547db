"""Adds finished runs to docs/results.jsonl, and makes every table of docs/results.md and their figures from that file.

python benchmarks/results.py runs

Rows that the runs lack are kept, so a run of some rows or columns renews only those.
"""

import argparse
import re
from pathlib import Path

import leaderboard
import overshoot
import records
from collect import collected
from records import Record, of_table, shown

DOCS = Path(__file__).parents[1] / "docs"
BLOCK = re.compile(r"<!-- table (\w+) -->.*?<!-- end -->", re.DOTALL)


def markdown(rows: list[Record]) -> str:
    header = [name for name in rows[0] if name != "table" and not name.startswith("_")]
    body = [[shown(row[name]) for name in header] for row in rows]
    numeric = [all(re.match(r"[*+\N{MINUS SIGN}\d]|$", row[place]) for row in body) for place in range(len(header))]
    lines = [header, ["--:" if right else "---" for right in numeric], *body]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def rendered(page: str, kept: list[Record]) -> str:
    """The page with each table between its `<!-- table NAME -->` and `<!-- end -->`."""
    board = leaderboard.board_of(kept)
    rows = [*kept, *leaderboard.ranked(board), *leaderboard.nearest(board)]
    return BLOCK.sub(lambda old: f"<!-- table {old[1]} -->\n\n{markdown(of_table(rows, old[1]))}\n<!-- end -->", page)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("runs", type=Path, help="the folder that holds each benchmark's --out, under its preset's name")
    parser.add_argument("--root", default="data", help="the benchmarks' --root")
    options = parser.parse_args()
    file, page, new = DOCS / "results.jsonl", DOCS / "results.md", list(collected(options.runs, options.root))
    kept = records.merged(leaderboard.still_paired(records.read(file), new), new)
    records.write(file, kept)
    page.write_text(rendered(page.read_text(encoding="utf-8"), kept), encoding="utf-8")
    leaderboard.figure(leaderboard.board_of(kept)).savefig(DOCS / "images/auto.png", dpi=100)
    overshoot.figure(of_table(kept, "overshoot")).savefig(DOCS / "images/overshoot.png", dpi=90)


if __name__ == "__main__":
    main()
