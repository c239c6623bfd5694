from pathlib import Path

import numpy as np
import onnx
import pytest

import profiler_cli
from profiler_cli import InputError
from tests.support.command import QUICK, refusal, results
from tests.support.copies import assert_batch_of_four_is_four_singles, copy_of, noise, run
from tests.support.onnx_models import inspected, parse, save
from tests.support.public import public_model


def ints(*values):
    return np.array(values, np.int64)


def classifier(height=8, width=8, path="model.onnx"):
    """Channel shuffle, a skip connection, a crop and a global pool, all with sizes in constants."""
    text = f"""g (float[1,3,{height},{width}] x) => (float[1,5] y) {{
        a = Conv <pads = [1,1,1,1]> (x, w)
        b = Reshape(a, grouped)
        c = Transpose <perm = [0,2,1,3,4]> (b)
        d = Reshape(c, whole)
        e = MaxPool <kernel_shape = [2,2], strides = [2,2]> (d)
        f = Resize(e, , , whole)
        g = Add(f, d)
        h = Slice(g, starts, ends)
        i = AveragePool <kernel_shape = [{height - 2},{width - 2}]> (h)
        j = Reshape(i, flat)
        y = Gemm(j, v)
    }}"""
    constants = {"grouped": ints(1, 2, 3, height, width), "whole": ints(1, 6, height, width)}
    constants |= {"starts": ints(0, 0, 1, 1), "ends": ints(1, 6, height - 1, width - 1)}
    return save(text, path=path, w=(6, 3, 3, 3), v=(6, 5), flat=ints(1, -1), **constants)


def attention():
    """A class token, and attention in PyTorch's order: length first, and batch x heads merged."""
    text = """g (float[1,5,8] x) => (float[1,8] y) {
        a = Concat <axis = 1> (token, x)
        b = Transpose <perm = [1,0,2]> (a)
        c = Reshape(b, rows)
        d = Gemm(c, w)
        e = Reshape(d, heads)
        q = Transpose <perm = [1,0,2]> (e)
        k = Transpose <perm = [1,2,0]> (e)
        s = MatMul(q, k)
        p = Softmax(s)
        o = MatMul(p, q)
        t = Transpose <perm = [1,0,2]> (o)
        u = Reshape(t, back)
        y = Gather(u, first)
    }"""
    shapes = {"rows": ints(6, 8), "heads": ints(6, 2, 4), "back": ints(6, 1, 8)}
    return save(text, token=(1, 1, 8), w=(8, 8), first=np.int64(0), **shapes)


def recurrent():
    text = """g (float[1,5,3] x) => (float[1,4] y) {
        a = Transpose <perm = [1,0,2]> (x)
        all, last = GRU <hidden_size = 4> (a, w, r, , , h)
        y = Reshape(last, flat)
    }"""
    return save(text, w=(1, 12, 3), r=(1, 12, 4), h=(1, 1, 4), flat=ints(1, 4))


def falsely_dynamic():
    text = "g (float[N,2,4] x) => (float[N,3] y) { a = Reshape(x, flat)\n y = MatMul(a, w) }"
    return save(text, flat=ints(1, 8), w=(8, 3))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("build", "item"),
    [(classifier, (3, 8, 8)), (attention, (5, 8)), (recurrent, (5, 3)), (falsely_dynamic, (2, 4))],
)
def test_a_batch_gives_the_outputs_of_four_single_runs(build, item):
    assert_batch_of_four_is_four_singles(build(), *item)


@pytest.mark.slow
def test_resnet_50_at_batch_4_has_4_times_the_macs_and_runs():
    path = public_model("onnx:light_resnet50.onnx")
    (result,) = results("profile", path, "--batch", "4", *QUICK)
    assert (result["static"]["macs"], result["target"]["batch"]) == (4 * 4_089_184_256, 4)
    assert result["latency"]["throughput_per_s"] == pytest.approx(
        4000 / result["latency"]["mean_ms"]
    )
    assert result["model"]["file_bytes"] == path.stat().st_size
    rewrite = result["model"]["rewrite"]
    assert (rewrite["exported_inputs"][0]["shape"], rewrite["checked_batch"]) == (
        [1, 3, 224, 224],
        4,
    )


