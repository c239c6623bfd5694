"""The files that come out, and the models that are refused."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import profiler_cli
from profiler_cli.core.errors import InputError
from profiler_cli.devices.mcu.codegen.lowering import UnsupportedModelError
from profiler_cli.devices.mcu.codegen.program import generate
from profiler_cli.graph.formats.registry import read_model
from tests.devices.mcu.codegen.layers import Layers, tuned_layers
from tests.devices.mcu.codegen.running import STRICT, cc, on_host, write
from tests.support.networks import random_onnx
from tests.support.public import ROOT

SCALE = 0.25, 0


def relu(name=None):
    b = Layers()
    x = b.scaled(b.input([1, 3], "int8", name), *SCALE)
    y = b.layer("RELU", [x], [1, 3], SCALE)
    b.graph.tensors[y].name = name or "y"
    return b.returns(y).save()


def refusal(b, *outputs):
    with pytest.raises(UnsupportedModelError) as caught:
        generate(read_model(b.returns(*outputs).save()), "portable")
    return str(caught.value)


def test_the_header_describes_each_port_and_the_arena():
    program = generate(read_model(relu()), "portable")
    header = program.files["model.h"]
    assert 'Output 0: "y"\n *     int8, shape [1, 3], scale 0.25, zero point 0\n' in header
    assert "#define MODEL_LAYERS 1\n" in header
    # The ReLU runs in place.
    assert "#define MODEL_ARENA_BYTES 16\n" in header
    assert (program.arena_bytes, program.weight_bytes) == (16, 256)


@pytest.mark.cc
@pytest.mark.parametrize("language", ["c", "c++"])
def test_two_models_link_into_one_program(language):
    if language == "c++" and not shutil.which("c++"):
        pytest.skip("there is no C++ compiler")
    for prefix in ("first", "second"):
        write(generate(read_model(relu()), "portable", prefix), ".")
    cc(*STRICT, "-c", "first.c", "second.c")
    main = Path(__file__).with_name("two_models.c")
    cc("-I.", "first.o", "second.o", "-x", language, main, "-o", "both")
    assert subprocess.run(["./both"]).returncode == 7


@pytest.mark.cc
def test_names_stay_inert_text():
    path = relu('*/\n#error "x" /* ??/\n\\\n$prefix @ \u202e\0')
    assert on_host(path, [[np.int8([-1, 0, 1])]]) == [[bytes([0, 0, 1])]]
    assert all(text.isascii() for text in generate(read_model(path), "dsp").files.values())


@pytest.mark.cc
@pytest.mark.parametrize(
    ("kernels", "needed"), [("dsp", "the DSP extension"), ("helium", "Helium")]
)
def test_tuned_kernels_say_what_a_compiler_lacks(kernels, needed):
    write(generate(read_model(relu()), kernels), ".")
    with pytest.raises(AssertionError, match=f"with {needed}, or export again"):
        cc("-c", "model.c")


def test_another_process_writes_the_same_text():
    path = tuned_layers(0)
    script = (
        "from pathlib import Path; from profiler_cli.devices.mcu.codegen.program import generate;"
        "from profiler_cli.graph.formats.registry import read_model;"
        f"print(generate(read_model(Path('{path}')), 'dsp').files['model.c'], end='')"
    )
    environment = {**os.environ, "PYTHONHASHSEED": "1", "PYTHONPATH": str(ROOT)}
    text = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert text == generate(read_model(path), "dsp").files["model.c"]
    assert text.count("static void") < 40
    assert "call->shape" in text


@pytest.mark.cc
def test_macros_describe_each_port_under_its_name_in_the_signature():
    b = Layers()
    inputs = [b.source([1, 49, 10], (0.5847029, 83)), b.source([], None, "float32")]
    b.returns(
        *(b.layer("RELU", [inputs[0]], [1, 49, 10], (2.0, -128)) for _ in "ab"), signature="s"
    )
    ports = b.model.signatureDefs[0]
    ports.inputs[0].name, ports.inputs[1].name = "mel spectrum:0", "\u97f3"
    ports.outputs[0].name, ports.outputs[1].name = "class.scores", "class_scores"
    write(generate(read_model(b.save()), "portable", "kws"), ".")
    Path("main.c").write_text(
        '#include "kws.h"\n#include <stdio.h>\n'
        "static KWS_INPUT_MEL_SPECTRUM_0_TYPE frames[KWS_INPUT_MEL_SPECTRUM_0_ELEMENTS];\n"
        "static const int shape[KWS_INPUT_MEL_SPECTRUM_0_RANK] = KWS_INPUT_MEL_SPECTRUM_0_SHAPE;\n"
        'int main(void) { printf("%d %d %d %.7f %d %d %d %g %d", (int)sizeof frames, shape[1],'
        "KWS_INPUT_MEL_SPECTRUM_0_DIM_2, KWS_INPUT_MEL_SPECTRUM_0_SCALE,"
        "KWS_INPUT_MEL_SPECTRUM_0_ZERO_POINT, KWS_INPUT_1_INDEX, KWS_OUTPUT_CLASS_SCORES_1_INDEX,"
        "KWS_OUTPUT_CLASS_SCORES_SCALE, 1-KWS_OUTPUT_CLASS_SCORES_ZERO_POINT); }\n"
    )
    cc(*STRICT, "main.c", "-o", "main")
    assert subprocess.check_output(["./main"], text=True) == "490 49 10 0.5847029 83 1 1 2 129"


def test_only_the_layers_that_block_an_output_are_named_each_kind_once_and_briefly():
    b = Layers(dtype="float32")
    x = b.source([4])
    b.layer("ATAN2", [x, x], [4], None)  # nothing reads it
    for name in ("SIGN", "SIGN", "MyOperator"):
        x = b.layer(name, [x], [4], None)
    b.graph.tensors[x].name = "sequential_1/a_block_with_a_long_name/inner/Op;other/BiasAdd"
    found = b.op("WHERE", [b.op("LESS", [x, x], [4], "bool")], [-1, 1], "int64")
    assert refusal(b, b.op("CAST", [found], [-1, 1], "int32")).startswith(
        'it has layers that cannot be compiled to C: SIGN (first at "t1_2"), the custom operator '
        'MyOperator (first at "a_block_with_a_long_name/inner/Op"), WHERE (first at "t1_6"). '
    )


def test_an_onnx_model_is_told_to_convert():
    with pytest.raises(UnsupportedModelError, match=r"^it .*convert --to tflite"):
        generate(read_model(Path(random_onnx(0))), "dsp")


def test_layers_that_the_kernels_would_get_wrong_are_refused_with_the_reason():
    b = Layers()
    x, image = b.source([1, 4], SCALE), b.source([1, 4, 4, 1], SCALE)
    weights = np.ones((2, 4), np.int8)

    def dense(weights, units=2, **fields):
        return b.layer(
            "FULLY_CONNECTED", [x, weights], [1, units], SCALE, "FullyConnected", **fields
        )

    pool = {"filterHeight": 4, "filterWidth": 4, "strideH": 4, "strideW": 4}
    corner, size = b.constant(np.int32([0, 3])), b.constant(np.int32([1, 2]))
    layers = {
        "FLOOR on int8": b.layer("FLOOR", [x], [1, 4], SCALE),
        "TANH with no scale": b.op("TANH", [x], [1, 4], "int8"),
        "with uint8 weights": dense(b.scaled(b.constant(weights.view(np.uint8)), 0.1)),
        "activation that is not a ReLU": dense(
            b.scaled(b.constant(weights), 0.1), fusedActivationFunction=4
        ),
        "FULLY_CONNECTED with shapes that do not fit": dense(b.scaled(b.constant(weights), 0.1), 3),
        "SLICE with shapes that do not fit": b.layer("SLICE", [x, corner, size], [1, 2], SCALE),
        "MAX_POOL_2D that changes the scale": b.layer(
            "MAX_POOL_2D", [image], [1, 1, 1, 1], (1, 0), "Pool2D", **pool
        ),
        "inputs with different scales": b.layer(
            "CONCATENATION", [x, x], [2, 4], (1, 0), "Concatenation"
        ),
        "LOGISTIC with an output whose scale is not 1/256": b.layer("LOGISTIC", [x], [1, 4], SCALE),
        "MEAN with operands that do not fit it": b.layer("MEAN", [x, corner], [1], SCALE),
    }
    message = refusal(b, *layers.values())
    assert [reason for reason in layers if reason not in message] == []


@pytest.mark.parametrize(
    ("kernels", "prefix", "complaint"),
    [
        ("neon", "m", "does not take .neon."),
        ("dsp", "../m", "cannot start C names"),
        ("dsp", "mprof", "cannot start C names"),
    ],
)
def test_bad_arguments_are_refused(kernels, prefix, complaint):
    with pytest.raises(InputError, match=complaint):
        profiler_cli.export(relu(), "out", kernels=kernels, name=prefix)
