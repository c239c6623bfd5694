"""The output types of one ONNX node, from the rules of whoever defined its operator.

Each node goes to ONNX's own shape inference, or to onnxruntime's for its fused operators, as a
model of its own. On a whole graph, both stop at the first shape that the graph computes. Node by
node, they can be given the computed value. Sequence operators have their own rules here, which
follow the shape of each item.
"""

import math
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

from onnx.onnx_cpp2py_export import defs, shape_inference
from onnx.onnx_ml_pb2 import ModelProto, NodeProto

from profiler_cli.core.runtimes import require_runtime
from profiler_cli.graph.formats.onnx import protos
from profiler_cli.graph.formats.onnx.values import Elements, Value, content, scalar, store
from profiler_cli.graph.ir.dtypes import INDEX_TYPES
from profiler_cli.graph.ir.model import ORT, Attribute, Gap, is_complete, operator_keys

_IR_VERSION = 10
# Before opset 22, inference counts a last window that starts in the padding. Runtimes never did.
_MIN_OPSET = {"MaxPool": 22, "AveragePool": 22, "LpPool": 22}
SEQUENCE_OPERATORS = operator_keys(
    "ConcatFromSequence SequenceAt SequenceConstruct SequenceEmpty SequenceErase SequenceInsert "
    "SequenceLength SplitToSequence"
)
_Dims = tuple[int, ...]
_MAX_ITEMS = 100_000
#: Each insertion or erasure copies the list, so a run of them is quadratic.
_MAX_EDITED = 10_000


@dataclass(frozen=True, slots=True)
class Inferred:
    """The type of each output, and the rule's message if it rejected the inputs."""

    types: tuple[protos.TensorType, ...]
    error: str | None = None
    gap: Gap | None = None

    def covers(self, outputs: Sequence[str]) -> bool:
        """Return whether every output that is given has its whole shape."""
        pairs = zip(outputs, self.types, strict=True)
        return all(is_complete(found.shape) for name, found in pairs if name)


class Inference:
    """Infers nodes, and remembers the answers, since a model repeats a few kinds of layer."""

    def __init__(self, opsets: Mapping[str, int]) -> None:
        self._opsets = opsets
        self._answers: dict[object, Inferred] = {}

    def is_standard(self, node: NodeProto) -> bool:
        """Return whether ONNX itself defines the operator."""
        domain = protos.canonical_domain(node.domain)
        return _has_schema(node.op_type, self._opsets.get(domain, 0), domain)

    def infer(
        self, node: NodeProto, inputs: Sequence[Value | None], outputs: list[str]
    ) -> Inferred:
        """Return the output types, as far as the operator's rule gives them."""
        unknown = Inferred((protos.TensorType(),) * len(outputs))
        given = [value for value in inputs if value]
        if any(value.tensor.dtype not in protos.ELEMENT_TYPES for value in given):
            return unknown
        if self.is_standard(node):
            inferred = self._ask(node, inputs, outputs, ())
            if inferred.covers(outputs) or not any(value.source is not None for value in given):
                return inferred
            return self._ask(node, inputs, outputs, tuple(map(content, inputs)))
        if protos.canonical_domain(node.domain) in ("", ORT) and all(
            is_complete(v.tensor.shape) for v in given
        ):
            # Some of onnxruntime's rules guess when they lack a length, so they get it at once.
            sizes = (content(v) if v and v.tensor.dtype in INDEX_TYPES else None for v in inputs)
            return self._ask(node, inputs, outputs, tuple(sizes))
        return unknown

    def _ask(
        self,
        node: NodeProto,
        inputs: Sequence[Value | None],
        outputs: list[str],
        contents: tuple[Elements | None, ...],
    ) -> Inferred:
        key = (
            node.domain,
            node.op_type,
            tuple([attribute.SerializeToString() for attribute in node.attribute]),
            tuple([value and (value.tensor.dtype, value.tensor.shape) for value in inputs]),
            tuple(map(bool, outputs)),
            contents,
        )
        answer = self._answers.get(key)
        if answer is None:
            model = self._model_of(node, inputs, contents).SerializeToString()
            try:
                found = _by_onnx(model) if self.is_standard(node) else _by_onnxruntime(model)
                error = None
            except Exception as failure:  # both C++ libraries raise several unrelated types
                found, error = {}, _last_sentence(str(failure))
            types = tuple(found.get(f"out{i}", protos.TensorType()) for i in range(len(outputs)))
            answer = self._answers[key] = Inferred(types, error)
        return answer

    def _model_of(
        self,
        original: NodeProto,
        inputs: Sequence[Value | None],
        contents: tuple[Elements | None, ...],
    ) -> ModelProto:
        domain = protos.canonical_domain(original.domain)
        model = ModelProto(ir_version=_IR_VERSION)
        version = max(self._opsets.get(domain, 1), _MIN_OPSET.get(original.op_type, 1))
        model.opset_import.add(domain=domain, version=version)
        graph = model.graph
        node = graph.node.add(op_type=original.op_type, domain=domain, attribute=original.attribute)
        node.input.extend(f"in{i}" if value else "" for i, value in enumerate(inputs))
        node.output.extend(f"out{i}" if name else "" for i, name in enumerate(original.output))
        for name in filter(None, node.output):
            graph.output.add(name=name)
        for position, value in enumerate(inputs):
            if value:
                _declare(model, f"in{position}", value, contents[position] if contents else None)
        return model


