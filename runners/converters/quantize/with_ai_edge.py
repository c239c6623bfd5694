"""Quantize a TFLite model with AI Edge Quantizer."""

import copy
import re
from collections.abc import Iterable, Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_quantizer import algorithm_manager, qtyping, quantizer, recipe_manager

from ..job import Job, RejectedError, Reply
from .bias import find_bias, mean_error
from .network import Op
from .plan import Plan, make_plan, scope
from .prepare_tflite import prepared
from .ranges import OUTLIER_RATIO, Range, read_ranges
from .tflite_network import TfliteNetwork, model_bytes, new_operator, new_tensor, read_model

_OPS, _GRANULARITY = qtyping.TFLOperationName, qtyping.QuantGranularity
_BLOCK = 32


def convert(job: Job) -> Reply:
    """Write a quantized copy of the job's source. With ranges, that has been prepared."""
    network = TfliteNetwork.read(job.source) if job.ranges else TfliteNetwork(prepared(job))
    ranges = read_ranges(job)
    if job.ranges:
        _give_fillers_a_range(network, ranges)
        network = TfliteNetwork(network.model)
    plan, recipe = make_plan(network, job, ranges), _Recipe(network)
    chosen = set(plan.quantized)
    recipe.leave_out(op for op in network.ops if op not in chosen)
    if job.ranges:
        _add_static(recipe, network, plan, job, ranges)
    else:
        _add_dynamic(recipe, network, plan, job, ranges)
    model = recipe.apply(ranges)
    _quantize_unread_outputs(TfliteNetwork(model))
    _match_state_scales(TfliteNetwork(model), job.carries)
    # The quantizer puts large weights after the flatbuffer, where TFLite Micro takes them for
    # activations and computes on zeros. Writing it again puts them inside.
    Path(job.output).write_bytes(model_bytes(model))
    tools = {"ai-edge-quantizer": version("ai-edge-quantizer")}
    return Reply(tools, kept_float=plan.kept, kept_types=plan.kept_types, scope=scope(network, job))


class _Recipe:
    """The quantizer's settings for each operator. Any that has none gets dynamic 8-bit weights.

    That is right for the bodies of loops, which cannot be calibrated. The quantizer finds an
    operator by a regular expression on its outputs' names, which it cuts short. So the tensors go
    by their numbers while it works.
    """

    def __init__(self, network: TfliteNetwork) -> None:
        self._network, self._manager = network, recipe_manager.RecipeManager()
        self._manager.add_dynamic_config(".*", _OPS.ALL_SUPPORTED, 8)

    def leave_out(self, ops: Iterable[Op]) -> None:
        """Keep some operators in float."""
        unquantized = algorithm_manager.AlgorithmName.NO_QUANTIZE
        self._manager.add_quantization_config(self._for(ops), _OPS.ALL_SUPPORTED, None, unquantized)

    def add_static(self, ops: Iterable[Op], kind: Any, bits: int, is_whole: bool = False) -> None:
        """Quantize activations too. With `is_whole`, a weight gets one scale."""
        granularity = _GRANULARITY.TENSORWISE if is_whole else _GRANULARITY.CHANNELWISE
        self._manager.add_static_config(self._for(ops), kind, bits, 8, granularity)

    def add_ports(self, names: Sequence[str], kind: Any, bits: int) -> None:
        """Make the inputs, or the outputs, integers."""
        self._manager.add_static_config(f"^{self._alias(names[0])};", kind, bits, 8)

    def add_blocks(self, ops: Iterable[Op]) -> None:
        """Give dense layers 4-bit weights."""
        granularity = _GRANULARITY.BLOCKWISE_32
        self._manager.add_dynamic_config(self._for(ops), _OPS.FULLY_CONNECTED, 4, granularity)

    def apply(self, ranges: Mapping[str, Range]) -> Any:
        """Return the quantized model."""
        network = self._network
        statistics = {
            self._alias(name): {"min": np.array([low], "f"), "max": np.array([high], "f")}
            for name, (low, high, *_) in ranges.items()
            if network.constant(name) is None
        }
        tensors = [tensor for graph in network.model.subgraphs for tensor in graph.tensors]
        names = [tensor.name for tensor in tensors]
        for number, tensor in enumerate(tensors):
            tensor.name = b"t%dt" % number
        tool = quantizer.Quantizer(bytearray(model_bytes(network.model)))
        tool.load_quantization_recipe(self._manager.get_quantization_recipe())
        result = tool.quantize(statistics, enable_progress_bar=False, enable_progress_report=False)
        model = read_model(result.quantized_model)
        for tensor in (tensor for graph in model.subgraphs for tensor in graph.tensors):
            tensor.name = re.sub(rb"^t(\d+)t", lambda found: names[int(found[1])], tensor.name)
        return model

    def _alias(self, name: str) -> str:
        return f"t{self._network.indices[name]}t"

    def _for(self, ops: Iterable[Op]) -> str:
        return f"^(?:{'|'.join(self._alias(op.outputs[0]) for op in ops if op.outputs)});"


