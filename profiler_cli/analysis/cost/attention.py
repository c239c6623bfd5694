"""Attention. S is the query length, T the key length with its cache, and H the query heads.
A causal mask or a window takes nothing off, as it takes nothing off the unfused MatMuls."""

import math

from profiler_cli.analysis.cost.rules import Work, rule
from profiler_cli.graph.ir.model import Node

_OPS_PER_SCORE = 6  # the scale, and five for the softmax


@rule("Attention", macs=True)
def attention(node: Node) -> Work:
    """MACs: batch x H x S x T x (key head size + value head size). Other: 6 a score."""
    query, key = node.input(0).dims, node.input(1).dims
    heads = query[1] if len(query) == 4 else node.integer("q_num_heads")
    length = key[-2] + (node.input(4).dims[2] if node.has_input(4) else 0)
    return _scores(node, node.input(0).size, query[0] * heads * query[-2], length)


@rule(ort="MultiHeadAttention", macs=True)
def multi_head_attention(node: Node) -> Work:
    """As Attention."""
    query = node.input(0).dims
    if node.has_input(1):
        key = node.input(1).dims
        elements, length = math.prod(query), key[2] if len(key) == 4 else key[1]
    else:  # the query, the key and the value are packed into one tensor
        elements, length = math.prod(query) // 3, query[1]
    if node.has_input(6):
        length = _with_past(node, length, node.input(6).dims[2], node.has_input(8))
    return _scores(node, elements, query[0] * query[1] * node.integer("num_heads"), length)


@rule(ort="GroupQueryAttention", macs=True)
def grouped_query_attention(node: Node) -> Work:
    """As Attention. T is the part of the cache that is in use: each item's `seqlens_k` + 1 where
    that is known, and else `total_sequence_length`."""
    batch, queries, width = node.output().dims
    total = node.integer("total_length")
    if not total:
        has_cache = len(node.outputs) > 1 and node.outputs[1] is not None
        total = node.output(1).dims[2] if has_cache else queries
    keys = sum(min(max(last + 1, 0), total) for last in node.integers("last_keys")) or batch * total
    scores = queries * node.integer("num_heads") * keys
    return Work(2 * queries * width * keys, _OPS_PER_SCORE * scores)


@rule(ort="Attention QAttention", macs=True)
def projected_attention(node: Node) -> Work:
    """As Attention, plus the projection: batch x S x weight elements MACs, and its bias."""
    batch, queries, _ = node.input(0).dims
    weight = node.input(1)
    width = (node.integers("qkv_hidden_sizes") or (weight.dims[1] // 3,))[0]
    past, length = 8 if node.op == "QAttention" else 4, queries
    if node.has_input(past):
        shares_buffer = bool(node.integer("past_present_share_buffer"))
        length = _with_past(node, queries, node.input(past).dims[3], shares_buffer)
    tokens = batch * queries
    work = _scores(node, tokens * width, tokens * node.integer("num_heads"), length)
    bias = tokens * weight.dims[1] if node.has_input(2) else 0
    return Work(work.macs + tokens * weight.size, work.other + bias)


def _with_past(node: Node, new: int, past: int, shares_buffer: bool) -> int:
    """Return T. A shared buffer counts as full, unless the length that is in use is known."""
    return min(past, node.integer("past_length", past) + new) if shares_buffer else past + new


def _scores(node: Node, query_elements: int, rows: int, length: int) -> Work:
    """Each query element meets `length` keys, and each output element sums `length` values."""
    return Work((query_elements + node.output().size) * length, _OPS_PER_SCORE * rows * length)
