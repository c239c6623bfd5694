import json
import re
from pathlib import Path

import numpy as np
import pytest

import profiler_cli
from profiler_cli import InputError
from tests.support.command import QUICK, mprof, validated
from tests.support.onnx_models import endless, save, tiny
from tests.support.public import public_model
from tests.support.toy import set_toys, toy_processes


def compared(*arguments, code=0):
    return validated(mprof("compare", *arguments, "--format", "json", code=code).stdout)


def scaled(path, factor):
    text = "g (float[1,8] x) => (float[1,8] y) { y = Mul(x, k) }"
    return save(text, path=path, k=np.float32(factor))


def heavy():
    text = """g (float[1,8] x) => (float[1,4] y) { a = MatMul(x, u)\n b = MatMul(a, v)
        y = MatMul(b, w) }"""
    return save(text, path="heavy.onnx", u=(8, 2048), v=(2048, 2048), w=(2048, 4))


@pytest.mark.slow
def test_two_models_stand_side_by_side_with_ratios_and_a_gate():
    flags = ("--max-slowdown", "5%", "--runs", 60, "--warmup", 5, "-o", "saved.json")
    record = compared(tiny(), heavy(), *flags, code=1)
    (comparison,), (a, b) = record["comparisons"], record["results"]
    assert comparison["ratios"]["macs"] == (8 * 2048 + 2048 * 2048 + 2048 * 4) / 32
    assert comparison["ratios"]["file_bytes"] == b["model"]["file_bytes"] / a["model"]["file_bytes"]
    assert (comparison["gate"]["verdict"], comparison["latency"]["test"]) == ("fail", "paired")
    assert comparison["latency"]["in_turns"]
    assert [sum(map(len, r["latency"]["samples_ms"])) for r in (a, b)] == [60, 60]
    assert comparison["layers"][0]["b_macs"] == 2048 * 2048
    assert re.search(r"Failed. B is \S+x slower than A", mprof("report", "saved.json").stdout)


@pytest.mark.slow
def test_outputs_are_compared_on_the_same_inputs():
    x = np.arange(8, dtype=np.float32)[None]
    record = profiler_cli.compare(
        scaled("a.onnx", 1), scaled("b.onnx", 1.1), runs=1, inputs={"x": x}
    )
    (output,) = record.comparisons[0].outputs
    assert (output.max_error, output.snr_db) == pytest.approx((0.7, 20), 1e-4)
    assert output.top1_agreement == 1


@pytest.mark.public_models
def test_a_quantized_model_is_compared_in_real_values():
    models = (public_model(f"resnet8_{kind}.tflite") for kind in ("float", "int8"))
    (comparison,) = compared(*models, *QUICK)["comparisons"]
    assert comparison["outputs"][0]["max_error"] < 0.1  # of a probability


@pytest.mark.slow
def test_models_with_different_inputs_are_still_timed():
    other = save("g (float[2,3] x) => (float[2,3] y) { y = Relu(x) }", path="other.onnx")
    finished = mprof("compare", tiny(), other, *QUICK)
    assert "different inputs" in finished.stderr
    assert "Latency (median), ms" in finished.stdout


@pytest.mark.slow
def test_a_model_that_fails_exits_with_3_and_has_no_verdict():
    record = compared(tiny(), endless(), "--max-slowdown", "5%", "--timeout", "3s", *QUICK, code=3)
    assert [result["status"] for result in record["results"]] == ["ok", "timeout"]
    assert record["comparisons"][0]["gate"] is None


@pytest.mark.slow
def test_two_models_take_turns_on_a_phone(phone):
    record = compared(scaled("a.onnx", 1), scaled("b.onnx", 1), "--device", "pixel6", *QUICK)
    assert {result["latency"]["source"] for result in record["results"]} == {"emulated"}
    assert record["comparisons"][0]["outputs"][0]["max_error"] == 0
    assert record["comparisons"][0]["latency"]["in_turns"]


def saved(name, *flags, **state):
    set_toys(**state)
    mprof("profile", "model.onnx", "--device", "toy", *flags, "-o", name)
    toy_processes()
    return name


@pytest.mark.parametrize(
    ("scale", "flags", "code"), [(1.04, (), 0), (1.06, (), 1), (2, ("--processes", 1), 4)]
)
def test_two_records_exit_with_0_1_or_4(toys, scale, flags, code):
    pair = saved("a.json"), saved("b.json", *flags, scale=scale)
    (comparison,) = compared(*pair, "--max-slowdown", "5%", code=code)["comparisons"]
    assert comparison["latency"]["ratio"] == pytest.approx(scale)
    assert "drift" in comparison["warnings"][0]


