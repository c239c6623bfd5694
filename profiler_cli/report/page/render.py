"""Assemble the page: its parts, its styles and its scripts."""

import base64
import functools
import hashlib
import importlib.util
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from profiler_cli.core.errors import InputError
from profiler_cli.core.record import Record
from profiler_cli.core.version import __version__
from profiler_cli.report.document import View
from profiler_cli.report.history import latest_only
from profiler_cli.report.labels import short_names
from profiler_cli.report.page import (
    cost_charts,
    history_charts,
    latency_charts,
    markup,
    memory_charts,
    scaling_charts,
    summary,
    tradeoff_charts,
)
from profiler_cli.report.page.contents import arrange, method_sections
from profiler_cli.report.page.figures import Figure
from profiler_cli.report.page.markup import PLOT
from profiler_cli.report.page.text import ascii_script, escape

_HERE = Path(__file__).parent
# Only the scripts with these hashes run, and nothing is fetched. plotly writes its styles inline.
_POLICY = (
    "default-src 'none'; script-src {}; style-src 'unsafe-inline'; img-src data:; "
    "base-uri 'none'; form-action 'none'"
)


def page(title: str, subtitle: str, parts: Mapping[str, str]) -> str:
    """Return the whole file, given the HTML of each part. An empty part is left out."""
    parts = {name: body for name, body in parts.items() if body}
    paths = [_HERE / "tables.js", _HERE / "choices.js"]
    if any(PLOT in body for body in parts.values()):
        paths += [_plotly(), _HERE / "charts.js"]
    scripts = [_script(path) for path in paths]
    policy = _POLICY.format(" ".join(f"'sha256-{digest}'" for _, digest in scripts))
    links = "".join(f'<a href="#{name.lower()}">{name}</a>' for name in parts)
    lines = [
        '<!DOCTYPE html>\n<html lang="en">\n<head>\n<meta charset="utf-8">',
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{escape(title)}</title>",
        # A browser asks a server for an icon unless it is given one.
        '<link rel="icon" href="data:,">',
        f"<style>\n{(_HERE / 'page.css').read_text('utf-8')}</style>\n</head>\n<body>",
        f"<header><h1>{escape(title)}</h1><p>{escape(subtitle)}</p><nav>{links}</nav></header>",
        "<main>",
        "<noscript>Charts, sorting, and the rest of long tables need JavaScript.</noscript>",
        *(
            f'<section id="{name.lower()}"><h2>{name}</h2><div class="cards">{body}</div></section>'
            for name, body in parts.items()
        ),
        f"</main>\n<footer>Made by mprof {__version__}. This file needs no network.</footer>",
        *(f"<script>{code}</script>" for code, _ in scripts),
        "</body>\n</html>\n",
    ]
    return "\n".join(lines).encode("ascii", "xmlcharrefreplace").decode()


def _plotly() -> Path:
    """Find the library inside its Python package, which is of no other use here."""
    spec = importlib.util.find_spec("plotly")
    path = spec and spec.origin and Path(spec.origin).parent / "package_data/plotly.min.js"
    if not (path and path.is_file()):
        raise InputError('Charts need the package "plotly". Install it with: pip install plotly')
    return path


@functools.cache
def _script(path: Path) -> tuple[str, str]:
    """Return a script as it can stand inside an element, and its hash."""
    code = re.sub(r"<(?=/[sS][cC][rR]|!--)", r"\\x3c", ascii_script(path.read_text("utf-8")))
    return code, base64.b64encode(hashlib.sha256(code.encode()).digest()).decode()


def render_page(record: Record, view: View) -> str:
    """Return the page."""
    whole, record = record, latest_only(record)
    names = short_names(record.results)
    findings = list(summary.findings(record, names))
    details, layers = arrange(whole, view, names, [finding.section for finding in findings])
    charts = [list(history_charts.charts(whole, names)), *_charts(record, names)]
    parts = {
        "Summary": markup.summary(list(summary.headlines(record, names)), findings),
        "Charts": "".join(map(markup.figures, filter(None, charts))),
        "Details": "".join(map(markup.section, details)),
        "Layers": "".join(map(markup.alternatives, layers)),
        "Method": "".join(map(markup.section, method_sections(whole))),
    }
    return page(*summary.title(record, names), parts)


def _charts(record: Record, names: Mapping[str, str]) -> Iterator[list[Figure]]:
    """Yield each chart, with its alternatives. The one that answers the command comes first."""
    yield from tradeoff_charts.charts(record, names)
    yield from memory_charts.charts(record.results, names)
    # The curves of a sweep say more than the samples of any one of its points.
    topics = [latency_charts, scaling_charts]
    for topic in reversed(topics) if record.sweep else topics:
        yield from topic.charts(record.results, names)
    yield from cost_charts.charts(record.results, names)
