"""What a model's output holds: class scores or other values, and which of its rows are padding."""

import re
from collections.abc import Iterable, Iterator

from profiler_cli.graph.ir.carry import name_stem, port_names
from profiler_cli.graph.ir.families import VIEWS
from profiler_cli.graph.ir.model import Graph, Model, Node, Role, Tensor, tensor_writers
from profiler_cli.measure.inputs.random import Array

_SCORES = re.compile("logit|score|prob|class|label|pred|softmax")
_OTHER_VALUES = re.compile("emb|hidden|feat|pool|latent|state|cache|key|value|audio|wave|box|depth")
#: PyTorch's `key_padding_mask` is left out, since its true values are the padding.
_MASK = re.compile(r"(attention_|attn_|input_|padding_)?mask")
_PASSING_ON = ("cast", "dequantize", "dequantizelinear", "quantize", "quantizelinear", "transpose")
#: An output as long as its input is an autoencoder's, unless it is so short that this is chance.
_MIN_REBUILT = 32
_POOLS = ("globalaveragepool", "mean", "reducemean", "average_pool_2d", "averagepool")


def holds_class_scores(model: Model, position: int) -> bool:
    """Return False if an output's name or last operators show that its largest value means nothing.

    A dense layer may end a classifier or anything else, so in doubt an output is class scores.
    """
    output, words = (
        model.graph.outputs[position],
        " ".join(name_stem(port_names(model)[1][position])),
    )
    is_real = "float" in (output.dtype or "") or output in model.quantization
    last = [node.op.lower() for node in _last_nodes(model.graph, output)] or [""]
    if _SCORES.search(words) or not is_real or "softmax" in last[0]:
        return True
    is_vector = len(shape := output.shape or ()) == 2 and (shape[1] or 0) >= _MIN_REBUILT
    is_rebuilt = is_vector and any(shape == tensor.shape for tensor in model.graph.inputs)
    is_normalised = "norm" in last[0].replace("batchnorm", "") or last[0] in ("div", "tanh")
    is_pooled = last[0] in _POOLS and not any("conv" in op for op in last[1:3])
    return not (_OTHER_VALUES.search(words) or is_rebuilt or is_normalised or is_pooled)


def _last_nodes(graph: Graph, output: Tensor) -> Iterator[Node]:
    """Yield the nodes that lead to an output, last first, without views, biases and scales."""
    writers = tensor_writers(graph.nodes)
    while node := writers.get(output):
        given = [tensor for tensor in node.inputs if tensor and tensor.role is Role.ACTIVATION]
        is_affine = node.op.lower() in ("add", "mul", "div") and len(given) == 1
        if not (is_affine or node.key in VIEWS or node.op.lower() in _PASSING_ON):
            yield node
        if not given:
            return
        output = given[0]


def find_mask(names: Iterable[str]) -> str | None:
    """Return the name of the input that marks padding tokens with 0, if there is one."""
    return next((name for name in names if _MASK.fullmatch(name.lower())), None)


def real_tokens(output: Array, mask: Array | None) -> Array | None:
    """Return which of an output's rows are no padding, if it has a row for each token."""
    if mask is None or mask.ndim > 2 or not 0 < mask.ndim < output.ndim:
        return None
    is_real: Array = mask != 0
    return is_real if output.shape[: mask.ndim] == mask.shape and is_real.any() else None
