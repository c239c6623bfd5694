"""Where ONNX's shape inference and onnxruntime disagree, the shape is the one that would run."""

import numpy as np
import onnxruntime
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument, RuntimeException

from profiler_cli import InputError
from tests.support.onnx_models import inspected, one_node, save


def floats(*values):
    return np.array(values, np.float32)


def ones(*shape):
    return np.ones(shape, np.float32)


def shape_that_runs(path):
    session = onnxruntime.InferenceSession(str(path))
    feeds = {item.name: ones(*item.shape) for item in session.get_inputs()}
    return session.run(None, feeds)[0].shape


def assert_shape_is_the_runtimes(path):
    result = inspected(path)
    assert (result.model.outputs[0].shape, result.static.exact) == (shape_that_runs(path), True)


@pytest.mark.parametrize(
    ("op", "opset", "operands", "attributes"),
    [
        ("Upsample", 7, [], {"scales": [1.0, 1.0, 1.3, 1.3]}),
        ("Upsample", 9, [floats(1, 1, 1.3, 1.3)], {}),
        ("Resize", 10, [floats(1, 1, 0.7, 1.3)], {}),
        ("Resize", 11, [floats(), floats(1, 1, 0.7, 1.3)], {}),
        ("Resize", 11, [floats(), floats(), np.array([1, 3, 7, 9])], {}),
        ("Resize", 19, [None, floats(1, 1, 0.699, 1 / 3)], {}),
        ("Resize", 19, [None, floats(1.3, 0.7)], {"axes": [-1, 2]}),
    ],
)
def test_a_fractional_scale_is_multiplied_in_float32(op, opset, operands, attributes):
    path = one_node(op, [(1, 3, 100, 20), *operands], opset=opset, **attributes)
    assert_shape_is_the_runtimes(path)


@pytest.mark.parametrize("policy", ["not_larger", "not_smaller"])
@pytest.mark.parametrize(("image", "sizes"), [((36, 90), (23, 53)), ((36, 45), (50, 20))])
def test_a_size_that_keeps_the_aspect_ratio_is_rounded_in_float32(policy, image, sizes):
    inputs = [(1, 1, *image), None, None, np.array(sizes)]
    path = one_node("Resize", inputs, axes=[2, 3], keep_aspect_ratio_policy=policy)
    assert_shape_is_the_runtimes(path)


@pytest.mark.parametrize("auto_pad", ["SAME_UPPER", "SAME_LOWER", "VALID"])
@pytest.mark.parametrize(
    ("kernel", "geometry"),
    [
        (3, {"strides": [2], "output_padding": [1]}),
        (3, {"strides": [3], "output_padding": [2], "dilations": [2]}),
        (2, {"strides": [4], "output_padding": [3]}),
        (1, {"strides": [3], "output_padding": [1]}),
        (3, {"strides": [2], "output_padding": [1], "output_shape": [21]}),
    ],
)
def test_output_padding_does_not_grow_a_same_transposed_convolution(auto_pad, kernel, geometry):
    inputs = [(1, 1, 10), ones(1, 1, kernel)]
    assert_shape_is_the_runtimes(one_node("ConvTranspose", inputs, auto_pad=auto_pad, **geometry))


@pytest.mark.parametrize("frame", [[ones(64)], [None, np.int64(64)]])
def test_a_real_signal_may_come_without_its_last_axis(frame):
    path = one_node("STFT", [(2, 400), np.int64(16), *frame], onesided=1)
    assert_shape_is_the_runtimes(path)
    # 2 signals x 22 frames, each 2.5 x 64 x log2(64).
    assert inspected(path).static.flops == 2 * 22 * 960


