"""A saved record, through to each output format."""

import json
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

from fuzzing._records import example, mutate_json
from profiler_cli.commands.report import join_records
from profiler_cli.core.record import Record
from profiler_cli.report.document import View
from profiler_cli.report.formats import FORMATS, render
from profiler_cli.report.saved import parse_record

MUTATIONS = 40
mutate = mutate_json
#: The sections that each command gives, besides the model.
_COMMANDS = (
    "static weights budgets decoder",
    "static target method latency footprint environment batch_search energy paired label",
    "static target method latency environment decoder generation histories",
    "static memory fit deployments",
    "static conversion export quality evaluation sensitivity",
    "static target estimate training calibrations",
    "static target latency estimate ethos_u",
    "static target latency point budgets quality evaluation sweep",
    "static target latency comparisons",
    "static target latency conversion budgets quality evaluation optimization",
)
_ALWAYS = "format_version results status error warnings model"
_VIEWS = (View(), View(layers=True, by="op"), View(layers=True, by="module", shows_all=True))


def seeds() -> Iterator[bytes]:
    """Yield each command's record, with one result and with two. They have every section."""
    whole = example(Record)
    assert {*whole, *whole["results"][0]} == set(" ".join([_ALWAYS, *_COMMANDS]).split())
    for sections in _COMMANDS:
        kept = f"{_ALWAYS} {sections}".split()
        result = {name: value for name, value in whole["results"][0].items() if name in kept}
        record = {name: value for name, value in whole.items() if name in kept}
        yield json.dumps(record | {"results": [result]}).encode()
        other = result | {"model": result["model"] | {"path": "other"}}
        text = json.dumps(record | {"results": [result, other]})
        yield text.replace('"b": 0', '"b": 1').replace('"pareto": [0]', '"pareto": [0, 1]').encode()


def _no_script(path: Path) -> tuple[str, str]:
    """Leave out the page's scripts, which are 5 MB that no record changes."""
    return "", ""


@mock.patch("profiler_cli.report.page.render._script", _no_script)
def read(data: bytes, folder: Path) -> None:
    """Render it in each format. Its length picks a view, and whether it is joined to itself."""
    record, view = parse_record(folder / "record.json", data), _VIEWS[len(data) % len(_VIEWS)]
    if len(data) % 4 == 0:
        record = join_records([record, record])
    for name, form in FORMATS.items():
        is_too_much = form.is_one_table and view.layers and view.by == "op"
        render(record, name, view._replace(by=None) if is_too_much else view).encode()
