"""A whole TFLite file to the schema's objects, and back."""

import copy
import io
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from profiler_cli.errors import InputError
from profiler_cli.graph.tflite.flatbuffer import OFFLINE_PLAN, packed, payload_of

#: Metadata that names tensors or operators by positions that a rewrite changes.
_STALE = (OFFLINE_PLAN, b"model_control_dependencies")
_COMPRESSED = b"COMPRESSION_METADATA"
_BUFFER_ALIGNMENT = 16
_UNPLANNED = -1


class Unpacked(NamedTuple):
    """A model, and the files, such as labels, that are zipped onto its end."""

    model: Any
    attachments: Mapping[str, bytes]


class _Aligned(NamedTuple):
    """A buffer that kernels can read where it lies. The schema's class aligns to four bytes."""

    data: Any

    def Pack(self, builder: Any) -> int:  # noqa: N802
        if self.data is not None and len(self.data) >= _BUFFER_ALIGNMENT:
            builder.Prep(_BUFFER_ALIGNMENT, len(self.data))
        return int(schema.BufferT(self.data).Pack(builder))


class _Once:
    """Packs a table the first time, so that all pieces of a tensor point to one."""

    def __init__(self, table: Any) -> None:
        self._table, self._offset = table, 0

    def Pack(self, builder: Any) -> int:  # noqa: N802
        self._offset = self._offset or self._table.Pack(builder)
        return self._offset


def unpack(path: Path) -> Unpacked:
    """Read a file. Data that follows the flatbuffer moves into it, where TFLite Micro looks."""
    data = path.read_bytes()
    model = schema.ModelT.InitFromPackedBuf(data, 0)
    model.buffers = [
        schema.BufferT(np.frombuffer(payload_of(each, data), np.uint8)) if each.offset > 1 else each
        for each in model.buffers
    ]
    for operator in (each for graph in model.subgraphs for each in graph.operators or ()):
        if (start := operator.largeCustomOptionsOffset) > 1:
            size = operator.largeCustomOptionsSize
            operator.customOptions = np.frombuffer(data[start : start + size], np.uint8)
            operator.largeCustomOptionsOffset = operator.largeCustomOptionsSize = 0
    is_compiled = any(code.customCode == b"ethos-u" for code in model.operatorCodes or ())
    if is_compiled or any(entry.name == _COMPRESSED for entry in model.metadata or ()):
        done = "compiled for an Ethos-U" if is_compiled else "compressed"
        raise InputError(f"it has been {done}, which a rewrite would spoil. Fit it before that.")
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            return Unpacked(model, {name: archive.read(name) for name in archive.namelist()})
    except zipfile.BadZipFile:
        return Unpacked(model, {})


def pack(file: Unpacked, path: Path, offsets: Mapping[int, int]) -> None:
    """Write a file without what nothing uses. `offsets` are by the first subgraph's tensors."""
    model = copy.copy(file.model)
    model.buffers = list(model.buffers)
    model.metadata = [entry for entry in model.metadata or () if entry.name not in _STALE]
    if offsets:
        count = sum(len(graph.tensors or ()) for graph in model.subgraphs)
        words = [1, 0, count, *(offsets.get(index, _UNPLANNED) for index in range(count))]
        model.metadata.append(schema.MetadataT(OFFLINE_PLAN, len(model.buffers)))
        model.buffers.append(schema.BufferT(np.array(words, "<i4").view(np.uint8)))
    _prune(model)
    path.write_bytes(packed(model))
    if file.attachments:
        with zipfile.ZipFile(path, "a") as archive:
            for name, content in file.attachments.items():
                archive.writestr(zipfile.ZipInfo(name), content)


def _prune(model: Any) -> None:
    """Replace the model's parts by copies that are ready to pack."""
    buffers = {0: 0}
    codes: dict[int, int] = {}
    tables: dict[int, _Once] = {}

    def with_buffer(entry: Any) -> Any:
        entry, data = copy.copy(entry), model.buffers[entry.buffer].data
        is_empty = data is None or not len(data)
        entry.buffer = 0 if is_empty else buffers.setdefault(entry.buffer, len(buffers))
        return entry

    model.metadata, model.metadataBuffer = list(map(with_buffer, model.metadata)), None
    model.subgraphs = list(map(copy.copy, model.subgraphs))
    for graph in model.subgraphs:
        graph.tensors = list(map(with_buffer, graph.tensors or ()))
        graph.operators = list(map(copy.copy, graph.operators or ()))
        for tensor in graph.tensors:
            if stored := tensor.quantization:
                tensor.quantization = tables.setdefault(id(stored), _Once(stored))
        for operator in graph.operators:
            operator.opcodeIndex = codes.setdefault(operator.opcodeIndex, len(codes))
    model.buffers = [_Aligned(model.buffers[old].data) for old in buffers]
    model.operatorCodes = [model.operatorCodes[old] for old in codes]