def _declare(model: ModelProto, name: str, value: Value, elements: Elements | None) -> None:
    tensor, op = value.tensor, model.graph.node[0].op_type
    if (op, name) == ("STFT", "in0") and tensor.shape and len(tensor.shape) == 2:
        # PyTorch's legacy exporter leaves out a real signal's last axis, and onnxruntime allows it.
        tensor = replace(tensor, shape=(*tensor.shape, 1))
    element_type = protos.ELEMENT_TYPES[tensor.dtype or ""]
    if elements is not None:
        constant = model.graph.initializer.add(name=name, data_type=element_type, dims=tensor.dims)
        if op == "Range":  # runtimes take [1] for a scalar here
            del constant.dims[:]
        if store(constant, tensor.dtype, elements):
            return
        del model.graph.initializer[-1]
    declared = model.graph.input.add(name=name).type.tensor_type
    declared.elem_type = element_type
    if tensor.shape is not None:
        declared.shape.SetInParent()
        for size in tensor.shape:
            declared.shape.dim.add(dim_value=size)


@cache
def _has_schema(op: str, version: int, domain: str) -> bool:
    return 0 < version < 2**31 and bool(defs.has_schema(op, version, domain))


def _by_onnx(model: bytes) -> dict[str, protos.TensorType]:
    check_types, strict, propagate_data = False, True, False
    inferred = shape_inference.infer_shapes(model, check_types, strict, propagate_data)
    graph = ModelProto.FromString(inferred).graph
    found = {}
    for output in (*graph.output, *graph.value_info):
        dtype, dims = protos.declared_type(output.type)
        if any(dim.dim_value < 0 for dim in output.type.tensor_type.shape.dim):
            raise ValueError("its input is too small for it")
        if dtype:
            found[output.name] = protos.TensorType(dtype, None if dims is None else _sizes(dims))
    return found


def _by_onnxruntime(model: bytes) -> dict[str, protos.TensorType]:
    require_runtime("onnxruntime", "This operator's shape")
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    from onnxruntime.capi import _pybind_state as native

    options = native.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    # The public class goes on to look for kernels, and some operators have one only for a GPU.
    is_path, read_options_from_model = False, False
    session = native.InferenceSession(options, model, is_path, read_options_from_model)
    # A scalar and an unknown rank look the same here, and no fused operator returns a scalar.
    return {
        output.name: protos.TensorType(
            protos.dtype_named(output.type), _sizes(output.shape) or None
        )
        for output in session.outputs_meta
    }


