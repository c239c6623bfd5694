"""Say what is in the way when nothing fits, and what a change to the network would give."""

import math
from collections.abc import Callable, Iterator, Sequence

from profiler_cli.fitting.attempts import Attempt
from profiler_cli.fitting.course import Course, size_of
from profiler_cli.fitting.targets import Target
from profiler_cli.graph.dtypes import BITS
from profiler_cli.graph.model import Graph, Role, Tensor
from profiler_cli.memory.lifetimes import live_bytes, timeline
from profiler_cli.record import Alternative
from profiler_cli.rewrite.drafts import Piece, whole_of
from profiler_cli.units import format_bytes, format_shape

_FRACTIONS = (0.875, 0.75, 0.625, 0.5, 0.375, 0.25)


def obstacle(course: Course, best: Attempt, target: Target, weight_bytes: int) -> str:
    """Name the layer that keeps an attempt from being smaller."""
    if not best.draft.nodes:
        return "It has no layer, so nothing can be made smaller."
    if target.ram_excess(best) <= 0 and best.splits:
        return "The tiles that make it fit the RAM, and their kernels, take too much flash."
    if target.lacks_flash(best) and not best.splits:
        sizes = {
            node: sum(t.nbytes or 0 for t in node.inputs if t and t.role is Role.CONSTANT)
            for node in best.draft.nodes
        }
        largest = max(sizes, key=sizes.__getitem__)
        return (
            f'The weights take {format_bytes(weight_bytes)}, and "{largest.name}" ({largest.op}) '
            f"has {format_bytes(sizes[largest])} of them. Splitting only adds to the flash, so it "
            "was not tried."
        )
    schedule, live = timeline(best.draft), best.plan.layout.live_bytes
    step = live.index(max(live))
    beyond_plan = best.arena_bytes - best.plan.layout.plan.arena_bytes
    if not schedule.steps or beyond_plan >= target.ram_excess(best):
        return (
            f"Its own activations take {format_bytes(live[step])}. The rest is what the runtime "
            "holds for bookkeeping, kernels' scratch, computed weights and other subgraphs."
        )
    node = schedule.steps[step]
    pairs = zip(schedule.tensors, schedule.buffers, strict=True)
    held = max((t for t, b in pairs if b.first <= step <= b.last), key=size_of)
    is_tile = any(isinstance(t, Piece) for t in (*node.inputs, *node.outputs))
    if is_tile:
        whole = whole_of(node.output())
        node = next((each for each in course.steps if whole in each.outputs), node)
    state = "even in tiles" if is_tile else "and tiles do not lessen that"
    if not course.can_split(node):
        state = "and it cannot be split"
    kind = (
        "The input"
        if held in best.draft.inputs
        else "Part of"
        if isinstance(held, Piece)
        else "All of"
    )
    text = (
        f'"{node.name}" ({node.op}) needs {format_bytes(live[step])} at once, {state}. '
        f'{kind} "{whole_of(held).name}" is {format_bytes(size_of(held))} of it.'
    )
    if target.needs_micro:
        own = format_bytes(best.runtime_bytes - best.arena_bytes)
        text += f" TFLite Micro adds {own} of its own, and more for each tile."
    return text


def alternatives(best: Attempt, target: Target, weight_bytes: int) -> Iterator[Alternative]:
    """Scale the best attempt's tensors. A change goes as far as the target asks, or else half."""
    graph, others = best.draft, max(best.file_bytes - weight_bytes, 0)
    most_arena = best.arena_bytes - target.ram_excess(best)
    flash = [v for v in target.verdicts(best) if v.name == "flash"]
    most_file = best.file_bytes + (flash[0].limit - (flash[0].value or 0) if flash else math.inf)

    def estimate(change: str, scale: Callable[[Tensor], float], weights: float) -> Alternative:
        arena, file = _peak(graph, scale), round(others + weights * weight_bytes)
        return Alternative(change, arena, file, arena <= most_arena and file <= most_file)

    def least(options: Sequence[Alternative]) -> Alternative:
        return next((option for option in options if option.enough), options[_FRACTIONS.index(0.5)])

    def to_int8(tensor: Tensor) -> float:
        is_wide = (tensor.dtype or "").startswith("float") or tensor.dtype == "int16"
        return 8 / BITS[tensor.dtype or ""] if is_wide else 1

    constants = {t for n in graph.walk() for t in n.inputs if t and t.role is Role.CONSTANT}
    stored = sum(t.nbytes or 0 for t in constants) or 1
    narrowed = sum((t.nbytes or 0) * to_int8(t) for t in constants) / stored
    if (quantized := estimate("int8", to_int8, narrowed)).arena_bytes < _peak(graph, lambda t: 1):
        yield quantized

    image = max(graph.inputs, key=size_of, default=None)
    if image and len(image.dims) >= 3:
        sides = sorted(range(1, len(image.dims)), key=lambda axis: image.dims[axis])[1:]

        def smaller(fraction: float) -> Alternative:
            shape = [
                max(1, round(n * fraction)) if a in sides else n for a, n in enumerate(image.dims)
            ]
            area = math.prod(shape) / image.size
            change = f"an input of {format_shape(shape)}"
            return estimate(change, lambda t: area if len(t.dims) >= 3 else 1, 1)

        yield least(list(map(smaller, _FRACTIONS)))

    def narrower(fraction: float) -> Alternative:
        ends = {*graph.inputs, *graph.outputs}
        change = f"{fraction:g} times the channels"
        return estimate(change, lambda t: 1 if whole_of(t) in ends else fraction, fraction**2)

    yield least(list(map(narrower, _FRACTIONS)))


def _peak(graph: Graph, scale: Callable[[Tensor], float]) -> int:
    schedule = timeline(graph)
    pairs = zip(schedule.tensors, schedule.buffers, strict=True)
    return max(live_bytes([b._replace(nbytes=math.ceil(b.nbytes * scale(t))) for t, b in pairs]))
