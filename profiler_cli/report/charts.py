"""A bar chart in text, for a terminal or a code block."""

from itertools import pairwise

from profiler_cli.report.document import Chart
from profiler_cli.units import format_bytes

_ROWS = 8
_EIGHTHS = " ▁▂▃▄▅▆▇█"
_WIDEST_BAR = 4


def draw(chart: Chart, width: int) -> list[str]:
    """Return the lines. Where steps must share a column, it shows the highest of them."""
    count, peak = len(chart.values), max(chart.values, default=0)
    if not peak:
        return []
    top = format_bytes(peak)
    room = max(width - len(top) - 2, 8)
    bars, thickness = min(count, room), max(1, min(_WIDEST_BAR, room // count))
    edges = pairwise(count * n // bars for n in range(bars + 1))
    heights = [-(-max(chart.values[a:b]) * _ROWS * 8 // peak) for a, b in edges]
    lines = []
    for row in reversed(range(_ROWS)):
        cells = (_EIGHTHS[max(0, min(8, height - 8 * row))] * thickness for height in heights)
        label = top if row == _ROWS - 1 else ""
        lines.append(f"{label:>{len(top)}} {'┤' if label else '│'}{''.join(cells)}".rstrip())
    first, last = f"step {chart.steps[0]:,}", f" {chart.steps[-1]:,}" * (count > 1)
    lines.append(f"{0:>{len(top)}} └{'─' * bars * thickness}")
    lines.append(" " * (len(top) + 2) + first + last.rjust(bars * thickness - len(first)))
    return lines
