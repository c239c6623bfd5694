"""A record as one HTML file that works offline."""

from collections.abc import Iterator, Mapping

from profiler_cli.record import Record
from profiler_cli.report.document import View
from profiler_cli.report.labels import short_names
from profiler_cli.report.page import (
    cost_charts,
    frame,
    latency_charts,
    markup,
    memory_charts,
    method,
    scaling_charts,
    summary,
    tradeoff_charts,
)
from profiler_cli.report.page.contents import arrange
from profiler_cli.report.page.figures import Figure
from profiler_cli.report.page.headlines import headlines


def render_page(record: Record, view: View) -> str:
    """Return the page."""
    names = short_names(record.results)
    findings = list(summary.findings(record, names))
    details, layers = arrange(record, view, names, [finding.section for finding in findings])
    parts = {
        "Summary": markup.summary(list(headlines(record, names)), findings),
        "Charts": "".join(map(markup.figures, filter(None, _charts(record, names)))),
        "Details": "".join(map(markup.section, details)),
        "Layers": "".join(map(markup.alternatives, layers)),
        "Method": "".join(map(markup.section, method.sections(record))),
    }
    return frame.page(*summary.title(record, names), parts)


def _charts(record: Record, names: Mapping[str, str]) -> Iterator[list[Figure]]:
    """Yield each chart, with its alternatives. The one that answers the command comes first."""
    yield from tradeoff_charts.charts(record, names)
    yield from memory_charts.charts(record.results, names)
    # The curves of a sweep say more than the samples of any one of its points.
    topics = [latency_charts, scaling_charts]
    for topic in reversed(topics) if record.sweep else topics:
        yield from topic.charts(record.results, names)
    yield from cost_charts.charts(record.results, names)
