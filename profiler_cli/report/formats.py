"""Render a record, with one file an output format."""

from profiler_cli.core.record import Record
from profiler_cli.report.document import View
from profiler_cli.report.json_format import render_json
from profiler_cli.report.outline import outline
from profiler_cli.report.terminal import render_terminal

FORMATS = ("table", "json", "md", "csv", "html", "junit", "github-benchmark", "bencher")


def render(record: Record, form: str, view: View, width: int = 80, colour: bool = False) -> str:
    """Return a record as text in one of FORMATS. Width and colour are for the table."""
    # A saved record may escape half of a surrogate pair, which no file can hold.
    return _render(record, form, view, width, colour).encode(errors="replace").decode()


def _render(record: Record, form: str, view: View, width: int, colour: bool) -> str:
    if form == "json":
        return render_json(record)
    if form == "html":
        from profiler_cli.report.page.render import render_page

        return render_page(record, view)
    if form == "junit":
        from profiler_cli.report.junit import render_junit

        return render_junit(record)
    if form == "github-benchmark":
        from profiler_cli.report.trackers import render_github_benchmark

        return render_github_benchmark(record)
    if form == "bencher":
        from profiler_cli.report.trackers import render_bencher

        return render_bencher(record)
    if form == "csv":
        from profiler_cli.report.spreadsheet import render_csv

        return render_csv(record, view)
    if form == "md":
        from profiler_cli.report.markdown import render_markdown

        return render_markdown(outline(record, view, with_warnings=True))
    return render_terminal(outline(record, view, with_warnings=False), width, colour)
