"""Feeding state back, and the real-time factor."""

from pathlib import Path

import numpy as np
import pytest

import profiler_cli
from profiler_cli import InputError
from profiler_cli.measure.accuracy import stream
from tests.support.onnx_models import save

QUICK = {"runs": 30, "warmup": 0, "processes": 2, "threads": 1}


def accumulator(state="state", new="stateN", step="Add"):
    """Its output is the sum of all its inputs so far."""
    return save(f"""g (float[1,4] x, float[1,4] {state}) => (float[1,4] y, float[1,4] {new}) {{
        y = {step}(x, {state})  {new} = Identity(y) }}""")


@pytest.mark.parametrize(
    ("state", "new", "is_inferred"),
    [
        ("state", "stateN", True),
        ("h", "hn", True),
        ("c0", "cn", True),
        ("cache_in", "cache_out", True),
        ("in_state_3", "out_state_3", True),
        ("encoder_states", "new_encoder_states", True),
        ("audio_in", "audio_out", False),
        ("hidden_states", "hidden_states_out", False),
        ("state_1", "new_state_2", False),
    ],
)
def test_a_pair_is_inferred_only_where_the_names_leave_no_doubt(state, new, is_inferred):
    (result,) = profiler_cli.inspect(accumulator(state, new)).results
    assert result.model.carry == ({new: state} if is_inferred else {})


def test_timing_feeds_the_state_back(device):
    """Multiplying by 1,000 overflows only if each call starts from the last one's result."""
    inputs = {"x": np.full((1, 4), 1000.0), "a": np.ones((1, 4))}
    model = accumulator("a", "b", "Mul")
    for carry, expected in (("b=a", {"y": 1, "b": 1}), (None, {})):
        record = profiler_cli.profile(model, carry=carry, inputs=inputs, device=device, **QUICK)
        assert record.results[0].latency.non_finite_outputs == expected


def running_sums():
    x = np.random.default_rng(0).random((25, 4), np.float32)
    return {"x": x, "y": x.cumsum(0)}


def test_scoring_carries_the_state_over_items_and_processes(device, monkeypatch):
    monkeypatch.setattr(stream, "_MAX_SETS", 10)
    record = profiler_cli.evaluate(accumulator(), running_sums(), metric="mae", device=device)
    assert record.results[0].quality["mae"] == pytest.approx(0, abs=1e-5)


@pytest.mark.converters
def test_a_tflite_model_carries_its_state(device, monkeypatch):
    monkeypatch.delenv("MPROF_OFFLINE", raising=False)
    model = save("""g (float[1,4] x, float[1,4] state) => (float[1,4] y, float[1,4] stateN) {
        stateN = Add(x, state)  y = Neg(stateN) }""")
    profiler_cli.convert(model, "model.tflite")
    data = running_sums()
    data["y"] = -data["y"]
    options = {"metric": "mae", "device": device, "carry": {"stateN": "state"}}
    record = profiler_cli.evaluate("model.tflite", data, **options)
    assert record.results[0].quality["mae"] == pytest.approx(0, abs=1e-5)


def test_data_that_holds_the_state_is_used_as_it_is():
    data = running_sums()
    data |= {"state": np.ones((25, 4), np.float32), "y": data["x"] + 1}
    (result,) = profiler_cli.evaluate(accumulator(), data, metric="mae").results
    assert (result.model.carry, result.quality["mae"]) == ({}, 0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"carry": "stateN"}, "is not OUTPUT=INPUT"),
        ({"carry": "next=state"}, 'has no output "next". Its outputs: y, stateN'),
        ({"carry": "y=x,stateN=x"}, "another pair"),
        ({"data": running_sums(), "metric": "mae", "limit": 5}, "needs every item in order"),
        ({"audio_ms": 32, "sample_rate": 16000}, "Choose one"),
    ],
)
def test_bad_flags_are_rejected(options, message):
    with pytest.raises(InputError, match=message):
        profiler_cli.profile(accumulator(), **options)


def test_a_state_of_another_shape_is_rejected():
    model = save("g (float[1,4] x, float[1,2] s) => (float[] y) { y = Concat <axis = 1> (x, s) }")
    with pytest.raises(InputError, match=r'feed "y" \(float32 1x6\) to "s" \(float32 1x2\)'):
        profiler_cli.inspect(model, carry="y=s")


def test_the_real_time_factor_is_the_mean_time_over_the_audio_consumed():
    record = profiler_cli.profile(accumulator(), audio_ms=32, budgets="rtf<=1", **QUICK)
    (result,) = record.results
    assert result.latency.real_time_factor == pytest.approx(result.latency.mean_ms / 32)
    assert result.budgets[0].value == result.latency.real_time_factor


def test_the_audio_produced_is_counted_in_the_timed_calls(device):
    model = save("""g (float[1] length) => (float[] mel, float[] audio) {
        mel = Neg(length)  size = Cast <to = 7> (length)  audio = ConstantOfShape(size) }""")
    inputs = {"length": np.array([4000.0])}
    record = profiler_cli.profile(model, sample_rate=16000, inputs=inputs, device=device, **QUICK)
    assert record.results[0].latency.audio_ms == 250


def test_audio_whose_length_only_a_run_shows_is_counted(device):
    model = save("""g (float[1,8000] x) => (float[] audio) {
        half = Constant <value = float {2}> ()  keep = Less(x, half)  flat = Squeeze(keep)
        audio = Compress <axis = 1> (x, flat) }""")
    record = profiler_cli.profile(model, sample_rate=16000, device=device, **QUICK)
    assert record.results[0].latency.audio_ms == 500


@pytest.mark.parametrize(
    ("value", "carried"),
    [
        ("[stateN=state]", [{"stateN": "state"}]),
        ("[none, [stateN=state]]", [{}, {"stateN": "state"}]),
        ("[default, none]", [{"stateN": "state"}, {}]),
    ],
)
def test_a_sweep_carries_pairs_in_each_point_or_as_an_axis(value, carried):
    Path("sweep.yaml").write_text(f"models: [{accumulator()}]\ncarry: {value}\nruns: 1\nwarmup: 0")
    assert [r.model.carry for r in profiler_cli.sweep("sweep.yaml", "out").results] == carried


def test_a_state_that_comes_first_is_not_the_output_to_score():
    model = save("""g (float[1,4] x, float[1,4] h) => (float[1,4] hn, float[1,4] y) {
        y = Add(x, h)  hn = Sub(y, y) }""")
    x = np.ones((5, 4), np.float32)
    (result,) = profiler_cli.evaluate(model, {"x": x, "labels": x}, metric="mae").results
    assert (result.quality["mae"], list(result.warnings)) == (0, [])