@pytest.mark.parametrize(
    ("op", "inputs", "attributes"),
    [
        ("Conv", [(1, 1, 3, 3), ones(1, 1, 4, 4)], {}),
        ("Conv", [(1, 1, 8, 3), ones(1, 1, 4, 4)], {"strides": [4, 4]}),
        ("Conv", [(1, 1, 3), ones(1, 1, 3)], {"strides": [2], "dilations": [2], "pads": [0, 1]}),
        ("com.microsoft.FusedConv", [(1, 1, 1, 1), ones(1, 1, 7, 7)], {"activation": "Relu"}),
        ("ConvTranspose", [(1, 1, 1), ones(1, 1, 2)], {"pads": [1, 1]}),
        ("MaxPool", [(1, 1, 1)], {"kernel_shape": [5], "strides": [2], "ceil_mode": 1}),
        ("STFT", [(1, 63, 1), np.int64(16), ones(64)], {}),
        ("Col2Im", [(1, 4, 9), np.array([40, 40]), np.array([2, 2])], {}),
        ("Col2Im", [(1, 5, 9), np.array([4, 4]), np.array([2, 2])], {}),
        ("Col2Im", [(1, 25, 1), np.array([4, 4]), np.array([5, 5])], {"strides": [2, 2]}),
    ],
)
def test_an_input_too_small_for_the_runtime_gives_no_figure(op, inputs, attributes):
    path = one_node(op, inputs, **attributes)
    with pytest.raises((Fail, InvalidArgument, RuntimeException)):
        shape_that_runs(path)
    cost = inspected(path).static
    assert (cost.flops, cost.totals) == (None, "partial")
    assert cost.inexact_nodes[0].reason.startswith("it cannot take")


@pytest.mark.parametrize(
    ("op", "inputs", "attributes"),
    [
        ("Conv", [(1, 1, 3), ones(1, 1, 4)], {"strides": [4], "pads": [0, 1]}),
        ("Conv", [(1, 1, 1), ones(1, 1, 7)], {"auto_pad": "SAME_UPPER"}),
        ("MaxPool", [(1, 1, 1)], {"kernel_shape": [2], "strides": [2]}),
        ("AveragePool", [(1, 1, 3)], {"kernel_shape": [7], "strides": [7], "ceil_mode": 1}),
        (
            "Col2Im",
            [(1, 8, 8), np.array([4, 4]), np.array([2, 2])],
            {"pads": [1] * 4, "dilations": [2, 2], "strides": [1, 2]},
        ),
    ],
)
def test_a_large_kernel_that_the_runtime_takes_is_counted(op, inputs, attributes):
    assert_shape_is_the_runtimes(one_node(op, inputs, **attributes))


def test_a_same_pool_that_skips_elements_is_counted_since_some_kernels_run_it():
    geometry = {"kernel_shape": [1, 1], "strides": [2, 2], "auto_pad": "SAME_UPPER"}
    # The kernel that also returns the indices takes the negative padding on every processor.
    assert_shape_is_the_runtimes(one_node("MaxPool", [(1, 1, 4, 4)], outputs=2, **geometry))


@pytest.mark.parametrize(("shape", "exact"), [((1, 4, 4, 1), True), ((1, 3, 4, 8), False)])
def test_a_kernel_is_held_against_the_spatial_axes_when_channels_come_last(shape, exact):
    inputs = [shape, ones(2, 4, 4, shape[3])]
    path = one_node("com.microsoft.NhwcConv", inputs, strides=[4, 4])
    assert inspected(path).static.exact == exact


@pytest.mark.parametrize(
    "layer", ["Conv <strides = [4, 4]> (x, w)", "MaxPool <kernel_shape = [4, 4]> (x)"]
)
def test_the_layer_that_lacks_room_is_named_and_not_a_later_reshape(layer):
    text = f"""g (float[1,1,H,W] x) => (float[] y) <int64[2] s = {{1, 4}}> {{
        patches = {layer}
        y = Reshape(patches, s)
    }}"""
    path = save(text, w=(1, 1, 4, 4))
    with pytest.raises(InputError, match=r'node "patches" .* kernel is larger .* Check --shape'):
        inspected(path, dims={"H": 3, "W": 3})
    by_default = inspected(path)
    assert [node.name for node in by_default.static.inexact_nodes] == ["patches"]
    assert "--dim H=N" in by_default.warnings[0]


@pytest.mark.parametrize("start", [5, -1, -50, 2**63 - 1])
@pytest.mark.parametrize("end", [2**31 - 1, 2**63 - 1, -(2**63), 100])
def test_a_backward_slice_to_the_largest_integer_reaches_the_start(start, end):
    bounds = [np.array([value]) for value in (start, end, -1, -2)]
    assert_shape_is_the_runtimes(one_node("Slice", [(3, 10), *bounds]))


def test_a_negative_size_is_refused_by_name():
    path = one_node("SplitToSequence", [(4,), np.array([-2, 1])])
    with pytest.raises((Fail, InvalidArgument, RuntimeException)):
        shape_that_runs(path)
    with pytest.raises(InputError, match='"out0" has a negative size'):
        inspected(path)
