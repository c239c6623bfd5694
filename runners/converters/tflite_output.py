"""Write a TFLite model whose tensors have changed."""

from pathlib import Path
from typing import Any

from ai_edge_litert.tools import flatbuffer_utils


def write_model(model: Any, path: str) -> None:
    """Write a model without any TFLite Micro plan, whose offsets were for the old tensors."""
    model.metadata = [m for m in model.metadata or () if m.name != b"OfflineMemoryAllocation"]
    Path(path).write_bytes(flatbuffer_utils.convert_object_to_bytearray(model))
