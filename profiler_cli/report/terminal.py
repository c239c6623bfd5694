"""Plain text that fits a terminal's width.

Tables are laid out here and not by rich, which cuts numbers short when space runs out and takes
minutes over the layers of a large model. A table that is too wide has its names shortened, and is
then split in parts.
"""

import textwrap
from collections.abc import Iterator, Sequence

from profiler_cli.core.record import Record
from profiler_cli.report import document as doc
from profiler_cli.report.outline import outline
from profiler_cli.report.shortening import display_width, shortened, without_middle

_MAX_REPEATED_KEYS, _MAX_PARTS = 3, 3
_INDENT = _GAP = "  "


def render_table(record: Record, view: doc.View) -> str:
    """Return the report. The command line prints the warnings itself, after it."""
    return render_terminal(outline(record, view, with_warnings=False), view.width, view.colour)


def render_terminal(blocks: Sequence[doc.Block], width: int, colour: bool) -> str:
    """Return the text, with bold titles if `colour`."""

    def bold(text: str) -> str:
        return f"\x1b[1m{text}\x1b[0m" if colour else text

    lines: list[str] = []
    for block in blocks:
        match block:
            case doc.Heading(text, remark):
                title = without_middle(doc.printable(text), width)
                remark = f" ({doc.printable(remark)})" if remark else ""
                if len(title + remark) <= width:
                    lines += ["", bold(title) + remark]
                else:
                    lines += ["", bold(title), *_wrap(remark.strip(), width, _INDENT, _INDENT)]
            case doc.Facts(rows):
                lines += _facts(rows, width)
            case doc.Notes(items):
                for item in items:
                    lines += _wrap(item, width, _INDENT, _INDENT * 2)
            case doc.ShellCommand(text):
                lines.append(_INDENT + doc.printable(text))
            case doc.Chart():
                lines += (_INDENT + line for line in doc.draw(block, width - len(_INDENT)))
            case doc.Table():
                for header, *body in _tables(block, width):
                    lines += [bold(header), *body, ""]
    text = "\n".join(lines).strip("\n").replace("\n\n\n", "\n\n")
    return text + "\n" if text else ""


def _facts(rows: Sequence[tuple[str, str]], width: int) -> Iterator[str]:
    label_width = max((len(label) for label, _ in rows), default=0)
    for label, value in rows:
        lead = _INDENT + label.ljust(label_width) + _GAP
        yield from _wrap(value, width, lead, " " * len(lead))


def _wrap(text: str, width: int, first: str, later: str) -> list[str]:
    wrapper = textwrap.TextWrapper(width, first, later, break_on_hyphens=False)
    return wrapper.wrap(doc.printable(text))


def _tables(table: doc.Table, width: int) -> Iterator[list[str]]:
    rows = [[doc.printable(column.title) for column in table.columns]]
    rows += ([doc.printable(cell) for cell in row] for row in table.rows)
    natural = [max(map(display_width, column)) for column in zip(*rows, strict=True)]
    min_sizes = [
        min(size, c.min_width or size) for size, c in zip(natural, table.columns, strict=True)
    ]
    parts = list(_split(table, min_sizes, width))
    if table.keys > _MAX_REPEATED_KEYS and len(parts) > _MAX_PARTS:
        for half in _by_number(table):
            yield from _tables(half, width)
        return
    for part in parts:
        sizes = {index: min_sizes[index] for index in part}
        # What room is left goes back to the names, the last column of them first.
        for index in reversed(part):
            spare = max(0, width - _line_width(list(sizes.values())))
            fair = spare if index == part[0] else spare // 2
            sizes[index] = min(natural[index], sizes[index] + fair)
        # A later part leaves out the rows that have nothing more to show.
        shown = [row for row in rows if part is parts[0] or any(row[i] for i in part[table.keys :])]
        columns = (_fit([row[i] for row in shown], sizes[i], table.columns[i]) for i in part)
        yield [_INDENT + _GAP.join(cells).rstrip() for cells in zip(*columns, strict=True)]


def _by_number(table: doc.Table) -> tuple[doc.Table, doc.Table]:
    """Say once what each row is, and give the values under its number."""
    keys, number = table.keys, doc.Column("#")
    rows = list(enumerate(table.rows, 1))
    return (
        doc.Table([number, *table.columns[:keys]], [[str(n), *row[:keys]] for n, row in rows]),
        doc.Table([number, *table.columns[keys:]], [[str(n), *row[keys:]] for n, row in rows]),
    )


def _split(table: doc.Table, sizes: list[int], width: int) -> Iterator[list[int]]:
    """Yield groups of columns that fit, each starting with the key columns."""
    keys, too_wide = table.keys, _line_width(sizes) > width
    part = list(range(keys))
    for index in range(keys, len(sizes)):
        full = _line_width([sizes[i] for i in (*part, index)]) > width
        if len(part) > keys and (full or (too_wide and table.columns[index].starts_group)):
            yield part
            part = list(range(keys))
        part.append(index)
    yield part


def _line_width(sizes: Sequence[int]) -> int:
    return sum(sizes) + len(_GAP) * len(sizes)


def _fit(cells: Sequence[str], size: int, column: doc.Column) -> list[str]:
    """Return a column's title and cells, all of one width."""
    title, *body = cells
    short = shortened(body, size) if column.min_width else {}
    fitted = []
    for text in (without_middle(title, size), *(short.get(cell, cell) for cell in body)):
        padding = " " * (size - display_width(text))
        fitted.append(padding + text if column.numeric else text + padding)
    return fitted
