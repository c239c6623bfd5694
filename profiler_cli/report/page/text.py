"""Escape users' text for HTML, for plotly and for JavaScript, so that it never becomes code."""

import html
import json
import re

import msgspec

from profiler_cli.report.document import printable

_BEYOND_ASCII = re.compile(r"[^\x00-\x7e]")


def escape(text: str) -> str:
    """Write text for an element or an attribute."""
    return html.escape(printable(text))


def plot_text(*lines: str) -> str:
    """Write lines for plotly, which reads tags and entities in any label, but not `&quot;`."""
    return "<br>".join(html.escape(printable(line), quote=False) for line in lines)


def ascii_script(code: str) -> str:
    """Spell JavaScript or JSON in ASCII, which no shell's redirection can spoil."""
    return _BEYOND_ASCII.sub(lambda match: json.dumps(match[0])[1:-1], code)


def embedded(data: object) -> str:
    """Return an element that holds data. With no `<` in it, nothing can end it early."""
    text = ascii_script(msgspec.json.encode(data).decode()).replace("<", "\\u003c")
    return f'<script type="application/json">{text}</script>'
