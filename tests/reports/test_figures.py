from itertools import pairwise

import pytest
from matplotlib.text import Text

from mixttt_pl.reports.figures import cost_figure
from mixttt_pl.reports.leaderboard import ranking
from mixttt_pl.reports.tables import Score, Table


@pytest.mark.parametrize("costs", [[2475.4, 2495.7], [1.0], [0.11, 0.3], [0.09, 9000.0], [0.97, 40.7]])
def test_the_cost_axis_can_be_read(costs):
    rows = [[method, 50.0, cost, "net"] for method in ("ttt", "tent") for cost in costs]
    figure = cost_figure(Table("Cost", ["method", "error", "ms an image", "model"], rows))
    figure.draw_without_rendering()
    axes = figure.axes[0]
    low, high = axes.get_xlim()
    assert low < min(costs) < 10 * low and max(costs) < high
    shown = [t for t in axes.get_xticklabels(which="both") if t.get_text() and low <= t.get_position()[0] <= high]
    boxes = sorted((label.get_window_extent() for label in shown), key=lambda box: box.x0)
    assert len(boxes) >= 2 and all(left.x1 < right.x0 for left, right in pairwise(boxes))


@pytest.mark.parametrize("gaps", [[0.0, 0.0], [0.0, 2.6, *[70.3] * 12], [0.0] * 8 + [50.0]])
def test_the_leaderboard_names_methods_with_the_same_gap_apart(gaps):
    gaps = {f"method{number}": gap for number, gap in enumerate(gaps)}
    errors = {name: Score(gap) for name, gap in gaps.items()}
    report = ranking({"a": errors}, {"a": gaps}, {"a": dict.fromkeys(gaps, 3.0)}, {"a": gaps})
    (figure,) = report.figures["leaderboard"].values()
    figure.draw_without_rendering()
    boxes = sorted(map(Text.get_window_extent, figure.axes[1].texts), key=lambda box: box.y0)
    assert len(boxes) == len(gaps) and all(lower.y1 <= upper.y0 for lower, upper in pairwise(boxes))
    assert all(figure.bbox.contains(*corner) for box in boxes for corner in box.corners())
