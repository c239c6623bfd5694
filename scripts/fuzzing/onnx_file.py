"""An ONNX file, through to its figures, its weights and its memory plan."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from random import Random
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import helper, numpy_helper

from fuzzing import written
from fuzzing._models import count_and_plan
from fuzzing._trees import INTEGERS
from profiler_cli.analysis.cost.rules import RULES
from profiler_cli.graph.ir.model import TFLITE

_HEAD = '<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1, "local": 1]>'
_GRAPHS = (
    """(float[N,2,8,8] x) => (float[N,3] y) {
        c = Conv <pads = [1,1,1,1], strides = [1,1], dilations = [1,1], group = 1> (x, kernel)
        p = MaxPool <kernel_shape = [2,2], strides = [2,2]> (c)
        u = ConvTranspose <strides = [2,2]> (p, kernel)
        r = Resize <mode = "linear"> (u, , scales)
        g = GlobalAveragePool(r)
        f = Flatten(g)
        y = Gemm <transB = 0> (f, matrix)
    }""",
    """(float[1,4,6] x) => (float[?,?] y, int64[?,?] z) {
        s = Shape(x)
        n = Gather(s, zero)
        a = Unsqueeze(n, axes)
        t = Concat <axis = 0> (a, rest)
        r = Reshape(x, t)
        ones = ConstantOfShape <value = float[1] {1}> (t)
        e = Einsum <equation = "ij,kj->ik"> (r, ones)
        wide = Expand(e, t)
        y = Slice(wide, axes, rest, axes)
        steps = Range(zero, three, n)
        z = NonZero(steps)
    }""",
    """(float[2] x, bool go, float[3,2] xs) => (float[2] y, float[?,2] all, float[3,2] ys) {
        l, all = Loop <body = b (int64 i, bool c, float[2] a) => (bool d, float[2] e, float[2] o) {
            d = Less(i, three)
            e = If <then_branch = t () => (float[2] p) { p = Add(a, x) },
                    else_branch = f () => (float[2] q) { q = Relu(a) }> (go)
            o = Identity(e)
        }> (three, go, x)
        y, ys = Scan <num_scan_inputs = 1, body = s (float[2] h, float[2] v)
                      => (float[2] k, float[2] m) { k = Mul(h, v) m = Neg(k) }> (l, xs)
    }""",
    """(float[4,2] x) => (float[?,?] y) {
        items = SplitToSequence <axis = 0> (x, three)
        first = SequenceAt(items, zero)
        more = SequenceInsert(items, first)
        joined = ConcatFromSequence <axis = 0> (more)
        y = local.twice <slope = 0.5> (joined)
    }
    <domain: "local", opset_import: ["": 21]> twice <slope> (a) => (b) {
        h = LeakyRelu <alpha: float = @slope> (a)
        b = Add(h, h)
    }""",
    """(float[1,2] x, float[2,1,2] steps) => (float[1,3] y, float[?,?,?,?] h) {
        scale = Constant <value_float = 0.5> ()
        w = DequantizeLinear(codes, scale)
        wt = Transpose <perm = [1,0]> (w)
        twice = Concat <axis = 0> (wt, sparse)
        a = MatMul(x, large)
        b = com.microsoft.FusedMatMul <alpha = 2.0> (x, outside)
        c = MatMul(b, twice)
        y = Add(c, c)
        h = RNN <hidden_size = 2> (steps, cell, cell)
    }""",
)
_DATA_FILE = "weights.bin"
_OPERATORS = sorted(key for key in RULES if key[0] != TFLITE)
_TEXTS = ("", "SAME_UPPER", "VALID", "cubic", "bidirectional", "...i,i->", "a+a", "..", "9" * 5000)
_REALS = (0.0, 0.5, -1.0, 3e38, float("inf"), float("nan"))


def seeds() -> Iterator[bytes]:
    """Yield windows, shape arithmetic, control flow, sequences, and each way to store a weight."""
    for text in _GRAPHS:
        model = onnx.parser.parse_model(f"{_HEAD} g {text}")
        model.graph.initializer.extend(each for each in _weights() if each.name in text)
        if "sparse" in text:
            values = numpy_helper.from_array(np.ones(2, np.float32), "sparse")
            places = numpy_helper.from_array(np.array([0, 4]))
            model.graph.sparse_initializer.add(values=values, indices=places, dims=[2, 3])
        yield model.SerializeToString()


def _weights() -> Iterator[onnx.TensorProto]:
    shapes = {"kernel": (2, 2, 3, 3), "matrix": (2, 3), "large": (2, 520), "cell": (1, 2, 2)}
    arrays = {name: np.ones(shape, np.float32) for name, shape in shapes.items()}
    arrays["scales"] = np.array([1, 1, 2, 2], np.float32)
    for name, value in {"zero": 0, "three": 3, "axes": [0], "rest": [24]}.items():
        yield numpy_helper.from_array(np.array(value, np.int64), name)
    yield from map(numpy_helper.from_array, arrays.values(), arrays)
    yield helper.make_tensor("codes", onnx.TensorProto.INT8, [3, 2], range(6))
    outside = onnx.TensorProto(name="outside", data_type=onnx.TensorProto.FLOAT, dims=[2, 4])
    outside.data_location = onnx.TensorProto.EXTERNAL
    for key, value in (("location", _DATA_FILE), ("offset", "32")):
        outside.external_data.add(key=key, value=value)
    yield outside


def read(data: bytes, folder: Path) -> None:
    """Read it, beside a file of external data."""
    written(folder / _DATA_FILE, bytes(64))
    count_and_plan(written(folder / "model.onnx", data))


def mutate(data: bytes, rng: Random) -> bytes:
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
