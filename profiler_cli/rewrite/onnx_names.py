"""Give each node of an ONNX model a name of its own, by which a runtime's profile can be read."""

from pathlib import Path

from onnx.onnx_ml_pb2 import GraphProto

from profiler_cli.graph.model import Model
from profiler_cli.graph.onnx.model import read_editable
from profiler_cli.graph.onnx.skeleton import read_skeleton
from profiler_cli.graph.onnx.trace import places
from profiler_cli.rewrite.onnx_copy import copy_external_data


def with_unique_names(model: Model, folder: Path) -> tuple[Path, GraphProto]:
    """Return the model's own file if its names will do, or else a copy, and that file's graph."""
    stored = read_skeleton(model.path)
    names = [place.node.name for place in places(stored.graph)]
    # onnxruntime does not escape every name that it writes as JSON.
    is_plain = all(name and name.isprintable() and "\\" not in name for name in names)
    if is_plain and len(set(names)) == len(names) and not stored.functions:
        return model.path, stored.graph
    proto, _ = read_editable(model.path)
    for number, place in enumerate(places(proto.graph)):
        place.node.name = f"mprof/{number}"
    path = folder / model.path.name
    path.write_bytes(proto.SerializeToString())
    copy_external_data(model, folder)
    return path, proto.graph
