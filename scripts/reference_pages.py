"""The pages of docs/ that are made from the code. A test holds the files to them."""

import ast
import inspect
import json
import re
import sys
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import get_args

import msgspec

import flag_reference
import profiler_cli
from profiler_cli.analysis.cost.rules import RULES, Formula
from profiler_cli.commands.sweep.keys import config_schema
from profiler_cli.core import record
from profiler_cli.core.options.option import Option, field_sources, options_in
from profiler_cli.core.options.shared import OPTIONS
from profiler_cli.devices.mcu.codegen.rules import ALL_TYPES, TABLE
from profiler_cli.graph.ir.families import CUSTOM
from profiler_cli.graph.ir.model import ML, MPROF, ORT, TFLITE

_NOTICE = "<!-- Made by scripts/docs from {}. Edit that, not this page. -->"

_OPERATORS = """# Operators

The formula for each operator that mprof can count. Any other operator makes the totals
[partial](metrics.md#exact-upper-bound-and-partial).

- FLOPs are 2 x MACs plus the other operations. A formula that names no MACs gives other operations.
- *in* and *out* are the elements of the data input and of the first output.
- *Finishing* is one operation an output for each of a bias, a fused addend and a fused activation.
- Names marked ‡ are the custom TFLite operators that LiteRT and MediaPipe register.
- The name marked § is mprof's own. It stands for the expert layers of a GGUF file.
- Names in capitals are TFLite's, and those marked † are onnxruntime's (`com.microsoft`). LSTM and
  RNN are in both formats."""

_API = """# Python API

```python
import profiler_cli

record = profiler_cli.profile("example:kws", threads=[1, 2], runs=100)
for result in record.results:
    print(result.target.threads, result.static.macs, result.latency.median_ms)
```

The names on this page are public, and nothing else in the package is. `Record` and `Result` are
frozen dataclasses with [the record's fields](record.md), where an absent section is `None`.
`Record.to_dict()` returns what `--format json` prints. `__version__` is mprof's version.

Each option is a keyword, and means what its flag does. `None` leaves it at its default. Times and
sizes are numbers, in the unit that the name gives, and a percentage is a fraction such as 0.05.
A flag that is repeated takes a list, and `NAME=VALUE` becomes a mapping, where the empty name
stands for a model's only input: `dims={"sequence_length": [64, 128]}`, `inputs={"": array}`.
`inputs` and `data` take arrays as well as files, and `metric` takes functions as well as names.

| Type | Stands for |
|---|---|
| `PathLike`, `Paths` | a `str` or a `Path`; one or a list of them |
| `Texts` | a `str`, or a list of them |
| `Sizes` | an `int`, or a list of them |
| `Metric` | a name, or a function |"""

_RECORD = """# The record

`--format json` and `-o FILE.json` give this, and `mprof report` reads it.
[record.schema.json](../record.schema.json) is its JSON Schema. Units are in the names, and an
unknown value is `null`, never 0. Later versions add fields, and keep these."""


def pages() -> dict[str, str]:
    """Return the text of each page, by file name."""
    return {
        "reference/flags.md": _page("profiler_cli/core/options", *flag_reference.sections()),
        "reference/kernels.md": _with_kernel_table(),
        "reference/operators.md": _page(
            "profiler_cli/analysis/cost", _OPERATORS, *_operator_families()
        ),
        "reference/python-api.md": _page("profiler_cli/commands", _API, *_api_entries()),
        "reference/record.md": _page("profiler_cli/core/record", _RECORD, *_record_sections()),
        "record.schema.json": _schema(),
        "sweep.schema.json": config_schema(),
    }


def _with_kernel_table() -> str:
    """Only the table of that page is made from the code."""
    text = (Path(__file__).parents[1] / "docs/reference/kernels.md").read_text(encoding="utf-8")
    rows = ["| Operators | Types | Notes |", "|---|---|---|"]
    for rule in TABLE:
        names = ", ".join(f"`{name}`" for name in rule.operators.split())
        types = "any" if rule.types == ALL_TYPES else ", ".join(rule.types.split())
        rows.append(f"| {names} | {types} | {rule.note} |".replace("|  |", "| |"))
    return re.sub(r"(?m)^\| Operators \| Types .*\n(\|.*\n)*", "\n".join(rows) + "\n", text)


def _page(source: str, *parts: str) -> str:
    title, rest = "\n\n".join(parts).split("\n\n", 1)
    return f"{title}\n\n{_NOTICE.format(source)}\n\n{rest}\n"


def _line(text: str | None) -> str:
    return " ".join((text or "").split())


