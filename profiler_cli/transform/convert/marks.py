"""Mark a model whose int8 ranges came from random inputs, in the file's own metadata."""

from pathlib import Path

import numpy as np

from profiler_cli.graph.ir.model import RANDOM_RANGES_KEY, Format


def mark_random_ranges(path: Path, form: Format) -> None:
    """Add the mark. Readers look for its key, and the value is for people."""
    value = "Random inputs set the int8 ranges, so this model is good for timing only."
    if form == "onnx":
        from onnx.onnx_ml_pb2 import ModelProto

        addition = ModelProto()
        addition.metadata_props.add(key=RANDOM_RANGES_KEY, value=value)
        with path.open("ab") as file:  # protobuf merges messages that follow each other
            file.write(addition.SerializeToString())
        return
    from ai_edge_litert import schema_py_generated as schema

    from profiler_cli.graph.rewrite.tflite_writer import pack, unpack

    model = (unpacked := unpack(path)).model
    entry = schema.MetadataT(RANDOM_RANGES_KEY.encode(), len(model.buffers))
    model.metadata = [*(model.metadata or ()), entry]
    model.buffers.append(schema.BufferT(np.frombuffer(value.encode(), np.uint8)))
    pack(unpacked, path, {})
