"""A table as HTML. The first rows are in the markup, and tables.js sorts, filters and pages."""

import functools
import re
from collections.abc import Sequence

from profiler_cli.report.cells import UNKNOWN, Rounded
from profiler_cli.report.document import Column, Table, printable
from profiler_cli.report.page.text import embedded, escape

_PAGE_ROWS = 25
#: Under these titles, each row has a unit of its own, so an order would mean nothing.
_MIXED = ("Figure", "")
_LEADING_NUMBER = re.compile(r"[<>*±]*([-+]?\d[\d,]*\.?\d*(?:e[-+]?\d+)?)(?: (\w+))?")
_FACTORS = {"K": 1e3, "M": 1e6, "G": 1e9, "T": 1e12, "P": 1e15}
_FACTORS |= {"KiB": 2**10, "MiB": 2**20, "GiB": 2**30, "TiB": 2**40}
_FACTORS |= {"min": 60, "h": 3600, "days": 86_400}
_FILTER = '<input type="search" placeholder="Filter" aria-label="Filter the rows">'
_PAGER = (
    '<span role="status"></span><button type="button" data-turn="-1">Previous</button>'
    '<button type="button" data-turn="1">Next</button>'
)


def table(block: Table, name: str) -> str:
    """Return a table, which a screen reader calls by this name."""
    columns, rows = block.columns, block.rows
    is_long = len(rows) > _PAGE_ROWS
    sorts = is_long or (len(rows) > 1 and columns[0].title not in _MIXED)
    filters = is_long or (sorts and columns[0].title == "Layer")
    head = "".join(_title(column, sorts) for column in columns)
    body = "".join(f"<tr>{''.join(map(_cell, columns, row))}</tr>" for row in rows[:_PAGE_ROWS])
    return "".join(
        [
            '<div class="table">',
            f'<div class="tools">{_FILTER}{_PAGER}</div>' * filters,
            f'<div class="scroll" tabindex="0" role="group" aria-label="{escape(name)}">',
            f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table></div>",
            embedded(_data(columns, rows)) if sorts else "",
            "</div>",
        ]
    )


def _kind(column: Column) -> str:
    return "number" if column.numeric else "name" if column.shortest else "word"


def _title(column: Column, sorts: bool) -> str:
    title = escape(column.title)
    title = f'<button type="button">{title}</button>' if sorts else title
    return f'<th scope="col" class="{_kind(column)}">{title}</th>'


def _cell(column: Column, text: str) -> str:
    return f'<td class="{_kind(column)}">{escape(text)}</td>'


def _data(columns: Sequence[Column], rows: Sequence[Sequence[str]]) -> dict[str, object]:
    """Give each column's texts, and for figures the values by which they sort."""
    # Most cells repeat, and to look one up is quicker than to search it.
    plain = functools.cache(lambda text: str(printable(text)))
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
