"""The table of output formats. A renderer is imported only when its format is asked for."""

import importlib
from typing import NamedTuple

from profiler_cli.core.record import Record
from profiler_cli.report.document import View


class OutputFormat(NamedTuple):
    """One row of the table."""

    #: `module:function` in this package. The function takes a record and a view, and returns text.
    renderer: str
    #: The file suffixes that choose the format. Messages show the first.
    suffixes: tuple[str, ...] = ()
    #: Whether the format holds only one table, so either `--layers` or `--by`.
    is_one_table: bool = False


#: Each format, by its name in `--format`.
FORMATS = {
    "table": OutputFormat("terminal:render_table"),
    "json": OutputFormat("json_format:render_json", (".json",)),
    "md": OutputFormat("markdown:render_markdown", (".md", ".markdown")),
    "csv": OutputFormat("spreadsheet:render_csv", (".csv",), is_one_table=True),
    "html": OutputFormat("page.render:render_page", (".html", ".htm")),
    "junit": OutputFormat("ci:render_junit", (".xml",)),
    "github-benchmark": OutputFormat("ci:render_github_benchmark"),
    "bencher": OutputFormat("ci:render_bencher"),
}


def render(record: Record, format_name: str, view: View) -> str:
    """Return a record as text in one of FORMATS."""
    module, function = FORMATS[format_name].renderer.split(":")
    renderer = getattr(importlib.import_module(f"{__package__}.{module}"), function)
    text: str = renderer(record, view)
    # A saved record may escape half of a surrogate pair, which no file can hold.
    return text.encode(errors="replace").decode()
