"""The largest graphs that mprof reads."""

from profiler_cli.core.errors import InputError

MAX_NODES = 1_000_000
MAX_DEPTH = 64
#: Far beyond any real model, and far enough within a float for every sum and ratio.
_MAX_FIGURE = 10**100


def check_nodes(count: int) -> None:
    """Refuse a graph that has too many nodes, counting each call of a function or subgraph."""
    if count > MAX_NODES:
        raise InputError(f"it has more than {MAX_NODES:,} nodes, the limit. Split the model.")


def check_depth(depth: int) -> None:
    """Refuse subgraphs that nest too deeply, as one that calls itself does."""
    if depth > MAX_DEPTH:
        raise InputError(
            f"its subgraphs nest more than {MAX_DEPTH} deep, the limit. Flatten the control flow."
        )


def check_figure(kind: str, name: str, count: int) -> None:
    """Refuse a tensor or a layer whose sizes and trip counts multiply beyond all use."""
    if count > _MAX_FIGURE:
        raise InputError(
            f'its {kind} "{name}" is too large to count, at over 1e100. Check its shapes and loops.'
        )
