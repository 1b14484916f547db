"""Runs methods x columns x shifts x severities x seeds, each cell as a run of its own."""

import gc
import subprocess
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import yaml

from mixttt_pl.data.corruptions.names import ALL, CLEAN, TEST
from mixttt_pl.evaluation.evaluate import Evaluation
from mixttt_pl.evaluation.inputs import Inputs
from mixttt_pl.evaluation.request import ClassPath, Request, is_stage, parse_request
from mixttt_pl.storage.files import write_text
from mixttt_pl.storage.presets import find_config, merged, read_yaml
from mixttt_pl.storage.run_files import RESULTS
from mixttt_pl.training.termination import raising_on_sigterm
from mixttt_pl.training.trainer import refuse_torchrun

Config = dict[str, Any]


@dataclass(kw_only=True)
class Settings:
    """What a benchmark, a column and a row can each set.

    Args:
        ckpt_path: The checkpoint.
        model: The --model options, which describe a foreign checkpoint.
        module: The model's class, as for --module.
        datamodule: A data module's class, as for --datamodule.
        data: Data options.
        trainer: Trainer flags.
        health: Judge each shift without labels, as `test` does.
    """

    ckpt_path: str | None = None
    model: Config = field(default_factory=dict)
    module: ClassPath = None
    datamodule: ClassPath = None
    data: Config = field(default_factory=dict)
    trainer: Config = field(default_factory=dict)
    health: bool = False

    def given(self) -> Config:
        return {name: getattr(self, name) for name in Settings.__dataclass_fields__ if getattr(self, name)}


@dataclass(kw_only=True)
class Row(Settings):
    """One method of the table.

    Args:
        config: A method's preset or file.
        name: Its name in the table. By default the config's.
        method: Changes to the method.
        diagnose: Record error, drift and features by step.
        columns: The columns that it runs in. By default all. Rows may share a name if they share no column.
    """

    config: str
    name: str | None = None
    method: Config = field(default_factory=dict)
    diagnose: bool = False
    columns: list[str] | None = None

    @property
    def title(self) -> str:
        return self.name or Path(self.config).stem


@dataclass(kw_only=True)
class Column(Settings):
    """One column of a leaderboard.

    Args:
        name: Its name in the table.
        shifts: In place of the benchmark's.
        severities: In place of the benchmark's.
    """

    name: str
    shifts: list[str | int] | None = None
    severities: list[int] | None = None


@dataclass(kw_only=True)
class Benchmark(Settings):
    """The table. A row's settings override a column's, those the benchmark's, and those the row's config file.

    Args:
        methods: The rows of the table.
        columns: Makes it a leaderboard: each column has its own checkpoint and data, and runs every row.
        only: Run just the rows with these names.
        only_columns: Run just the columns with these names.
        root: The folder of the built-in data sets. By default data.
        download: Download a built-in data set that is missing.
        shifts: By default a folder's domains, or else the 15 test corruptions.
        severities: From 1 to 5.
        seeds: Each keys the methods' randomness and the choice of source images.
        shuffle: Let each seed also reorder the stream, where the data would keep its order.
        limit: Images from each shift, in place of the rows' own limits.
        against: Also compare every row with these.
    """

    methods: list[Row]
    columns: list[Column] = field(default_factory=list)
    only: list[str] = field(default_factory=list)
    only_columns: list[str] = field(default_factory=list)
    root: str | None = None
    download: bool = False
    shifts: list[str | int] | None = None
    severities: list[int] = field(default_factory=lambda: [5])
    seeds: list[int] = field(default_factory=lambda: [0])
    shuffle: bool = False
    limit: int | None = None
    against: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Cell:
    """One run. `config` is that of its `mixttt test`, and `column` is empty in a benchmark without columns."""

    column: str
    folder: Path
    config: Config


def benchmark(table: Benchmark, out: Path, on_start: Callable[[int, int, Cell], None] = lambda *_: None) -> list[Cell]:
    """Runs the cells that `out` lacks, and gives all. A cell that was run on other inputs is refused.

    Args:
        on_start: Called with a cell's number, the number of cells and the cell, unless that was finished already.
    """
    refuse_torchrun("It starts its own processes: give it `trainer: {devices: N}`.")
    _check(table)
    cells = list({cell.folder: cell for cell in cells_of(table, out)}.values())
    if not cells:
        raise ValueError("None of these rows runs in these columns.")
    for number, cell in enumerate(cells, 1):
        _run(cell, lambda _, number=number, cell=cell: on_start(number, len(cells), cell))  # type: ignore[misc]
        gc.collect()  # A Trainer and its module refer to each other, which keeps the images and GPU memory.
    return cells


