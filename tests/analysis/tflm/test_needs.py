"""What TFLite Micro needs on a 32-bit board, and that no wheel is needed to say so."""

import platform
import subprocess

import pytest
from ai_edge_litert import schema_py_generated as schema

import profiler_cli
from profiler_cli.analysis.tflm.needs import micro_needs
from profiler_cli.devices.mcu import tflite_micro
from profiler_cli.graph.formats.registry import read_model
from profiler_cli.graph.ir.dimensions import ShapeRequest
from tests.analysis.tflm.operators import Operators, operator_model
from tests.support.public import public_model
from tests.support.tflite_models import Builder


def needs(path, *kernels):
    return micro_needs(read_model(path, ShapeRequest()), *kernels)


@pytest.mark.public_models
@pytest.mark.parametrize(("name", "real_bytes"), [("kws_int8", 22_828), ("vww_int8", 100_716)])
def test_the_arena_on_a_cortex_m4_with_cmsis_nn(name, real_bytes):
    found = needs(public_model(f"{name}.tflite"), ["dsp"])
    assert real_bytes <= found.arena.arena_bytes <= 1.005 * real_bytes


# `arena_used_bytes()` of TFLite Micro 90b983c2b, built for 32-bit Arm and run in QEMU, with the
# reference kernels and then with CMSIS-NN 99f736a6's sizes for no DSP, for DSP and for Helium.
USED_BYTES = {
    ("AVERAGE_POOL_2D", "int8"): (796, 796, 828, 796),
    ("BATCH_MATMUL", "int8"): (1756, 1772, 1772, 1900),
    ("CONV_2D", "float32"): (2008, 1944, 1944, 1944),
    ("CONV_2D", "int8"): (892, 1180, 1180, 1212),
    ("CONV_2D", "int16"): (1276, 1564, 1564, 1852),
    ("CONV_2D:int4", "int8"): (1468, 1180, 1180, 1212),
    ("DEPTHWISE_CONV_2D", "int8"): (892, 892, 892, 5356),
    ("DEPTHWISE_CONV_2D", "int16"): (1276, 1276, 1276, 1276),
    ("DEPTHWISE_CONV_2D:int4", "int8"): (972, 1036, 1036, 5356),
    ("FULLY_CONNECTED", "int8"): (540, 556, 556, 924),
    ("FULLY_CONNECTED:rows", "int8"): (1020, 1756, 1756, 1756),
    ("FULLY_CONNECTED:channels", "int8"): (1276, 1292, 1292, 1660),
    ("SOFTMAX", "int16"): (3244, 3244, 3244, 3244),
    ("SVDF", "int8"): (956, 956, 956, 1004),
    ("TRANSPOSE_CONV", "int8"): (3116, 1980, 1980, 1980),
    ("TRANSPOSE_CONV", "int16"): (5708, 5708, 5708, 5708),
    ("TRANSPOSE_CONV:deep", "int8"): (3436, 3244, 3244, 3244),
    ("UNIDIRECTIONAL_SEQUENCE_LSTM", "int8"): (1596, 2140, 2140, 2140),
    ("UNIDIRECTIONAL_SEQUENCE_LSTM", "int16"): (1692, 2492, 2492, 2492),
    ("VAR_HANDLE", "int8"): (2200, 2200, 2200, 2200),
    ("WHILE", "int8"): (1604, 1604, 1604, 1604),
}


@pytest.mark.parametrize(("name", "dtype"), USED_BYTES)
def test_each_kind_of_kernels_on_32_bit_arm(name, dtype):
    builds = needs(operator_model(name, dtype)).arena.builds[:4]
    # The wheel's newer FULLY_CONNECTED has 8 more bytes of options, which are then aligned.
    slack = 16 if name.startswith("FULLY_CONNECTED") else 0
    for build, used in zip(builds, USED_BYTES[name, dtype], strict=True):
        assert 0 <= build.head_bytes + build.tail_bytes - used <= slack


def test_only_a_build_with_cmsis_nn_is_charged_for_its_code():
    path = operator_model("CONV_2D", "int8")
    plain, tuned, both = (
        needs(path, kinds).arena.code_bytes
        for kinds in (["reference"], ["dsp"], ["reference", "dsp"])
    )
    assert plain < tuned == both


def test_kernels_that_cannot_run_the_model_do_not_count():
    path = operator_model("FULLY_CONNECTED:channels", "int16")
    assert "scales by channel in int16" in needs(path, ["dsp"]).error
    found = needs(path)
    assert (found.error, found.arena.kernels) == (None, ("reference",))
    assert "reference kernels" in found.warning


@pytest.mark.parametrize(
    ("name", "dtype", "words"),
    [
        ("CONV_2D", "uint8", "its CONV_2D does not take uint8."),
        ("CONV_2D:int8", "float32", "float32 with int8. Hybrid models are not supported"),
        ("CONCATENATION:many", "int8", "at most 10 inputs"),
    ],
)
def test_what_a_kernel_rejects_is_named(name, dtype, words):
    found = needs(operator_model(name, dtype))
    assert (words in found.error, found.arena.arena_bytes) == (True, None)


@pytest.mark.parametrize(("zero_point", "margin"), [(-128, 2), (0, 2), (-128, 0)])
def test_a_dilated_convolution_is_rejected_where_it_would_be_padded_wrongly(zero_point, margin):
    b = Builder()
    operands = [b.input([1, 8, 4], "int8"), b.integers([2]), b.integers([[margin, margin]])]
    b.returns(y := b.op("SPACE_TO_BATCH_ND", operands, [2, 4 + margin, 4], "int8"))
    for index in (operands[0], y):
        params = schema.QuantizationParametersT(scale=[0.1], zeroPoint=[zero_point])
        b.graph.tensors[index].quantization = params
    is_wrong = bool(zero_point and margin)
    assert ("in place of the zero point" in (needs(b.save()).error or "")) == is_wrong


def test_a_custom_kernel_of_unknown_needs_gets_no_arena():
    b = Operators("int16")
    b.add("SignalWindow", [b.x([8]), b.ones([8])], [8])
    found = needs(b.save())
    assert (found.arena.arena_bytes, found.arena.operators) == (None, ("AddWindow",))
    assert "needs of the custom kernels for SignalWindow" in found.error


@pytest.mark.slow
def test_both_commands_give_the_same_figures_where_there_is_no_wheel(monkeypatch):
    def both():
        planned = profiler_cli.plan_memory("example:kws", runtime="tflm").results[0]
        fitted = profiler_cli.fit("example:kws", "out.tflite", device="nucleo-f401re").results[0]
        return planned, fitted

    planned_here, fitted_here = both()
    monkeypatch.setattr(tflite_micro, "find_spec", lambda name: None)
    monkeypatch.setattr(platform, "machine", lambda: "aarch64")
    planned, fitted = both()
    assert (planned.status, planned.memory.tflm) == ("ok", planned_here.memory.tflm)
    assert (fitted.fit.written, fitted.budgets) == (True, fitted_here.budgets)
    assert [check.engine for check in fitted.fit.checks] == ["litert"]
    assert any("checked in LiteRT alone" in warning for warning in fitted.warnings)


def test_no_process_is_started(monkeypatch):
    path = operator_model("CONV_2D", "int8")
    monkeypatch.setattr(subprocess, "Popen", None)
    assert needs(path).arena.arena_bytes > 2 * 192
