import tracemalloc
import zlib
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from onnx import TensorProto, helper, numpy_helper

from tests.support.onnx_models import inspected, one_node, parse, save
from tests.support.public import public_model
from tests.support.tflite_models import Builder

DENSE = "g (float[3,64] x) => (float[] y) { y = MatMul(x, w) }"


def read(path, **options):
    return inspected(path, read_weights=True, **options).weights


def pruned(*shape, zeros, dtype=np.float32):
    """Return small whole numbers, of which exactly so many are 0."""
    rng = np.random.default_rng(0)
    values = rng.integers(1, 8, np.prod(shape))
    values[rng.permutation(values.size)[:zeros]] = 0
    return values.reshape(shape).astype(dtype)


def with_weight(tensor, text=DENSE):
    model = parse(text)
    model.graph.initializer.append(tensor)
    onnx.save(model, "model.onnx")
    return "model.onnx"


def zeros_as_run(path, width):
    """Multiplying by the identity gives the weights as onnxruntime understands them."""
    session = onnxruntime.InferenceSession(path)
    (matrix,) = session.run(None, {session.get_inputs()[0].name: np.eye(width, dtype="f")})
    return int((matrix == 0).sum())


def test_each_zero_of_a_convolution_saves_a_mac_at_each_place_and_a_bias_is_no_kernel():
    weights = read(one_node("Conv", [(1, 2, 7, 7), pruned(4, 2, 3, 3, zeros=18), np.zeros(4, "f")]))
    assert (weights.values, weights.zeros, weights.sparsity) == (72, 18, 0.25)
    assert (weights.macs, weights.macs_left) == (72 * 25, 54 * 25)


def test_the_compressed_size_is_that_of_deflate_and_never_above_the_stored_one():
    matrix = pruned(64, 64, zeros=3000)
    header_and_checksum = 6
    expected = len(zlib.compress(matrix.tobytes(), 6)) - header_and_checksum
    assert read(save(DENSE, w=matrix)).compressed_bytes == expected
    noise = np.frombuffer(np.random.default_rng(0).bytes(1024), "f").reshape(64, 4)
    assert read(save(DENSE, w=noise)).compressed_bytes == 1024


@pytest.mark.parametrize("columns", [2, 200])
@pytest.mark.parametrize("raw", [True, False])
@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16, ml_dtypes.int4])
def test_zeros_are_found_in_every_type_and_field(dtype, raw, columns):
    matrix = pruned(64, columns, zeros=37, dtype=dtype)
    tensor = numpy_helper.from_array(matrix, "w")
    if not raw:
        tensor = helper.make_tensor("w", tensor.data_type, matrix.shape, matrix)
    text = DENSE.replace("y = MatMul(x, w)", "f = Cast <to = 1> (w) y = MatMul(x, f)")
    assert read(with_weight(tensor, text)).zeros == 37


def test_a_negative_zero_is_zero_and_nan_is_not():
    matrix = np.array([[-0.0, np.nan, np.inf, 1e-40]] * 64, "f")
    assert read(save(DENSE, w=matrix)).zeros == 64


@pytest.mark.parametrize(
    ("dtype", "attributes", "shape"),
    [
        (np.uint8, "", ()),
        (np.int8, "<axis = 0>", (32,)),
        (ml_dtypes.uint4, "<axis = 1>", (5,)),
        (ml_dtypes.int4, "<axis = 0, block_size = 12>", (3, 5)),
    ],
)
def test_a_dequantized_weight_is_zero_at_its_zero_point(dtype, attributes, shape):
    text = f"""g (float[32,32] x) => (float[32,5] y) {{
        w = DequantizeLinear {attributes} (q, scale, point)
        y = MatMul(x, w)
    }}"""
    point = pruned(*shape or (1,), zeros=0, dtype=dtype).reshape(shape)
    path = save(text, q=pruned(32, 5, zeros=2, dtype=dtype), scale=np.ones(shape, "f"), point=point)
    assert read(path).zeros == zeros_as_run(path, 32) > 2


def test_an_integer_product_has_a_zero_point_for_each_column():
    text = "g (uint8[2,3] x) => (int32[2,2] y) { y = MatMulInteger(x, w, a, b) }"
    matrix = np.array([[7, 7], [0, 9], [7, 0]], np.uint8)
    weights = read(save(text, w=matrix, a=np.uint8(0), b=np.array([7, 9], np.uint8)))
    assert (weights.zeros, weights.macs_left) == (3, 6)


