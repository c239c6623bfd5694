"""The blocks that a report is made of, before a format gives them their look."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from itertools import pairwise
from typing import Literal, NamedTuple, TypeVar

from profiler_cli.core.units import format_bytes

# Control characters, line separators, and those that turn the direction of writing.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_CHART_ROWS = 8
_EIGHTHS = " ▁▂▃▄▅▆▇█"
_MAX_BAR_WIDTH = 4
_Item = TypeVar("_Item")
#: What each row of a table is. With one metric a row, each row has a unit of its own.
RowKind = Literal["layer", "tensor", "metric", "other"]


class View(NamedTuple):
    """The detail that the user asked for, and the terminal that is to show it."""

    layers: bool = False
    #: What the totals of `--by` are for, and how many parts of a name make a module.
    by: Literal["op", "module"] | None = None
    depth: int | None = None
    width: int = 80
    colour: bool = False
    #: Whether nothing is left out to fit a screen, other than layers.
    shows_all: bool = False

    @property
    def is_detailed(self) -> bool:
        """Whether a table by layer, operator or module was asked for."""
        return self.layers or self.by is not None

    @property
    def is_brief(self) -> bool:
        """Whether the report should fit a screen."""
        return not (self.shows_all or self.is_detailed)


class Column(NamedTuple):
    """A column of a table."""

    title: str
    numeric: bool = True
    #: For names, the width to which they may be shortened. A number is never shortened.
    min_width: int | None = None
    #: Whether a table that is too wide is split before this column.
    starts_group: bool = False

    @classmethod
    def text(cls, title: str, min_width: int | None = None) -> "Column":
        """Return a column of names or words."""
        return cls(title, numeric=False, min_width=min_width)


#: The columns of a table, each with the function that writes an item's cell.
Cells = dict[Column, Callable[[_Item], str]]


class Rank(IntEnum):
    """How near the top of a report a section stands. Those of one rank keep their order."""

    VERDICT = 0
    ANSWER = 1
    EVIDENCE = 2


class Heading(NamedTuple):
    """A title, with a quieter remark after it."""

    text: str
    remark: str = ""
    #: Shared by the sections that show the same table for different results.
    kind: str | None = None
    rank: Rank = Rank.EVIDENCE


class Facts(NamedTuple):
    """Labelled values."""

    rows: Sequence[tuple[str, str]]


class Notes(NamedTuple):
    """Sentences, as a list."""

    items: Sequence[str]


@dataclass(frozen=True, slots=True)
class Table:
    """Rows of cells."""

    columns: Sequence[Column]
    rows: Sequence[Sequence[str]]
    #: How many leading columns identify a row, and are repeated when the table must be split.
    keys: int = 1
    row_kind: RowKind = "other"

    @classmethod
    def of(
        cls,
        items: Iterable[_Item],
        columns: Cells[_Item],
        keys: int = 1,
        row_kind: RowKind = "other",
    ) -> "Table":
        """Return a table with a row for each item."""
        rows = [[write(item) for write in columns.values()] for item in items]
        return cls(list(columns), rows, keys, row_kind)

    def without_shared_name(self) -> "Table":
        """Return the table without its first column, if that is the same in every row."""
        if len({row[0] for row in self.rows}) != 1:
            return self
        return Table(self.columns[1:], [row[1:] for row in self.rows], self.keys - 1, self.row_kind)


class ShellCommand(NamedTuple):
    """A shell command. It is never wrapped, so that it can be copied."""

    text: str


class Chart(NamedTuple):
    """Bytes at each of some numbered steps."""

    steps: Sequence[int]
    values: Sequence[int]


Block = Heading | Facts | Notes | ShellCommand | Table | Chart


class Section(NamedTuple):
    """A heading, and the blocks up to the next."""

    heading: Heading
    blocks: Sequence[Block]


def sections(blocks: Iterable[Block]) -> list[Section]:
    """Cut blocks at each heading."""
    found: list[tuple[Heading, list[Block]]] = [(Heading(""), [])]
    for block in blocks:
        if isinstance(block, Heading):
            found.append((block, []))
        elif not isinstance(block, (Facts, Notes)) or any(block):
            found[-1][1].append(block)
    return [Section(heading, body) for heading, body in found if heading.text or body]


def printable(text: str) -> str:
    """Spell out the characters with which a name could take over a terminal or break a line."""
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def draw(chart: Chart, width: int) -> list[str]:
    """Return the lines of a bar chart. Steps that must share a bar show their highest value."""
    count, peak = len(chart.values), max(chart.values, default=0)
    if not peak:
        return []
    top = format_bytes(peak)
    room = max(width - len(top) - 2, 8)
    bars, thickness = min(count, room), max(1, min(_MAX_BAR_WIDTH, room // count))
    edges = pairwise(count * n // bars for n in range(bars + 1))
    heights = [-(-max(chart.values[a:b]) * _CHART_ROWS * 8 // peak) for a, b in edges]
    lines = []
    for row in reversed(range(_CHART_ROWS)):
        cells = (_EIGHTHS[max(0, min(8, height - 8 * row))] * thickness for height in heights)
        label = top if row == _CHART_ROWS - 1 else ""
        lines.append(f"{label:>{len(top)}} {'┤' if label else '│'}{''.join(cells)}".rstrip())
    first, last = f"step {chart.steps[0]:,}", f" {chart.steps[-1]:,}" if count > 1 else ""
    lines.append(f"{0:>{len(top)}} └{'─' * bars * thickness}")
    lines.append(" " * (len(top) + 2) + first + last.rjust(bars * thickness - len(first)))
    return lines
