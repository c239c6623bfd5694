"""Find the layers that `--keep-float` names."""

import re
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase

from profiler_cli.core.errors import InputError, nearest
from profiler_cli.graph.ir.model import Model, Role


def matching_layers(model: Model, patterns: Sequence[str]) -> list[str]:
    """Return the names of the main graph's layers that match, or raise InputError."""
    nodes, found = model.graph.nodes, dict[str, None]()
    names = [node.name for node in nodes]
    # TFLite names its last layer after the model's output, and only the weights after the layer.
    weights = [(n.name, t.name) for n in nodes for t in n.inputs if t and t.role is Role.CONSTANT]
    for pattern in patterns:
        matches = (
            [pattern] if pattern in names else _matches(pattern, zip(names, names, strict=True))
        )
        matches = matches or _matches(pattern, weights)
        if not matches:
            meant = nearest(pattern, names)
            advice = f'Did you mean "{meant}"?' if meant else '"mprof inspect --layers" lists them.'
            message = f'--keep-float "{pattern}" matches none of its layers. {advice}'
            raise InputError(message, option="--keep-float")
        found |= dict.fromkeys(matches)
    return list(found)


def _matches(pattern: str, named: Iterable[tuple[str, str]]) -> list[str]:
    """Return the first of each pair whose second matches. A module stands for its layers."""
    globs = pattern, f"{pattern.rstrip('/')}[./]*"
    return [
        layer
        for layer, name in named
        if any(fnmatchcase(text, glob) for text in _spellings(name) for glob in globs)
    ]


def _spellings(name: str) -> Iterator[str]:
    """TFLite joins fused layers' names with `;`. `/a/a.0/b/Conv` is in PyTorch's module `a.0.b`."""
    for part in name.split(";"):
        yield from (part, part.lstrip("/"))
        if part.startswith("/"):
            yield re.sub(r"/([^/]+)(?=/\1\.)", "", part)[1:].replace("/", ".")