@pytest.mark.slow
def test_another_resolution_is_the_model_as_it_would_be_exported_there():
    native, x = classifier(12, 20, "native.onnx"), noise(1, 3, 12, 20)
    copy = copy_of(classifier(), shapes={"": (1, 3, 12, 20)})
    np.testing.assert_array_equal(run(copy, x)[0], run(native, x)[0])
    both = inspected("model.onnx", batch=3, shapes={"x": (1, 3, 12, 20)})
    assert both.static.macs == 3 * (12 * 20 * 6 * 27 + 30)


@pytest.mark.slow
def test_a_batch_that_was_exported_large_can_shrink():
    text = "g (float[8,2,4] x) => (float[8,3] y) { a = Reshape(x, flat)\n y = MatMul(a, w) }"
    path, x = save(text, flat=ints(8, 8), w=(8, 3)), noise(8, 2, 4)
    np.testing.assert_allclose(run(copy_of(path, batch=1), x[:1])[0], run(path, x)[0][:1], 1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("body", "culprit"),
    [
        ("m = Softmax <axis = 0> (a)", r'"m" \(Softmax\) mixes the items'),
        ("m = CumSum(a, zero)", r'"m" \(CumSum\) mixes the items'),
        ("b = ReduceMean(a, axes)\n m = Sub(a, b)", r'"b" \(ReduceMean\) mixes or drops'),
        ("b = Transpose(a)\n c = MatMul(a, b)\n m = Mul(c, a)", r'"c" \(MatMul\) mixes or drops'),
        ("b = NonZero(a)\n m = Identity(a)", r'"b" \(NonZero\) has an output whose size depends'),
    ],
)
def test_a_model_that_mixes_its_items_is_refused_with_the_node(body, culprit):
    text = f"g (float[1,8] x) => (float[1,4] y) {{ a = MatMul(x, w)\n {body}\n y = Relu(m) }}"
    path = save(text, w=(8, 4), zero=np.int64(0), axes=ints(0))
    with pytest.raises(InputError, match=f"for a batch of 4: its node {culprit}"):
        inspected(path, batch=4)


@pytest.mark.slow
def test_mixing_is_seen_behind_a_softmax_that_hides_it():
    text = """g (float[1,8] x) => (float[1,4] y) {
        a = MatMul(x, w)
        m = CumSum(a, zero)
        b = Add(m, bias)
        y = Softmax(b)
    }"""
    path = save(text, w=(8, 4), zero=np.int64(0), bias=np.float32([100, 0, 0, 0]))
    with pytest.raises(InputError, match=r'"m" \(CumSum\)'):
        inspected(path, batch=2)


@pytest.mark.parametrize(
    ("name", "shape", "complaint"),
    [
        ("vgg19", "1x3x448x448", r"(Gemm) cannot take 1x100352"),
        ("squeezenet", "1x4x224x224", "its weights are for 3 channels"),
    ],
)
def test_a_size_that_the_weights_fix_is_refused_with_the_node(name, shape, complaint):
    line = refusal("inspect", public_model(f"onnx:light_{name}.onnx"), "--shape", shape)
    assert f"cannot be rewritten for {shape}: its node" in line
    assert complaint in line


def test_a_longer_input_is_refused_where_steps_are_unrolled():
    text = """g (float[1,3,4] x) => (float[1,4] y) {
        a = Gather <axis = 1> (x, zero)
        b = Gather <axis = 1> (x, one)
        y = Add(a, b)
    }"""
    with pytest.raises(InputError, match=r'"b" \(Gather\) takes a fixed part of an axis of 3'):
        inspected(save(text, zero=np.int64(0), one=np.int64(1)), shapes={"x": (1, 9, 4)})


def test_a_copy_that_the_runtime_refuses_is_refused():
    text = """g (float[1,3,4] x) => (float[1,3,4] y) { y = BatchNormalization(x, c, c, c, c) }"""
    with pytest.raises(InputError, match=r"cannot be rewritten for 1x5x4.*BatchNormalization"):
        inspected(save(text, opset=13, c=np.ones(3, np.float32)), shapes={"x": (1, 5, 4)})


@pytest.mark.slow
def test_a_state_input_and_a_setting_are_told_from_the_batch():
    text = """g (float[1,5,3] x, float[1,1,4] h) => (float[1,1,4] y) {
        a = Transpose <perm = [1,0,2]> (x)
        all, y = GRU <hidden_size = 4> (a, w, r, , , h)
    }"""
    found = inspected(save(text, w=(1, 12, 3), r=(1, 12, 4)), batch=2)
    assert [port.shape for port in found.model.inputs] == [(2, 5, 3), (1, 2, 4)]
    path = save("g (float[1,5] x, float[1] gain) => (float[1,5] y) { y = Mul(x, gain) }")
    assert [port.shape for port in inspected(path, batch=2).model.inputs] == [(2, 5), (1,)]


