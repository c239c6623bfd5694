"""Find a quantized model's layers in the float model that it was made from."""

from collections.abc import Iterator
from difflib import SequenceMatcher
from typing import NamedTuple

from .network import Network, Op, Rounding

_ROUNDS = ("quantize", "quantizelinear")
_CONVERTS = (*_ROUNDS, "dequantize", "dequantizelinear", "dynamicquantizelinear")


class Layer(NamedTuple):
    """A part of the float model that is quantized."""

    #: The operator that names it: the one with weights, or else the first.
    op: Op
    #: The tensors that it writes and reads.
    tensor: str
    inputs: tuple[str, ...]


class Pairing(NamedTuple):
    """How two models correspond. The keys are the float model's tensors."""

    layers: list[Layer]
    #: The quantized model's tensor, for each one that a layer reads or writes.
    tensors: dict[str, str]
    #: How a layer's output is stored.
    roundings: dict[str, Rounding]
    #: How a float is rounded on its way into a layer. None is anew at each inference.
    input_roundings: dict[str, Rounding | None]


def pair_layers(source: Network, quantized: Network) -> Pairing:
    """Match the tensors, and cut the float model into layers at the matches."""
    same = _by_name(source, quantized)
    if 2 * len(same) < sum(op.kind not in _CONVERTS for op in quantized.ops):
        same |= {a: b for a, b in _by_order(source, quantized) if a not in same}
    same |= dict(zip(source.inputs, _inputs_in_order(source, quantized), strict=False))
    origins, narrow = {other: name for name, other in same.items()}, _narrow_ops(quantized)
    pairing = Pairing([], {}, {}, {})
    for name in (name for op in source.ops for name in op.outputs if name in same):
        behind = list(quantized.upstream(same[name], origins))
        if not any(op in narrow and op.kind not in _CONVERTS for op in behind):
            continue
        ops = list(source.upstream(name, same))
        inputs = tuple({n: None for op in ops for n in op.inputs if n in same})
        pairing.layers.append(Layer(next((o for o in ops if o.has_weights), ops[-1]), name, inputs))
        pairing.tensors[name] = stored = _stored(quantized, same[name])
        is_converted = behind[0].kind in ("dequantize", "dequantizelinear")
        if rounding := quantized.rounding(behind[0].inputs[0] if is_converted else stored):
            pairing.roundings[name] = rounding
        for given in (given for given in inputs if given not in pairing.roundings):
            if given not in source.inputs:
                pairing.tensors.setdefault(given, same[given])
            for rounding in _input_rounding(quantized, same[given], behind):
                pairing.input_roundings[given] = rounding
    return pairing


def _by_name(source: Network, quantized: Network) -> dict[str, str]:
    """A fused layer ends in its last part's name, and onnxruntime may add `_quantized`."""
    names = {
        name.rpartition(" + ")[2].removesuffix("_quantized"): name for name in quantized.writers
    }
    names |= {name: name for name in quantized.writers}
    return {name: names[name] for name in source.writers if name in names}


def _by_order(source: Network, quantized: Network) -> Iterator[tuple[str, str]]:
    """Pair the operators of runs that both models have, for a tool that renames tensors."""
    ours, theirs = (
        [op for op in network.ops if op.kind not in _CONVERTS and op.outputs]
        for network in (source, quantized)
    )
    matcher = SequenceMatcher(None, [op.kind for op in ours], [op.kind for op in theirs], False)
    for first, other, count in matcher.get_matching_blocks() if len(ours) == len(theirs) else ():
        for n in range(count):
            yield ours[first + n].outputs[0], theirs[other + n].outputs[0]


def _inputs_in_order(source: Network, quantized: Network) -> list[str]:
    is_named = set(source.inputs) == set(quantized.inputs)
    return list(source.inputs if is_named else quantized.inputs)


def _narrow_ops(network: Network) -> set[Op]:
    """Return the operators that have narrow weights, or that read and write rounded values."""
    found = set()
    for op in network.ops:
        writers = filter(None, map(network.writers.get, op.inputs))
        reads_rounded = any(writer.kind == "dequantizelinear" for writer in writers)
        readers = [reader for name in op.outputs for reader in network.readers(name)]
        is_fused = reads_rounded and all(reader.kind == "quantizelinear" for reader in readers)
        has_narrow_weights = any(name in network.narrow_constants for name in op.constants)
        if has_narrow_weights or is_fused or any(map(network.rounding, op.outputs)):
            found.add(op)
    return found


def _stored(network: Network, name: str) -> str:
    """Return the integers that a fused ONNX layer writes in place of its float output."""
    readers = network.readers(name)
    is_fused = readers and all(reader.kind == "quantizelinear" for reader in readers)
    return readers[0].outputs[0] if is_fused and name not in network.outputs else name


def _input_rounding(network: Network, name: str, layer: list[Op]) -> Iterator[Rounding | None]:
    """Yield how a layer rounds one of its inputs, if it does."""
    if name in network.inputs and (rounding := network.rounding(name)):
        yield rounding
    for op in (op for op in layer if name in op.inputs):
        is_hybrid = op.type.isupper() and op.has_weights and not network.rounding(op.outputs[0])
        if op.kind in _ROUNDS:
            yield network.rounding(op.outputs[0])
        elif op.kind == "dynamicquantizelinear" or is_hybrid:
            yield None
