"""Read the settings and the list of tensors from a GGUF file, and from its other splits."""

import math
import struct
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType, GGUFReader, GGUFValueType, ReaderField

from profiler_cli.core.errors import InputError
from profiler_cli.graph.decoders.files import SPLIT_GGUF, later_splits

#: Real headers have under 100 keys, 2,000 tensors and 20 MB of tokenizer.
_MAX_KEYS, _MAX_TENSORS, _MAX_HEADER_BYTES = 4096, 50_000, 1 << 27
_MAX_ARRAY_ITEMS = 1 << 22
#: A longer array is a tokenizer's, and is skipped. A shorter one may have a value for each layer.
_MAX_READ_ITEMS = 1024
_MAX_VALUES = 100_000
_AGAIN = "Download it again."


@dataclass(frozen=True, slots=True)
class GgufTensor:
    """A stored tensor."""

    #: The outermost dimension first, as NumPy has it. The file has the reverse.
    shape: tuple[int, ...]
    #: ggml's name for its type, such as `q4_0`.
    dtype: str
    nbytes: int


@dataclass(frozen=True, slots=True)
class GgufHeader:
    """What the headers of a model's files say."""

    #: The keys of the model's architecture, without their prefix: `attention.head_count`.
    settings: Mapping[str, Any]
    architecture: str
    tensors: Mapping[str, GgufTensor]
    splits: tuple[Path, ...]
    #: The files that end before their last tensor does.
    cut_files: tuple[Path, ...]


class _HeaderReader(GGUFReader):
    """A reader that skips the tokenizer, checks every length, and maps no tensor.

    GGUFReader makes two arrays for each token, which takes 10 s and 1 GB for a large vocabulary.
    """

    _values_read = 0

    def _get(self, offset: int, dtype: Any, count: int = 1, override_order: Any = None) -> Any:
        self._require(offset + int(count) * np.dtype(dtype).itemsize)
        return super()._get(offset, dtype, count, override_order)

    def _require(self, end: int) -> None:
        if end > _MAX_HEADER_BYTES:
            raise InputError(
                f"its header claims over {_MAX_HEADER_BYTES >> 20} MiB, the limit. {_AGAIN}"
            )
        if end > len(self.data):
            raise InputError(f"its header is cut short. {_AGAIN}")

    def _build_fields(self, offs: int, count: int) -> int:
        _check_count(count, _MAX_KEYS, "keys")
        return super()._build_fields(offs, count)

    def _build_tensor_info(self, offs: int, count: int) -> tuple[int, list[ReaderField]]:
        _check_count(count, _MAX_TENSORS, "tensors")
        return super()._build_tensor_info(offs, count)

    def _get_field_parts(self, orig_offs: int, raw_type: int) -> Any:
        self._values_read += 1
        _check_count(self._values_read, _MAX_VALUES, "values")
        if raw_type != GGUFValueType.ARRAY:
            return super()._get_field_parts(orig_offs, raw_type)
        kind = GGUFValueType(self._get(orig_offs, "u4")[0])
        count, end = int(self._get(orig_offs + 4, "u8")[0]), orig_offs + 12
        if count <= _MAX_READ_ITEMS or kind == GGUFValueType.ARRAY:
            return super()._get_field_parts(orig_offs, raw_type)
        _check_count(count, _MAX_ARRAY_ITEMS, "items in one list")
        if kind == GGUFValueType.STRING:
            length, data = struct.Struct("<Q" if self.byte_order == "I" else ">Q"), self.data.data
            for _ in range(count):
                self._require(end + length.size)
                end += length.size + length.unpack_from(data, end)[0]
        else:
            end += count * self.gguf_scalar_to_np[kind]().itemsize
        self._require(end)
        # The field's parts must add up to its size, for the reader to find the next one.
        return end - orig_offs, [self.data[orig_offs:end]], [], []

    def _build_tensors(self, start_offs: int, fields: list[ReaderField]) -> None:
        self.listed: dict[str, GgufTensor] = {}
        self.end = int(start_offs)
        for field in fields:
            *_, dims, number, offset = field.parts
            shape, kind = tuple(map(int, dims[::-1])), GGMLQuantizationType(number[0])
            block, block_bytes = GGML_QUANT_SIZES[kind]
            if 0 in shape:
                raise InputError(f'its tensor "{field.name}" is empty. Write the file again.')
            nbytes = math.prod(shape) // block * block_bytes
            self.listed[field.name] = GgufTensor(shape, kind.name.lower(), nbytes)
            self.end = max(self.end, int(start_offs) + int(offset[0]) + nbytes)


def _check_count(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise InputError(
            f"its header claims {count:,} {what}, and the limit is {limit:,}. {_AGAIN}"
        )


def read_header(path: Path) -> GgufHeader:
    """Read a model's header, or raise InputError."""
    first, values = _open(path)
    count = values.get("split.count") or 1
    if values.get("split.no"):
        meant = SPLIT_GGUF.sub(r"-00001-of-\2.gguf", path.name)
        raise InputError(f"it is a later part of a split model. Name the first, {meant}.")
    splits = tuple(path.with_name(name) for name in later_splits(path.name)) if count != 1 else ()
    if len(splits) + 1 != count:
        raise InputError(
            f"it is the first of {count} parts, which llama.cpp finds by their names. Name it "
            "NAME-00001-of-NNNNN.gguf again."
        )
    readers = {path: first}
    for split in splits:
        if not split.is_file():
            raise InputError(f'its part "{split.name}" is missing. Put it beside the first.')
        readers[split] = _open(split)[0]
    architecture = values.get("general.architecture")
    if not isinstance(architecture, str):
        raise InputError("its header names no architecture, so it holds no model.")
    prefix = f"{architecture}."
    return GgufHeader(
        {k.removeprefix(prefix): v for k, v in values.items() if k.startswith(prefix)},
        architecture,
        {name: tensor for each in readers.values() for name, tensor in each.listed.items()},
        splits,
        tuple(file for file, each in readers.items() if each.listed and each.end > len(each.data)),
    )


def _open(path: Path) -> tuple[_HeaderReader, dict[str, Any]]:
    try:
        reader = _HeaderReader(path)
        return reader, {k: field.contents() for k, field in reader.fields.items() if field.types}
    except (ValueError, LookupError, OverflowError, RecursionError) as error:
        raise InputError(
            f"its GGUF header cannot be read ({str(error)[:100].rstrip('.')}). The file is "
            "damaged, or newer than the package gguf."
        ) from error
