"""Variables, loops and branches, and the calls that are written once for many trips."""

import numpy as np
import pytest

from profiler_cli.devices.mcu.codegen.lowering import UnsupportedModelError
from profiler_cli.devices.mcu.codegen.program import generate
from profiler_cli.graph.formats.registry import read_model
from tests.devices.mcu.codegen.every_operator import MoreLayers, add_layer
from tests.devices.mcu.codegen.running import (
    differences,
    differing_layers,
    on_host,
    on_micro,
    seeded_inputs,
)
from tests.support.tflite_models import Builder

pytestmark = pytest.mark.cc


def delay_line():
    """Save a model that returns its last four inputs, which are at first 1, 2 and 3."""
    b, scale = MoreLayers(), (0.1, -5)

    def handle():
        return b.op("VAR_HANDLE", [], [], "resource", "VarHandle", sharedName="past")

    b.op("CALL_ONCE", [], options="CallOnce", outputs=[], initSubgraphIndex=1)
    past = b.layer("READ_VARIABLE", [name := handle()], [3], scale)
    seen = b.layer("CONCATENATION", [past, b.source([1], scale)], [4], scale, "Concatenation")
    kept = b.layer("SLICE", [seen, b.integers([1]), b.integers([3])], [3], scale)
    b.op("ASSIGN_VARIABLE", [name, kept], outputs=[])
    b.returns(seen, past).subgraph()
    b.op(
        "ASSIGN_VARIABLE", [handle(), b.scaled(b.constant(np.int8([1, 2, 3])), *scale)], outputs=[]
    )
    return b.save()


def test_a_variable_starts_with_its_first_value_and_returns_to_it_on_a_reset():
    found = on_host(delay_line(), [[np.int8([7])], [np.int8([8])], None, [np.int8([9])]])
    assert [[list(output) for output in outputs] for outputs in found] == [
        [[1, 2, 3, 7], [1, 2, 3]],
        [[2, 3, 7, 8], [2, 3, 7]],
        [[1, 2, 3, 9], [1, 2, 3]],
    ]


@pytest.mark.parametrize("dtype", ["int8", "int16"])
def test_recurrent_layers_stay_bit_identical_over_many_calls_and_after_a_reset(dtype):
    b = MoreLayers(3)
    outputs = [add_layer(b, "UNIDIRECTIONAL_SEQUENCE_LSTM", dtype)[0] for _ in range(6)]
    path = b.returns(*outputs, *(add_layer(b, "SVDF", "int8")[0] for _ in range(6))).save()
    samples = seeded_inputs(path, 200)
    expected = on_micro(path, samples)
    assert on_host(path, [*samples, None, *samples[:3]], by_layer=True) == expected + expected[:3]


def recurrent_loop(trips, is_counted=True):
    """Save h = tanh(W h + x[i]) in a WHILE, which also writes each h into a sequence."""
    b, shapes = Builder(), ([], [1, 4], [trips, 1, 4], [trips, 1, 4])
    types = "int32", "float32", "float32", "float32"
    x = b.input(shapes[3])
    start = b.integers(0) if is_counted else b.input([], "int32")
    firsts = [start, *(b.constant(np.zeros(shape, np.float32)) for shape in shapes[1:3]), x]
    results = list(map(b.tensor, shapes, types))
    b.op(
        "WHILE", firsts, options="While", outputs=results, condSubgraphIndex=1, bodySubgraphIndex=2
    )
    b.returns(*results[1:3]).subgraph()
    i, *_ = map(b.input, shapes, types)
    b.returns(b.op("LESS", [i, b.integers(trips)], [], "bool")).subgraph()
    i, h, sequence, x = map(b.input, shapes, types)
    now = b.op("GATHER", [x, i], [1, 4], options="Gather")
    h = b.op("TANH", [b.op("ADD", [b.dense(h, 4, 4), now], [1, 4], options="Add")], [1, 4])
    row = b.op("RESHAPE", [h, b.integers([1, 1, 4])], [1, 1, 4])
    corner = b.pack(i, b.integers(0), b.integers(0))
    sequence = b.op("DYNAMIC_UPDATE_SLICE", [sequence, row, corner], shapes[2])
    return b.returns(b.op("ADD", [i, b.integers(1)], [], "int32", "Add"), h, sequence, x).save()


