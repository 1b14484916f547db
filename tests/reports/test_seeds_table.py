"""The script that writes the manual's table of mixing under several seeds."""

import csv
import importlib
import shutil
from pathlib import Path

import pytest
import yaml
from helpers import mixttt


def test_the_table_agrees_with_the_report_and_refuses_an_unfinished_pair(monkeypatch, contrastive, train):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    script, pages = map(importlib.import_module, ("mixing", "pages"))
    mixed = {"lr": 0.3, "mixup": {"test_weight": [0.2, 0.4]}}
    rows = [{"config": "tent", "method": {"lr": 0.3}}, {"config": "tent", "name": "mixtent", "method": mixed}]
    data = {"images": str(train), "source": str(train), "batch_size": 8}
    config = {"methods": rows, "ckpt_path": str(contrastive), "shifts": ["fog"], "seeds": [0, 1], "shuffle": True}
    Path("seeds.yaml").write_text(yaml.safe_dump(config | {"data": data, "trainer": {"logger": False}}))
    mixttt("benchmark", "-c", "seeds.yaml", "--out", "run")
    page = Path("page.md")
    page.write_text("<!-- table seeds -->\n| Method |\n| --- |\n| `old` | 1 | 2 | 3 | 4 | 5 | 6 |\n<!-- end -->")
    monkeypatch.setattr(script, "PAGE", page)
    monkeypatch.setattr("sys.argv", ["mixing.py", "run"])
    script.main()

    _, old, new = pages.read_table(page, "seeds")
    assert old == ["`old`", *"123456"]
    reported = {row["method"]: row for row in csv.DictReader(Path("run/seeds.csv").read_text().splitlines())}
    for name, cells in (("tent", new[2:4]), ("mixtent", new[4:6])):
        shown = [float(number) for number in [*cells[0].split("±"), *cells[1].split(",")]]
        expected = [float(reported[name][key]) for key in ("mean", "deviation", "seed 0", "seed 1")]
        assert shown == pytest.approx(expected, abs=0.051)
    change = float(reported["mixtent"]["mean"]) - float(reported["tent"]["mean"])
    assert change and float(new[6].split()[0].replace("\N{MINUS SIGN}", "-")) == pytest.approx(change, abs=0.006)

    shutil.rmtree("run/cells/mixtent/seed1")
    with pytest.raises(SystemExit, match="same shifts and seeds"):
        script.main()
