"""A record as one HTML file that works offline."""

from profiler_cli.record import Record
from profiler_cli.report.document import View


def render_page(record: Record, view: View) -> str:
    """Return the page."""
    raise NotImplementedError
