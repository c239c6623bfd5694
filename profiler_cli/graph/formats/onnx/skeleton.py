"""Parse an ONNX file without its weights, and check the weights that it keeps in other files.

The protobuf library can only parse a whole message. So this module walks the wire format
(protobuf.dev/programming-guides/encoding), seeks past large tensor data, and gives the library
the rest. Time and memory then do not depend on the weights, and a file may exceed protobuf's 2 GB.
"""

import math
import os
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from typing import Any, BinaryIO

from google.protobuf.internal import api_implementation
from google.protobuf.message import DecodeError
from onnx.onnx_ml_pb2 import AttributeProto, GraphProto, ModelProto, TensorProto

from profiler_cli.core.errors import InputError
from profiler_cli.core.units import is_whole
from profiler_cli.graph.formats.onnx.protos import DTYPES, all_graphs, as_text, walk_nodes
from profiler_cli.graph.formats.registry import NOT_A_MODEL
from profiler_cli.graph.ir.dtypes import packed_bytes
from profiler_cli.graph.ir.model import MAX_DEPTH, check_depth, check_nodes, missing_data

#: Data up to this size is kept, since it may be a shape, an axis or a trip count.
SMALL_BYTES = 4096
#: The key in a tensor's `external_data` for the field number, start and stop of skipped data.
SKIPPED = "mprof.skipped"

_VARINT, _LENGTH, _FIXED_BYTES = 0, 2, {1: 8, 5: 4}  # wire types
_DATA_FIELDS = frozenset(
    TensorProto.DESCRIPTOR.fields_by_name[f"{kind}_data"].number
    for kind in ("raw", "float", "double", "int32", "int64", "uint64")
)
_LIST_FIELDS = frozenset(
    AttributeProto.DESCRIPTOR.fields_by_name[name].number for name in ("floats", "ints", "strings")
)
_DAMAGED = "it is a damaged ONNX file. Download or export the model again."


def read_skeleton(path: Path) -> ModelProto:
    """Return the model with no data in its large tensors, but a note of where that lies."""
    with path.open("rb") as file:
        # Writers put fields in order, so a model starts with its small `ir_version`.
        head = file.read(3)
        looks_like_onnx = len(head) == 3 and head[0] == 0x08 and head[1] < 32 and head[2] < 0x48
        size = path.stat().st_size
        try:
            model = parse_model(_Skimmer(file, size).copy(ModelProto.DESCRIPTOR, 0, size))
        except (DecodeError, EOFError) as error:
            if not looks_like_onnx:
                raise InputError(NOT_A_MODEL) from error
            if isinstance(error, EOFError):
                raise InputError(f"it is a truncated ONNX file: {error}. Copy it again.") from error
            raise InputError(_DAMAGED) from error
    if not model.graph.output or not model.ir_version:
        raise InputError(
            "it is an ONNX file with no graph outputs, so it may be truncated. Export it again."
            if looks_like_onnx
            else NOT_A_MODEL
        )
    if not model.opset_import and model.ir_version >= 3:
        raise InputError("it is an ONNX file that names no opset, so it may be truncated.")
    return model


