"""A saved record, through to each output format."""

import json
from collections.abc import Iterator
from pathlib import Path

from fuzzing._records import example, mutate_json
from profiler_cli.core.record import Record
from profiler_cli.report.document import View
from profiler_cli.report.formats import FORMATS, render
from profiler_cli.report.saved import parse_record

MUTATIONS = 60
mutate = mutate_json
#: The sections that each command gives, besides the model.
_COMMANDS = (
    "static weights budgets",
    "static target method latency footprint environment batch_search energy",
    "static memory fit",
    "static conversion export quality evaluation",
    "static target estimate training calibrations",
    "static target latency point budgets quality evaluation sweep",
    "static target latency comparisons",
)


def seeds() -> Iterator[bytes]:
    """Yield a record of each command."""
    whole = example(Record)
    for sections in _COMMANDS:
        kept = {"format_version", "status", "error", "warnings", "model", *sections.split()}
        result = {name: value for name, value in whole["results"][0].items() if name in kept}
        record = {name: value for name, value in whole.items() if name in kept}
        yield json.dumps(record | {"results": [result]}).encode()


def read(data: bytes, folder: Path) -> None:
    """Open and render it. The page is left out, since its charts take a hundred times as long."""
    record = parse_record(folder / "record.json", data)
    views = {"md": View(layers=True, by="module"), "csv": View(layers=True)}
    for form in FORMATS:
        if form != "html":
            view = views.get(form, View(layers=True, by="op"))
            render(record, form, view).encode()
