"""Figures drawn from the report's tables."""

import math
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter

from mixttt_pl.reports.tables import Table


def differences_figure(table: Table) -> Figure:
    figure = Figure((9, 1 + 0.3 * len(table.rows)), layout="constrained")
    axes = figure.subplots()
    colours = {"helped": "tab:green", "hurt": "tab:red"}
    rows: list[Any] = table.rows
    for place, (_, _, mean, low, high, verdict, *_) in enumerate(rows):
        colour = colours.get(str(verdict), "tab:grey")
        axes.plot([mean], [place], "o", color=colour)
        if low is not None:
            axes.plot([low, high], [place, place], color=colour)
    axes.axvline(0, color="black", linewidth=0.8)
    axes.set_yticks(range(len(table.rows)), [f"{row[0]} against {row[1]}" for row in table.rows], parse_math=False)
    axes.set(xlabel="Difference in error (points), with its 95% interval", ylim=(len(table.rows) - 0.5, -0.5))
    return figure


def cost_figure(table: Table) -> Figure:
    figure = Figure((8, 4.5), layout="constrained")
    axes = figure.subplots()
    error, cost = table.header.index("error"), table.header.index("ms an image")
    rows: list[Any] = [row for row in table.rows if row[error] is not None and row[cost]]
    markers = "osD^v<>PX*h"
    points = [
        axes.plot([row[cost]], [row[error]], markers[n % len(markers)], markersize=8)[0] for n, row in enumerate(rows)
    ]
    for text in figure.legend(points, [str(row[0]) for row in rows], loc="outside right upper").get_texts():
        text.set_parse_math(False)
    axes.set(xscale="log", xlabel="Milliseconds an image", ylabel="Error (%)")
    if rows:  # Whole decades, since a narrower axis gets long labels that overlap.
        powers = [math.log10(row[cost]) for row in rows]
        axes.set_xlim(10 ** math.floor(min(powers) - 0.05), 10 ** math.ceil(max(powers) + 0.05))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.grid(alpha=0.3)
    return figure
