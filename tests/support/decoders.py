"""One-layer decoders with a key-value cache, as the usual exporters lay them out."""

import numpy as np

from tests.support.onnx_models import save

_ATTENTION = """
    x = Gather(table, ids)
    packed = MatMul(x, qkv)
    y, new_k, new_v = com.microsoft.GroupQueryAttention <num_heads = 4, kv_num_heads = 2>
        (packed, , , k, v, last_keys, total)
"""
_OUTPUTS = "(float[] y, float[] new_k, float[] new_v)"
_WEIGHTS = {"table": (10, 32), "qkv": (32, 64)}


def grouped_macs(new, total):
    """A 32 x 64 projection, and 32 query and 32 output elements that each meet every key."""
    return new * 32 * 64 + new * 2 * 32 * total


def grouped_decoder(
    new="sequence_length", past="past_sequence_length", total="total_sequence_length"
):
    """Its lengths come from a mask, and its head size is left symbolic."""
    cache = f"float[batch,2,{past},head_size]"
    text = f"""g (int64[batch,{new}] ids, {cache} k, {cache} v, int64[batch,{total}] mask)
        => {_OUTPUTS} {{
        count = ReduceSum <keepdims = 0> (mask, one)
        last = Sub(count, one)
        last_keys = Cast <to = 6> (last)
        shape = Shape(mask)
        length = Gather(shape, second)
        total = Cast <to = 6> (length)
        {_ATTENTION}
    }}"""
    path = save(text, one=np.array([1]), second=np.array(1), **_WEIGHTS)
    return path, {"new": new, "past": past, "total": total}


def decoder_with_length_inputs():
    cache = "float[batch,2,past,8]"
    text = f"""g (int64[batch,new] ids, {cache} k, {cache} v, int32[batch] last_keys, int32 total)
        => {_OUTPUTS} {{ {_ATTENTION} }}"""
    return save(text, **_WEIGHTS)


def concatenating_decoder(new, past, mask):
    text = f"""g (float[1,{new},16] x, float[1,{past},16] cache, float[1,"{mask}"] mask)
        => (float[] y, float[] keys) {{
        q = MatMul(x, w)
        keys = Concat <axis = 1> (cache, q)
        turned = Transpose <perm = [0,2,1]> (keys)
        scores = MatMul(q, turned)
        masked = Add(scores, mask)
        y = MatMul(masked, keys)
    }}"""
    return save(text, w=(16, 16))
