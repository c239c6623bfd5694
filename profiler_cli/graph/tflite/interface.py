"""Read only a TFLite model's inputs and outputs, where tflite-runtime alone is installed.

That package can run a model, but has no schema to read its layers with.
"""

from importlib.util import find_spec
from pathlib import Path

from profiler_cli.errors import DeviceError, InputError
from profiler_cli.graph.dimensions import DeclaredInput, ShapeRequest, resolve
from profiler_cli.graph.model import Graph, Model, Tensor
from profiler_cli.graph.tflite.probe import Port, Prober, Question

_REMEDY = 'Run "pip install ai-edge-litert".'


def read_interface(path: Path, request: ShapeRequest) -> Model:
    """Return a model that can be timed but not counted."""
    if find_spec("tflite_runtime") is None or request.signature is not None:
        raise DeviceError(f"Reading this TFLite model needs LiteRT. {_REMEDY}")
    with Prober() as prober:
        found = prober.ask(Question(path, wants_ports=True))
    if not found.outputs:
        raise InputError(f"tflite-runtime cannot open it: {found.error}")
    resolution = resolve([DeclaredInput(port.name, _dims(port)) for port in found.inputs], request)
    shapes = zip(found.inputs, resolution.shapes, strict=True)
    inputs = tuple(Tensor(port.name, port.dtype, shape) for port, shape in shapes)
    outputs = tuple(Tensor(port.name, port.dtype, _dims(port)) for port in found.outputs)
    warning = f"tflite-runtime can time this model, but counting its cost needs LiteRT. {_REMEDY}"
    graph = Graph((), inputs, outputs)
    resized = any(None in _dims(port) for port in found.inputs)
    return Model(
        path, "tflite", graph, resolution, warnings=(warning,), has_layers=False, resized=resized
    )


def _dims(port: Port) -> tuple[int | None, ...]:
    return tuple(size if size >= 0 else None for size in port.dims)