@pytest.mark.slow
def test_external_weights_come_along_and_one_items_data_fills_the_batch():
    model = parse("g (float[1,64] x) => (float[1,64] y) { y = MatMul(x, w) }", w=(64, 64))
    Path("a/data").mkdir(parents=True)
    onnx.save(model, "a/m.onnx", save_as_external_data=True, location="data/w.bin")
    record = profiler_cli.profile("a/m.onnx", batch=2, inputs={"x": noise(1, 64)}, runs=1, warmup=0)
    (result,) = record.results
    assert (result.status, result.static.macs, result.warnings) == ("ok", 2 * 64 * 64, ())
    assert sorted(path.name for path in Path("a").rglob("*")) == ["data", "m.onnx", "w.bin"]


def test_data_of_another_shape_does_not_rewrite_by_itself():
    with pytest.raises(InputError, match=r"takes 1x3x8x8\. To rewrite it for this shape, add"):
        inspected(classifier(), inputs={"x": noise(1, 8, 8, 3)})


def test_a_model_that_cannot_run_here_is_rewritten_with_a_warning():
    found = inspected(save("g (double[1,4] x) => (double[1,4] y) { y = Mish(x) }"), batch=2)
    assert found.model.rewrite.checked_batch is None
    assert "could not be checked on this machine" in found.warnings[0]


@pytest.mark.slow
def test_a_dynamic_batch_that_a_resize_drops_is_counted_in_full():
    text = "g (float[N,3,8,8] x) => (float[] y) { a = Resize(x, , , size)\n y = Conv(a, w) }"
    found = inspected(save(text, size=ints(1, 3, 16, 16), w=(4, 3, 1, 1)), batch=4)
    assert (found.model.outputs[0].shape, found.static.macs) == ((4, 4, 16, 16), 4 * 256 * 12)


@pytest.mark.slow
def test_a_transpose_that_was_written_as_a_reshape_keeps_the_items_apart():
    text = """g (float[1,5,3] x) => (float[1,4] y) {
        a = Reshape(x, by_step)
        all, last = GRU <hidden_size = 4> (a, w, r)
        y = Reshape(last, flat)
    }"""
    path = save(text, by_step=ints(5, 1, 3), w=(1, 12, 3), r=(1, 12, 4), flat=ints(1, 4))
    assert_batch_of_four_is_four_singles(path, 5, 3)


@pytest.mark.slow
def test_an_input_that_has_its_length_first_gets_its_batch_second():
    text = "g (float[5,1,3] x) => (float[] y) { y = GRU <hidden_size = 4> (x, w, r) }"
    found = inspected(save(text, w=(1, 12, 3), r=(1, 12, 4)), batch=2)
    assert found.model.inputs[0].shape == (5, 2, 3)


@pytest.mark.slow
def test_mixing_that_is_too_slight_to_show_in_the_outputs_is_still_refused():
    text = """g (float[1,8] x) => (float[1,8] y) {
        m = CumSum(x, zero)
        a = Mul(m, slight)
        y = Add(x, a)
    }"""
    with pytest.raises(InputError, match=r'"m" \(CumSum\) mixes'):
        inspected(save(text, zero=np.int64(0), slight=np.float32(1e-5)), batch=2)


@pytest.mark.parametrize(
    ("node", "output", "assumed"),
    [
        ("Resize(x, , , size)", (1, 3, 6, 6), "(Resize) keeps its output size"),
        ("MaxPool <kernel_shape = [3,3]> (x)", (1, 3, 1, 1), "(MaxPool) covers its whole input"),
    ],
)
def test_what_the_file_leaves_open_is_named_in_a_warning(node, output, assumed):
    path = save(f"g (float[1,3,3,3] x) => (float[] y) {{ y = {node} }}", size=ints(1, 3, 6, 6))
    found = inspected(path, shapes={"x": (1, 3, 9, 9)})
    assert found.model.outputs[0].shape == output
    assert assumed in found.warnings[0]


def test_half_of_an_axis_is_not_guessed_at():
    text = "g (float[1,32] x) => (float[1,16] y) { y = Slice(x, start, end, axis) }"
    path = save(text, start=ints(0), end=ints(16), axis=ints(1))
    with pytest.raises(InputError, match="takes a fixed part of an axis of 32"):
        inspected(path, shapes={"x": (1, 64)})
