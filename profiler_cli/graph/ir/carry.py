"""Pair a streaming model's state outputs with the inputs that they are fed back to."""

import re
from collections.abc import Iterable, Mapping
from itertools import islice
from typing import NamedTuple

from profiler_cli.core.errors import InputError, listing
from profiler_cli.core.units import format_shape
from profiler_cli.graph.ir.model import Model, Tensor

#: The words by which exporters tell a state before a call from the same state after it.
_DIRECTIONS = {
    "in", "input", "inputs", "past", "prev", "old",
    "out", "output", "outputs", "present", "next", "new", "updated", "n",
}  # fmt: skip
#: A name must say that it is state: `audio_in` and `audio_out` match too, and are none.
_STATE_WORDS = {"state", "states", "cache", "caches", "cached", "h", "c", "memory", "mem"}


class Carry(NamedTuple):
    """The positions of an output and of the input that it becomes."""

    output: int
    input: int


def name_stem(name: str) -> tuple[str, ...]:
    """Return a name's words without its direction: `past_key_values.0.key` is `present.0.key`."""
    text = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower().removesuffix(":0")
    text = re.sub(r"key_?values?", "", re.sub(r"^([hc])_?[n0]$", r"\1", text))
    return tuple(word for word in re.findall(r"[a-z]+|\d+", text) if word not in _DIRECTIONS)


def matching_name(name: str, others: Iterable[str]) -> str | None:
    """Return the only other name that has the same stem."""
    found = [other for other in others if name_stem(other) == name_stem(name)]
    return found[0] if len(found) == 1 else None


def port_names(model: Model) -> tuple[list[str], list[str]]:
    """Return the names of a model's inputs and of its outputs: a signature's, if it has one."""
    inputs = model.aliases or [tensor.name for tensor in model.graph.inputs]
    return list(inputs), list(model.output_aliases or [t.name for t in model.graph.outputs])


def named_carries(model: Model, wanted: Mapping[str, str]) -> tuple[list[Carry], dict[str, str]]:
    """Return the pairs of `--carry`, and for each that names what the model lacks, the reason."""
    graph, (inputs, outputs) = model.graph, port_names(model)
    carries, unmatched = [], {}
    for source, target in wanted.items():
        output, position = (
            _find(source, outputs, graph.outputs),
            _find(target, inputs, graph.inputs),
        )
        if output is None:
            cause = f'has no output "{source}". Its outputs: {listing(outputs)}.'
        elif position is None:
            cause = f'has no input "{target}". Its inputs: {listing(inputs)}.'
        elif _fits(graph.outputs[output], graph.inputs[position]):
            carries.append(Carry(output, position))
            continue
        else:
            given, taken = map(_describe, (graph.outputs[output], graph.inputs[position]))
            raise InputError(
                f'--carry cannot feed "{source}" ({given}) to "{target}" ({taken}). A state keeps '
                "its type and shape. Check the names, and --dim.",
                option="--carry",
            )
        unmatched[f"--carry {source}={target}"] = cause
    return carries, unmatched


def inferred_carries(model: Model) -> list[Carry]:
    """Return the pairs whose names say that they are one state, and whose shapes agree."""
    graph, (inputs, outputs) = model.graph, port_names(model)
    carries = []
    for position, name in enumerate(inputs):
        stem, source = name_stem(name), matching_name(name, outputs)
        # A transformer's `hidden_states` are the data that passes through it.
        is_state = not _STATE_WORDS.isdisjoint(stem) and stem[-2:] != ("hidden", "states")
        if is_state and source is not None and matching_name(name, inputs):
            output = outputs.index(source)
            if graph.outputs[output].shape and _fits(graph.outputs[output], graph.inputs[position]):
                carries.append(Carry(output, position))
    return carries if len(carries) < min(len(inputs), len(outputs)) else []


def likely_states(model: Model, wanted: Mapping[str, str] | None) -> list[Carry]:
    """Return the pairs of `--carry`, or else every pair that may be a state.

    This is for a quantizer, which loses little by a wrong guess. An input with a state's name gets
    the next output of its shape, whatever that is called.
    """
    if wanted is not None:
        return named_carries(model, wanted)[0]
    graph, carries = model.graph, inferred_carries(model)
    inputs, outputs = (sorted((name, n) for n, name in enumerate(s)) for s in port_names(model))
    for name, position in inputs:
        used = {carry.output for carry in carries}
        if position in (carry.input for carry in carries) or _STATE_WORDS.isdisjoint(
            name_stem(name)
        ):
            continue
        taken = graph.inputs[position]
        alike = (n for _, n in outputs if n not in used and graph.outputs[n].shape == taken.shape)
        carries += (Carry(n, position) for n in islice(alike, 1) if _fits(graph.outputs[n], taken))
    return carries if len(carries) < min(len(inputs), len(outputs)) else []


def _find(name: str, names: list[str], tensors: tuple[Tensor, ...]) -> int | None:
    return next((n for n, tensor in enumerate(tensors) if name in (names[n], tensor.name)), None)


def _fits(output: Tensor, taken: Tensor) -> bool:
    """Return whether an output has an input's type and shape, as far as those are known."""
    if output.dtype not in (None, taken.dtype) or output.shape is None or taken.shape is None:
        return output.dtype in (None, taken.dtype)
    pairs = zip(output.shape, taken.shape, strict=False)
    return len(output.shape) == len(taken.shape) and all(a in (None, b) for a, b in pairs)


def _describe(tensor: Tensor) -> str:
    return f"{tensor.dtype} {format_shape(tensor.shape)}"
