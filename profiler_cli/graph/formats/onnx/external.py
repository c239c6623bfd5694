"""Weights that an ONNX model keeps in other files."""

import math
import os
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath

from onnx.onnx_ml_pb2 import GraphProto, ModelProto, TensorProto

from profiler_cli.core.errors import InputError
from profiler_cli.core.units import is_whole
from profiler_cli.graph.formats.onnx.skeleton import SMALL_BYTES
from profiler_cli.graph.formats.onnx.structure import subgraphs, walk_nodes
from profiler_cli.graph.formats.onnx.types import DTYPES, as_text
from profiler_cli.graph.ir.dtypes import packed_bytes
from profiler_cli.graph.ir.model import missing_data


def attach_external_data(
    model: ModelProto, path: Path, most_bytes: int = SMALL_BYTES, *, required: bool = True
) -> tuple[Path, ...]:
    """Check the external data, read the small tensors in, and list the files, missing ones too."""
    files: dict[str, tuple[Path, int | None]] = {}
    for tensor in _tensors(model.graph):
        if tensor.data_location != TensorProto.EXTERNAL:
            continue
        entries = {entry.key: as_text(entry.value) for entry in tensor.external_data}
        location = entries.get("location", "")
        if location not in files:
            found = locate(location, path)
            if not found.is_file() and (required or found.exists()):
                raise missing_data(found, path)
            files[location] = found, found.stat().st_size if found.exists() else None
        file, file_bytes = files[location]
        if file_bytes is None:
            continue
        length = packed_bytes(math.prod(tensor.dims), DTYPES.get(tensor.data_type)) or 0
        offset = entries.get("offset", "0")
        if not is_whole(offset) or int(offset) + length > file_bytes:
            raise InputError(
                f'its external data file "{location}" is truncated: "{tensor.name}" lies beyond '
                f"its {file_bytes:,} bytes. Copy that file again."
            )
        if 0 <= length <= most_bytes:
            with file.open("rb") as stream:
                stream.seek(int(offset))
                tensor.raw_data = stream.read(length)
            tensor.ClearField("data_location")
            tensor.ClearField("external_data")
    return tuple(dict.fromkeys(file for file, _ in files.values()))


def _tensors(graph: GraphProto) -> Iterator[TensorProto]:
    graphs = [graph]
    for node in walk_nodes(graph.node):
        graphs += subgraphs(node)
        yield from (attribute.t for attribute in node.attribute if attribute.HasField("t"))
    for each in graphs:
        yield from each.initializer
        for sparse in each.sparse_initializer:
            yield from (sparse.values, sparse.indices)


def locate(location: str, model_path: Path) -> Path:
    """Return the path of a file of external data, and refuse one outside the model's folder."""
    # Windows's rules take both kinds of slash, so they find an escape written for any system.
    written = PureWindowsPath(location)
    file = model_path.parent / location
    # In a Hugging Face cache, the model and its data are both links into one folder of blobs.
    homes = (model_path.parent.resolve(), model_path.resolve().parent)
    if (
        written.anchor
        or ".." in written.parts
        or "\0" in location
        or not any(Path(os.path.realpath(file)).is_relative_to(home) for home in homes)
    ):
        raise InputError(
            f'its external data "{location}" lies outside the model\'s folder, and mprof does not '
            "follow such paths. Save the model with its data beside it."
        )
    return file
