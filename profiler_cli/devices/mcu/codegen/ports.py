"""The macros of model.h that describe each input and output."""

import re
from collections.abc import Iterator

from profiler_cli.devices.mcu.codegen.emit import quote_in_comment
from profiler_cli.graph.ir.model import Model

_C_TYPES = {"float32": "float", "float64": "double", "bool": "uint8_t"}
_MAX_NAME_LENGTH = 60


def describe_ports(model: Model, prefix: str) -> Iterator[str]:
    """Yield a block of macros for each input and output, under the name that its signature has."""
    graph = model.graph
    sides = ("Input", graph.inputs, model.aliases), ("Output", graph.outputs, model.output_aliases)
    taken: set[str] = set()
    for kind, tensors, aliases in sides:
        for index, tensor in enumerate(tensors):
            name = aliases[index] if aliases else tensor.name
            facts = f"{tensor.dtype}, shape {list(tensor.dims)}"
            macros: dict[str, object] = {
                "INDEX": index,
                "TYPE": _C_TYPES.get(tensor.dtype or "", f"{tensor.dtype}_t"),
                "RANK": len(tensor.dims),
                "SHAPE": f"{{{', '.join(map(str, tensor.dims or [1]))}}}",
                **{f"DIM_{axis}": size for axis, size in enumerate(tensor.dims)},
                "ELEMENTS": tensor.size,
            }
            if tensor.dtype != "float32" and (pair := model.quantization.get(tensor)):
                facts += f", scale {pair[0]:.9g}, zero point {pair[1]}"
                macros |= {"SCALE": f"{pair[0]:#.9g}f", "ZERO_POINT": f"({pair[1]})"}
            word = "_".join(re.findall(r"[^\W_]+", name, re.ASCII))[-_MAX_NAME_LENGTH:] or index
            stem = f"{prefix}_{kind}_{word}".upper()
            while any(f"{stem}_{key}" in taken for key in macros):
                stem += f"_{index}"
            taken.update(f"{stem}_{key}" for key in macros)
            lines = (f"#define {stem}_{key} {value}" for key, value in macros.items())
            yield "\n".join(
                [f"/* {kind} {index}: {quote_in_comment(name)}\n *     {facts}\n */", *lines]
            )