def _operator_families() -> Iterator[str]:
    families: dict[str, dict[Formula, list[str]]] = {}
    for (domain, op), rule in RULES.items():
        names = families.setdefault(rule.formula.__module__, {}).setdefault(rule.formula, [])
        names.append(op + {"": "", TFLITE: "", ORT: "†", ML: "", CUSTOM: "‡", MPROF: "§"}[domain])
    for module, rules in sorted(families.items()):
        yield f"## {module.rpartition('.')[2].capitalize()}"
        yield _line(sys.modules[module].__doc__)
        rows = (f"| {', '.join(names)} | {_line(rule.__doc__)} |" for rule, names in rules.items())
        yield "\n".join(("| Operators | Formula |", "|---|---|", *rows))


def _api_entries() -> Iterator[str]:
    for name in (
        "inspect",
        "profile",
        "compare",
        "sweep",
        "convert",
        "optimize",
        "plan_memory",
        "evaluate",
        "fit",
        "export",
        "estimate",
        "calibrate",
        "load_record",
    ):
        function = getattr(profiler_cli, name)
        definition = ast.parse(inspect.getsource(function)).body[0]
        assert isinstance(definition, ast.FunctionDef)
        assert definition.returns
        arguments = re.sub(r", (?=\w+:|\*)", ",\n    ", ast.unparse(definition.args))
        arguments = re.sub(r"(?<=\S)=", " = ", arguments)
        yield f"## {name}"
        yield f"```python\n{name}(\n    {arguments},\n) -> {ast.unparse(definition.returns)}\n```"
        text = re.sub(r"^    (\w+): ", r"- `\1`: ", inspect.getdoc(function) or "", flags=re.M)
        text = re.sub(r"^(Args|Returns|Raises):\n *", r"**\1**\n\n", text, flags=re.M)
        yield text
        if group := get_args(function.__annotations__.get("options")):
            yield from _keywords(group[0])
    yield "## Shared options"
    for heading, rows in groupby(OPTIONS.values(), lambda row: row.heading):
        yield f"### {heading}"
        yield _option_table(list(rows))
    classes = ("Progress", "Scheduler", "MprofError", "InputError", "DeviceError")
    yield "## Classes"
    yield "\n".join(f"- `{name}`: {_line(getattr(profiler_cli, name).__doc__)}" for name in classes)


def _keywords(group: type) -> Iterator[str]:
    rows = options_in(group).values()
    if shared := [f"`{row.name}`" for row in rows if OPTIONS.get(row.name) is row]:
        every = len(shared) == len(OPTIONS)
        yield f"**[Shared options](#shared-options):** {'all' if every else ', '.join(shared)}."
    if own := [row for row in rows if OPTIONS.get(row.name) is not row]:
        yield _option_table(own)


def _option_table(rows: Sequence[Option]) -> str:
    lines = ["| Keyword | Type | Flag | Meaning |", "|---|---|---|---|"]
    for row in rows:
        annotated = row.source.annotation
        assert isinstance(annotated, ast.Subscript)
        assert isinstance(annotated.slice, ast.Tuple)
        hint = ast.unparse(annotated.slice.elts[0])
        cells = (f"`{row.name}`", f"<code>{hint}</code>", f"`{row.flag}`", row.help)
        lines.append("| " + " | ".join(cell.replace("|", "&#124;") for cell in cells) + " |")
    return "\n".join(lines)


def _fields() -> dict[str, dict[str, tuple[str, str]]]:
    """Return the type and the docstring of each field of each class in the record."""
    modules = sorted(name for name in sys.modules if name.startswith(record.__name__))
    return {
        name: {field: (ast.unparse(annotation), text) for field, (annotation, text) in own.items()}
        for module in modules
        for name, own in field_sources(module).items()
    }


def _record_sections() -> Iterator[str]:
    classes = _fields()
    first = ("Record", "Result", "ModelInfo", "Static", "Target", "Method", "Latency", "Footprint")
    for name in dict.fromkeys((*first, *classes)):
        rows = []
        for field, (annotation, text) in classes[name].items():
            inner = [word for word in re.findall(r"\w+", annotation) if word in classes]
            links = "".join(f" See [{word}](#{word.lower()})." for word in inner)
            choices = getattr(getattr(record, annotation, None), "__args__", ())
            values = f" One of `{'`, `'.join(choices)}`." if choices and "`" not in text else ""
            rows.append(f"| `{field}` | {' '.join(text.split())}{values}{links} |")
        yield f"## {name}"
        yield _line(getattr(record, name).__doc__)
        yield "\n".join(("| Field | Meaning |", "|---|---|", *rows))


def _schema() -> str:
    schema = msgspec.json.schema(record.Record)
    for name, fields in _fields().items():
        properties = schema["$defs"][name]["properties"]
        for field, (_, text) in fields.items():
            if name in ("Record", "Result") and properties[field].get("default", 0) is None:
                choices = properties[field]["anyOf"]  # absent, and never null
                properties[field] = next(p for p in choices if p.get("type") != "null")
            properties[field]["description"] = text
    schema["$defs"]["Record"]["required"] = ["format_version", "results"]
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return json.dumps(dialect | schema, indent=2, sort_keys=True) + "\n"
