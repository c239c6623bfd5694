"""Read the inputs and outputs of a model in onnxruntime's own format, which is enough to time it.

The file's graph is what onnxruntime's optimiser left for one processor, and is not counted.
"""

import mmap
import os
import struct
from pathlib import Path
from typing import Any

from profiler_cli.core.errors import InputError
from profiler_cli.core.runtimes import require_runtime
from profiler_cli.graph.formats.onnx.protos import CONTAINER, DTYPES
from profiler_cli.graph.ir.dimensions import DeclaredInput, Dim, ShapeRequest, resolve
from profiler_cli.graph.ir.model import Graph, Model, Tensor, check_nodes

_DAMAGED = "it is a damaged .ort file. Convert or copy the model again."
_NOT_COUNTED = "An .ort file can only be timed. For its cost, inspect the ONNX file behind it."
_MAX_AXES = 64

#: A name, an element type and the declared dimensions.
_DeclaredTensor = tuple[str, str | None, tuple[Dim, ...] | None]


def read_ort(path: Path, request: ShapeRequest) -> Model:
    """Return a model that can be timed but not counted."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        try:
            inputs, outputs = _inputs_and_outputs(data)
        except (struct.error, LookupError, ValueError, TypeError, AttributeError) as error:
            raise InputError(_DAMAGED) from error
    if not outputs:
        raise InputError(_DAMAGED)
    resolution = resolve([DeclaredInput(name, dims) for name, _, dims in inputs], request)

    def sized(dims: tuple[Dim, ...]) -> tuple[int | None, ...]:
        return tuple(resolution.dims.get(dim) if isinstance(dim, str) else dim for dim in dims)

    shapes = zip(inputs, resolution.shapes, strict=True)
    graph = Graph(
        (),
        tuple(Tensor(name, dtype, shape) for (name, dtype, _), shape in shapes),
        tuple(
            Tensor(n, dtype, None if dims is None else sized(dims)) for n, dtype, dims in outputs
        ),
    )
    return Model(path, "ort", graph, resolution, warnings=(_NOT_COUNTED,), has_layers=False)


def _schema() -> Any:
    """Return the classes for the format, which come with onnxruntime."""
    require_runtime("onnxruntime", "Reading an .ort file")
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    from onnxruntime.tools.ort_format_model.ort_flatbuffers_py import fbs

    return fbs


def _inputs_and_outputs(data: mmap.mmap) -> tuple[list[_DeclaredTensor], list[_DeclaredTensor]]:
    graph = _schema().InferenceSession.InferenceSession.GetRootAs(data).Model().Graph()
    declared = {item.Name(): item for item in _items(graph, "NodeArgs")}
    weights = {tensor.Name() for tensor in _items(graph, "Initializers")}
    inputs = [_declared(declared[name]) for name in _items(graph, "Inputs") if name not in weights]
    return inputs, [_declared(declared[name]) for name in _items(graph, "Outputs")]


def _items(table: Any, field: str) -> list[Any]:
    count = getattr(table, f"{field}Length")()
    check_nodes(count)
    return list(map(getattr(table, field), range(count)))


def _declared(item: Any) -> _DeclaredTensor:
    schema, name, kind = _schema(), item.Name().decode(), item.Type()
    if kind.ValueType() != schema.TypeInfoValue.TypeInfoValue.tensor_type:
        return name, CONTAINER, None
    tensor = schema.TensorTypeAndShape.TensorTypeAndShape()
    tensor.Init(kind.Value().Bytes, kind.Value().Pos)
    dtype, shape = DTYPES.get(tensor.ElemType()), tensor.Shape()
    if shape is None:
        return name, dtype, None
    if shape.DimLength() > _MAX_AXES:
        raise ValueError("no tensor has so many axes")
    return name, dtype, tuple(_dim(each.Value()) for each in _items(shape, "Dim"))


def _dim(value: Any) -> Dim:
    if value and value.DimType() == _schema().DimensionValueType.DimensionValueType.VALUE:
        return value.DimValue() if value.DimValue() >= 0 else None
    return (value.DimParam() or b"").decode() or None if value else None
