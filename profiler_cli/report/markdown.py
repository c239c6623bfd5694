"""GitHub-flavoured Markdown, to paste into a pull request."""

import re
from collections.abc import Iterable, Sequence

from profiler_cli.core.record import Record
from profiler_cli.report import document as doc
from profiler_cli.report.outline import outline

_CHART_WIDTH = 80
# An underscore inside a word means nothing to Markdown, and names are full of them.
_MARKUP = re.compile(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])|^[-+#=]|(?<=^\d)[.)](?= )")
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})
# GitHub finds mentions and issue numbers after it undoes escapes. A word joiner stops it.
_REFERENCE = re.compile(r"@(?=\w)|#(?=\d)")


def render_markdown(record: Record, view: doc.View) -> str:
    """Return the report, warnings included."""
    blocks = outline(record, view, with_warnings=True)
    return "\n\n".join(filter(None, map(_block, blocks))) + "\n"


def _block(block: doc.Block) -> str:
    match block:
        case doc.Heading(text, remark):
            return f"### {_escape(text)}" + (f" ({_escape(remark)})" if remark else "")
        case doc.Facts(rows):
            return _table([doc.Column.text("Property"), doc.Column.text("Value")], rows)
        case doc.Notes(items):
            return "\n".join(f"- {_escape(item)}" for item in items)
        case doc.ShellCommand(text):
            fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
            return f"{fence}sh\n{doc.printable(text)}\n{fence}"
        case doc.Chart():
            return "\n".join(("```text", *doc.draw(block, _CHART_WIDTH), "```"))
        case doc.Table():
            return _table(block.columns, block.rows)


def _table(columns: Sequence[doc.Column], rows: Iterable[Sequence[str]]) -> str:
    lines = [
        [_escape(column.title) for column in columns],
        ["---:" if column.numeric else "---" for column in columns],
        *([cell if cell == "-" else _escape(cell) for cell in row] for row in rows),
    ]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _escape(text: str) -> str:
    escaped = _MARKUP.sub(r"\\\g<0>", doc.printable(text)).translate(_ENTITIES)
    return _REFERENCE.sub(r"\g<0>&#8288;", escaped)
