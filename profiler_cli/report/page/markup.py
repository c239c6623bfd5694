"""Sections, figures and the summary as HTML."""

from collections.abc import Sequence

from profiler_cli.report.document import Block, Chart, Facts, Heading, Notes, Table
from profiler_cli.report.page import memory_charts, tables
from profiler_cli.report.page.contents import MOST_CHOICES, Section
from profiler_cli.report.page.figures import Figure, Key
from profiler_cli.report.page.headlines import Headline
from profiler_cli.report.page.summary import Finding
from profiler_cli.report.page.text import embedded, escape

#: How the element that charts.js draws in begins.
PLOT = '<div class="plot"'
_MOST_NOTES = 6
_MOST_COLUMNS_IN_HALF = 4


def summary(headlines: Sequence[Headline], findings: Sequence[Finding]) -> str:
    """Return the verdicts, the headline figures and then the warnings."""
    boxes = [
        (tone, f'<div class="card wide finding {tone}">{_body(each)}</div>')
        for tone, each in findings
    ]
    tiles = "".join(map(_tile, headlines))
    return "".join(
        [
            *(box for tone, box in boxes if tone != "warning"),
            f'<dl class="tiles wide">{tiles}</dl>' * bool(tiles),
            *(box for tone, box in boxes if tone == "warning"),
        ]
    )


def section(shown: Section) -> str:
    """Return a section in a card, of the full width where it needs that."""
    is_wide = any(
        isinstance(block, Table) and len(block.columns) > _MOST_COLUMNS_IN_HALF
        for block in shown.blocks
    )
    return f'<div class="card{" wide" * is_wide}">{_body(shown)}</div>'


def alternatives(shown: Sequence[Section]) -> str:
    """Return one card that shows any one of some sections."""
    bodies = [(each.heading.text, _body(each)) for each in shown]
    return f'<div class="card wide">{_choice(bodies)}</div>'


def figures(shown: Sequence[Figure]) -> str:
    """Return one card that shows any one of some figures."""
    bodies = [
        (each.choice or each.heading.remark, f"{_heading(each.heading)}{_figure(each)}")
        for each in shown[:MOST_CHOICES]
    ]
    rest = f'<p class="caption">The menu has the first {MOST_CHOICES}.</p>'
    body = _choice(bodies) + rest * (len(shown) > MOST_CHOICES)
    return f'<div class="card{" wide" * shown[0].is_wide}">{body}</div>'


def _choice(bodies: Sequence[tuple[str, str]]) -> str:
    if len(bodies) == 1:
        return bodies[0][1]
    options = "".join(f"<option>{escape(name)}</option>" for name, _ in bodies)
    panels = (f"<div{' hidden' * (n > 0)}>{body}</div>" for n, (_, body) in enumerate(bodies))
    menu = f'<select aria-label="What to show" autocomplete="off">{options}</select>'
    return f'<div class="choice">{"".join(panels)}{menu}</div>'


def _tile(headline: Headline) -> str:
    source = f' <span class="source {headline.source}">{headline.source}</span>'
    return (
        f"<div><dt>{escape(headline.title)}{source * bool(headline.source)}</dt>"
        f'<dd class="value">{escape(headline.value)}</dd>'
        + "".join(f"<dd>{escape(line)}</dd>" for line in headline.remarks if line)
        + "</div>"
    )


def _body(shown: Section) -> str:
    blocks = (_block(block, shown.heading) for block in shown.blocks)
    return _heading(shown.heading) + "".join(blocks)


def _heading(heading: Heading) -> str:
    remark = f" <small>{escape(heading.remark)}</small>" * bool(heading.remark)
    return f"<h3>{escape(heading.text)}{remark}</h3>" * bool(heading.text)


def _block(block: Block, heading: Heading) -> str:
    match block:
        case Heading():
            return _heading(block)
        case Facts(rows):
            pairs = (f"<dt>{escape(name)}</dt><dd>{escape(value)}</dd>" for name, value in rows)
            return f'<dl class="facts">{"".join(pairs)}</dl>'
        case Notes(items):
            return _notes(items)
        case Chart():
            return _figure(memory_charts.by_step(block, heading))
        case Table():
            return tables.table(block, heading.text)


def _notes(items: Sequence[str]) -> str:
    lines = [f"<li>{escape(item)}</li>" for item in items]
    if len(lines) <= _MOST_NOTES + 1:
        return f"<ul>{''.join(lines)}</ul>"
    first, rest = "".join(lines[:_MOST_NOTES]), "".join(lines[_MOST_NOTES:])
    more = f"<summary>{len(lines) - _MOST_NOTES:,} more</summary>"
    return f"<ul>{first}</ul><details>{more}<ul>{rest}</ul></details>"


def _figure(figure: Figure) -> str:
    legend = "".join(map(_key, figure.keys))
    return "".join(
        [
            "<figure>",
            f'<div class="legend">{legend}</div>' * bool(legend),
            f'{PLOT} style="height: {figure.height_px}px" role="img"',
            f' aria-label="{escape(", ".join(filter(None, figure.heading)))}"></div>',
            embedded({"data": figure.traces, "layout": figure.layout}),
            f'<figcaption class="caption">{escape(figure.caption)}</figcaption>',
            "</figure>",
        ]
    )


def _key(key: Key) -> str:
    """Write an entry of a legend. plotly's own cannot wrap a long name on a phone."""
    content = f'<i class="{key.mark}" style="color: {key.colour}"></i>{escape(key.name)}'
    if key.group is None:
        return f"<span>{content}</span>"
    return f'<button type="button" aria-pressed="true" data-group="{key.group}">{content}</button>'
