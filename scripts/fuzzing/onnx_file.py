"""An ONNX file, through to its figures, its weights and its memory plan."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from fuzzing import written
from fuzzing._models import count_and_plan
from fuzzing._protos import mutate_onnx

_HEAD = '<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1, "local": 1]>'
_GRAPHS = (
    """(float[N,2,8,8] x) => (float[N,3] y) {
        c = Conv <pads = [1,1,1,1], strides = [1,1], dilations = [1,1], group = 1> (x, kernel)
        p = MaxPool <kernel_shape = [2,2], strides = [2,2]> (c)
        u = ConvTranspose <strides = [2,2]> (p, kernel)
        r = Resize <mode = "linear"> (u, , scales)
        g = GlobalAveragePool(r)
        f = Flatten(g)
        y = Gemm <transB = 0> (f, matrix)
    }""",
    """(float[1,4,6] x) => (float[?,?] y, int64[?,?] z) {
        s = Shape(x)
        n = Gather(s, zero)
        a = Unsqueeze(n, axes)
        t = Concat <axis = 0> (a, rest)
        r = Reshape(x, t)
        ones = ConstantOfShape <value = float[1] {1}> (t)
        e = Einsum <equation = "ij,kj->ik"> (r, ones)
        wide = Expand(e, t)
        y = Slice(wide, axes, rest, axes)
        steps = Range(zero, three, n)
        z = NonZero(steps)
    }""",
    """(float[2] x, bool go, float[3,2] xs) => (float[2] y, float[?,2] all, float[3,2] ys) {
        l, all = Loop <body = b (int64 i, bool c, float[2] a) => (bool d, float[2] e, float[2] o) {
            d = Less(i, three)
            e = If <then_branch = t () => (float[2] p) { p = Add(a, x) },
                    else_branch = f () => (float[2] q) { q = Relu(a) }> (go)
            o = Identity(e)
        }> (three, go, x)
        y, ys = Scan <num_scan_inputs = 1, body = s (float[2] h, float[2] v)
                      => (float[2] k, float[2] m) { k = Mul(h, v) m = Neg(k) }> (l, xs)
    }""",
    """(float[4,2] x) => (float[?,?] y) {
        items = SplitToSequence <axis = 0> (x, three)
        first = SequenceAt(items, zero)
        more = SequenceInsert(items, first)
        joined = ConcatFromSequence <axis = 0> (more)
        y = local.twice <slope = 0.5> (joined)
    }
    <domain: "local", opset_import: ["": 21]> twice <slope> (a) => (b) {
        h = LeakyRelu <alpha: float = @slope> (a)
        b = Add(h, h)
    }""",
    """(float[1,2] x, float[2,1,2] steps) => (float[1,3] y, float[?,?,?,?] h) {
        scale = Constant <value_float = 0.5> ()
        w = DequantizeLinear(codes, scale)
        wt = Transpose <perm = [1,0]> (w)
        twice = Concat <axis = 0> (wt, sparse)
        a = MatMul(x, large)
        b = com.microsoft.FusedMatMul <alpha = 2.0> (x, outside)
        c = MatMul(b, twice)
        y = Add(c, c)
        h = RNN <hidden_size = 2> (steps, cell, cell)
    }""",
)
_DATA_FILE = "weights.bin"
mutate = mutate_onnx


def seeds() -> Iterator[bytes]:
    """Yield windows, shape arithmetic, control flow, sequences, and each way to store a weight."""
    for text in _GRAPHS:
        model = onnx.parser.parse_model(f"{_HEAD} g {text}")
        model.graph.initializer.extend(each for each in _weights() if each.name in text)
        if "sparse" in text:
            values = numpy_helper.from_array(np.ones(2, np.float32), "sparse")
            places = numpy_helper.from_array(np.array([0, 4]))
            model.graph.sparse_initializer.add(values=values, indices=places, dims=[2, 3])
        yield model.SerializeToString()


def _weights() -> Iterator[onnx.TensorProto]:
    shapes = {"kernel": (2, 2, 3, 3), "matrix": (2, 3), "large": (2, 520), "cell": (1, 2, 2)}
    arrays = {name: np.ones(shape, np.float32) for name, shape in shapes.items()}
    arrays["scales"] = np.array([1, 1, 2, 2], np.float32)
    for name, value in {"zero": 0, "three": 3, "axes": [0], "rest": [24]}.items():
        yield numpy_helper.from_array(np.array(value, np.int64), name)
    yield from map(numpy_helper.from_array, arrays.values(), arrays)
    yield helper.make_tensor("codes", onnx.TensorProto.INT8, [3, 2], range(6))
    outside = onnx.TensorProto(name="outside", data_type=onnx.TensorProto.FLOAT, dims=[2, 4])
    outside.data_location = onnx.TensorProto.EXTERNAL
    for key, value in (("location", _DATA_FILE), ("offset", "32")):
        outside.external_data.add(key=key, value=value)
    yield outside


def read(data: bytes, folder: Path) -> None:
    """Read it, beside a file of external data."""
    written(folder / _DATA_FILE, bytes(64))
    count_and_plan(written(folder / "model.onnx", data))
