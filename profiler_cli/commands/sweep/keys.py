"""The keys of a sweep config, and its JSON Schema."""

import json
from typing import Annotated, Any, TypedDict, get_args

from profiler_cli.analysis.budgets import ACCEPTABLE
from profiler_cli.core.metrics import METRICS
from profiler_cli.core.options.option import TEXT, Option, option_group, options_in
from profiler_cli.core.options.shared import OPTIONS
from profiler_cli.core.record import MustPass

#: The other keys, which concern the whole sweep.
SWEEP_KEYS = {
    "exclude": "Points to leave out. Each entry drops those that match all of its keys.",
    "budgets": "Limits by metric, such as latency: 20ms.",
    "accept": "What may pass a budget all the same: partial, defaults, generated, unmeasured.",
    "goal": "The metric to optimise within the budgets, such as throughput.",
    "must_pass": "Whether all points must pass the budgets, or one.",
    "wait": "The longest wait for what another command is using, or for a phone, as --wait.",
    "order_seed": "The seed of the order in which the points run.",
    "format_version": "The version of this layout: 1.",
}
#: Flags are singular, and lists come naturally in the plural.
SYNONYMS = {
    **{
        name.removesuffix("s"): name
        for name in ("models", "devices", "dims", "shapes", "inputs", "dtypes", "provider_options")
    },
    **{
        f"{name}s": name
        for name in ("runtime", "runner", "accelerator", "seed", "signature", "exclude", "metric")
    },
    "budget": "budgets",
    "preprocessing": "preprocess",
    "batches": "batch",
    "iterations": "runs",
}
_Schema = dict[str, Any]


@option_group()
class _ModelArgs(TypedDict):
    model: Annotated[str, Option(TEXT)]
    """Model files, globs or built-in examples."""


def _axis_keys() -> dict[str, Option]:
    rows = [*options_in(_ModelArgs).values(), *(row for row in OPTIONS.values() if row.axis)]
    rows.sort(key=lambda row: row.name in ("batch", "threads"))  # these two vary fastest
    return {f"{row.key}s" if row.key in ("model", "device") else row.key: row for row in rows}


#: The keys that set one of `profile`'s options, outermost axis first.
KEYS = _axis_keys()
#: The keys whose values are paths from the config's folder.
FILE_KEYS = tuple(key for key, row in KEYS.items() if row.type.is_path)


def config_schema() -> str:
    """Return the schema's text."""
    options = {name: _option(name) | {"description": key.help} for name, key in KEYS.items()}
    limit = {"type": ["string", "number"]}
    limits = {"type": "object", "properties": dict.fromkeys(METRICS, limit)}
    custom = {"type": "string", "pattern": "^[<>]"}  # for a metric of the user's own
    others = {
        "exclude": _one_or_more({"$ref": "#/definitions/exclusion"}),
        "budgets": _one_or_more(
            {"anyOf": [limits | {"additionalProperties": custom}, {"type": "string"}]}
        ),
        "accept": _one_or_more({"enum": list(ACCEPTABLE)}),
        "goal": {"anyOf": [{"enum": list(METRICS)}, {"type": "string"}]},
        "must_pass": {"enum": list(get_args(MustPass))},
        "wait": limit,
        "order_seed": {"type": "integer", "minimum": 0},
        "format_version": {"const": 1},
    }
    described = {name: others[name] | {"description": text} for name, text in SWEEP_KEYS.items()}
    references = {name: {"$ref": f"#/properties/{name}"} for name in KEYS}
    schema = {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "An mprof sweep",
        **_mapping(options | described),
        "anyOf": [{"required": ["models"]}, {"required": ["model"]}],
        "definitions": {"exclusion": _mapping(references)},
    }
    return json.dumps(schema, indent=2) + "\n"


def _mapping(properties: dict[str, _Schema]) -> _Schema:
    synonyms = {
        synonym: {"$ref": f"#/properties/{name}"}
        for synonym, name in SYNONYMS.items()
        if name in properties
    }
    return {"type": "object", "properties": properties | synonyms, "additionalProperties": False}


def _option(name: str) -> _Schema:
    key = KEYS[name]
    value: _Schema = {"type": key.type.json_type}
    if key.type.json_type == "integer":
        words = "\\d+|default|max" if name == "batch" else "\\d+|default"
        pattern = f"^({words})(, *({words}))*$"
        value = {"type": ["integer", "string"], "minimum": 0, "pattern": pattern}
    values = _one_or_more(value)
    by_name = {"type": "object", "additionalProperties": values}
    return by_name if name == "dims" else {"anyOf": [by_name, values]} if key.by_name else values


def _one_or_more(item: _Schema) -> _Schema:
    return {"anyOf": [item, {"type": "array", "items": item, "minItems": 1}]}
