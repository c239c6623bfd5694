"""The files that come out, and the models that are refused."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import profiler_cli
from profiler_cli.core.errors import InputError
from profiler_cli.devices.mcu.codegen.program import UnsupportedModelError, generate
from profiler_cli.graph.formats.registry import read_model
from tests.devices.mcu.codegen.layers import Layers, tuned_layers
from tests.devices.mcu.codegen.running import STRICT, cc, on_host, write
from tests.support.networks import random_onnx, random_tflite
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
    with pytest.raises(AssertionError, match=f"This model needs {needed}"):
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
    assert text.count("MPROF_SPECIALISED") < 30
    assert "MPROF_GENERAL" in text


@pytest.mark.parametrize(
    ("offsets", "arena_bytes"),
    [([16, 0, 16], 32), ([0, 0, 0], 48), ([16, 0, -1], 48), ([17, 0, 17], 48)],
    ids=["sound", "overlapping", "partial", "unaligned"],
)
def test_a_stored_plan_is_used_where_it_is_sound_and_better(offsets, arena_bytes, monkeypatch):
    def wasteful(problem):
        return problem.plan([16 * index for index in range(len(problem.buffers))])

    monkeypatch.setattr("profiler_cli.analysis.memory.packing.pack", wasteful)
    b, softmax = Layers(), ([1, 16], (1 / 256, -128), "Softmax")
    x = b.layer("SOFTMAX", [b.source([1, 16])], *softmax, beta=1.0)
    b.returns(b.layer("SOFTMAX", [x], *softmax, beta=1.0))
    b.model.metadata = [schema.MetadataT("OfflineMemoryAllocation", len(b.model.buffers))]
    b.model.buffers.append(schema.BufferT(np.int32([1, 0, 3, *offsets]).view(np.uint8)))
    assert generate(read_model(b.save()), "portable").arena_bytes == arena_bytes


def test_each_kind_of_unknown_operator_is_named_once_with_its_first_layer():
    b = Layers()
    x = b.source([4])
    for name in ("ELU", "ELU", "MyOperator"):
        x = b.layer(name, [x], [4], SCALE)
    assert refusal(b, x).startswith(
        'it has layers that cannot be compiled to C: ELU (first at "t1_1"), '
        'MyOperator (first at "t1_3"). Export it with only these operators: ADD, '
    )


@pytest.mark.parametrize("save", [lambda: random_tflite(0, "float32"), lambda: random_onnx(0)])
def test_a_float_model_is_told_to_quantize(save):
    with pytest.raises(UnsupportedModelError, match=r"^it .*--quantize int8"):
        generate(read_model(Path(save())), "dsp")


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
        "RELU on int16": b.layer(
            "RELU", [b.source([4], SCALE, "int16")], [4], SCALE, None, "int16"
        ),
        "TANH with no scale": b.op("TANH", [x], [1, 4], "int8"),
        "weights whose zero point is not 0": dense(b.scaled(b.constant(weights), 0.1, 3)),
        "weights or arguments that are not constant": dense(b.source([2, 4], SCALE)),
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
