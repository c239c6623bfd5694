"""int8 for recurrent models, whose states are compared over many steps."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

import profiler_cli
from profiler_cli import InputError
from profiler_cli.transform.convert import environments
from tests.support.conversions import run_with
from tests.support.onnx_models import save

pytestmark = pytest.mark.usefixtures("own_cache")
_MODELS = """
    import keras
    from keras import layers
    keras.utils.set_random_seed(0)
    for name in ("GRU", "LSTM"):
        parts = [keras.Input((8, 10)), getattr(layers, name)(16), layers.Dense(6)]
        keras.Sequential(parts).save(f"{name}.keras")
    parts = [keras.Input(batch_shape=(1, 1, 10)), layers.GRU(16, stateful=True), layers.Dense(6)]
    keras.Sequential(parts).save("stateful.keras")
    parts = [keras.Input(batch_shape=(1, 3, 10)), layers.LSTM(16, stateful=True), layers.Dense(6)]
    keras.Sequential(parts).save("stateful_lstm.keras")
    frame, state = keras.Input((10,), name="frame"), keras.Input((16,), name="state")
    output, (new,) = layers.SimpleRNNCell(16)(frame, [state])
    keras.Model([frame, state], [layers.Dense(6)(output), new]).save("cell.keras")
"""


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("recurrent"))
        run_with(environments.TENSORFLOW, _MODELS)
    return folder


def int8(source, output="out.tflite", **arrays):
    rng = np.random.default_rng(0)
    np.savez("data.npz", **{n: rng.uniform(-1, 1, s).astype("f") for n, s in arrays.items()})
    (result,) = profiler_cli.convert(
        source, output, quantize="int8", calibration="data.npz"
    ).results
    assert result.conversion.proof.r2 > 0.98
    return result


@pytest.mark.converters
@pytest.mark.parametrize("name", ["GRU", "LSTM"])
def test_a_keras_layer_is_unrolled_and_wholly_int8(models, name):
    result = int8(models / f"{name}.keras", x=(16, 8, 10))
    assert not result.warnings
    assert result.static.macs == 8 * 26 * 16 * {"GRU": 3, "LSTM": 4}[name] + 16 * 6 - _first_step(
        name
    )


def _first_step(name):
    """The state starts at zero, so the converter drops its first product."""
    return 16 * 16 * {"GRU": 3, "LSTM": 4}[name]


@pytest.mark.converters
def test_a_loop_in_a_tflite_file_gets_int8_weights(models):
    (before,) = profiler_cli.convert(models / "GRU.keras", "float.tflite").results
    result = int8("float.tflite", x=(16, 8, 10))
    assert result.static.weight_bytes < before.static.weight_bytes / 2


@pytest.mark.converters
def test_a_stateful_layer_keeps_its_state_and_is_compared_over_many_steps(models):
    assert int8(models / "stateful.keras", x=(32, 1, 10)).conversion.proof.steps == 200
    interpreter, outputs = Interpreter("out.tflite"), []
    interpreter.allocate_tensors()
    for _ in range(2):
        interpreter.set_tensor(
            interpreter.get_input_details()[0]["index"], np.full((1, 1, 10), 99, "b")
        )
        interpreter.invoke()
        outputs.append(interpreter.get_tensor(interpreter.get_output_details()[0]["index"]))
    assert (outputs[0] != outputs[1]).any()
    with pytest.raises(InputError, match="keeps a state between calls, which ONNX cannot"):
        profiler_cli.convert(models / "stateful.keras", "out.onnx")


@pytest.mark.converters
def test_a_stateful_lstm_is_calibrated_though_its_variables_have_handles(models):
    assert int8(models / "stateful_lstm.keras", x=(32, 3, 10)).conversion.proof.steps == 200


@pytest.mark.converters
def test_a_carried_state_has_one_scale_even_if_the_data_lacks_it_and_tanh_sets_its_own(models):
    assert int8(models / "cell.keras", frame=(32, 10)).conversion.proof.steps == 200
    interpreter = Interpreter("out.tflite")
    ports = (*interpreter.get_input_details(), *interpreter.get_output_details())
    taken, given = (port["quantization"] for port in ports if port["shape"][-1] == 16)
    assert taken == given


@pytest.mark.slow
def test_a_state_that_drifts_fails_though_each_single_step_is_close():
    text = """g (float[1,8] x, float[1,8] state) => (float[1,8] y, float[1,8] new_state)
    <float small = {0.004}> {
        step = Mul(x, small)
        new_state = Add(state, step)
        y = MatMul(new_state, w)
    }"""
    rng = np.random.default_rng(0)
    np.savez("data.npz", x=rng.uniform(0, 1, (16, 8)), state=rng.uniform(-3, 3, (16, 8)))
    options = {"quantize": "int8", "calibration": "data.npz"}
    fed_back, single = (
        profiler_cli.convert(save(text, w=(8, 8)), "out.onnx", carry=carry, **options)
        .results[0]
        .conversion.proof
        for carry in (None, "none")
    )
    assert (single.passed, single.steps) == (True, None)
    assert (fed_back.passed, fed_back.steps) == (False, 200)


@pytest.mark.slow
def test_an_onnx_gru_stores_its_weights_in_int8():
    text = (
        """g (float[8,1,32] x) => (float[1,1,64] y) { all, y = GRU <hidden_size = 64> (x, w, r) }"""
    )
    rng = np.random.default_rng(0)
    weights = {n: rng.normal(0, 0.1, (1, 192, k)).astype("f") for n, k in (("w", 32), ("r", 64))}
    result = int8(save(text, **weights), "out.onnx", x=(16, 8, 1, 32))
    assert result.static.weight_bytes == 192 * 96 + 2 * 192 * (4 + 1)  # with scales and zero points
    (dynamic,) = profiler_cli.convert("model.onnx", "out.onnx", quantize="dynamic").results
    assert dynamic.static.weight_bytes == result.static.weight_bytes
