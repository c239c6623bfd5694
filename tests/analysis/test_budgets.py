import re

import numpy as np
import pytest

import profiler_cli
from profiler_cli.analysis.budgets import Budget, parse_budget
from profiler_cli.core.record import ModelInfo
from tests.support.command import QUICK, mprof, refusal, results
from tests.support.onnx_models import repeating, save, selecting, tiny
from tests.support.tflite_models import two_signatures


@pytest.mark.parametrize(
    ("text", "name", "limit"),
    [
        ("latency=20ms", "latency", 20),
        ("Latency.P90 <= 1.5 s", "latency.p90", 1500),
        ("latency=250us", "latency", 0.25),
        ("ram=256KiB", "ram", 262_144),
        ("ram=256kb", "ram", 256_000),
        ("size=4.1MB", "size", 4_100_000),
        ("macs=300M", "macs", 300_000_000),
        ("macs=300,000,000", "macs", 300_000_000),
        ("flops=1.5e9", "flops", 1_500_000_000),
        ("params=2k", "parameters", 2000),
        ("throughput>=29.97/s", "throughput", 29.97),
    ],
)
def test_a_budget_is_read_as_people_write_it(text, name, limit):
    assert parse_budget(text) == Budget(name, limit)


@pytest.mark.parametrize(
    ("budget", "advice"),
    [
        ("mcas=1M", 'Did you mean "macs"?'),
        ("size", "Write NAME=LIMIT"),
        ("size=5M", "256KiB or 5MB"),
        ("macs=1,5M", "is not a count"),
        ("size>=5MB", "is a maximum"),
        ("latency=20", "with its unit"),
        ("latency=20ms", 'Use "mprof profile"'),
    ],
)
def test_a_bad_budget_is_bad_usage(budget, advice):
    assert advice in refusal("inspect", tiny(), "--budget", budget)


def test_a_breach_exits_with_1_and_says_by_how_much():
    assert (
        "Passed: macs is 32, exactly at" in mprof("inspect", tiny(), "--budget", "macs=32").stdout
    )
    flags = ("--budget", "macs=20", "--budget", "ram=0.01KiB")
    text = " ".join(mprof("inspect", tiny(), *flags, code=1).stdout.split())
    assert "macs is 32, 12 (60.0%) over the limit of 20." in text
    assert "ram (planned activations only) is 48 B, 38 B (380.0%) over the limit of 10 B." in text
    assert "60.0%" in mprof("inspect", tiny(), *flags, "--format", "json", code=1).stderr


def test_a_verdict_repeats_a_size_in_bytes():
    text = mprof("inspect", tiny(), "--budget", "size=256KiB").stdout
    assert "(262,144 bytes)" in " ".join(text.split())


def passed(path, budget, **options):
    (result,) = profiler_cli.inspect(path, budgets=budget, **options).results
    return result.budgets[0].passed


def test_a_partial_count_or_a_default_passes_only_when_accepted_and_an_upper_bound_always():
    text = "g (float[1,4] x) => (float[] y) { a = MatMul(x, w)\n y = custom.Op(a) }"
    partial = save(text, w=(4, 4))
    assert [passed(partial, "macs=1M", accept=word) for word in ("defaults", "partial")] == [0, 1]
    assert passed(partial, "size=1MB")
    dynamic = save("g (float[N,length,4] x) => (float[] y) { y = MatMul(x, w) }", w=(4, 4))
    assert not passed(dynamic, "macs=1M")
    assert passed(dynamic, "macs=1M", dims={"length": 1})
    assert passed(dynamic, "macs=1M", accept="defaults")
    text = """g (float[1,9,4] b, float[1,1,9] s) => (int64[] y) <int64[1] n = {3}> {
        y = NonMaxSuppression(b, s, n)
    }"""
    assert passed(save(text), "ram=1MB")


def test_a_batch_left_at_1_passes_with_no_warning():
    save("g (float[N,4] x) => (float[] y) { y = MatMul(x, w) }", w=(4, 4))
    for model, budget in (("model.onnx", "macs=16"), ("example:kws", "macs=3M")):
        assert mprof("inspect", model, "--budget", budget).stderr == ""


def test_a_budget_names_the_flag_for_a_dimension_with_no_size():
    save("g (float[N,length,4] x) => (float[] y) { y = MatMul(x, w) }", w=(4, 4))
    (result,) = results("inspect", "model.onnx", "--budget", "macs=1M", code=1)
    assert "Set it with --dim length=N." in result["budgets"][0]["doubt"]


def test_a_record_with_no_list_of_guesses_gets_one_from_its_defaults():
    old = ModelInfo("m", "onnx", 1, (), (), defaulted_dims=("N", "x[0]", "length"))
    assert old.guessed_dims == {"length": "--dim length=N"}


