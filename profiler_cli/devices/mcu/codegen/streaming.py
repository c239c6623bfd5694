"""Move the copies of a wide split or join to where their pieces are used or made.

Each piece then lives only during its own tile or time step. So all pieces can have one address, and
the tiles or steps can be a loop.
"""

from collections import Counter
from collections.abc import Sequence

from profiler_cli.devices.mcu.codegen.lowering import LayerCall
from profiler_cli.graph.ir.model import Tensor

_MIN_PIECES = 3


def streamed(steps: Sequence[LayerCall]) -> list[LayerCall]:
    """Return the calls in their new order. A copy counts toward the layer that it has moved to."""
    first_read: dict[Tensor, int] = {}
    last_write: dict[Tensor, int] = {}
    for position, (_, call) in enumerate(steps):
        last_write[call.output.tensor] = position
        for tensor in call.reads:
            first_read.setdefault(tensor, position)
    joins = Counter(call.output.tensor for _, call in steps if call.is_piece)
    splits = Counter(call.reads[0] for _, call in steps if call.is_cut)

    # A join takes a piece as soon as that is made, and a split gives one just before it is read.
    places = []
    for position, (_, call) in enumerate(steps):
        place = position, 0
        if call.is_piece and joins[call.output.tensor] >= _MIN_PIECES:
            made = last_write.get(call.reads[0], position)
            place = place if steps[made].call.is_cut or steps[made].call.is_piece else (made, 1)
        elif call.is_cut and splits[call.reads[0]] >= _MIN_PIECES:
            read = first_read.get(call.output.tensor, position)
            place = place if steps[read].call.is_cut or steps[read].call.is_piece else (read, -1)
        places.append(place)
    order = sorted(range(len(steps)), key=places.__getitem__)
    return [LayerCall(steps[places[n][0]].layer, steps[n].call) for n in order]
