"""Sections, figures and the summary as HTML."""

import functools
import re
from collections.abc import Sequence

from profiler_cli.report import document as doc
from profiler_cli.report.cells import UNKNOWN, Rounded
from profiler_cli.report.document import Section
from profiler_cli.report.page import memory_charts
from profiler_cli.report.page.contents import MAX_CHOICES
from profiler_cli.report.page.figures import Figure, LegendEntry
from profiler_cli.report.page.summary import Finding, Headline
from profiler_cli.report.page.text import embedded, escape

#: The start of the element that charts.js draws in.
PLOT = '<div class="plot"'
_PAGE_ROWS = 25
_MAX_NOTES = 6
_MAX_COLUMNS_IN_HALF, _MAX_TITLES_IN_HALF = 4, 40
_LEADING_NUMBER = re.compile(r"[<>*±]*([-+]?\d[\d,]*\.?\d*(?:e[-+]?\d+)?)(?: (\w+))?")
_FACTORS = {"K": 1e3, "M": 1e6, "G": 1e9, "T": 1e12, "P": 1e15}
_FACTORS |= {"KiB": 2**10, "MiB": 2**20, "GiB": 2**30, "TiB": 2**40}
_FACTORS |= {"min": 60, "h": 3600, "days": 86_400}
_FILTER = '<input type="search" placeholder="Filter" aria-label="Filter the rows">'
_PAGER = (
    '<span role="status"></span><button type="button" data-turn="-1">Previous</button>'
    '<button type="button" data-turn="1">Next</button>'
)


def table(block: doc.Table, name: str) -> str:
    """Return a table, which a screen reader calls by this name."""
    columns, rows = block.columns, block.rows
    is_long = len(rows) > _PAGE_ROWS
    # With one metric a row, each row has a unit of its own, so an order would mean nothing.
    sorts = is_long or (len(rows) > 1 and block.row_kind != "metric")
    filters = is_long or (sorts and block.row_kind == "layer")
    head = "".join(_title(column, sorts) for column in columns)
    body = "".join(f"<tr>{''.join(map(_cell, columns, row))}</tr>" for row in rows[:_PAGE_ROWS])
    return "".join(
        [
            '<div class="table">',
            f'<div class="tools">{_FILTER}{_PAGER}</div>' if filters else "",
            f'<div class="scroll" tabindex="0" role="group" aria-label="{escape(name)}">',
            f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table></div>",
            embedded(_data(columns, rows)) if sorts else "",
            "</div>",
        ]
    )


def _kind(column: doc.Column) -> str:
    return "number" if column.numeric else "name" if column.min_width else "word"


def _title(column: doc.Column, sorts: bool) -> str:
    title = escape(column.title)
    title = f'<button type="button">{title}</button>' if sorts else title
    return f'<th scope="col" class="{_kind(column)}">{title}</th>'


def _cell(column: doc.Column, text: str) -> str:
    return f'<td class="{_kind(column)}">{escape(text)}</td>'


def _data(columns: Sequence[doc.Column], rows: Sequence[Sequence[str]]) -> dict[str, object]:
    """Give each column's texts, and for numbers the values by which they sort."""
    # Most cells repeat, and to look one up is quicker than to search it.
    plain = functools.cache(lambda text: str(doc.printable(text)))
    described = [
        {
            "texts": list(map(plain, texts)),
            "values": list(map(_value, texts)) if c.numeric else None,
        }
        for c, texts in zip(columns, zip(*rows, strict=True), strict=True)
    ]
    return {"pageRows": _PAGE_ROWS, "unknown": [UNKNOWN, "-", ""], "columns": described}


def _value(text: str) -> float | None:
    """Return the value behind a cell, or else the one that it starts with."""
    if isinstance(text, Rounded):
        return text.value
    if match := _LEADING_NUMBER.match(text):
        value = float(match[1].replace(",", "")) * _FACTORS.get(match[2], 1)
        return value / 2 if text.startswith("<") else value  # "<0.001" goes before "0.001"
    return None


def summary(headlines: Sequence[Headline], findings: Sequence[Finding]) -> str:
    """Return the verdicts, the headline metrics and then the warnings."""
    boxes = [
        (tone, f'<div class="card wide finding {tone}">{_body(found)}</div>')
        for tone, found in findings
    ]
    tiles = "".join(map(_tile, headlines))
    return "".join(
        [
            *(box for tone, box in boxes if tone != "warning"),
            f'<dl class="tiles wide">{tiles}</dl>' if tiles else "",
            *(box for tone, box in boxes if tone == "warning"),
        ]
    )