def _sizes(dims: Sequence[object]) -> tuple[int | None, ...]:
    return tuple(dim if isinstance(dim, int) and dim >= 0 else None for dim in dims)


def _last_sentence(message: str) -> str:
    """Cut the libraries' chain of prefixes down to the message itself."""
    return re.split(r"\[\w+Error\] ", message.strip())[-1].partition("\n")[0].rstrip(". ")


def infer_sequence(
    op: str, inputs: Sequence[Value | None], attributes: Mapping[str, Attribute]
) -> protos.TensorType:
    """Return the type of a sequence operator's output."""
    given = [value for value in inputs if value]
    if op == "SequenceEmpty":
        return _sequence(protos.DTYPES.get(protos.integer(attributes, "dtype", 1)), [])
    if op == "SequenceLength":
        return protos.TensorType("int64", ())
    dtype = given[0].tensor.dtype
    if not all(is_complete(value.tensor.shape) for value in given):
        return protos.TensorType(None if dtype == protos.CONTAINER else dtype)
    if op == "SequenceConstruct":
        return _sequence(dtype, [value.tensor.dims for value in given])
    if op == "SplitToSequence":
        return _sequence(dtype, _split(given, attributes))
    items = given[0].items or ()
    if op == "ConcatFromSequence":
        return protos.TensorType(dtype, _concatenated(items, attributes))

    positions = given[2:] if op == "SequenceInsert" else given[1:]
    position = scalar(positions[0]) if positions else len(items) - (op == "SequenceErase")
    if op == "SequenceInsert":
        if position is None or len(items) >= _MAX_EDITED:
            return protos.TensorType(dtype)
        new, size = given[1].tensor.dims, given[0].tensor.size + given[1].tensor.size
        return protos.TensorType(dtype, (size,), (*items[:position], new, *items[position:]))
    if position is None and len(set(items)) == 1:
        position = 0
    if position is None or not -len(items) <= position < len(items):
        return protos.TensorType(dtype)
    if op == "SequenceAt":
        return protos.TensorType(dtype, items[position])
    if len(items) > _MAX_EDITED:
        return protos.TensorType(dtype)
    size = given[0].tensor.size - math.prod(items[position])
    return protos.TensorType(dtype, (size,), items[:position] + items[position:][1:])


def _sequence(dtype: str | None, items: list[_Dims] | None) -> protos.TensorType:
    if items is None:
        return protos.TensorType(dtype)
    return protos.TensorType(dtype, (sum(map(math.prod, items)),), tuple(items))


def _split(inputs: list[Value], attributes: Mapping[str, Attribute]) -> list[_Dims] | None:
    dims = inputs[0].tensor.dims
    axis = protos.integer(attributes, "axis", 0) % len(dims)
    before, length, after = dims[:axis], dims[axis], dims[axis + 1 :]
    if length > _MAX_ITEMS:
        return None
    if len(inputs) == 1:
        kept = (1,) if protos.integer(attributes, "keepdims", 1) else ()
        return [before + kept + after] * length
    sizes = content(inputs[1])
    if sizes and inputs[1].tensor.shape == ():
        sizes = tuple(min(sizes[0], length - start) for start in range(0, length, sizes[0]))
    return None if sizes is None else [(*before, size, *after) for size in sizes]


def _concatenated(items: Sequence[_Dims], attributes: Mapping[str, Attribute]) -> _Dims | None:
    if not items:
        return None
    first, stacks = items[0], protos.integer(attributes, "new_axis", 0)
    axis = protos.integer(attributes, "axis", 0) % (len(first) + stacks)
    if stacks:
        return (*first[:axis], len(items), *first[axis:])
    return (*first[:axis], sum(item[axis] for item in items), *first[axis + 1 :])