class _Skimmer:
    """Copies messages out of a file, and looks inside only those that are large."""

    def __init__(self, file: BinaryIO, file_bytes: int) -> None:
        self._file, self._file_bytes = file, file_bytes
        self._window, self._window_start = b"", 0
        self._nodes = 0

    def copy(self, message: Any, start: int, end: int, depth: int = 0, nesting: int = 0) -> bytes:
        """Return the message at a place in the file, given its descriptor."""
        check_depth(depth - 1)
        if nesting > 4 * MAX_DEPTH:
            raise DecodeError("messages nest too deeply")
        children = {field.number: field.message_type for field in message.fields}
        droppable = _DATA_FIELDS if message is TensorProto.DESCRIPTOR else ()
        node_field = 1 if message is GraphProto.DESCRIPTOR else None
        lists = _LIST_FIELDS if message is AttributeProto.DESCRIPTOR else ()
        parts, copied, position = [], start, start
        while position < end:
            field_start = position
            tag, data_start, position = self._field(position, end)
            number = tag >> 3
            if number in lists:
                # Each number of a list is a field, and a forest has millions. The library is
                # quicker at checking them, and it bounds the nesting of whatever follows.
                AttributeProto.FromString(self._read(field_start, end))
                break
            if number == node_field:
                self._nodes += 1
                check_nodes(self._nodes)
            if position - data_start <= SMALL_BYTES:
                continue
            child = children.get(number)
            if child is not None or number in droppable or number not in children:
                parts.append(self._read(copied, field_start))
                copied = position
            if number in droppable:
                note = {"key": SKIPPED, "value": f"{number} {data_start} {position}"}
                parts.append(TensorProto(external_data=[note]).SerializeToString())
            if child is not None:
                inner_depth = depth + (child is GraphProto.DESCRIPTOR)
                data = self.copy(child, data_start, position, inner_depth, nesting + 1)
                parts += _encode(tag), _encode(len(data)), data
        return b"".join([*parts, self._read(copied, end)])

    def _field(self, position: int, end: int) -> tuple[int, int, int]:
        """Return a field's tag, and where its data starts and stops."""
        tag, start = self._varint(position)
        wire_type = tag & 7
        if tag < 8 or wire_type not in (_VARINT, _LENGTH, *_FIXED_BYTES):
            raise DecodeError("no such field")
        if wire_type == _LENGTH:
            length, start = self._varint(start)
            stop = start + length
        elif wire_type == _VARINT:
            stop = self._varint(start)[1]
        else:
            stop = start + _FIXED_BYTES[wire_type]
        if stop > end == self._file_bytes:
            raise EOFError(f"it has {end:,} bytes of at least {stop:,}")
        if stop > end:
            raise DecodeError("a field is longer than its message")
        return tag, start, stop

    def _varint(self, position: int) -> tuple[int, int]:
        """Return a number, and the position after it."""
        offset = position - self._window_start
        if not 0 <= offset < len(self._window) - 10:
            self._window = self._read(position, position + SMALL_BYTES)
            self._window_start, offset = position, 0
        value = count = 0
        for byte in self._window[offset : offset + 10]:
            value |= (byte & 0x7F) << 7 * count
            count += 1
            if byte < 0x80:
                return value, position + count
        if count < 10:
            raise EOFError("it ends in the middle of a field")
        raise DecodeError("a number is too long")

    def _read(self, start: int, stop: int) -> bytes:
        self._file.seek(start)
        return self._file.read(stop - start)


def delimited(number: int, data: bytes) -> bytes:
    """Return a field that holds some bytes."""
    return _encode(number << 3 | _LENGTH) + _encode(len(data)) + data


def _encode(value: int) -> bytes:
    encoded = bytearray()
    while value > 0x7F:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)


def parse_model(data: bytes) -> ModelProto:
    """Parse a model that the skimmer has passed, however deep its subgraphs are."""
    try:
        return ModelProto.FromString(data)
    except DecodeError:
        # protobuf stops at 100 nested messages, which is about 32 subgraphs. It is safe to lift
        # that: the skimmer bounds the nesting of large messages, and a small one holds little.
        backend = getattr(api_implementation, "_c_module", None)
        allow_deep = getattr(backend, "SetAllowOversizeProtos", None)
        if allow_deep is None:
            raise
    allow_deep(True)
    try:
        return ModelProto.FromString(data)
    finally:
        allow_deep(False)


def attach_external_data(
    model: ModelProto, path: Path, max_bytes: int = SMALL_BYTES, *, required: bool = True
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
        if 0 <= length <= max_bytes:
            with file.open("rb") as stream:
                stream.seek(int(offset))
                tensor.raw_data = stream.read(length)
            tensor.ClearField("data_location")
            tensor.ClearField("external_data")
    return tuple(dict.fromkeys(file for file, _ in files.values()))


def _tensors(graph: GraphProto) -> Iterator[TensorProto]:
    for node in walk_nodes(graph.node):
        yield from (attribute.t for attribute in node.attribute if attribute.HasField("t"))
    for each in all_graphs(graph):
        yield from each.initializer
        for sparse in each.sparse_initializer:
            yield from (sparse.values, sparse.indices)


def locate(location: str, model_path: Path) -> Path:
    """Return the path of a file of external data, and reject one outside the model's folder."""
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