def section(shown: Section) -> str:
    """Return a section in a card, of the full width where it needs that."""
    is_wide = any(
        isinstance(block, doc.Table) and not _fits_half_a_page(block) for block in shown.blocks
    )
    return f'<div class="card{" wide" if is_wide else ""}">{_body(shown)}</div>'


def _fits_half_a_page(block: doc.Table) -> bool:
    titles = [column.title for column in block.columns]
    return len(titles) <= _MAX_COLUMNS_IN_HALF and len("".join(titles)) <= _MAX_TITLES_IN_HALF


def alternatives(shown: Sequence[Section]) -> str:
    """Return one card that shows any one of some sections."""
    bodies = [(one.heading.text, _body(one)) for one in shown]
    return f'<div class="card wide">{_choice(bodies)}</div>'


def figures(shown: Sequence[Figure]) -> str:
    """Return one card that shows any one of some figures."""
    bodies = [
        (figure.choice or figure.heading.remark, f"{_heading(figure.heading)}{_figure(figure)}")
        for figure in shown[:MAX_CHOICES]
    ]
    body = _choice(bodies)
    if len(shown) > MAX_CHOICES:
        body += f'<p class="caption">The menu has the first {MAX_CHOICES}.</p>'
    return f'<div class="card{" wide" if shown[0].is_wide else ""}">{body}</div>'


def _choice(bodies: Sequence[tuple[str, str]]) -> str:
    if len(bodies) == 1:
        return bodies[0][1]
    options = "".join(f"<option>{escape(name)}</option>" for name, _ in bodies)
    panels = (f"<div{' hidden' if n else ''}>{body}</div>" for n, (_, body) in enumerate(bodies))
    menu = f'<select aria-label="What to show" autocomplete="off">{options}</select>'
    return f'<div class="choice">{"".join(panels)}{menu}</div>'


def _tile(headline: Headline) -> str:
    source = f' <span class="source {headline.source}">{headline.source}</span>'
    return (
        f"<div><dt>{escape(headline.title)}{source if headline.source else ''}</dt>"
        f'<dd class="value">{escape(headline.value)}</dd>'
        + "".join(f"<dd>{escape(line)}</dd>" for line in headline.remarks if line)
        + "</div>"
    )


def _body(shown: Section) -> str:
    blocks = (_block(block, shown.heading) for block in shown.blocks)
    return _heading(shown.heading) + "".join(blocks)


def _heading(heading: doc.Heading) -> str:
    remark = f" <small>{escape(heading.remark)}</small>" if heading.remark else ""
    return f"<h3>{escape(heading.text)}{remark}</h3>" if heading.text else ""


def _block(block: doc.Block, heading: doc.Heading) -> str:
    match block:
        case doc.Heading():
            return _heading(block)
        case doc.Facts(rows):
            pairs = (f"<dt>{escape(name)}</dt><dd>{escape(value)}</dd>" for name, value in rows)
            return f'<dl class="facts">{"".join(pairs)}</dl>'
        case doc.Notes(items):
            return _notes(items)
        case doc.ShellCommand(text):
            return f'<pre class="command">{escape(text)}</pre>'
        case doc.Chart():
            return _figure(memory_charts.by_step(block, heading))
        case doc.Table():
            return table(block, heading.text)


def _notes(items: Sequence[str]) -> str:
    lines = [f"<li>{escape(item)}</li>" for item in items]
    if len(lines) <= _MAX_NOTES + 1:
        return f"<ul>{''.join(lines)}</ul>"
    first, rest = "".join(lines[:_MAX_NOTES]), "".join(lines[_MAX_NOTES:])
    more = f"<summary>{len(lines) - _MAX_NOTES:,} more</summary>"
    return f"<ul>{first}</ul><details>{more}<ul>{rest}</ul></details>"


def _figure(figure: Figure) -> str:
    legend = "".join(map(_key, figure.keys))
    about = ", ".join(filter(None, (figure.heading.text, figure.heading.remark)))
    return "".join(
        [
            "<figure>",
            f'<div class="legend">{legend}</div>' if legend else "",
            f'{PLOT} style="height: {figure.height_px}px" role="img"',
            f' aria-label="{escape(about)}"></div>',
            embedded({"data": figure.traces, "layout": figure.layout}),
            f'<figcaption class="caption">{escape(figure.caption)}</figcaption>',
            "</figure>",
        ]
    )


def _key(key: LegendEntry) -> str:
    """Write an entry of a legend. plotly's own cannot wrap a long name on a phone."""
    content = f'<i class="{key.mark}" style="color: {key.colour}"></i>{escape(key.name)}'
    if key.group is None:
        return f"<span>{content}</span>"
    return f'<button type="button" aria-pressed="true" data-group="{key.group}">{content}</button>'
