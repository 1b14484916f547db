"""Figures drawn from the report's tables."""

import math
from itertools import cycle
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter

from mixttt_pl.reports.tables import Table, capitalised


def differences_figure(table: Table, score: str = "error") -> Figure:
    figure = Figure((9, 1 + 0.3 * len(table.rows)), layout="constrained")
    axes = figure.subplots()
    rows: list[Any] = table.rows
    for place, (_, _, mean, low, high, verdict, *_) in enumerate(rows):
        colour = {"helped": "tab:green", "hurt": "tab:red"}.get(verdict, "tab:grey")
        axes.plot([mean], [place], "o", color=colour)
        if low is not None:
            axes.plot([low, high], [place, place], color=colour)
    axes.axvline(0, color="black", linewidth=0.8)
    axes.set_yticks(range(len(table.rows)), [f"{row[0]} against {row[1]}" for row in table.rows], parse_math=False)
    axes.set(xlabel=f"Difference in {score} (points), with its 95% interval", ylim=(len(table.rows) - 0.5, -0.5))
    return figure


def cost_figure(table: Table, score: str = "error") -> Figure | None:
    """None unless several rows have a score and a time. Of several models, each has a colour and is named."""
    rows: list[Any] = [dict(zip(table.header, row, strict=True)) for row in table.rows]
    rows = [row for row in rows if row[score] is not None and row["ms an image"]]
    if len(rows) < 2:
        return None
    figure = Figure((10, 4.5), layout="constrained")
    axes, models = figure.subplots(), list(dict.fromkeys(row["model"] for row in rows))
    for number, (row, marker) in enumerate(zip(rows, cycle("osD^v<>PX*h"))):
        colour = f"C{models.index(row['model']) if len(models) > 1 else number}"
        axes.plot([row["ms an image"]], [row[score]], marker, markersize=8, color=colour)
    labels = [f"{row['method']}, on {row['model']}" if len(models) > 1 else row["method"] for row in rows]
    for text in figure.legend(axes.lines, labels, loc="outside right upper").get_texts():
        text.set_parse_math(False)
    axes.set(xlabel="Milliseconds an image", ylabel=f"{capitalised(score)} (%)")
    cost_axis(axes, [row["ms an image"] for row in rows])
    return figure


def cost_axis(axes: Axes, costs: list[float]) -> None:
    """Makes the x axis logarithmic, in whole decades, since a narrower axis gets long labels that overlap."""
    axes.set_xscale("log")
    if costs:
        powers = [math.log10(cost) for cost in costs]
        low = math.floor(min(powers) + 0.05)  # A cost of about 1 sits in the margin, and opens no decade below it.
        high = max(low + 1, math.ceil(max(powers) - 0.05))
        axes.set_xlim(10 ** (low - 0.1), 10 ** (high + 0.1))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.grid(alpha=0.3)