@pytest.mark.slow
def test_a_model_is_timed_as_the_record_was(toys):
    record = saved("a.json", "--threads", 3, "--batch", 5)
    set_toys(scale=2)
    for pair, ratio in (((record, "model.onnx"), 2), (("model.onnx", record), 0.5)):
        assert compared(*pair)["comparisons"][0]["latency"]["ratio"] == pytest.approx(ratio)
        assert {process[:3] for process in toy_processes()} == {("toy", 5, 3)}


@pytest.mark.parametrize(
    ("state", "fact"), [({"cpu": "Z80"}, "CPU"), ({"version": "2"}, "version of toy")]
)
def test_a_record_from_elsewhere_is_refused_unless_allowed(toys, state, fact):
    record = saved("a.json", **state)
    for other in ("model.onnx", saved("b.json")):
        assert f"differ in the {fact}" in mprof("compare", record, other, code=2).stderr
        assert f"differ in the {fact}" in mprof("compare", record, other, "--allow-mismatch").stderr


def test_an_emulated_time_is_never_held_against_a_measured_one(toys):
    with pytest.raises(InputError, match="One kind cannot stand in"):
        profiler_cli.compare(
            saved("a.json"), "model.onnx", device="toy-emulator", allow_mismatch=True
        )


def test_records_of_several_results_are_paired_by_their_settings(toys):
    pair = saved("a.json", "--threads", "1,2,4"), saved("b.json", "--threads", "2,1", scale=1.5)
    record = compared(*pair, "--max-slowdown", "5%", "--allow-mismatch", code=1)
    assert [each["latency"]["ratio"] for each in record["comparisons"]] == pytest.approx([1.5] * 2)
    assert "Only A has model.onnx on toy, 4 threads." in record["comparisons"][0]["warnings"]
    assert len(compared(*pair, "--threads", 2)["comparisons"]) == 1


def test_a_record_with_no_timings_compares_costs_but_is_no_gate():
    mprof("inspect", tiny(), "-o", "a.json")
    (comparison,) = compared("a.json", scaled("b.onnx", 1))["comparisons"]
    assert (comparison["ratios"]["parameters"], comparison["latency"]) == (1 / 32, None)
    finished = mprof("compare", "a.json", "b.onnx", "--max-slowdown", "5%", code=2)
    assert "no timings" in finished.stderr


def test_a_record_that_points_outside_itself_is_refused(toys):
    record = compared(saved("a.json"), "a.json")
    del record["results"][1]
    Path("cut.json").write_text(json.dumps(record))
    assert "not a valid record" in mprof("report", "cut.json", code=2).stderr


@pytest.mark.parametrize(
    "flags",
    [
        ("--max-slowdown", "0.05"),
        ("--batch", "1,2"),
        ("--batch", "max"),
        ("--time-limit", "1m"),
        ("--target-ci", "0%"),
        ("--target-ci", "1%", "--max-slowdown", "5%"),
    ],
)
def test_bad_usage(flags):
    assert mprof("compare", tiny(), tiny(), *flags, code=2).stderr.count("\n") == 1


def test_two_models_are_compared_on_each_device_and_thread_count(toys):
    flags = "--device", "toy1,toy2", "--threads", "1,2", "--max-slowdown", "5%", "--label", "v2"
    record = compared("model.onnx", "model.onnx", *flags)
    settings = [
        {(record["results"][pair[side]]["target"][key]) for side in "ab"}
        for pair in record["comparisons"]
        for key in ("device", "threads")
    ]
    assert settings == [{"toy1"}, {1}, {"toy1"}, {2}, {"toy2"}, {1}, {"toy2"}, {2}]
    assert [pair["latency"]["a_ms"] for pair in record["comparisons"]] == pytest.approx([10, 7] * 2)
    assert {result["label"] for result in record["results"]} == {"v2"}
    # Nine looks at each of four comparisons share the 5%.
    assert record["comparisons"][0]["latency"]["confidence"] == pytest.approx(1 - 0.05 / 36)


def test_a_list_picks_among_a_records_results(toys):
    record = compared(saved("a.json", "--threads", "1,2,4"), "model.onnx", "--threads", "1,4")
    assert [result["target"]["threads"] for result in record["results"]] == [1, 1, 4, 4]
    finished = mprof("compare", saved("b.json"), "model.onnx", "--threads", "1,4", code=2)
    assert "can only pick" in finished.stderr


def test_an_interrupt_keeps_the_comparisons_that_were_finished(toys):
    def interrupt(progress):
        if "2 threads" in progress.label:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt) as raised:
        profiler_cli.compare(
            "model.onnx", "model.onnx", device="toy", threads=[1, 2], on_progress=interrupt
        )
    assert [result.target.threads for result in raised.value.record.results] == [1, 1]
