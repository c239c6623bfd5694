"""Small models that are hard to quantize in known ways, with data for them."""

from pathlib import Path

import numpy as np
import onnx

from tests.support.onnx_models import save


def _matrix(rng, rows, columns):
    return (rng.standard_normal((rows, columns)) / np.sqrt(rows)).astype(np.float32)


def dense_chain(path="chain.onnx", layers=5, width=64, planted=None, output="embedding"):
    """Save dense layers fc0, fc1 and so on.

    Channel 7 of the `planted` layer is 300 times larger, and the next layer makes up for that. So
    the float model computes the same.
    """
    rng, weights, lines, value = np.random.default_rng(0), {}, [], "x"
    for n in range(layers):
        weights[f"w{n}"] = _matrix(rng, width if n else width // 2, width) * 1.4
        lines.append(f"[fc{n}] a{n} = MatMul({value}, w{n})")
        lines.append(f"[relu{n}] h{n} = Relu(a{n})")
        value = f"h{n}"
    lines[-1] = f"[end] {output} = Identity(a{layers - 1})"
    if planted is not None:
        weights[f"w{planted}"][:, 7] *= 300
        weights[f"w{planted + 1}"][7] /= 300
    ports = f"(float[N,{width // 2}] x) => (float[N,{width}] {output})"
    return save(f"g {ports} {{ {chr(10).join(lines)} }}", opset=17, path=path, **weights)


def vectors(path="data.npz", count=64, width=32, seed=1):
    np.savez(path, x=np.random.default_rng(seed).standard_normal((count, width), np.float32))
    return Path(path)


def encoder(path="encoder.onnx"):
    """Save a layer of attention in opset 11, with the lowest float as its mask, as BERT has."""
    rng = np.random.default_rng(0)
    text = """g (int64[N,T] input_ids, int64[N,T] attention_mask) => (float[N,T,64] hidden)
    <float one = {1}, float lowest = {-3.4e38}, float scale = {0.125}, int64[1] first = {0},
     int64[1] second = {1}, int64[1] third = {2}> {
        sizes = Shape(input_ids)
        length = Slice(sizes, second, third)
        places = Slice(counting, first, length)
        [words] words = Gather(table, input_ids)
        [positions] positions = Gather(position_table, places)
        x = Add(words, positions)
        [query] q = MatMul(x, wq)
        [key] k = MatMul(x, wk)
        [value] v = MatMul(x, wv)
        turned = Transpose <perm = [0,2,1]> (k)
        products = MatMul(q, turned)
        scaled = Mul(products, scale)
        real = Cast <to = 1> (attention_mask)
        row = Unsqueeze <axes = [1]> (real)
        padding = Sub(one, row)
        mask = Mul(padding, lowest)
        masked = Add(scaled, mask)
        attention = Softmax <axis = 2> (masked)
        mixed = MatMul(attention, v)
        [dense] dense = MatMul(mixed, wo)
        hidden = Add(dense, x)
    }"""
    matrices = {name: _matrix(rng, 64, 64) for name in ("wq", "wk", "wv", "wo")}
    tables = {"table": (2000, 64), "position_table": (300, 64), "counting": np.arange(300)}
    return save(text, opset=11, path=path, **matrices, **tables)


def sentences(path="text.npz", count=32, seed=0):
    rng = np.random.default_rng(seed)
    mask = (np.arange(12) < rng.integers(4, 13, (count, 1))).astype(np.int64)
    np.savez(path, input_ids=rng.integers(1, 2000, (count, 12)) * mask, attention_mask=mask)
    return Path(path)


def stored_types(path):
    """Return the type in which each layer with weights has them, by the layer's name."""
    graph = onnx.load(path).graph
    stored = {tensor.name: tensor.data_type for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type == "DequantizeLinear" and node.input[0] in stored:
            stored[node.output[0]] = stored[node.input[0]]
    positions = {"MatMul": 1, "Conv": 1, "Gemm": 1, "Gather": 0}
    return {
        node.name: onnx.helper.tensor_dtype_to_np_dtype(stored[name]).name
        for node in graph.node
        if node.op_type in positions and (name := node.input[positions[node.op_type]]) in stored
    }
