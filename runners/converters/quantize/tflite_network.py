"""A TFLite model's graph, and running it with its inner tensors in reach."""

import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from ai_edge_litert.tools import flatbuffer_utils

from ..job import Array
from .network import Edit, Network, Op, Probe, Rounding

_TYPES = schema.TensorType
_STORED_AS = {_TYPES.INT8: "int8", _TYPES.UINT8: "uint8", _TYPES.INT16: "int16"}
_NARROW = (_TYPES.FLOAT16, _TYPES.INT8, _TYPES.UINT8, _TYPES.INT4)
_UNEDITED = Edit(np.zeros(()), replaces=False)
_OPERATORS: dict[int, str] = {
    code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()
}


class _Control(NamedTuple):
    """The inputs by which a tensor is edited."""

    factor: int
    offset: int
    shape: tuple[int, ...]


def read_model(data: bytes) -> Any:
    """Return a model as objects that can be edited, with a name of its own for each tensor."""
    model, seen = flatbuffer_utils.read_model_from_bytearray(bytearray(data)), {b""}
    for graph in model.subgraphs:
        graph.operators = graph.operators or []
        for part in (graph, *graph.operators):
            sides = part.inputs, part.outputs
            part.inputs, part.outputs = ([] if s is None else list(map(int, s)) for s in sides)
        for index, tensor in enumerate(graph.tensors or ()):
            tensor.name = bytes(tensor.name or b"")
            while tensor.name in seen:
                tensor.name += b";%d" % index
            seen.add(tensor.name)
    return model


def model_bytes(model: Any) -> bytes:
    """Serialize a model without any TFLite Micro plan, whose offsets were for the old tensors."""
    model.metadata = [m for m in model.metadata or () if m.name != b"OfflineMemoryAllocation"]
    return bytes(flatbuffer_utils.convert_object_to_bytearray(model))


def operator_type(model: Any, operator: Any) -> str:
    """Return an operator's name in the schema."""
    code = model.operatorCodes[operator.opcodeIndex]
    return _OPERATORS.get(max(code.builtinCode, code.deprecatedBuiltinCode), "CUSTOM")


def new_operator(model: Any, name: str, inputs: list[int], outputs: list[int]) -> Any:
    """Return an operator with no options, which the caller puts in its place."""
    code = getattr(schema.BuiltinOperator, name)
    known = [max(each.builtinCode, each.deprecatedBuiltinCode) for each in model.operatorCodes]
    if code not in known:
        model.operatorCodes.append(schema.OperatorCodeT(min(code, 127), None, 1, code))
    return schema.OperatorT([*known, code].index(code), inputs, outputs)


def new_tensor(model: Any, name: bytes, shape: Sequence[int], values: Array | None = None) -> int:
    """Add a tensor of floats to the main graph, and return its index."""
    data = None if values is None else np.frombuffer(values.astype(np.float32).tobytes(), np.uint8)
    model.buffers.append(schema.BufferT(data))
    tensors = model.subgraphs[0].tensors
    tensors.append(schema.TensorT(list(shape), _TYPES.FLOAT32, len(model.buffers) - 1, name))
    return len(tensors) - 1


