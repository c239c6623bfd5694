"""The JSON Schema of a sweep config, for editors. mprof itself takes more spellings."""

import json
from typing import Any, get_args

from profiler_cli.analysis.budgets import ACCEPTABLE, FIGURES
from profiler_cli.commands.sweep.keys import KEYS, SWEEP_KEYS, SYNONYMS
from profiler_cli.core.record import MustPass

_Schema = dict[str, Any]


def config_schema() -> str:
    """Return the schema's text."""
    options = {name: _option(name) | {"description": key.description} for name, key in KEYS.items()}
    limit = {"type": ["string", "number"]}
    limits = {"type": "object", "properties": dict.fromkeys(FIGURES, limit)}
    own = {"type": "string", "pattern": "^[<>]"}  # for a metric of the user's own
    others = {
        "exclude": _one_or_more({"$ref": "#/definitions/exclusion"}),
        "budgets": _one_or_more(
            {"anyOf": [limits | {"additionalProperties": own}, {"type": "string"}]}
        ),
        "accept": _one_or_more({"enum": list(ACCEPTABLE)}),
        "goal": {"anyOf": [{"enum": list(FIGURES)}, {"type": "string"}]},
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
    value: _Schema = {"type": key.kind}
    if key.kind == "integer":
        words = "\\d+|default|max" if name == "batch" else "\\d+|default"
        pattern = f"^({words})(, *({words}))*$"
        value = {"type": ["integer", "string"], "minimum": 0, "pattern": pattern}
    elif name in ("duration", "timeout", "cores", "max_memory", "devices"):
        value = {"type": ["string", "number"]}
    elif name == "shapes":
        value = {"type": ["string", "array", "integer"]}
    values = _one_or_more(value)
    by_name = {"type": "object", "additionalProperties": values}
    return by_name if name == "dims" else {"anyOf": [by_name, values]} if key.by_name else values


def _one_or_more(item: _Schema) -> _Schema:
    return {"anyOf": [item, {"type": "array", "items": item, "minItems": 1}]}
