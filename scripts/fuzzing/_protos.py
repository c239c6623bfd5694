"""Changes to an ONNX file that leave it one."""

import contextlib
from collections.abc import Iterator
from random import Random
from typing import Any

import onnx
from google.protobuf.message import DecodeError
from onnx import helper

from fuzzing._trees import INTEGERS
from profiler_cli.analysis.cost.rules import RULES
from profiler_cli.graph.ir.model import TFLITE

_OPERATORS = sorted(key for key in RULES if key[0] != TFLITE)
_TEXTS = ("", "SAME_UPPER", "VALID", "cubic", "bidirectional", "...i,i->", "a+a", "..", "9" * 5000)
_REALS = (0.0, 0.5, -1.0, 3e38, float("inf"), float("nan"))


def mutate_onnx(data: bytes, rng: Random) -> bytes:
    """Change one field, or add a node of any operator that has a cost rule."""
    with contextlib.suppress(DecodeError, ValueError, TypeError, IndexError):
        model = onnx.ModelProto.FromString(data)
        if rng.random() < 0.25:
            _add_node(model.graph, rng)
        else:
            _change_field(list(_messages(model)), rng)
        return model.SerializeToString()
    return data


def _messages(message: Any) -> Iterator[Any]:
    yield message
    for field, value in message.ListFields():
        if field.message_type:
            for each in value if hasattr(value, "add") else [value]:
                yield from _messages(each)


def _change_field(messages: list[Any], rng: Random) -> None:
    message = rng.choice(messages)
    present = [field for field, _ in message.ListFields()]
    field = rng.choice(present if present and rng.random() < 0.9 else message.DESCRIPTOR.fields)
    old = getattr(message, field.name)
    is_list = hasattr(old, "extend")
    if rng.random() < 0.1:
        message.ClearField(field.name)
    elif is_list and old and rng.random() < 0.3:
        del old[rng.randrange(len(old))]
    elif field.message_type:
        donor = rng.choice([each for each in messages if each.DESCRIPTOR is field.message_type])
        (old.add() if is_list else old).ParseFromString(donor.SerializeToString())
    elif is_list:
        place = rng.randint(0, len(old))
        old[place : place + 1] = [_value(field, b"", messages, rng)]
    else:
        setattr(message, field.name, _value(field, old, messages, rng))


def _value(field: Any, old: Any, messages: list[Any], rng: Random) -> object:
    nodes = [each for each in messages if isinstance(each, onnx.NodeProto)]
    if field.name == "op_type":
        return rng.choice(_OPERATORS)[1]
    if field.name == "raw_data":
        place, number = 8 * rng.randint(0, len(old) // 8), rng.choice(INTEGERS)
        return (old[:place] + number.to_bytes(8, "little", signed=True) + old[place + 8 :])[
            : len(old)
        ]
    if field.type == field.TYPE_STRING:
        return rng.choice([*rng.choice(nodes).input, *rng.choice(nodes).output, rng.choice(_TEXTS)])
    if field.type == field.TYPE_BYTES:
        return rng.choice(_TEXTS).encode()
    if field.type in (field.TYPE_FLOAT, field.TYPE_DOUBLE):
        return rng.choice(_REALS)
    is_kind = field.name.endswith(("type", "version"))
    return rng.randrange(27) if is_kind else rng.choice(INTEGERS)


def _add_node(graph: onnx.GraphProto, rng: Random) -> None:
    names = [each.name for each in graph.input] + [each.name for each in graph.initializer]
    names += (name for node in graph.node for name in node.output)
    (domain, op), name = rng.choice(_OPERATORS), f"t{rng.getrandbits(24)}"
    count, attributes = rng.randint(1, 5), dict[str, Any]()
    if onnx.defs.has(op, domain):
        schema = onnx.defs.get_schema(op, domain=domain)
        count, attributes = rng.randint(schema.min_input, len(schema.inputs)), schema.attributes
    node = helper.make_node(op, rng.choices(names, k=count), [name], domain=domain)
    for key, wanted in sorted(attributes.items()):
        values = {
            "INT": rng.choice(INTEGERS),
            "INTS": rng.choices(INTEGERS, k=rng.choice([1, 2, 2, 4])),
            "FLOAT": rng.choice(_REALS),
            "STRING": rng.choice(_TEXTS[:-1]),
        }
        if wanted.type.name in values and (wanted.required or rng.random() < 0.3):
            node.attribute.append(helper.make_attribute(key, values[wanted.type.name]))
    graph.node.append(node)
    graph.output.add(name=name)