def cells_of(table: Benchmark, out: Path) -> Iterator[Cell]:
    for column, row in product(table.columns or [Column(name="")], table.methods):
        chosen = row.title in (table.only or [row.title]) and column.name in (table.only_columns or [column.name])
        if not chosen or (row.columns is not None and column.name not in row.columns):
            continue
        config = _config(table, column, row)
        request = parse_request(config, f"The row {row.title}")  # A slip in the last row shows before the first runs.
        shifts, severities = _shift_names(request), request.data.severities
        for seed, severity in product(table.seeds, severities):
            for name, data in _parts(request, shifts, severity):
                folder = column_folder(out, column.name) / "cells" / row.title / f"seed{seed}" / name
                yield Cell(column.name, folder, merged(config, {"seed_everything": seed, "data": data}))


def column_folder(out: Path, name: str) -> Path:
    return out / "columns" / name if name else out


def _check(table: Benchmark) -> None:
    if not (table.methods and table.shifts != [] and table.severities and table.seeds):
        raise ValueError("A benchmark needs at least one method, shift, severity and seed.")
    columns, rows = [column.name for column in table.columns], [row.title for row in table.methods]
    _check_names("column", columns)
    for column in columns or [""]:
        _check_names("row", [row.title for row in table.methods if row.columns is None or column in row.columns])
    wanted_columns = {*table.only_columns, *(name for row in table.methods for name in row.columns or [])}
    for kind, wanted, names in (("row", {*table.only, *table.against}, rows), ("column", wanted_columns, columns)):
        if unknown := wanted - set(names):
            raise ValueError(f"No {kind} is named {', '.join(unknown)}. There are {', '.join(names) or 'none'}.")


def _check_names(kind: str, names: list[str]) -> None:
    clash = len({name.casefold() for name in names}) < len(names)
    if clash or any(not name or name.startswith(".") or "/" in name or "\\" in name for name in names):
        raise ValueError(f"Each {kind} needs a `name` of its own that can name a folder, and these are {names}.")


def _config(table: Benchmark, column: Column, row: Row) -> Config:
    def data(**options: Any) -> Config:
        return {"data": {name: value for name, value in options.items() if value not in (None, False)}}

    file = read_yaml(find_config(row.config, "methods"))
    file.pop("out", None)  # A run's config.yaml can be a row's config.
    layers: list[Config] = [
        {"ckpt_path": None, "health": False} | file,
        {"data": {"shifts": table.shifts, "severity": table.severities}},
        data(root=table.root, download=table.download, shuffle=table.shuffle),
        table.given(),
        data(shifts=column.shifts, severity=column.severities),
        column.given(),
        row.given() | {"method": row.method, "name": row.title} | ({"diagnose": True} if row.diagnose else {}),
        {} if table.limit is None else {"data": {"limit": table.limit}},
    ]
    config = reduce(merged, layers)
    return config | {"save_adapted": config.get("save_adapted") or False}


def _shift_names(request: Request) -> list[str]:
    if request.data.shift_names:
        names = request.data.shift_names
    elif request.data.images or request.datamodule:
        found = Inputs(request, "test").shifts
        names = list(dict.fromkeys(shift.name for shift in found if shift.name not in (*ALL, CLEAN))) or list(TEST)
    else:
        names = list(TEST)
    _check_names("shift", names)
    return names


def _parts(request: Request, shifts: list[str], severity: int) -> Iterator[tuple[str, Config]]:
    """The name and the data options of each cell: one for all the shifts if they form one stream."""
    together = request.data.one_stream
    for name, names in {"all": shifts}.items() if together else {name: [name] for name in shifts}.items():
        if any(shift in ALL for shift in names) or (together and names == [CLEAN]):
            yield f"{name}-{severity}", {"shifts": names, "severity": severity}
        else:  # Clean images and domains have no severity.
            yield name, {"shifts": names}


def _run(cell: Cell, on_start: Callable[[str], None]) -> None:
    request, config = parse_request(cell.config, str(cell.folder)), cell.config
    own = {name: value for name, value in config["method"].items() if not is_stage(name)}
    if own != config["method"]:  # `mixttt test` takes no setting by its name alone from a file.
        config = config | {"method": own | request.method.describe()}
    if request.trainer.get("devices", 1) == 1:
        Evaluation(request, cell.folder).run(config, on_start)
        return
    alone = {name: value for name, value in request.trainer.items() if name not in ("devices", "num_nodes", "strategy")}
    if (cell.folder / RESULTS).exists() and Evaluation(replace(request, trainer=alone), cell.folder).is_finished():
        return
    on_start("")
    # Lightning starts further devices by running the command again, so each cell must be a command.
    with TemporaryDirectory() as scratch, raising_on_sigterm():
        write_text(file := Path(scratch, "cell.yaml"), yaml.safe_dump(config))
        command = [sys.executable, "-m", "mixttt_pl", "test", f"--config={file}", f"--out={cell.folder}"]
        with subprocess.Popen(command) as process:
            try:
                if status := process.wait():
                    sys.exit(status)
            finally:
                process.terminate()