@pytest.mark.parametrize("has_points", [False, True])
def test_a_packed_four_bit_matrix_leaves_out_its_padding(has_points):
    rng = np.random.default_rng(0)
    inputs = [(40, 40), rng.integers(0, 256, (6, 3, 8), np.uint8), np.ones(18, "f")]
    inputs += [rng.integers(0, 256, 12, np.uint8)] * has_points
    path = one_node("com.microsoft.MatMulNBits", inputs, K=40, N=6, bits=4, block_size=16)
    weights = read(path)
    assert (weights.values, weights.zeros) == (240, zeros_as_run(path, 40))


@pytest.mark.parametrize("kind", [0, 1])
def test_the_zero_codes_of_bitsandbytes_are_zeros(kind):
    codes = np.random.default_rng(0).integers(0, 256, 80, np.uint8)
    inputs = [(32, 32), codes, np.ones(10, "f")]
    path = one_node("com.microsoft.MatMulBnb4", inputs, K=32, N=5, block_size=16, quant_type=kind)
    assert read(path).zeros == zeros_as_run(path, 32) > 0


@pytest.mark.parametrize("dtype", [np.uint8, ml_dtypes.int4])
def test_a_table_that_is_quantized_in_blocks_has_a_zero_point_for_each(dtype):
    text = """g (int64[6] ids) => (float[6,32] y) {
        y = com.microsoft.GatherBlockQuantized <block_size = 16> (table, ids, scale, point)
    }"""
    each = 2 if dtype is np.uint8 else 1
    table = pruned(6, 32 // each, zeros=9, dtype=dtype)
    point = pruned(6, 2 // each, zeros=2, dtype=dtype)
    path = save(text, table=table, scale=np.ones((6, 2), "f"), point=point)
    (rows,) = onnxruntime.InferenceSession(path).run(None, {"ids": np.arange(6)})
    weights = read(path)
    assert (weights.values, weights.zeros) == (rows.size, (rows == 0).sum())


def test_a_recurrent_cell_saves_a_mac_for_each_zero_and_step():
    inputs = [(5, 1, 3), pruned(1, 8, 3, zeros=4), pruned(1, 8, 2, zeros=6)]
    weights = read(one_node("LSTM", inputs, hidden_size=2))
    assert (weights.macs, weights.macs_left) == (5 * 40, 5 * 30)


def test_a_tied_table_is_counted_once_and_shown_at_both_layers():
    text = """g (int64[3] ids) => (float[3,50] y) {
        h = Gather(table, ids)
        t = Transpose(table)
        y = MatMul(h, t)
    }"""
    weights = read(save(text, table=pruned(50, 4, zeros=50)))
    assert (weights.values, weights.zeros, weights.macs_left) == (200, 50, 3 * 150)
    assert [(w.sparsity, w.compressed_bytes > 0) for w in weights.layers] == [
        (0.25, True),
        (0.25, False),
    ]


def test_a_loop_multiplies_what_is_left_and_a_branch_is_bounded_by_the_denser_one():
    loop = """g (float[1,4] x) => (float[1,4] y) <int64 n = {3}, bool go = {1}> {
        y = Loop <body = b (int64 i, bool c, float[1,4] a) => (bool d, float[1,4] e) {
            d = Identity(c)
            e = MatMul(a, w)
        }> (n, go, x)
    }"""
    assert read(save(loop, w=pruned(4, 4, zeros=6))).macs_left == 3 * 10
    branch = """g (float[1,4] x, bool c) => (float[1,n] y) {
        y = If <then_branch = a () => (float[1,8] p) { p = MatMul(x, large) },
                else_branch = b () => (float[1,4] q) { q = MatMul(x, small) }> (c)
    }"""
    weights = read(save(branch, large=pruned(4, 8, zeros=30), small=pruned(4, 4, zeros=1)))
    assert (weights.macs, weights.macs_left, weights.zeros) == (32, 15, 31)


def test_what_a_sparse_initializer_leaves_out_is_zero():
    model = parse(DENSE)
    values = numpy_helper.from_array(np.array([1, 0, 2], "f"), "w")
    places = numpy_helper.from_array(np.array([[0, 1], [5, 0], [63, 1]]))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, places, [64, 2]))
    onnx.save(model, "model.onnx")
    assert read("model.onnx").zeros == 126


