"""`mprof estimate`, on device files whose figures are easy to work with by hand."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest

import profiler_cli
from profiler_cli.report.document import View
from profiler_cli.report.formats import FORMATS, render
from tests.support.command import QUICK, mprof, refusal, results
from tests.support.language_models import gguf_model
from tests.support.onnx_models import save

SHEET = """performance:
  cpu:
    peak: {float32: 2 GFLOP/s, float16: 8 GFLOP/s}
    bandwidth: 100 GB/s
    launch: 10 us
    compute_share: 50%
    memory_share: 50%
    cores: 2
"""
CALIBRATION = """name: cpu
calibration:
- runtime: onnxruntime
  format: onnx
  type: float32
  accelerator: cpu
  threads: 1
  source: measured
  networks: 100
  held_out_error: {median: 4%, p90: 9%}
  caches: {weights: 16 MiB, activations: 1 MiB}
  ns: {inference: 5000, cold_weight: 0, spilled: 0, repacked: 0}
  kinds:
    matrix:
      ns: {call: 1000, mac: 0.5, wide_mac: 0, tap: 0, output: 2, weight: 0}
      work: [1000, 2000000]
      error: 10%
"""


def product(op="Relu"):
    """A million MACs, and 10,000 outputs."""
    text = f"g (float[N,100] x) => (float[N,100] y) {{ [dense] p = MatMul(x, w) y = {op}(p) }}"
    return save(text, w=(100, 100))


def device(text):
    Path("mine.yaml").write_text(text)
    return "mine.yaml"


def estimated(text, model=None, **options):
    options = {"batch": 100} | options
    (result,) = profiler_cli.estimate(model or product(), device=device(text), **options).results
    return result


def test_a_data_sheet_gives_the_ideal_and_the_expected_time_apart():
    flags = ["--device", device(SHEET), "--batch", 100, "--threads", "1,2"]
    one, two = results("estimate", product(), *flags)
    # 2,010,000 FLOPs at 2 GFLOP/s, then at half of that, and one launch.
    assert (two["estimate"]["ideal_ms"], two["estimate"]["bound"]) == (
        pytest.approx(1.005),
        "compute",
    )
    assert two["latency"]["mean_ms"] == two["estimate"]["expected_ms"] == pytest.approx(2.02)
    assert one["estimate"]["expected_ms"] == pytest.approx(4.03)
    assert (two["latency"]["source"], two["estimate"]["layers"][0]["members"]) == (
        "estimated",
        [0, 1],
    )
    assert estimated(SHEET, precision="fp16").estimate.ideal_ms == pytest.approx(1.005 / 4)


def test_a_calibration_gives_its_rates_and_its_range():
    estimate = estimated(CALIBRATION).estimate
    # 5,000 + 1,000 + 0.5 x 1,000,000 + 2 x 10,000 ns.
    assert estimate.expected_ms == pytest.approx(0.526)
    assert (estimate.low_ms, estimate.high_ms) == pytest.approx((0.526 / 1.1, 0.526 * 1.1))
    assert (estimate.basis, estimate.held_out_error, estimate.ideal_ms) == (
        "calibration",
        0.04,
        None,
    )


@pytest.mark.parametrize(("op", "batch", "named"), [("Relu", 1000, "dense"), ("Softmax", 100, "y")])
def test_a_layer_that_is_larger_or_of_another_kind_than_was_calibrated_is_warned_of(
    op, batch, named
):
    result = estimated(CALIBRATION, product(op), batch=batch)
    assert [row.name for row in result.estimate.layers if row.extrapolated] == [named]
    assert f"outside what was calibrated: {named} (" in result.warnings[-1]


def test_another_thread_count_needs_a_sheet_to_scale_by():
    with pytest.raises(profiler_cli.InputError, match=r"calibrated at --threads 1\. Run"):
        estimated(CALIBRATION, threads=2)
    scaled = estimated(CALIBRATION + SHEET, threads=2)
    assert scaled.estimate.expected_ms == pytest.approx(0.526 * 2.02 / 4.03)
    assert "scaled by its cores" in scaled.warnings[0]


def test_a_runtime_that_was_not_calibrated_falls_back_on_the_sheet_and_says_so():
    result = estimated(CALIBRATION + SHEET, "example:kws", batch=1)
    assert result.estimate.basis == "data sheet"
    assert any(
        "calibrated only for float32 onnx on onnxruntime" in each for each in result.warnings
    )


def test_measure_puts_the_devices_times_beside_the_estimate():
    flags = ["--device", device(CALIBRATION), "--batch", 100, "--measure", *QUICK]
    ours, real = results("estimate", product("Softmax"), *flags)
    assert (ours["latency"]["source"], real["latency"]["source"]) == ("estimated", "measured")
    assert ours["estimate"]["measured_ms"] == real["latency"]["median_ms"]
    times = [
        [row[key] for row in side["layers"]]
        for side, key in ((ours["estimate"], "measured_ms"), (real["latency"], "mean_ms"))
    ]
    assert times[0] == times[1]


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("view", [View(), View(layers=True), View(by="op")])
@pytest.mark.parametrize("form", FORMATS)
def test_every_format_says_that_it_is_estimated(form, view, training):
    record = profiler_cli.estimate(product(), device=device(SHEET), training=training)
    text = render(record, form, view)
    assert "estimated" in text
    if form == "csv":
        assert {row["source"] for row in csv.DictReader(text.splitlines())} == {"estimated"}
    if form == "bencher":
        assert all(name.endswith("(estimated)") for name in json.loads(text))


def test_a_saved_estimate_opens_and_never_stands_in_for_a_measurement():
    shown = mprof("estimate", product(), "--device", "v100", "-o", "saved.json").stdout
    assert mprof("report", "saved.json").stdout == shown
    mprof("profile", product(), *QUICK, "-o", "real.json")
    assert "One kind cannot stand in" in refusal("compare", "saved.json", "real.json")
    assert "estimate" in refusal("compare", "saved.json", product())


def test_an_estimate_passes_a_budget_only_when_that_is_accepted():
    def passes(model, *accept):
        return estimated(SHEET, model, budgets="latency=1s", accept=accept).budgets[0].passed

    assert (passes(product()), passes(product(), "estimated")) == (False, True)
    odd = product("custom.Odd")
    assert estimated(SHEET, odd).estimate.partial
    assert (passes(odd, "estimated"), passes(odd, "estimated", "partial")) == (False, True)


@pytest.mark.parametrize(
    ("text", "weights", "moved"),
    [
        # 1,000 halves in and out, and a million weights that are halves or bytes already.
        ("{ c = Cast <to = 1> (w) y = MatMul(x, c) }", np.float16, 4000 + 2e6),
        ("<float s = {1}> { c = DequantizeLinear(w, s) y = MatMul(x, c) }", np.int8, 4000 + 1e6),
        ("{ y = MatMul(x, w) }", np.float32, 4000 + 2e6),
    ],
)
def test_precision_narrows_only_what_is_wider(text, weights, moved):
    model = save(
        f"g (float[1,1000] x) => (float[1,1000] y) {text}", w=np.ones((1000, 1000), weights)
    )
    slow = SHEET.replace("100 GB/s", "100 MB/s")
    estimate = estimated(slow, model, precision="float16", batch=1).estimate
    assert estimate.ideal_ms == pytest.approx(moved / 1e5, rel=1e-4)


def test_estimates_that_differ_in_precision_or_file_are_told_apart_and_compared():
    for name, flags in (("a.json", []), ("b.json", ["--precision", "float16"])):
        mprof("estimate", product(), "--device", device(SHEET), "--batch", 100, *flags, "-o", name)
    assert "Floats" in mprof("report", "a.json", "b.json").stdout
    (found,) = profiler_cli.compare("a.json", "b.json").comparisons
    assert found.ratios["expected_ms"] == pytest.approx((2.01 / 4 + 0.01) / 2.02)
    assert "no gate can check" in refusal("compare", "a.json", "b.json", "--max-slowdown", "5%")

    Path("theirs.yaml").write_text(CALIBRATION.replace("measured", "emulated"))
    ours, theirs = profiler_cli.estimate(
        product(), device=[device(CALIBRATION), "theirs.yaml"]
    ).results
    assert (ours.target.device, theirs.target.device) == ("mine.yaml", "theirs.yaml")
    assert any("made on an emulator" in each for each in theirs.warnings)


def test_a_type_that_was_not_calibrated_falls_back_on_the_sheet():
    only_int8 = CALIBRATION.replace("type: float32", "type: int8")
    assert estimated(only_int8 + SHEET).estimate.basis == "data sheet"


@pytest.mark.parametrize("training", [False, True])
def test_an_estimate_passes_only_a_limit_beyond_its_whole_range(training):
    sheet = "like: v100\n"

    def passes(budget):
        found = estimated(sheet, budgets=budget, accept="estimated", training=training)
        return found.budgets[0].passed

    result, name = estimated(sheet, training=training), "step" if training else "latency"
    expected_ms = result.training.step_ms if training else result.estimate.expected_ms
    high_ms = result.training.range_ms[1] if training else result.estimate.high_ms
    inside_ms, beyond_ms = (expected_ms + high_ms) / 2, 1.01 * high_ms
    assert (passes(f"{name}={inside_ms}ms"), passes(f"{name}={beyond_ms}ms")) == (False, True)
    if not training:
        rates = (f"throughput={100 * 1000 / ms:.0f}" for ms in (inside_ms, beyond_ms))
        assert list(map(passes, rates)) == [False, True]


def test_no_time_passes_on_a_device_that_the_model_would_not_fit():
    options = {"device": "nucleo-f401re", "budgets": "latency=1000s", "accept": "estimated"}
    (large,), (small,) = (
        profiler_cli.estimate(f"example:{name}", **options).results for name in ("mobilenet", "kws")
    )
    assert "would not fit" in large.budgets[0].doubt
    assert (large.budgets[0].passed, small.budgets[0].passed) == (False, True)


def test_trainings_budgets_are_its_step_and_all_of_its_memory():
    options = {"training": True, "budgets": ["ram=1GB", "step=1s", "latency=1s"]}
    result = estimated(SHEET, accept="estimated", **options)
    ram, step, latency = result.budgets
    assert (ram.value, step.passed) == (result.training.memory[0].total_bytes, True)
    assert not latency.passed
    assert not estimated(SHEET, **options).budgets[1].passed


def test_a_time_major_sequence_is_not_taken_for_the_batch():
    text = "g (float[9,2,4] x) => (float[9,1,2,3] y) { y = RNN <hidden_size = 3> (x, w, r) }"
    model = save(text, w=(1, 3, 4), r=(1, 3, 3))
    assert estimated(SHEET, model, batch=None).target.batch == 2


def test_layers_that_share_a_weight_cannot_be_parted():
    text = "g (float[1,8] x) => (float[1,8] y) { [a] p = MatMul(x, w) [b] y = MatMul(p, w) }"
    with pytest.raises(profiler_cli.InputError, match="share w"):
        estimated(SHEET, save(text, w=(8, 8)), batch=1, training=True, assign="b=v100")


def test_a_model_that_would_not_fit_a_board_is_warned_of():
    (result,) = profiler_cli.estimate("example:mobilenet", device="nucleo-f401re").results
    assert "the weights take 13.3 MiB, and its flash has 512 KiB" in " ".join(result.warnings)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--device", "cpu"], 'Run "mprof calibrate --device cpu'),
        (["--device", "v1000"], 'Did you mean "v100"?'),
        (["--device", "v100", "--accelerator", "npu"], "has no data for npu"),
        (["--device", "v100", "--runs", "5"], "--runs needs --measure"),
        (["--device", "v100", "--measure", "--training"], "cannot time --training"),
        (["--device", "v100", "--precision", "int4"], "--precision does not take"),
    ],
)
def test_bad_usage_names_the_next_step(flags, words):
    assert words in refusal("estimate", product(), *flags)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("mac: 0.5", "mac: -1", 'line 15: "mac" must be a number from 0'),
        ("mac: 0.5", "mac: fast", 'line 15: "mac" must be a number'),
        (" mac: 0.5,", "", 'line 15: "mac" is missing'),
        ("  threads: 1\n", "", 'line 3: "threads" is missing'),
        ("mac: 0.5", "mac: 5e9", 'line 15: "mac" must be a number from 0'),
        (
            "call: 1000, mac: 0.5, wide_mac: 0, tap: 0, output: 2",
            "call: 0, mac: 0, wide_mac: 0, tap: 0, output: 0",
            'line 14: "kinds" has no rate',
        ),
        ("type: float32", "type: flaot32", 'line 5: type: "flaot32" is not known'),
        ("matrix:", "matrics:", 'line 14: "matrics" is not a known key'),
        ("[1000, 2000000]", "[5]", 'line 16: "work" takes'),
    ],
)
def test_a_missing_or_absurd_figure_is_refused_with_its_key_and_line(old, new, words):
    with pytest.raises(profiler_cli.InputError, match=f"mine.yaml, {words}"):
        estimated(CALIBRATION.replace(old, new))


def test_an_estimate_for_a_board_passes_activations_and_never_ram():
    budgets = ["activations=64KiB", "ram=64KiB"]
    (result,) = profiler_cli.estimate(
        "example:kws", device="nucleo-f401re", budgets=budgets
    ).results
    assert [verdict.passed for verdict in result.budgets] == [True, False]


VECTOR = """    vector:
      ns: {call: 0, mac: 0, output: 0, cold_weight: 1000}
      work: [1000, 2000000]
      error: 10%
