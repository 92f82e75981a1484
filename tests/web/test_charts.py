import math

import pytest

from rewardsmith.web.charts import axis, line_chart
from rewardsmith.web.render import highlight


@pytest.mark.parametrize(
    "values", [[0, 1], [0, 0], [5, 5], [-3e-7, 2e-7], [1000.01, 1000.04], [-1.52, 0.1], [1e9, 4e12], [-1e308, 1e308, 1]]
)
def test_an_axis_covers_its_values_with_a_few_distinct_labels(values):
    scale = axis(values)
    labels = [label for _, label in scale.ticks]
    assert 2 <= len(set(labels)) == len(labels) <= 6
    assert all(0 <= scale.at(value) <= 100 for value in values if abs(value) < 1e300)


def test_an_unknown_value_leaves_a_gap_and_nothing_known_leaves_no_chart():
    chart = line_chart("", {"a": [(0, 0.0), (1, 0.5), (2, None), (3, math.nan), (4, 1.0)]})
    assert chart.lines["a"] == "M0 100.0h0L25 50.0M100 0.0h0"
    assert line_chart("", {"a": [(0, None)]}) is None


def test_colouring_loses_nothing_even_of_broken_code():
    code = 'def f(:\n  x = \'open # not a comment\n  return 1e-3  # done\n"""never closed\n'
    assert "".join(text for _, text in highlight(code)) == code
    assert [text for kind, text in highlight(code) if kind == "comment"] == ["# done"]
