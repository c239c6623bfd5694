"""Facts of a TFLite file that no runtime reports."""

import mmap
import sys
from pathlib import Path
from typing import Any


def is_tflite(path: str) -> bool:
    """Detect a TFLite file from its content, as the host does."""
    with Path(path).open("rb") as file:
        return file.read(8)[4:] == b"TFL3"


def litert_can_open(path: str) -> bool:
    """Tell whether LiteRT finds a file by its name. On Windows, it reads UTF-8 as a code page."""
    return sys.platform != "win32" or path.isascii()


def signature_subgraph(path: str, signature: str | None) -> int:
    """Return the subgraph that a signature runs."""
    if signature is None:
        return 0
    model = _root(path)
    for entry in map(model.SignatureDefs, range(model.SignatureDefsLength())):
        if entry.SignatureKey() == signature.encode():
            return int(entry.SubgraphIndex())
    return 0


def node_count(path: str, signature: str | None) -> int:
    """Count the operators of a signature's own subgraph."""
    return int(_root(path).Subgraphs(signature_subgraph(path, signature)).OperatorsLength())


def has_variables(path: str) -> bool:
    """Tell whether the main subgraph keeps state in its tensors."""
    graph = _root(path).Subgraphs(0)
    return any(graph.Tensors(index).IsVariable() for index in range(graph.TensorsLength()))


def _root(path: str) -> Any:
    from ai_edge_litert import schema_py_generated as schema

    with Path(path).open("rb") as file:
        return schema.Model.GetRootAs(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
