"""Write a TFLite model with a rewritten main graph, packed anew so that it wastes no flash."""

import copy
import io
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from profiler_cli.core.errors import InputError
from profiler_cli.graph.formats.tflite import flatbuffer, schema
from profiler_cli.graph.formats.tflite.reader import COMPUTED_SIZE, computes_size, folded_value
from profiler_cli.graph.ir.dtypes import BITS
from profiler_cli.graph.ir.model import MPROF, Graph, Model, Node, Role, Tensor
from profiler_cli.graph.rewrite.drafts import CUT, JOIN, NodeVariant, TensorSlice, is_split, paired

#: Metadata that names tensors or operators by positions that a rewrite changes.
_STALE = (flatbuffer.OFFLINE_PLAN, b"model_control_dependencies")
_COMPRESSED = b"COMPRESSION_METADATA"
_BUFFER_ALIGNMENT = 16
#: The version of each added operator for int8 and for int16. It is 1 for other types.
_VERSIONS = {op: {"int8": 2, "int16": 3} for op in ("CONCATENATION", "PAD", "PADV2")}
_VERSIONS["SLICE"] = {"int8": 2, "int16": 4}
_NUMBERS = ("float32", "int8", "int16", "int32", "int64", "uint8")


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
        schema.BufferT(np.frombuffer(flatbuffer.payload_of(each, data), np.uint8))
        if each.offset > 1
        else each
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
        raise InputError(f"it has been {done}, so it cannot be rewritten. Fit the original model.")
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
        words = [1, 0, count, *(offsets.get(index, flatbuffer.UNPLANNED) for index in range(count))]
        model.metadata.append(schema.MetadataT(flatbuffer.OFFLINE_PLAN, len(model.buffers)))
        model.buffers.append(schema.BufferT(np.array(words, "<i4").view(np.uint8)))
    _prune(model)
    path.write_bytes(flatbuffer.packed(model))
    if file.attachments:
        with zipfile.ZipFile(path, "a") as archive:
            for name, content in file.attachments.items():
                archive.writestr(zipfile.ZipInfo(name), content)


def add_metadata(path: Path, key: str, value: str) -> None:
    """Add an entry to a file's metadata."""
    file = unpack(path)
    entry = schema.MetadataT(key.encode(), len(file.model.buffers))
    file.model.metadata = [*(file.model.metadata or ()), entry]
    file.model.buffers.append(schema.BufferT(np.frombuffer(value.encode(), np.uint8)))
    pack(file, path, {})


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


class TfliteContents:
    """One signature's subgraph, whose operators are the graph's nodes in order."""

    def __init__(self, model: Model) -> None:
        stored = flatbuffer.read_flatbuffer(model.path)
        self._file = unpack(model.path)
        self._subgraph = stored.subgraph_of(model.signature)
        self._main, graph = stored.graphs[self._subgraph], model.graph
        self._offsets = stored.offsets
        self._positions = {node: position for position, node in enumerate(graph.nodes)}
        tensors: list[Tensor | None] = [*graph.inputs, *graph.outputs]
        tensors += (t for node in graph.nodes for t in node.inputs + node.outputs)
        indices = [*self._main.inputs, *self._main.outputs]
        indices += (i for each in self._main.operators for i in each.inputs + each.outputs)
        self._indices = {t: index for t, index in zip(tensors, indices, strict=True) if t}

    @property
    def is_first_subgraph(self) -> bool:
        """Whether this subgraph is the one that TFLite Micro runs."""
        return self._subgraph == 0

    def values(self, tensor: Tensor) -> NDArray[Any] | None:
        """Return a constant that is stored, or that follows from shapes."""
        data = folded_value(tensor) or self._main.tensors[self._indices[tensor]].data
        if tensor.role is not Role.CONSTANT or not data or tensor.dtype not in _NUMBERS:
            return None
        return np.frombuffer(data, tensor.dtype)

    def quantization(self, tensor: Tensor) -> tuple[float, int] | None:
        """Return a tensor's scale and zero point."""
        return self._main.tensors[self._indices[tensor]].quantization

    def write(self, graph: Graph, path: Path, offsets: Mapping[Tensor, int] | None = None) -> bool:
        """Write the model, with `offsets` as an offline plan for TFLite Micro.

        The sizes that the graph computes are stored, since what they measure may be cut up.
        """
        signatures = [self._main.tensors[index].signature or () for index in self._main.inputs]
        has_variants = any(isinstance(node, NodeVariant) for node in graph.nodes)
        # Whether SAME stands for a pad depends on the height and the width.
        fixes = is_split(graph) or (has_variants and any(None in each[1:] for each in signatures))
        nodes = tuple(node for node in graph.nodes if not computes_size(node))
        fixes |= len(nodes) < len(graph.nodes)
        builder = _Builder(self._file.model, self._subgraph, self._indices, fixes)
        model = builder.build(replace(graph, nodes=nodes), self._positions)
        # TFLite Micro finds room for the tensors of other subgraphs itself.
        plan = {builder.index(t): at for t, at in (offsets or {}).items() if t in self._indices}
        if not self.is_first_subgraph:
            plan = dict(self._offsets)
        pack(self._file._replace(model=model), path, plan)
        return fixes and any(None in signature for signature in signatures)


