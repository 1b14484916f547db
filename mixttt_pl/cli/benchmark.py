"""`mixttt benchmark`."""

from pathlib import Path

from mixttt_pl.cli.lightning import Parser, filled, lightning_for_people, resolve_configs
from mixttt_pl.cli.report import show
from mixttt_pl.common.text import say
from mixttt_pl.evaluation.benchmark import Benchmark, Cell, benchmark, column_folder
from mixttt_pl.reports.groups import Group, read_groups
from mixttt_pl.reports.leaderboard import leaderboard
from mixttt_pl.reports.report import Report, compare
from mixttt_pl.storage.report_files import PAGE


@lightning_for_people()
def main(args: list[str]) -> None:
    flags, _ = resolve_configs(args, "benchmarks")
    parser = Parser(prog="mixttt benchmark", description="Runs methods x shifts x severities x seeds.")
    parser.add_argument("-c", "--config", action="config", help="A preset or a YAML file.")
    parser.add_argument("--out", type=str, required=True, help="The same command does only the missing cells here.")
    parser.add_class_arguments(Benchmark, skip={"download"})
    parser.add_argument("--download", action="store_true", help="Download a built-in data set that is missing.")
    options = parser.read(flags)
    table, out = filled(Benchmark, options), Path(options.out).expanduser()

    def print_start(number: int, count: int, cell: Cell) -> None:
        say(f"[{number}/{count}] {cell.folder.relative_to(out)}")

    cells = benchmark(table, out, print_start)
    names = dict.fromkeys(cell.column for cell in cells)
    columns = {name: read_groups([cell.folder for cell in cells if cell.column == name]) for name in names}
    if not table.columns:
        show(_compared(columns[""], table.against), out)
        return
    for name, groups in columns.items():
        _compared(groups, table.against).write(column_folder(out, name))
    links = {name: (column_folder(Path(), name) / PAGE).as_posix() for name in columns}
    show(leaderboard(columns, links), out, ("leaderboard",))


def _compared(groups: list[Group], against: list[str]) -> Report:
    return compare(groups, [group.name for group in groups if group.name in against])