@pytest.mark.slow
def test_external_data_and_a_rewritten_copy_give_the_same_figures():
    model = parse(DENSE.replace("3,", "1,"), other=(2000,), w=pruned(64, 64, zeros=1000))
    onnx.save(model, "inside.onnx")
    onnx.save(model, "outside.onnx", save_as_external_data=True, location="data")
    assert read("outside.onnx") == read("inside.onnx")
    assert read("outside.onnx", batch=2).macs_left == 2 * 3096


def test_memory_does_not_follow_the_size_of_a_weight():
    tensor = TensorProto(name="w", data_type=1, dims=[64, 2**17], data_location="EXTERNAL")
    tensor.external_data.add(key="location", value="data")
    with Path("data").open("wb") as file:
        file.truncate(32 * 2**20)
    read(save(DENSE, w=(64, 2)))  # imports are not what is measured
    path = with_weight(tensor)
    tracemalloc.start()
    try:
        assert read(path).sparsity == 1
        assert tracemalloc.get_traced_memory()[1] < 8 * 2**20
    finally:
        tracemalloc.stop()


def test_a_weight_with_too_little_data_has_no_figures_and_a_reason():
    tensor = TensorProto(name="w", data_type=1, dims=[64, 64], raw_data=bytes(5000))
    weights = read(with_weight(tensor))
    assert (weights.zeros, weights.compressed_bytes, weights.macs_left) == (None, None, None)
    assert '"w" cannot be read' in weights.reason
    assert inspected("model.onnx").weights is None


def test_an_unknown_operator_has_a_compressed_size_and_no_sparsity():
    text = "g (float[1,4] x) => (float[1,4] y) { y = custom.Mystery(x, w) }"
    weights = read(save(text, w=np.zeros((40, 40), "f")))
    (layer,) = weights.layers
    assert (layer.zeros, layer.sparsity, layer.macs_left, weights.macs_left) == (None,) * 4
    assert 0 < layer.compressed_bytes < 100


def dense_tflite(b, weight):
    x = b.input([1, 4])
    y = b.op("FULLY_CONNECTED", [x, weight, -1], [1, 2], options="FullyConnected")
    return read(b.returns(y).save())


def test_a_tflite_weight_is_zero_at_its_channels_zero_point():
    b = Builder()
    weight = b.constant(np.array([[5, 5, 0, 9], [5, 9, 0, 0]], np.uint8))
    b.graph.tensors[weight].quantization = schema.QuantizationParametersT(
        scale=[1, 1], zeroPoint=[5, 9]
    )
    assert dense_tflite(b, weight).zeros == 3


def test_tflite_weights_of_four_and_sixteen_bits_are_unpacked():
    b = Builder()
    packed = np.array([0x0F, 0x80, 0x00, 0x77], np.uint8)
    assert dense_tflite(b, b.constant(packed, [2, 4], "int4")).zeros == 4
    b = Builder()
    half = b.constant(pruned(2, 4, zeros=3, dtype=np.float16))
    assert dense_tflite(b, b.op("DEQUANTIZE", [half], [2, 4])).macs_left == 5


def test_a_sparse_tflite_weight_is_expanded():
    b = Builder()
    weight = b.constant(np.array([1, 0, 3], "f"), [2, 4])
    kind = schema.SparseIndexVector.Int32Vector
    segments, indices = schema.Int32VectorT([0, 2, 3]), schema.Int32VectorT([0, 3, 1])
    rows = schema.DimensionMetadataT(schema.DimensionType.DENSE, 2)
    columns = schema.DimensionMetadataT(
        schema.DimensionType.SPARSE_CSR, 0, kind, segments, kind, indices
    )
    b.graph.tensors[weight].sparsity = schema.SparsityParametersT([0, 1], None, [rows, columns])
    assert dense_tflite(b, weight).zeros == 6


@pytest.mark.public_models
@pytest.mark.parametrize("name", ["vww_int8.tflite", "kws_hybrid.tflite"])
def test_a_public_model_has_the_zeros_that_litert_reads(name):
    path = public_model(name)
    interpreter = Interpreter(str(path))
    kernels = [
        interpreter.get_tensor(op["inputs"][1])
        for op in interpreter._get_ops_details()
        if op["op_name"] in ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED")
    ]
    found = [layer.zeros for layer in read(path).layers if layer.values]
    assert found == [int((kernel == 0).sum()) for kernel in kernels]