class _Builder:
    """Makes a new subgraph of the tensors and operators that a graph uses, and of no others."""

    def __init__(self, old: Any, subgraph: int, indices: Mapping[Tensor, int], fixes: bool) -> None:
        self._old, self._old_indices, self._fixes = old.subgraphs[subgraph], indices, fixes
        self._model, self._new, self._subgraph = copy.copy(old), copy.copy(self._old), subgraph
        self._model.buffers, self._model.operatorCodes = list(old.buffers), list(old.operatorCodes)
        self._model.subgraphs = [self._new if g is self._old else g for g in old.subgraphs]
        self._new.tensors, self._old_buffers = [], len(old.buffers)
        self._numbers: dict[object, int] = {}

    def build(self, graph: Graph, positions: Mapping[Node, int]) -> Any:
        self._new.inputs = list(map(self.index, graph.inputs))
        self._new.operators = [
            self._added(node) if node.domain == MPROF else self._repeated(node, positions)
            for node in graph.nodes
        ]
        self._new.outputs = list(map(self.index, graph.outputs))
        self._model.signatureDefs = copy.deepcopy(self._model.signatureDefs)
        for signature in self._model.signatureDefs or ():
            if signature.subgraphIndex == self._subgraph:
                for port in (*(signature.inputs or ()), *(signature.outputs or ())):
                    port.tensorIndex = self._carried(port.tensorIndex)
        return self._model

    def index(self, tensor: Tensor | None) -> int:
        if tensor is None:
            return -1
        if isinstance(tensor, TensorSlice):
            if tensor not in self._numbers:
                self._add(tensor, self._piece(tensor))
            return self._numbers[tensor]
        number = self._carried(self._old_indices[tensor])
        entry, value = self._new.tensors[number], folded_value(tensor)
        if value is not None or (tensor.role is Role.ACTIVATION and BITS.get(tensor.dtype or "")):
            entry.shape = list(tensor.dims)
        if value and entry.buffer < self._old_buffers:
            entry.name, entry.buffer = COMPUTED_SIZE, self._buffer(value)
        return number

    def _carried(self, old_index: int) -> int:
        if old_index not in self._numbers:
            entry = copy.copy(self._old.tensors[old_index])
            entry.shapeSignature = None if self._fixes else entry.shapeSignature
            self._add(old_index, entry)
        return self._numbers[old_index]

    def _add(self, key: object, entry: Any) -> None:
        self._numbers[key] = len(self._new.tensors)
        self._new.tensors.append(entry)

    def _piece(self, piece: TensorSlice) -> Any:
        entry = copy.copy(self._old.tensors[self._old_indices[piece.whole]])
        entry.name, entry.shape, entry.shapeSignature = piece.name, list(piece.dims), None
        data, entry.buffer = self._model.buffers[entry.buffer].data, 0
        if piece.role is Role.CONSTANT and data is not None and len(data):
            cuts = tuple(slice(*span) for span in piece.box)
            elements = np.frombuffer(data, f"V{BITS[piece.dtype or ''] // 8}")
            entry.buffer = self._buffer(elements.reshape(piece.whole.dims)[cuts].tobytes())
            entry.quantization = _cut_scales(entry.quantization, cuts)
        return entry

    def _buffer(self, data: bytes) -> int:
        self._model.buffers.append(schema.BufferT(np.frombuffer(data, np.uint8)))
        return len(self._model.buffers) - 1

    def _integers(self, values: Sequence[int] | Sequence[Sequence[int]]) -> int:
        array = np.array(values, np.int32)
        key = array.shape, array.tobytes()
        if key not in self._numbers:
            entry = schema.TensorT(list(array.shape), schema.TensorType.INT32, self._buffer(key[1]))
            self._add(key, entry)
        return self._numbers[key]

    def _lowest(self, piece: TensorSlice) -> int:
        key, dtype = (piece.whole, "lowest"), piece.dtype or ""
        if key not in self._numbers:
            limits = np.finfo(dtype) if dtype == "float32" else np.iinfo(dtype)
            entry = self._piece(piece)
            entry.name, entry.shape = None, [1]
            entry.buffer = self._buffer(np.array([limits.min], dtype).tobytes())
            self._add(key, entry)
        return self._numbers[key]

    def _repeated(self, node: Node, positions: Mapping[Node, int]) -> Any:
        origin = node.origin if isinstance(node, NodeVariant) else node
        changes = node.changes if isinstance(node, NodeVariant) else {}
        operator = copy.copy(self._old.operators[positions[origin]])
        operands = list(node.inputs)
        if "pads" in changes:
            operands[1] = None
        operator.inputs = list(map(self.index, operands))
        operator.outputs = list(map(self.index, node.outputs))
        if operator.intermediates is not None:
            operator.intermediates = [self._carried(int(i)) for i in operator.intermediates]
        if "pads" in changes:
            operator.inputs[1] = self._integers(paired(node.integers("pads")))
        if "padding" in changes:
            operator.builtinOptions = copy.copy(operator.builtinOptions)
            operator.builtinOptions.padding = changes["padding"]
        return operator

    def _added(self, node: Node) -> Any:
        output = node.output()
        operator = schema.OperatorT(0, list(map(self.index, node.inputs)), [self.index(output)])
        if node.op == CUT:
            op = "SLICE"
            operator.inputs += map(self._integers, (node.integers("begin"), output.dims))
        elif node.op == JOIN:
            op = "CONCATENATION"
            operator.builtinOptionsType = schema.BuiltinOptions.ConcatenationOptions
            operator.builtinOptions = schema.ConcatenationOptionsT(node.integer("axis"))
        else:
            assert isinstance(output, TensorSlice)
            op = "PADV2" if node.integer("lowest") else "PAD"
            operator.inputs.append(self._integers(paired(node.integers("pads"))))
            if node.integer("lowest"):
                operator.inputs.append(self._lowest(output))
        version = _VERSIONS[op].get(output.dtype or "", 1)
        operator.opcodeIndex = self._opcode(getattr(schema.BuiltinOperator, op), version)
        return operator

    def _opcode(self, code: int, version: int) -> int:
        codes = self._model.operatorCodes
        known = [(max(c.builtinCode, c.deprecatedBuiltinCode), c.version) for c in codes]
        if (code, version) not in known:
            codes.append(flatbuffer.operator_code(code, version))
        return [*known, (code, version)].index((code, version))


def _cut_scales(stored: Any, cuts: Sequence[slice]) -> Any:
    if stored is None or stored.scale is None or len(stored.scale) <= 1:
        return stored
    # Old converters give a bias the quantized dimension of its weight.
    cut, new = cuts[min(stored.quantizedDimension, len(cuts) - 1)], copy.copy(stored)
    for field in ("min", "max", "scale", "zeroPoint"):
        values = getattr(stored, field)
        if values is not None and len(values) == len(stored.scale):
            setattr(new, field, values[cut])
    return new
