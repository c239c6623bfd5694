"""A packing problem as CSV: `id,lower,upper,size`, where a buffer lives over `[lower, upper)`."""

import csv
import io
import re
from collections.abc import Sequence
from decimal import Decimal
from pathlib import Path

from profiler_cli.analysis.memory.lifetimes import Buffer
from profiler_cli.core.errors import InputError, listing
from profiler_cli.core.text import decode_text

_MAX_BYTES = 1 << 26
_LARGEST = 1 << 40
#: What `mprof memory` calls the columns in its own CSV, which can be read again.
_SYNONYMS = {"name": "id", "first": "lower", "bytes": "size"}
_HEADER = 'Its first line must name the columns, as in "id,lower,upper,size".'
_GROUPED = re.compile(r"[1-9]\d{0,2}([,'_ \xa0\u202f]\d{3})+(\.0+)?")
_NUMBER = re.compile(r"\d+(\.0*|,0{1,2})?|\d+(\.\d+)?[eE]\+?\d\d?", re.ASCII)


def is_csv_problem(path: Path) -> bool:
    """Return whether a file is a packing problem, by its extension or its header."""
    if path.suffix.lower() in (".csv", ".tsv"):
        return True
    if not path.is_file():
        return False
    with path.open("rb") as file:
        header = file.read(200).replace(b"\0", b"").lower().strip().partition(b"\n")[0]
    return all(word in header for word in (b"lower", b"upper", b"size"))


def read_problem(path: Path) -> tuple[list[Buffer], list[str]]:
    """Return a file's buffers in order, and warnings. An InputError calls the file "it"."""
    rows = _rows(path)
    if not rows:
        raise InputError(f"it is empty. {_HEADER}")
    titles = [_SYNONYMS.get(cell.lower(), cell.lower()) for cell in rows[0][1]]
    end = "last" if "last" in titles and "upper" not in titles else "upper"
    known = ("id", "lower", end, "size")
    if missing := [title for title in known[1:] if title not in titles]:
        raise InputError(f"it has no column {listing(missing)}. {_HEADER}")
    if twice := [title for title in known if titles.count(title) > 1]:
        raise InputError(f"it has the column {twice[0]} twice. Keep one.")
    buffers: dict[str, Buffer] = {}
    for line, cells in rows[1:]:
        try:
            if any(cells[len(titles) :]):
                raise ValueError("it has more cells than there are columns. Quote any comma.")
            buffer = _buffer(dict(zip(titles, cells, strict=False)), end, len(buffers))
            if buffers.setdefault(buffer.name, buffer) is not buffer:
                raise ValueError(f'the id "{buffer.name}" is given twice. Rename one.')
        except ValueError as error:
            raise InputError(f"line {line}: {error}") from error
    if not buffers:
        raise InputError("it lists no buffer. Add a line for each.")
    *rest, last = buffers.values()
    if last.name.lower() in ("total", "sum") and last.nbytes == sum(b.nbytes for b in rest):
        raise InputError(f"line {rows[-1][0]} is a total, and not a buffer. Remove it.")
    others = [title for title in titles if title and title not in known]
    warnings = [f"These columns have no effect on the plan: {listing(others)}."] if others else []
    return list(buffers.values()), warnings


def _rows(path: Path) -> list[tuple[int, list[str]]]:
    """Return each line's number and cells, without comments and blank lines."""
    with path.open("rb") as file:
        data = file.read(_MAX_BYTES + 1)
    if len(data) > _MAX_BYTES:
        raise InputError("it is larger than 64 MiB, the limit for a packing problem.")
    lines = list(io.StringIO(decode_text(data).rstrip("\x1a"), newline=None))
    skipped = next((n for n, line in enumerate(lines) if not _is_preamble(line)), len(lines))
    delimiter = max(",;\t|", key=lines[skipped].count) if lines[skipped:] else ","
    reader = csv.reader(lines[skipped:], delimiter=delimiter, skipinitialspace=True)
    try:
        rows = [(skipped + reader.line_num, [cell.strip() for cell in row]) for row in reader]
    except csv.Error as error:
        raise InputError(f"line {skipped + reader.line_num} is not CSV: {error}.") from error
    return [(line, cells) for line, cells in rows if any(cells) and not _is_comment(cells)]


def _is_comment(cells: Sequence[str]) -> bool:
    return cells[0].startswith("#") and not any(cells[3:])


def _is_preamble(line: str) -> bool:
    return not line.strip(",;\t \n") or line.lstrip().lower().startswith(("#", "sep="))


def _buffer(row: dict[str, str], end: str, position: int) -> Buffer:
    first, last, size = (_whole(title, row.get(title, "")) for title in ("lower", end, "size"))
    if last - (end == "upper") < first:
        raise ValueError(f"{end} is {last}, so a buffer from {first} is never alive. Raise it.")
    return Buffer(row.get("id") or str(position), size, first, last - (end == "upper"))


def _whole(title: str, text: str) -> int:
    plain = re.sub(r"[^\d.]", "", text) if _GROUPED.fullmatch(text) else text.removeprefix("+")
    # 1.024 is a thousand in half of the world, and so may 1.000 be.
    is_clear = _NUMBER.fullmatch(plain) and not re.fullmatch(r"[1-9]\d{0,2}\.000", text)
    value = Decimal(plain.replace(",", ".")) if is_clear else None
    if value is None or value != value.to_integral_value() or value > _LARGEST:
        raise ValueError(f'{title} is "{text}". Write a whole number from 0 to 2^40, in digits.')
    return int(value)
