"""A gate gives a verdict only on two sides that did the same, known work."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import profiler_cli
from profiler_cli import InputError
from profiler_cli.core.record import Record
from tests.support.command import QUICK, mprof, refusal, validated
from tests.support.conversions import convnet
from tests.support.onnx_models import repeating, save, selecting
from tests.support.toy import toy_processes

pytestmark = pytest.mark.usefixtures("toys")
GATE = ("--max-slowdown", "5%")
TOY = ("--device", "toy")


def sequences(path, length="seq", batch="N", width=8):
    text = f"g (float[{batch},{length},{width}] x) => (float[] y) {{ y = MatMul(x, w) }}"
    return save(text, path=path, w=(width, 4))


def verdict(*arguments, **options):
    (comparison,) = profiler_cli.compare(*arguments, max_slowdown=0.05, **options).comparisons
    return comparison.gate.verdict


def saved(name, *arguments):
    mprof("profile", *arguments, *TOY, "-o", name)
    toy_processes()
    return name


def test_a_dimension_left_at_1_gives_no_verdict_and_its_flag_settles_it():
    pair = sequences("a.onnx"), sequences("b.onnx", "length")
    assert "--dim seq=N" in refusal("compare", *pair, *GATE, *TOY)
    assert "--dim length=N" in refusal("compare", *pair, *GATE, *TOY, "--dim", "seq=64")
    assert not toy_processes()
    assert verdict(*pair, device="toy", dims={"seq": 64, "length": 64}) == "pass"
    assert verdict(*pair, device="toy", accept="defaults") == "pass"


def test_a_record_that_was_timed_at_a_guess_gives_no_verdict():
    record = saved("a.json", sequences("a.onnx"))
    message = refusal("compare", record, "a.onnx", *GATE)
    assert "Save the record of a.onnx again" in message
    assert "--dim seq=N" in message


def test_a_guess_in_a_record_passes_no_budget_of_the_other_side():
    mprof("inspect", sequences("a.onnx"), "-o", "static.json")
    for record in ("static.json", saved("a.json", "a.onnx")):
        mprof("compare", record, "a.onnx", "--budget", "macs=1M", code=1)
        mprof("compare", record, "a.onnx", "--budget", "macs=1M", "--dim", "seq=4")


def test_a_model_cannot_pass_by_taking_a_smaller_input():
    short, long = sequences("short.onnx", 8), sequences("long.onnx", 2048)
    assert "--allow-mismatch" in mprof("compare", long, short, *GATE, *TOY, code=2).stderr
    assert verdict(short, long, device="toy") == "pass"  # a toy's time follows the batch alone


@pytest.mark.parametrize(
    ("other", "dims", "advice"),
    [
        ({"length": 16}, {"seq": 64}, "--dim or --shape"),
        ({"length": "length"}, {"seq": 64, "length": 16}, "--dim or --shape"),
        ({"batch": 4}, {"seq": 64}, "--batch"),
    ],
    ids=["fixed", "set apart", "batch"],
)
def test_sides_of_different_sizes_give_no_verdict(other, dims, advice):
    pair = sequences("a.onnx"), sequences("b.onnx", **other)
    with pytest.raises(InputError, match=advice):
        verdict(*pair, device="toy", dims=dims)
    record = profiler_cli.compare(*pair, device="toy", dims=dims)
    assert not record.comparisons[0].same_work
    assert verdict(*pair, device="toy", dims=dims, allow_mismatch=True) in ("pass", "fail")


@pytest.mark.parametrize("other", [{"length": 64}, {"width": 16}], ids=["fixed", "wider"])
def test_another_model_at_the_same_length_is_judged(other):
    pair = sequences("a.onnx"), sequences("b.onnx", **other)
    assert verdict(*pair, device="toy", dims={"seq": 64}) == "pass"


def test_a_gate_against_a_record_needs_the_very_data_of_the_record():
    np.save("steps.npy", np.int64(200))
    record = saved("a.json", repeating(), "--input", "steps=steps.npy")
    assert verdict(record, "loop.onnx") == "pass"
    assert verdict(record, "loop.onnx", inputs={"steps": np.int64(200)}) == "pass"
    np.save("steps.npy", np.int64(1))
    assert "different data from steps.npy" in refusal("compare", record, "loop.onnx", *GATE)
    later = saved("b.json", "loop.onnx", "--input", "steps=steps.npy")
    assert "different data from steps.npy" in refusal("compare", record, later, *GATE)
    Path("steps.npy").unlink()
    assert "since steps.npy is not here" in refusal("compare", record, "loop.onnx", *GATE)


def test_a_records_data_is_found_beside_it():
    np.save("steps.npy", np.int64(200))
    saved("a.json", repeating(), "--input", "steps=steps.npy")
    Path("baseline").mkdir()
    for name in ("a.json", "steps.npy"):
        Path(name).rename(f"baseline/{name}")
    assert verdict("baseline/a.json", "loop.onnx") == "pass"


def test_real_data_is_not_held_against_generated_inputs():
    np.save("x.npy", np.ones((1, 8), np.float32))
    record = saved("a.json", "model.onnx")
    message = refusal("compare", record, "model.onnx", *GATE, "--input", "x.npy")
    assert "A ran on generated inputs and B on x.npy" in message
    save("g (float[N,8] z) => (float[N,8] y) { y = Neg(z) }", path="other.onnx")
    message = refusal("compare", "model.onnx", "other.onnx", *GATE, *TOY, "--input", "x=x.npy")
    assert "A ran on x.npy and B on generated inputs" in message


def test_a_record_with_data_and_no_hash_of_it_gives_no_verdict():
    np.save("x.npy", np.ones((1, 8), np.float32))
    record = json.loads(Path(saved("a.json", "model.onnx", "--input", "x.npy")).read_text())
    del record["results"][0]["method"]["input_hashes"]
    Path("a.json").write_text(json.dumps(record))
    assert "no hash of x.npy" in refusal("compare", "a.json", "model.onnx", *GATE)
    assert verdict("a.json", "model.onnx", allow_mismatch=True) == "pass"


def test_a_records_limits_and_duration_are_replayed():
    flags = "--duration", "2s", "--timeout", "50s", "--max-memory", "1GiB"
    record = saved("a.json", "model.onnx", *flags)
    method = profiler_cli.compare(record, "model.onnx").results[1].method
    assert (method.duration_s, method.timeout_s, method.max_memory_bytes) == (2, 50, 2**30)
    assert profiler_cli.compare(record, "model.onnx", runs=6).results[1].method.duration_s is None


def test_a_records_demand_for_the_accelerator_is_replayed(lavapipe):
    flags = "--device", "gpu", "--allow-software-gpu", *QUICK
    mprof("profile", convnet(), *flags, "--require-accelerator", "-o", "a.json")
    text = "g (float[N,3,8,8] x) => (float[] y) { a = Relu(x)\n y = Det(a) }"
    failed = mprof("compare", "a.json", save(text, path="b.onnx"), *flags, *GATE, code=3)
    assert "--require-accelerator forbids" in " ".join(failed.stdout.split())


@pytest.mark.slow
def test_a_records_scaling_of_pixels_is_replayed():
    Path("images/0").mkdir(parents=True)
    for number in range(4):
        Image.new("RGB", (8, 8), (60 * number, 200, 10)).save(f"images/0/{number}.png")
    flags = "--quantize", "int8", "--calibration", "images", "--pixels", "0..255"
    mprof("profile", convnet(), *flags, *QUICK, "-o", "a.json")
    a, b = profiler_cli.compare("a.json", "model.onnx", processes=1).results
    _, other = profiler_cli.compare("a.json", "model.onnx", processes=1, pixels="0..1").results
    peaks = [side.conversion.proof.outputs[0].peak for side in (a, b, other)]
    assert peaks[0] == peaks[1] == pytest.approx(255 * peaks[2], rel=1e-3)
    mprof("profile", "model.onnx", "--data", "images", *flags[-2:], *QUICK, "-o", "a.json")
    a, b = profiler_cli.compare("a.json", "model.onnx", data="images").results
    assert "0..255" in b.evaluation.preprocessing
    assert b.evaluation.preprocessing == a.evaluation.preprocessing


def test_sides_with_other_settings_give_no_verdict():
    pair = saved("a.json", "model.onnx"), saved("b.json", "model.onnx", "--threads", 4)
    assert "differ in the threads: 1 and 4" in refusal("compare", *pair, *GATE)
    with pytest.raises(InputError, match="differ in the threads: 1 and 4"):
        verdict("a.json", "model.onnx", threads=4)


def test_a_gate_does_not_pass_when_b_lacks_one_of_the_models():
    second = sequences("second.onnx", 4)
    both, one = saved("a.json", "model.onnx", second), saved("b.json", "model.onnx")
    assert "Only A has second.onnx" in refusal("compare", both, one, *GATE)
    assert verdict(one, both) == "pass"


@pytest.mark.slow
def test_where_data_decides_the_work_generated_inputs_pass_no_gate():
    pair, quick = (selecting(), selecting()), {"runs": 6, "warmup": 0}
    with pytest.raises(InputError, match="--accept generated"):
        verdict(*pair, **quick)
    assert verdict(*pair, device="toy", accept="generated") == "pass"
    assert verdict(*pair, device="toy", inputs={"x": np.zeros(64, np.float32)}) == "pass"


@pytest.mark.slow
def test_a_model_whose_outputs_became_nan_fails_the_gate_however_fast_it_is():
    text = "g (float[1,8] x) => (float[1,8] y) {{ a = Abs(x)\n b = {}(a)\n y = Sqrt(b) }}"
    good, broken = (save(text.format(op), path=f"{op}.onnx") for op in ("Relu", "Neg"))
    flags = "--max-slowdown", "100000%", "--processes", 2, *QUICK, "--format", "json"
    finished = mprof("compare", good, broken, *flags, code=1)
    assert 'NaN or infinity: all of "y"' in finished.stderr
    assert "B is broken" in validated(finished.stdout)["comparisons"][0]["gate"]["cause"]
    record = profiler_cli.compare(broken, good, max_slowdown=1e3, processes=2, runs=2, warmup=0)
    assert record.comparisons[0].gate.cause is None


@pytest.mark.parametrize(
    ("before", "after", "is_broken"),
    [
        ({"a": 0.001}, {"a": 0.001}, False),
        ({"a": 0.001}, {"a": 0.999}, True),
        ({"a": 1.0}, {"b": 0.5}, True),
    ],
)
def test_each_output_may_hold_as_much_nan_as_it_did(before, after, is_broken):
    save("g (float[1,8] x) => (float[1,8] a, float[1,8] b) { a = Neg(x)\n b = Abs(x) }")
    (timed,) = profiler_cli.profile("model.onnx", device="toy").results
    pair = (
        Record(results=(replace(timed, latency=replace(timed.latency, non_finite_outputs=own)),))
        for own in (before, after)
    )
    assert verdict(*pair) == ("fail" if is_broken else "pass")