"""


def test_a_decoder_of_another_runtime_waits_for_memory_as_the_calibration_did():
    rates = CALIBRATION.replace("weights: 16 MiB", "weights: 0 KiB") + VECTOR + SHEET
    short, long = (
        estimated(rates, gguf_model(), batch=None, prompt=prompt, generate=2) for prompt in (8, 108)
    )
    # 100 more tokens of 256 bytes, at 1 us a byte.
    assert long.estimate.expected_ms - short.estimate.expected_ms == pytest.approx(25.6, rel=0.01)
    assert (long.estimate.basis, long.target.runtime) == ("calibration", None)
    assert all(row.extrapolated for row in long.estimate.layers if row.expected_ms)
    assert any("uses the rates of float32 on onnxruntime" in each for each in long.warnings)


@pytest.mark.parametrize(("devices", "code"), [("nucleo-f401re", 1), ("nucleo-f401re,pixel6", 0)])
def test_a_model_that_fits_no_named_device_fails(devices, code):
    finished = mprof("estimate", "example:mobilenet", "--device", devices, code=code)
    assert "would not fit nucleo-f401re" in finished.stderr


def test_each_size_of_a_model_must_fit_some_named_device():
    flags = "example:kws", "--device", "nucleo-f401re", "--batch"
    mprof("estimate", *flags, "1,2")
    assert "batch 16" in mprof("estimate", *flags, "1,16", code=1).stdout
    junit = mprof("estimate", *flags, "16", "--format", "junit", code=1).stdout
    assert '<failure message="It would not fit nucleo-f401re' in junit
