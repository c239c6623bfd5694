import numpy as np
import pytest

from profiler_cli.analysis.estimate.kernels import list_kernels
from profiler_cli.analysis.estimate.roofline import roofline
from profiler_cli.graph.formats.registry import read_model
from tests.support.onnx_models import one_node
from tests.support.sheets import ONLY_COMPUTE, ONLY_MEMORY, toy_device


def bound(op, inputs, attributes=None, threads=None, dtype=None, **figures):
    (kernel,) = list_kernels(read_model(one_node(op, inputs, **(attributes or {}))))
    return roofline(kernel, toy_device(**figures).sheets[0], threads, dtype)


def product(**options):
    """2,000,000 FLOPs, and (20,000 + 10,000 + 5,000) x 4 = 140,000 bytes."""
    return bound("MatMul", [(100, 200), np.ones((200, 50), np.float32)], **options)


def convolution(side=3, convolutions="direct", figures=ONLY_COMPUTE, **attributes):
    """At a side of 3: 2 x 64 x 16 x 72 = 147,456 FLOPs, and (512 + 1,152 + 1,024) x 4 bytes."""
    inputs = [(1, 8, 8, 8), np.ones((16, 8, side, side), np.float32)]
    attributes = {"pads": [side // 2] * 4} | attributes
    return bound("Conv", inputs, attributes, convolutions=convolutions, **figures)


def test_a_product_is_bound_by_its_arithmetic_at_the_share_of_peak_plus_its_launch():
    time = product(
        compute_share={"low": "25%", "expected": "50%", "high": "80%"},
        launch={"low": "1 us", "expected": "2 us", "high": "4 us"},
    )
    times = (time.ideal_ms, time.low_ms, time.expected_ms, time.high_ms)
    assert times == pytest.approx((2, 2.501, 4.002, 8.004))
    assert (time.bound, time.algorithm, time.note) == ("compute", None, None)


def test_a_relu_is_bound_by_its_traffic_and_a_small_one_by_its_launch():
    large = bound("Relu", [(1000,)], memory_share="40%", launch="1 us")
    assert (large.ideal_ms, large.expected_ms) == pytest.approx((0.008, 0.021))
    assert (large.bound, bound("Relu", [(10,)], launch="1 us").bound) == ("memory", "launch")


@pytest.mark.parametrize(
    ("processor", "layout", "launches"), [("gpu", 0, 50), ("gpu", 1, 3), ("npu", 0, 1)]
)
def test_a_gpu_launches_each_time_step_of_a_recurrent_layer(processor, layout, launches):
    inputs = [(50, 3, 4), np.ones((1, 8, 4), np.float32), np.ones((1, 8, 2), np.float32)]
    attributes = {"hidden_size": 2, "layout": layout}
    time = bound("LSTM", inputs, attributes, processor=processor, launch="100 ms")
    assert time.expected_ms == pytest.approx(100 * launches, rel=0.01)


def test_a_change_of_shape_takes_no_time():
    assert bound("Flatten", [(4, 100)], launch="1 us").high_ms == 0


def test_half_precision_has_its_own_rate_for_each_family_and_half_the_bytes():
    peak = {"float32": "1 GFLOP/s", "float16": {"products": "8 GFLOP/s", "other": "2 GFLOP/s"}}
    assert product(dtype="float16", peak=peak).ideal_ms == pytest.approx(0.25)
    relu = bound("Relu", [(1000,)], dtype="float16", peak=peak, **ONLY_COMPUTE)
    assert relu.ideal_ms == pytest.approx(0.0005)
    assert product(dtype="float16", **ONLY_MEMORY).ideal_ms == pytest.approx(0.07)


def test_a_type_without_a_rate_borrows_one_and_says_so():
    time = product(dtype="bfloat16")
    assert time.ideal_ms == pytest.approx(2)
    assert "no rate for bfloat16, so its rate for float32" in time.note


@pytest.mark.parametrize(("threads", "ms"), [(1, 8), (2, 4), (None, 2 * 4 / 3), (8, 2), (9, 2)])
def test_threads_take_the_fastest_cores_first(threads, ms):
    # 4 x 25% + 2 x 100% + 2 x 50% is four fast cores' worth, and the default leaves out the slow.
    cores = [{"count": n, "speed": speed} for n, speed in ((4, "25%"), (2, "100%"), (2, "50%"))]
    time = product(processor="cpu", cores=cores, threads=threads)
    assert time.ideal_ms == pytest.approx(ms)
    assert bool(time.note) == (threads == 9)


def test_gemm_writes_and_reads_a_buffer_which_the_ideal_leaves_out():
    time = convolution(convolutions="gemm", figures=ONLY_MEMORY)
    # The buffer has 64 rows of 72 floats.
    assert (time.ideal_ms, time.expected_ms) == pytest.approx((0.010752, 0.010752 + 0.036864))
    pointwise = convolution(1, "gemm", ONLY_MEMORY)
    assert pointwise.expected_ms == pytest.approx(pointwise.ideal_ms)


def test_winograd_has_its_products_and_its_transforms():
    time = convolution(convolutions="direct, winograd")
    # Four tiles of 6x6: 2 x 4 x 36 x 8 x 16 = 36,864, and 4 x (156 x 8 + 100 x 16) = 11,392.
    assert (time.algorithm, time.expected_ms) == ("winograd", pytest.approx(0.048256))
    assert convolution().expected_ms == pytest.approx(0.147456)


def test_winograd_pays_for_its_traffic_and_loses_where_memory_is_slow():
    # 10,752 + 2 x 4 x 36 x (8 + 16) x 4 for the tiles + 3 x 4,608 for the larger filters.
    time = convolution(convolutions="direct, winograd", figures={})
    assert (time.ideal_ms, time.expected_ms) == pytest.approx((0.048256, 0.052224))
    slow = convolution(convolutions="direct, winograd", figures={"bandwidth": "100 MB/s"})
    assert (slow.algorithm, slow.expected_ms) == ("direct", pytest.approx(0.147456))
    assert slow.ideal_ms <= slow.low_ms <= slow.expected_ms <= slow.high_ms


@pytest.mark.parametrize("other", [{"side": 5}, {"strides": [2, 2]}, {"dilations": [2, 2]}])
def test_winograd_is_only_for_dense_3x3_windows(other):
    assert convolution(convolutions="gemm, winograd", **other).algorithm == "gemm"
