"""The record as JSON."""

import json
from typing import Any

from profiler_cli.core.record import Record
from profiler_cli.report.document import View

# Indented down to the sections' fields, with one line for each layer and each process's samples.
_INDENTED_LEVELS = 5


def render_json(record: Record, _view: View | None = None) -> str:
    """Return the whole record, whatever the view."""
    return _dump(record.to_dict(), 0) + "\n"


def _dump(value: Any, level: int) -> str:
    nested = isinstance(value, dict) or (
        isinstance(value, list) and any(isinstance(item, (dict, list, str)) for item in value[:1])
    )
    if not value or not nested or level == _INDENTED_LEVELS:
        return json.dumps(value)
    if isinstance(value, dict):
        brackets = "{}"
        items = [f"{json.dumps(key)}: {_dump(item, level + 1)}" for key, item in value.items()]
    else:
        brackets, items = "[]", [_dump(item, level + 1) for item in value]
    indent = "\n" + "  " * level
    return f"{brackets[0]}{indent}  {f',{indent}  '.join(items)}{indent}{brackets[1]}"
