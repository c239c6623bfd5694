import os
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import profiler_cli
from profiler_cli import InputError
from tests.support.onnx_models import inspected, parse, save, static

DENSE = (
    "g (float[1,64] x) => (float[] y) <int64[1] s = {-1}> { h = MatMul(x, w) y = Reshape(h, s) }"
)


def save_external(path="model.onnx", threshold=0):
    model = parse(DENSE.replace("<int64[1] s = {-1}>", ""), w=(64, 32), s=np.array([-1]))
    onnx.save(
        model, path, save_as_external_data=True, location="weights.bin", size_threshold=threshold
    )
    return Path(path)


def point_at(location):
    model = onnx.load("model.onnx", load_external_data=False)
    model.graph.initializer[0].external_data[0].value = location
    Path("model.onnx").write_bytes(model.SerializeToString())


def test_external_data_counts_toward_the_size_and_gives_small_shapes():
    result = inspected(save_external())
    assert result.model.file_bytes == sum(file.stat().st_size for file in Path().iterdir())
    assert (result.static.parameters, result.model.outputs[0].shape) == (2048, (32,))


@pytest.mark.posix
def test_a_model_linked_as_in_a_hugging_face_cache_runs():
    for folder in ("blobs", "snapshot"):
        Path(folder).mkdir()
    save_external("snapshot/model.onnx", threshold=1024)
    for number, name in enumerate(("model.onnx", "weights.bin")):
        Path("snapshot", name).rename(f"blobs/{number}")
        Path("snapshot", name).symlink_to(f"../blobs/{number}")
    (result,) = profiler_cli.profile("snapshot/model.onnx", runs=1, warmup=0).results
    assert (result.error, result.static.parameters) == (None, 2048)


@pytest.mark.parametrize(
    "location", ["../secret", "a\\..\\..\\secret", "/secret", "C:\\secret", "link"]
)
@pytest.mark.posix
def test_external_data_is_never_followed_out_of_the_folder(location, monkeypatch):
    Path("secret").write_bytes(bytes(10_000))
    Path("inner").mkdir()
    monkeypatch.chdir("inner")
    Path("link").symlink_to("../secret")
    save_external()
    point_at(location)
    with pytest.raises(InputError, match="outside the model's folder"):
        inspected("model.onnx")


def test_external_data_that_is_cut_short_is_named():
    save_external()
    os.truncate("weights.bin", 100)
    with pytest.raises(InputError, match=r'"weights\.bin" is truncated'):
        inspected("model.onnx")


def test_an_offset_of_thousands_of_digits_lies_beyond_the_data():
    save_external()
    model = onnx.load("model.onnx", load_external_data=False)
    model.graph.initializer[0].external_data.add(key="offset", value="9" * 5000)
    Path("model.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(InputError, match="lies beyond"):
        inspected("model.onnx")


def varint(value):
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)


def test_a_single_file_of_4_gib_is_read_without_its_weights():
    """A second `graph` field merges into the first, and adds a weight that is one hole on disk."""
    size = 4 * 2**30
    model = parse("g (float[1,32768] x) => (float[] y) { y = MatMul(x, w) }")
    head = TensorProto(name="w", dims=[32768, 32768], data_type=1).SerializeToString()
    head += b"\x4a" + varint(size)
    for tag in (b"\x2a", b"\x3a"):
        head = tag + varint(len(head) + size) + head
    Path("model.onnx").write_bytes(model.SerializeToString() + head)
    os.truncate("model.onnx", Path("model.onnx").stat().st_size + size)
    tracemalloc.start()
    cost = inspected("model.onnx").static
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (cost.macs, cost.weight_bytes) == (2**30, size)
    assert peak < 20e6


def test_inspecting_imports_no_heavy_library():
    code = """
import sys
from profiler_cli.cli.main import main
sys.argv[1:] = ["inspect", "model.onnx"]
try:
    main()
finally:
    print(sorted({"numpy", "onnxruntime", "rich", "ml_dtypes"} & set(sys.modules)))
"""
    save(DENSE, w=(64, 32))
    assert subprocess.check_output([sys.executable, "-c", code], text=True).endswith("[]\n")


def test_nodes_out_of_order_are_sorted():
    cost = static("g (float[2] x) => (float[2] y) { y = Relu(h) h = Neg(x) }")
    assert [layer.op for layer in cost.layers] == ["Neg", "Relu"]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = Relu(a) a = Add(x, b) b = Neg(a)", 'cycle through "a", "b"'),
        ("y = Add(x, y)", 'cycle through "y"'),
        ("y = Add(x, lost)", '"lost", which nothing defines'),
        ("y = Relu(x) y = Neg(x)", 'defines "y" twice'),
    ],
)
def test_bad_wiring_is_named(body, message):
    with pytest.raises(InputError, match=message):
        static(f"g (float[2] x) => (float[2] y) {{ {body} }}")


def nested(depth):
    model = parse("g (float[2] x) => (float[2] y0) <bool flag = {1}> {}")
    graph = model.graph
    for level in range(depth):
        node = graph.node.add(op_type="If", input=["flag"], output=[f"y{level}"])
        other = node.attribute.add(name="else_branch", type=onnx.AttributeProto.GRAPH).g
        graph = node.attribute.add(name="then_branch", type=onnx.AttributeProto.GRAPH).g
        other.output.add(name="x")
        graph.output.add(name=f"y{level + 1}")
    graph.node.add(op_type="Relu", input=["x"], output=[f"y{depth}"])
    Path("model.onnx").write_bytes(model.SerializeToString())
    return "model.onnx"


def test_subgraphs_may_nest_64_deep_and_no_more():
    assert inspected(nested(64)).static.flops == 2
    for depth in (65, 500):
        with pytest.raises(InputError, match="more than 64 deep"):
            inspected(nested(depth))


@pytest.mark.slow
def test_more_than_a_million_nodes_are_refused():
    node = helper.make_node("Relu", ["x"], ["y"]).SerializeToString()
    nodes = (b"\x0a" + varint(len(node)) + node) * 1_000_000
    model = parse("g (float[2] x) => (float[2] y) { y = Relu(x) }").SerializeToString()
    Path("model.onnx").write_bytes(model + b"\x3a" + varint(len(nodes)) + nodes)
    with pytest.raises(InputError, match="more than 1,000,000 nodes"):
        inspected("model.onnx")


def test_a_sparse_weight_has_its_stored_size():
    model = parse("g (float[1,10] x) => (float[] y) { y = MatMul(x, w) }")
    values = helper.make_tensor("w", TensorProto.FLOAT, [2], [1, 2])
    indices = helper.make_tensor("", TensorProto.INT64, [2], [0, 5])
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [10, 10]))
    onnx.save(model, "model.onnx")
    cost = inspected("model.onnx").static
    assert (cost.macs, cost.weight_bytes, cost.parameters) == (100, 8 + 16, 2)