def _add_static(
    recipe: _Recipe, network: TfliteNetwork, plan: Plan, job: Job, ranges: Mapping[str, Range]
) -> None:
    """A transformer's dense layer stays dynamic if an outlier would share its int8 scale."""
    bits, ops = 16 if job.quantize == "int16x8" else 8, plan.quantized
    if bits == 8 and scope(network, job) == "weighted" and not job.is_random:
        coarse = {name for name, found in ranges.items() if found.outlier_ratio > OUTLIER_RATIO}
        ops = [o for o in ops if not o.is_product or coarse.isdisjoint((*o.inputs, *o.outputs))]
    recipe.add_static(ops, _OPS.ALL_SUPPORTED, bits)
    _correct_biases(network, plan.quantized, {} if job.is_random else ranges)
    # Given a scale for each channel, the runtimes' int8 BATCH_MATMUL computes wrong values.
    recipe.add_static(ops, _OPS.BATCH_MATMUL, bits, is_whole=True)
    readers = [op for name in network.float_inputs for op in network.readers(name)]
    if readers and set(ops).issuperset(readers) and ranges.keys() >= set(network.float_inputs):
        recipe.add_ports(network.inputs, _OPS.INPUT, bits)
    if set(ops).issuperset(map(network.writers.get, network.outputs)):
        recipe.add_ports(network.outputs, _OPS.OUTPUT, bits)


def _correct_biases(network: TfliteNetwork, ops: Sequence[Op], ranges: Mapping[str, Range]) -> None:
    for op in (op for op in ops if op.kind in ("conv2d", "depthwiseconv2d", "fullyconnected")):
        stored = network.constant(op.constants[0]) if op.has_weights and op.constants else None
        if stored is None or stored.ndim < 2 or not op.inputs:
            continue
        stored = np.moveaxis(stored, (0, -1), (-1, 0)) if op.kind == "depthwiseconv2d" else stored
        weights = stored.reshape(len(stored), -1, stored.shape[-1])
        scales = np.abs(weights).max((1, 2)).clip(1e-30) / 127
        error = mean_error(weights, scales, ranges.get(op.inputs[0]))
        if error is not None and op.constants[1:] and (name := find_bias(network, op, len(error))):
            network.set_constant(name, network.constant(name) - error)


def _add_dynamic(
    recipe: _Recipe, network: TfliteNetwork, plan: Plan, job: Job, ranges: dict[str, Range]
) -> None:
    """A table that GATHER reads needs static scales, and its own values give those."""
    if tables := [op for op in plan.quantized if op.kind == "gather"]:
        recipe.add_static(tables, _OPS.GATHER, 8, is_whole=True)
    for op in tables:
        values = np.asarray(network.constant(op.constants[0]))
        ranges[op.outputs[0]] = Range(float(values.min()), float(values.max()))
    if job.quantize == "int4":
        dense = [op for op in plan.quantized if op.kind == "fullyconnected"]
        blocked = [op for op in dense if network.tensor(op.constants[0]).shape[-1] % _BLOCK == 0]
        if not blocked:
            raise RejectedError(
                f"it has no dense layer whose inputs are a multiple of {_BLOCK}, which is all that "
                "int4 is for. Try --quantize int8."
            )
        recipe.add_blocks(blocked)


def _quantize_unread_outputs(network: TfliteNetwork) -> None:
    """The quantizer leaves a split's unread parts in float, which no kernel can write."""
    for op in (op for op in network.ops if op.kind in ("split", "unpack") and op.inputs):
        whole = network.tensor(op.inputs[0])
        for part in map(network.tensor, op.outputs):
            part.type, part.quantization = whole.type, whole.quantization


def _match_state_scales(network: TfliteNetwork, carries: Sequence[tuple[int, int]]) -> None:
    """Requantize a state whose operator sets its own scale, as TANH does, to that of its input."""
    model, graph = network.model, network.model.subgraphs[0]
    for output, taken in carries:
        name, wanted = network.outputs[output], network.rounding(network.inputs[taken])
        if not wanted or network.rounding(name) in (None, wanted):
            continue
        old, new = network.indices[name], new_tensor(model, name.encode(), ())
        graph.tensors[new] = copy.copy(graph.tensors[old])
        graph.tensors[new].quantization = network.tensor(network.inputs[taken]).quantization
        graph.tensors[old].name += b"/unscaled"
        graph.operators.append(new_operator(model, "QUANTIZE", [old], [new]))
        graph.outputs[output] = new
        for port in (port for each in model.signatureDefs or () for port in each.outputs):
            port.tensorIndex = new if port.tensorIndex == old else port.tensorIndex


def _give_fillers_a_range(network: TfliteNetwork, ranges: dict[str, Range]) -> None:
    """Pad before a max pool with the input's least value, and no longer with the lowest float."""
    for op in (op for op in network.ops if op.kind == "padv2"):
        filler = network.constant(op.constants[-1]) if op.inputs and op.constants else None
        if filler is None:  # the graph computes it, so the last constant is the amounts
            continue
        given = ranges.get(op.inputs[0])
        network.tensor(op.constants[-1]).shape = []
        network.tensor(op.constants[-1]).shapeSignature = None
        pools = [reader for reader in network.readers(op.name) if reader.kind == "maxpool2d"]
        if pools and given and filler.min() < -1e30:
            name = f"{op.name}_filler"
            index = new_tensor(network.model, name.encode(), (), np.array(given.low))
            network.operators[op].inputs[2] = index
            ranges[op.name] = ranges[name] = given
