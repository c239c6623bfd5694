"""Shorten the names that TensorFlow's converter gives to fused layers.

Such a name joins the names of all that was fused with `;`, and can take hundreds of characters.
Records, CSV and suggested commands keep the whole name.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from profiler_cli.core.record import Result
from profiler_cli.report.document import Block, Facts, Notes, Table

#: The ending of a weight's name, which says nothing of its layer.
_WEIGHT = re.compile(r"(/\w*Bias\w*)?/ReadVariableOp[\w/]*$")


def distinct_parts(names: Iterable[str]) -> dict[str, str]:
    """Map each fused name to the last of its parts that ends no other name, or else is in none."""
    parts = {name: _parts(name) for name in names}
    endings = Counter(own[-1] for own in parts.values())
    uses = Counter(part for own in parts.values() for part in set(own))
    found = {}
    for name, own in parts.items():
        apart = [own[-1]] if endings[own[-1]] == 1 else [p for p in own if uses[p] == 1]
        if len(own) > 1 and apart:
            found[name] = f"…{apart[-1]}"
    return found


def _parts(name: str) -> list[str]:
    return [_WEIGHT.sub("", part) for part in name.split(";") if "/" in part] or [name]


def with_short_names(blocks: Sequence[Block], results: Sequence[Result]) -> list[Block]:
    """Shorten each fused layer's name in the tables and the sentences."""
    short: dict[str, str] = {}
    for names in dict.fromkeys(tuple(_layer_names(result)) for result in results):
        if any(";" in name for name in names):
            short |= distinct_parts(names)
    return [_shortened(block, short) for block in blocks] if short else list(blocks)


def _layer_names(result: Result) -> Iterator[str]:
    yield from (layer.name for layer in (result.static.layers if result.static else ()))
    yield from (buffer.name for buffer in (result.memory.buffers if result.memory else ()))
    yield from (layer.name for layer in result.sensitivity or ())
    for stage in result.fit.stages if result.fit else ():
        yield from (stage.first_layer, stage.last_layer)


def _shortened(block: Block, short: Mapping[str, str]) -> Block:
    def shorten(text: str) -> str:
        if ";" not in text:
            return text
        return re.sub(r'[^\s,"]+(?<![.:])', lambda word: short.get(word[0], word[0]), text)

    match block:
        case Table():
            return replace(block, rows=[list(map(shorten, row)) for row in block.rows])
        case Facts(rows):
            return Facts([(label, shorten(value)) for label, value in rows])
        case Notes(items):
            return Notes(list(map(shorten, items)))
    return block