def test_each_name_is_held_to_its_own_figure():
    names = ("latency=9s", "latency.mean=9s", "latency.p90=9s", "rss=9GB", "flash=9GB")
    flags = (word for name in names for word in ("--budget", name))
    (result,) = results("profile", tiny(), "--runs", 9, "--warmup", 0, *flags, code=1)
    figures = [result["latency"][f"{kind}_ms"] for kind in ("median", "mean", "p90")]
    figures += [result["footprint"]["peak_rss_bytes"], None]
    assert [verdict["value"] for verdict in result["budgets"]] == figures
    assert [verdict["passed"] for verdict in result["budgets"]] == [True] * 4 + [False]


def test_an_emulated_time_passes_only_when_accepted(toys):
    command = ("profile", "model.onnx", "--batch", 1, "--device", "toy-emulator")
    assert "is emulated" in mprof(*command, "--budget", "latency=1s", code=1).stdout
    mprof(*command, "--budget", "latency=1s", "--accept", "unmeasured")


def test_a_failed_run_outranks_a_breach():
    odd = save("g (float[1] x) => (float[1] y) { y = custom.Op(x) }", path="odd.onnx")
    mprof("profile", tiny(), odd, "--budget", "size=1B", *QUICK, code=3)


def timed_verdict(model, budget="latency=9s", **options):
    (result,) = profiler_cli.profile(model, runs=1, warmup=0, budgets=budget, **options).results
    return result.budgets[0]


@pytest.mark.slow
@pytest.mark.parametrize("budget", ["latency=9s", "throughput=0.1", "rss=9GB", "flops=1G"])
def test_where_data_decides_the_work_generated_inputs_pass_no_budget(budget):
    verdict = timed_verdict(selecting(), budget)
    assert not verdict.passed
    assert "--input, or add --accept generated" in verdict.doubt
    assert timed_verdict(selecting(), budget, accept="generated").passed
    assert timed_verdict(selecting(), budget, inputs={"x": np.zeros(64, np.float32)}).passed


def test_a_generated_switch_passes_no_budget_though_the_data_is_real():
    assert "generated steps" in timed_verdict(repeating(), inputs={"x": np.float32([1])}).doubt
    assert timed_verdict(repeating(), inputs={"steps": np.int64(3)}).passed


def test_an_unknown_operator_does_not_make_a_time_depend_on_data():
    text = "g (float[1,4] x) => (float[1,4] y) { y = custom.Op(x) }"
    assert profiler_cli.inspect(save(text)).results[0].static.data_dependent_layer is None


@pytest.mark.slow
def test_a_score_on_generated_inputs_passes_no_budget():
    def passes(**options):
        record = profiler_cli.evaluate(tiny(), reference=tiny(), budgets="snr>=10", **options)
        return record.results[0].budgets[0].passed

    data = {"x": np.ones((3, 8), np.float32)}
    assert [passes(), passes(accept="generated"), passes(data=data)] == [False, True, True]


def test_the_first_of_several_signatures_passes_only_when_it_is_named():
    assert not passed(two_signatures(), "macs=20")
    assert passed(two_signatures(), "macs=20", signature="small")
    assert not passed(two_signatures(), "macs=20", signature="large")


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("g (double[1,4] x) => (double[1,4] y) { y = Mish(x) }", {"batch": 2}),
        (
            "g (float[1,1,4,4] x) => (float[1,1,8,8] y) <int64[4] s = {1,1,8,8}> "
            "{ y = Resize(x, , , s) }",
            {"shapes": {"x": (1, 1, 6, 6)}},
        ),
    ],
    ids=["unchecked", "assumed"],
)
def test_a_copy_that_rests_on_a_guess_passes_only_when_that_is_accepted(text, options):
    assert not passed(save(text), "flops=1M", **options)
    assert passed(save(text), "flops=1M", accept="defaults", **options)


def test_an_estimates_range_is_given_in_the_budgets_own_unit():
    estimate = profiler_cli.estimate("example:kws", device="pixel6").results[0].estimate
    options = {"budgets": [f"throughput>={990 / estimate.expected_ms}"], "accept": ["unmeasured"]}
    (verdict,) = profiler_cli.estimate("example:kws", device="pixel6", **options).results[0].budgets
    low, high = re.search(r"([\d,.]+) to ([\d,.]+) items/s, spans", verdict.doubt).groups()
    assert [float(end.replace(",", "")) for end in (low, high)] == pytest.approx(
        [1000 / estimate.high_ms, 1000 / estimate.low_ms], rel=0.01
    )