@pytest.mark.parametrize("trips", [1, 3, 40])
def test_a_loop_of_a_known_length_gives_tflite_micros_results(trips):
    path = recurrent_loop(trips)
    assert not differing_layers("host", path, seeded_inputs(path, 2))


def test_a_longer_loop_takes_no_more_flash():
    short, long = (generate(read_model(recurrent_loop(n)), "dsp") for n in (40, 400))
    assert long.weight_bytes == short.weight_bytes
    assert long.files["model.c"].count("arena + ") == short.files["model.c"].count("arena + ")


def test_a_loop_whose_length_depends_on_data_is_rejected():
    with pytest.raises(UnsupportedModelError, match="WHILE whose trips or shapes depend on data"):
        generate(read_model(recurrent_loop(3, is_counted=False)), "portable")


def test_the_data_can_choose_a_branch():
    b = Builder()
    inputs = [b.input([1], "bool"), b.input([5])]
    b.returns(b.op("IF", inputs, [5], options="If", thenSubgraphIndex=1, elseSubgraphIndex=2))
    for name in ("NEG", "SQUARE"):
        b.subgraph()
        b.returns(b.op(name, [b.input([5])], [5]))
    x = np.float32([1, -2, 3, 4, 5])
    found = on_host(b.save(), [[np.array([choice]), x] for choice in (True, False)])
    assert found == [[(-x).tobytes()], [(x * x).tobytes()]]


def test_unrolled_steps_with_scales_of_their_own_share_their_weights_and_their_kernel():
    b = MoreLayers()
    x, weights = b.source([1, 64]), b.stored([64, 64], (0.001, 0))
    for _ in range(20):
        x = b.layer("FULLY_CONNECTED", [x, weights], [1, 64], b._scale(), "FullyConnected")
    model = read_model(b.returns(x).save())
    portable, dsp = (generate(model, kernels) for kernels in ("portable", "dsp"))
    assert portable.weight_bytes == 64 * 64 + 20 * 64 * 5
    assert portable.files["model.c"].count("mprof_convolve(") == 1
    # The stream has two more words for each pair of channels. A zero point becomes a bias.
    biased = sum(
        bool(b.graph.tensors[op.inputs[0]].quantization.zeroPoint[0]) for op in b.graph.operators
    )
    assert dsp.weight_bytes == 64 * 64 + 32 * 8 + 20 * 64 * 5 + biased * 64 * 4
    assert dsp.files["model.c"].count("MPROF_DSP_ONE_BY_SIX(") == 1
    assert dsp.files["model.c"].count("mprof_dsp_summed(") == 2  # with biases, and without


def test_weights_of_int8_or_float16_serve_a_float_layer():
    b = MoreLayers(dtype="float32")
    x, steps = b.source([3, 16]), np.linspace(0.01, 0.02, 5, dtype=np.float32)
    whole = b.numbers.integers(-127, 128, (5, 16)).astype(np.int8)
    halves = b.op("DEQUANTIZE", [b.constant((whole / 64).astype(np.float16))], [5, 16])
    outputs = [
        b.layer("FULLY_CONNECTED", [x, weights, -1], [3, 5], None, "FullyConnected")
        for weights in (b.scaled(b.constant(whole), steps), halves)
    ]
    (sample,) = seeded_inputs(path := b.returns(*outputs).save(), 1)
    expected = [
        (sample[0] @ w.T).astype(np.float32).tobytes() for w in (whole * steps[:, None], whole / 64)
    ]
    assert not differences(path, on_host(path, [sample]), [expected])