class TfliteNetwork(Network):
    """The first subgraph of a model. An operator has the name of its output, as in reports."""

    def __init__(self, model: Any) -> None:
        self.model, graph = model, model.subgraphs[0]
        names = [tensor.name.decode(errors="replace") for tensor in graph.tensors]
        self.indices = {name: index for index, name in enumerate(names)}
        self.inputs = [names[index] for index in graph.inputs]
        self.outputs = [names[index] for index in graph.outputs]
        self.float_inputs = {n for n in self.inputs if self.tensor(n).type == _TYPES.FLOAT32}
        self.operators: dict[Op, Any] = {}
        constants = {name for name in names if self._data(name) is not None}
        narrow = {name for name in constants if self.tensor(name).type in _NARROW}
        for operator in graph.operators:
            kind = operator_type(model, operator)
            read = [names[index] for index in operator.inputs if index >= 0]
            outputs = tuple(names[index] for index in operator.outputs)
            if kind in ("DEQUANTIZE", "DENSIFY") and constants.issuperset(read):
                constants.update(outputs)
                narrow.update(outputs if narrow.intersection(read) else ())
                continue
            position = {"GATHER": 0, "EMBEDDING_LOOKUP": 1}.get(kind)
            table = None if position is None else self.constant(read[position])
            rows = len(table) if table is not None and table.ndim > 1 else 0
            inputs = tuple(name for name in read if name not in constants)
            stored = tuple(name for name in read if name in constants)
            casts = kind == "CAST" and self.tensor(outputs[0]).type == _TYPES.FLOAT32
            op = Op(next(iter(outputs), kind), kind, inputs, stored, outputs, rows, casts)
            self.operators[op] = operator
        self.ops, self.narrow_constants = list(self.operators), narrow

    @classmethod
    def read(cls, path: str) -> "TfliteNetwork":
        """Read a file."""
        return cls(read_model(Path(path).read_bytes()))

    def tensor(self, name: str) -> Any:
        """Return a tensor's entry in the model."""
        return self.model.subgraphs[0].tensors[self.indices[name]]

    def open(self, watched: Collection[str], edited: Mapping[str, Array]) -> Probe:
        """Load a copy in which each edited tensor is multiplied by an input and added to one."""
        model = read_model(model_bytes(self.model))
        graph, operators = model.subgraphs[0], []
        typical = {self.indices[name]: (name, array.shape) for name, array in edited.items()}
        results, controls = dict[int, int](), {}
        for operator in graph.operators:
            operator.inputs = [results.get(index, index) for index in operator.inputs]
            operators.append(operator)
            for index in typical.keys() & operator.outputs:
                name, shape = typical[index]
                factor, offset, kept, results[index] = (
                    new_tensor(model, b"edit %d %d" % (index, n), shape if n else ())
                    for n in range(4)
                )
                operators.append(new_operator(model, "MUL", [index, factor], [kept]))
                operators.append(new_operator(model, "ADD", [kept, offset], [results[index]]))
                controls[name] = _Control(factor, offset, shape)
        graph.operators, model.signatureDefs = operators, None
        graph.inputs += (index for control in controls.values() for index in control[:2])
        graph.outputs += {self.indices[name] for name in watched} - {*graph.outputs, *graph.inputs}
        return _Interpreter(self, model_bytes(model), controls)

    def constant(self, name: str) -> Array | None:
        """Return a constant of floats that the file stores."""
        tensor, data = self.tensor(name), self._data(name)
        if data is None or tensor.type != _TYPES.FLOAT32 or tensor.sparsity:
            return None
        return np.frombuffer(data, np.float32).reshape(() if tensor.shape is None else tensor.shape)

    def set_constant(self, name: str, values: Array) -> None:
        """Give a constant other values, in a buffer that no other tensor shares."""
        self.model.buffers.append(schema.BufferT(values.astype(np.float32).view(np.uint8)))
        self.tensor(name).buffer = len(self.model.buffers) - 1

    def rounding(self, name: str) -> Rounding | None:
        """Return how a quantized activation is stored."""
        tensor = self.tensor(name)
        scales = tensor.quantization and tensor.quantization.scale
        if tensor.type not in _STORED_AS or scales is None or len(scales) != 1:
            return None
        zero_point = int(tensor.quantization.zeroPoint[0])
        return Rounding(float(scales[0]), zero_point, np.dtype(_STORED_AS[tensor.type]))

    def channel_axis(self, name: str, rank: int) -> int:
        """Return the last axis."""
        return rank - 1

    def input_positions(self, names: Sequence[str]) -> list[int]:
        """Go by the signature's names, or by the tensors', or else by position."""
        signature = next(iter(self.model.signatureDefs or ()), None)
        aliases = {p.tensorIndex: p.name.decode() for p in (signature and signature.inputs) or ()}
        for own in ([aliases.get(self.indices[n], n) for n in self.inputs], self.inputs):
            if set(own) == set(names):
                return [names.index(name) for name in own]
        return list(range(len(self.inputs)))

    def _data(self, name: str) -> Any:
        data = self.model.buffers[self.tensor(name).buffer].data
        return data if data is not None and len(data) else None


class _Interpreter(Probe):
    """A resource variable keeps its value from run to run, as it does in an application."""

    def __init__(
        self, network: TfliteNetwork, model: bytes, controls: Mapping[str, _Control]
    ) -> None:
        self._network, self._controls = network, controls
        self._interpreter = Interpreter(
            model_content=model, num_threads=min(4, os.cpu_count() or 1)
        )
        self._shapes: list[tuple[int, ...]] | None = None
        self._edited: Collection[str] = ()

    def run(
        self, inputs: Sequence[Array], wanted: Sequence[str], edits: Mapping[str, Edit]
    ) -> dict[str, Array]:
        network, interpreter = self._network, self._interpreter
        if (shapes := [array.shape for array in inputs]) != self._shapes:
            for name, shape in zip(network.inputs, shapes, strict=True):
                interpreter.resize_tensor_input(network.indices[name], shape)
            interpreter.allocate_tensors()
            self._shapes, self._edited = shapes, self._controls
        interpreter.reset_all_variables()
        for name, array in zip(network.inputs, inputs, strict=True):
            rounding = network.rounding(name) if array.dtype.kind == "f" else None
            stored = rounding.stored(array) if rounding else array
            interpreter.set_tensor(network.indices[name], stored)
        for name in {*self._edited, *edits}:
            edit, (factor, offset, shape) = edits.get(name, _UNEDITED), self._controls[name]
            interpreter.set_tensor(factor, np.array(not edit.replaces, np.float32))
            interpreter.set_tensor(offset, np.full(shape, edit.values, np.float32))
        self._edited = list(edits)
        interpreter.invoke()
        # The handle of a variable has no values.
        readable = (name for name in wanted if network.tensor(name).type != _TYPES.RESOURCE)
        return {name: interpreter.get_tensor(network.indices[name]) for name in readable}
