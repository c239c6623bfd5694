"""A TFLite file, through to its figures, its weights and its memory plan."""

import contextlib
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from random import Random
from typing import Any
from unittest import mock

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from fuzzing import written
from fuzzing._models import count_and_plan
from fuzzing._trees import INTEGERS
from profiler_cli.graph.examples.tflite_network import TfliteNetwork
from profiler_cli.graph.formats.tflite.flatbuffer import packed
from profiler_cli.graph.formats.tflite.probe import ProbeReply

MUTATIONS = 100
_OPERATOR_CODES = max(code for name, code in vars(schema.BuiltinOperator).items() if name.isupper())
#: Only small files are unpacked here, since one that lies about its lengths could take minutes.
_LONGEST_LIST = 100
#: How rarely the real interpreter is asked.
_ONE_IN = 32


def seeds() -> Iterator[bytes]:
    """Yield quantized layers, computed and sparse weights, and control flow with state.

    Their shapes are fixed, since a dynamic one starts the interpreter, which takes 100 times as
    long. Mutations come to some all the same.
    """
    net = TfliteNetwork(0, any_batch=False)
    first, steps = net.tensor("x", (1, 4, 4, 2)), {"strideH": 1, "strideW": 1}
    x = net.add("CONV_2D", "a", [first, *net.weights("a", (2, 3, 3, 2), 0)], (1, 4, 4, 2), "Conv2D")
    x = net.add("MAX_POOL_2D", "b", [x], (1, 4, 4, 2), "Pool2D", filterHeight=2, **steps)
    x = net.add("FULLY_CONNECTED", "c", [x, *net.weights("c", (3, 32), 0)], (1, 3))
    yield net.pack(first, x)
    yield _weights()
    yield _control_flow()


def _weights() -> bytes:
    net = TfliteNetwork(0, "float32", any_batch=False)
    first = net.tensor("x", (1, 2))
    sparse = net.tensor("sparse", (2, 2), np.ones(2, np.float16))
    order = net.tensor("order", (2,), np.array([1, 0], np.int32))
    weight = net.add("DEQUANTIZE", "wide", [net.add("DENSIFY", "dense", [sparse], (2, 2))], (2, 2))
    turned = net.add("TRANSPOSE", "turned", [weight, order], (2, 2))
    both = net.add("CONCATENATION", "both", [weight, turned], (4, 2), "Concatenation")
    last = net.add("FULLY_CONNECTED", "y", [first, both, -1], (1, 4))
    model = schema.ModelT.InitFromPackedBuf(net.pack(first, last))
    kind = schema.SparseIndexVector.Int32Vector
    segments, indices = schema.Int32VectorT([0, 1, 2]), schema.Int32VectorT([0, 1])
    columns = schema.DimensionMetadataT(1, 0, kind, segments, kind, indices)
    levels = [schema.DimensionMetadataT(0, 2), columns]
    model.subgraphs[0].tensors[sparse].sparsity = schema.SparsityParametersT([0, 1], None, levels)
    return packed(model)


def _control_flow() -> bytes:
    names = ("WHILE", "IF", "LESS", "ADD", "VAR_HANDLE", "ASSIGN_VARIABLE", "READ_VARIABLE")
    codes = [getattr(schema.BuiltinOperator, name) for name in names]

    def graph(types: str, inputs: list[int], outputs: list[int], *operators: Any) -> Any:
        """A type is a count, a flag, a handle, or the constant 1 or 3."""
        kinds = {"f": schema.TensorType.BOOL, "h": schema.TensorType.RESOURCE}
        tensors = [
            schema.TensorT([], kinds.get(each, schema.TensorType.INT32), "13".find(each) + 1)
            for each in types
        ]
        return schema.SubGraphT(tensors, inputs, outputs, list(operators))

    def op(name: str, inputs: list[int], outputs: list[int], kind: str = "", *options: Any) -> Any:
        operator = schema.OperatorT(names.index(name), inputs, outputs)
        if kind:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, f"{kind}Options")
            operator.builtinOptions = getattr(schema, f"{kind}OptionsT")(*options)
        return operator

    main = [
        op("WHILE", [1], [2], "While", 1, 2),
        op("IF", [0, 2], [3], "If", 2, 2),
        op("VAR_HANDLE", [], [4], "VarHandle", "", "state"),
        op("ASSIGN_VARIABLE", [4, 3], []),
        op("READ_VARIABLE", [4], [5]),
    ]
    graphs = [
        graph("f1cchc", [0], [5], *main),
        graph("c3f", [0], [2], op("LESS", [0, 1], [2])),
        graph("c1c", [0], [2], op("ADD", [0, 1], [2])),
    ]
    buffers = [schema.BufferT(data) for data in (None, [1, 0, 0, 0], [3, 0, 0, 0])]
    ports = [schema.TensorMapT("go", 0)], [schema.TensorMapT("count", 5)]
    model = schema.ModelT(3, [schema.OperatorCodeT(min(c, 127), None, 1, c) for c in codes], graphs)
    model.buffers, model.signatureDefs = buffers, [schema.SignatureDefT(*ports, "run", 0)]
    return packed(model)


def read(data: bytes, folder: Path) -> None:
    """Read it. Most inputs that need the interpreter are told that it crashed, to save time."""
    with contextlib.ExitStack() as stack:
        if zlib.crc32(data) % _ONE_IN:
            prober = stack.enter_context(
                mock.patch("profiler_cli.graph.formats.tflite.model.Prober")
            )
            prober().__enter__().ask.return_value = ProbeReply(error="it crashed")
        count_and_plan(written(folder / "model.tflite", data))


def mutate(data: bytes, rng: Random) -> bytes:
    """Change one field of one table."""
    with contextlib.suppress(
        struct.error, ValueError, TypeError, IndexError, AttributeError, OverflowError
    ):
        root = schema.Model.GetRootAs(data, 0)
        if max(root.BuffersLength(), root.SubgraphsLength()) <= _LONGEST_LIST:
            model = schema.ModelT.InitFromObj(root)
            table = rng.choice(list(_tables(model)))
            name = rng.choice(list(vars(table)))
            setattr(table, name, _changed(name, getattr(table, name), rng))
            return packed(model)
    return data


def _tables(table: Any) -> Iterator[Any]:
    yield table
    for value in vars(table).values():
        for each in value if isinstance(value, list) else [value]:
            if hasattr(each, "Pack"):
                yield from _tables(each)


def _changed(name: str, old: Any, rng: Random) -> object:
    number = rng.choice([each for each in INTEGERS if -(2**31) <= each < 2**31])
    if isinstance(old, (int, float)):
        kinds = {"builtinCode": _OPERATOR_CODES + 2, "type": 24}
        return rng.randrange(kinds[name]) if name in kinds else number
    if not isinstance(old, (list, np.ndarray)) or rng.random() < 0.1:
        return None
    items = list(old)
    place, has_tables = rng.randint(0, len(items)), isinstance(old, list)
    new = [rng.choice(items) if has_tables else number]
    items[place : place + rng.randint(0, 1)] = new * (rng.random() < 0.8)
    return items
