from itertools import pairwise

import pytest

from mixttt_pl.reports.figures import cost_figure
from mixttt_pl.reports.tables import Table


@pytest.mark.parametrize("costs", [[2475.4, 2495.7], [1.0], [0.11, 0.3], [0.09, 9000.0]])
def test_the_cost_axis_can_be_read(costs):
    figure = cost_figure(Table("Cost", ["method", "error", "ms an image"], [["ttt", 50.0, cost] for cost in costs], ""))
    figure.draw_without_rendering()
    axes = figure.axes[0]
    low, high = axes.get_xlim()
    assert low < min(costs) and max(costs) < high
    shown = [t for t in axes.get_xticklabels(which="both") if t.get_text() and low <= t.get_position()[0] <= high]
    boxes = sorted((label.get_window_extent() for label in shown), key=lambda box: box.x0)
    assert len(boxes) >= 2 and all(left.x1 < right.x0 for left, right in pairwise(boxes))
