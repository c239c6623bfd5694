"""Matrix products. K is the length of the dimension that is summed over."""

import math

from profiler_cli.analysis.cost.rules import Work, finishing, own_rule, rule
from profiler_cli.graph.ir.model import Node

_BIAS_POSITIONS = {
    "DynamicQuantizeMatMul": 4,
    "MatMulIntegerToFloat": 6,
    "MatMulNBits": 5,
    "GroupedMatMul": 3,
    "QGemm": 6,
    "Gemm": 2,
    "FusedGemm": 2,
    "GemmFloat8": 2,
}


@rule(
    "MatMul MatMulInteger QLinearMatMul GroupedMatMul",
    ort="MatMulInteger16 DynamicQuantizeMatMul MatMulIntegerToFloat MatMulNBits MatMulBnb4",
    macs=True,
)
def matrix_product(node: Node) -> Work:
    """MACs: out x K, where out includes the broadcast batch. Other: finishing."""
    return _product(node, transposed=False)


@rule("Gemm", ort="FusedGemm QGemm GemmFloat8 FusedMatMul TransposeMatMul", macs=True)
def general_product(node: Node) -> Work:
    """MACs: out x K. Other: finishing, and 1 an output when alpha is not 1."""
    work = _product(node, transposed=bool(node.integer("transA")))
    scalings = node.output().size if node.attributes.get("alpha", 1.0) != 1.0 else 0
    return Work(work.macs, work.other + scalings)


@rule(ort="GemmFastGelu", macs=True)
def product_with_gelu(node: Node) -> Work:
    """MACs: out x K. Other: 5 an output, and finishing."""
    outputs = node.output().size
    return Work(outputs * node.input(0).dims[-1], 5 * outputs + finishing(node, 2))


@rule(tflite="BATCH_MATMUL", macs=True)
def batched_product(node: Node) -> Work:
    """MACs: out x K, where out includes the broadcast batch."""
    return _product(node, transposed=bool(node.integer("adj_x")))


@rule(tflite="FULLY_CONNECTED", macs=True)
def dense(node: Node) -> Work:
    """MACs: in x units. Other: finishing."""
    return Work(node.input(0).size * node.input(1).dims[0], finishing(node, 2))


@rule(tflite="STABLEHLO_DOT_GENERAL", macs=True)
def contraction(node: Node) -> Work:
    """MACs: out x the product of the contracted dimensions."""
    dims = node.input(0).dims
    summed = math.prod(dims[axis] for axis in node.integers("lhs_contracting_dimensions"))
    return Work(node.output().size * summed)


@rule("Einsum", macs=True)
def einsum(node: Node) -> Work:
    """MACs: for each pair of operands from the left, the product of the sizes of their indices.
    Other: an index that only one operand has is summed first, at 1 an element."""
    terms, arrow, result = node.text("equation").replace(" ", "").partition("->")
    operands = [_sizes(term, node.input(i).dims) for i, term in enumerate(terms.split(","))]
    kept = set(result) if arrow else {index for index in terms if terms.count(index) == 1}
    if "..." in result or not arrow:
        kept |= {index for operand in operands for index in operand if index.startswith("...")}

    macs = other = 0
    for position, operand in enumerate(operands):
        needed = kept.union(*operands[:position], *operands[position + 1 :])
        other += math.prod(operand.values()) if operand.keys() - needed else 0
        operands[position] = {index: size for index, size in operand.items() if index in needed}
    left = operands[0]
    for position, right in enumerate(operands[1:], start=1):
        both = left | {index: size for index, size in right.items() if left.get(index, 1) == 1}
        macs += math.prod(both.values())
        needed = kept.union(*operands[position + 1 :])
        left = {index: size for index, size in both.items() if index in needed}
    return Work(macs, other)


@own_rule("ExpertMatMul", macs=True)
def expert_product(node: Node) -> Work:
    """As MatMul, for each expert that a token is routed to. Only their weights are read."""
    return _product(node, transposed=False)


def _sizes(term: str, dims: tuple[int, ...]) -> dict[str, int]:
    """Map a term's indices to sizes. Those under an ellipsis align from the right."""
    before, _, after = term.partition("...")
    hidden = [f"...{i}" for i in reversed(range(len(dims) - len(before) - len(after)))]
    return dict(zip([*before, *hidden, *after], dims, strict=True))


def _product(node: Node, transposed: bool) -> Work:
    dims = node.input(0).dims
    rows = 0 if node.integer("transBatchA") or len(dims) == 1 else -2
    bias = [_BIAS_POSITIONS[node.op]] if node.op in _BIAS_POSITIONS else []
    return Work(node.output().size * dims[rows if transposed else -1], finishing(node, *bias))
