import math
from pathlib import Path

import pytest
from pytest import approx  # noqa: PT013

import profiler_cli
from profiler_cli.core.record import Record
from tests.support.command import mprof, refusal, results
from tests.support.maker_logs import (
    LABEL_IMAGE,
    PERF_TEST,
    TIMED,
    interpreter_log,
    litert_log,
    operator_table,
    replacing,
)

MIB = 1 << 20


def read(log, encoding="utf-8"):
    Path("run.log").write_bytes(log.encode(encoding))
    (result,) = profiler_cli.load_record("run.log").results
    return result


@pytest.mark.parametrize(
    ("log", "encoding"),
    [
        (interpreter_log(), "utf-8"),
        (interpreter_log(prefix=""), "utf-8"),
        (interpreter_log().replace(" ", "\xa0"), "utf-8"),
        (interpreter_log().replace("\n", "\r\n"), "utf-8-sig"),
        (interpreter_log().replace("\n", "\r\r\n"), "utf-16"),
        (interpreter_log(prefix="12-25 10:00:00.000  4242  4242 I tflite  : "), "utf-8"),
        (interpreter_log(after="Timings (microseconds): count=9 curr=1\n"), "utf-8"),
        (interpreter_log(f"{TIMED} p5=9000 median=10300 p95=12000"), "utf-8"),
        (litert_log(), "utf-8"),
    ],
    ids=[
        "plain",
        "old",
        "web",
        "crlf",
        "powershell",
        "logcat",
        "profiled",
        "percentiles",
        "litert",
    ],
)
def test_benchmark_model_gives_the_timed_runs_and_not_the_warm_up(log, encoding):
    result = read(log, encoding)
    latency, footprint = result.latency, result.footprint
    assert (latency.mean_ms, latency.min_ms, latency.max_ms) == (10.4, 9, 12)
    assert latency.std_ms == approx(math.sqrt(5 / 4))  # from the population's 1 ms
    assert (latency.load_ms, latency.first_ms) == (41.5, 30)
    assert [(p.count, p.warmup_runs) for p in latency.processes] == [(5, 39)]
    assert (latency.samples_ms, latency.median_ms, latency.p90_ms, latency.ci95_ms) == (None,) * 4
    assert footprint.peak_rss_bytes == 20.5 * MIB
    assert (footprint.load_growth_bytes, footprint.total_growth_bytes) == (4.5 * MIB, 12.25 * MIB)


def test_a_log_tells_what_it_knows_and_no_more():
    result = read(interpreter_log(f"{TIMED} p5=9000 median=10300 p95=12000"))
    assert (result.model.path, result.model.file_bytes) == ("/data/local/tmp/my net.tflite", None)
    assert (result.target.threads, result.target.batch, result.target.runtime) == (
        2,
        None,
        "tflite",
    )
    assert (result.latency.processes[0].median_ms, result.latency.throughput_per_s) == (10.3, None)
    target = read(litert_log()).target
    assert (target.threads, target.runtime) == (None, "litert")


@pytest.mark.parametrize(
    ("timed", "count", "mean_ms", "std_ms"),
    [
        ("count=1 curr=2500", 1, 2.5, None),
        ("count=1 curr=2500 p5=2500 median=2500 p95=2500", 1, 2.5, None),
        ("count=50 curr=3(all same)", 50, 0.003, 0),
        ("count=2 first=1 curr=2 min=1 max=5900679 avg=2.95034e+06 std=0", 2, 2950.34, 0),
    ],
)
def test_the_short_and_the_exponent_forms(timed, count, mean_ms, std_ms):
    latency = read(interpreter_log(timed, warmup="count=1 curr=7000")).latency
    assert (latency.processes[0].count, latency.mean_ms, latency.std_ms) == (count, mean_ms, std_ms)
    assert latency.first_ms == 7


def test_with_no_warm_up_the_first_inference_is_unknown():
    assert read(interpreter_log(warmup="count=0")).latency.first_ms is None


APPLIED = (
    "Explicitly applied GPU delegate, and the model graph will be {} executed by the delegate."
)
DECLINED = "Though NNAPI delegate is explicitly applied, the model graph will not be executed by the delegate."  # noqa: E501


@pytest.mark.parametrize(
    ("lines", "expected", "warning"),
    [
        (replacing(30, 31, "TfLiteXNNPackDelegate"), ("cpu", None, None), None),
        (APPLIED.format("completely"), ("gpu", "all", 0), None),
        (APPLIED.format("partially"), ("gpu", "some", None), "does not report how many"),
        (DECLINED, ("nnapi", "none", None), "nnapi took no node"),
        (
            "Use gpu: [1]\n" + replacing(9, 9, "TfLiteXNNPackDelegate"),
            ("gpu", "none", None),
            "no node",
        ),
        ("Use gpu: [1]", ("gpu", None, None), "may be the CPU's time"),
        (APPLIED.format("completely").replace("GPU", "COREML"), ("coreml", "all", 0), None),
        (
            "Use Core ML : [1]\nCoreML acceleration is unsupported on this platform.",
            ("coreml", "none", None),
            "no node",
        ),
        (
            "CoreML delegate: 64 nodes delegated out of 66 nodes, with 2 partitions.",
            ("coreml", "some", 2),
            "left 2 of 66",
        ),
        (APPLIED.format("partially").replace("GPU", "Acme"), ("acme", "some", None), "how many"),
        (
            DECLINED.replace("NNAPI", "STABLE_DELEGATE"),
            ("stable_delegate", "none", None),
            "no node",
        ),
        ("ACME-X1 delegate created.", ("acme-x1", None, None), "may be the CPU's time"),
        ("Applied Acme NPU delegate.", ("acme npu", None, None), "may be the CPU's time"),
        ("Created TensorFlow Lite delegate for Metal.", ("gpu", None, None), "may be the CPU's"),
        ("AcmeDelegate: 3 nodes delegated out of 3 nodes with 1 part", ("acme", "all", 0), None),
        (
            "Use CoreML: [0]\nExternal delegate path: []\nXNNPACK delegate created.\n"
            + APPLIED.format("completely").replace("GPU", "XNNPACK"),
            ("cpu", None, None),
            None,
        ),
        (
            "Created TensorFlow Lite delegate for select TF ops.\n"
            "Successfully applied the default TensorFlow Lite delegate indexed at 0.\n"
            "TfLiteFlexDelegate delegate: 2 nodes delegated out of 9 nodes with 1 partitions.\n"
            + replacing(2, 9, "TfLiteFlexDelegate"),
            ("cpu", None, None),
            None,
        ),
        (
            replacing(20, 31, "TfLiteGpuDelegateV2") + replacing(9, 13, "TfLiteXNNPackDelegate"),
            ("gpu", "some", 11),
            "gpu left 11 of 31 nodes to the CPU.",
        ),
        (
            "Use gpu: [1]\nERROR: Following operations are not supported by GPU delegate:\n"
            "7 operations will run on the GPU, and the remaining 2 operations will run on the CPU.",
            ("gpu", "some", 2),
            "left 2 of 9",
        ),
    ],
)
def test_what_a_delegate_took(lines, expected, warning):
    result = read(interpreter_log(before=lines))
    target = result.target
    assert (target.accelerator, target.accelerated, target.nodes_on_cpu) == expected
    assert [warning in each for each in result.warnings] == ([True] if warning else [])


def test_literts_gpu_time_is_flagged():
    (warning,) = read(litert_log(replacing(8, 8, "LITERT_CL"))).warnings
    assert "time to submit the work" in warning


def test_a_time_to_submit_the_work_passes_no_budget_and_no_gate():
    result = read(litert_log(replacing(8, 8, "LITERT_CL")))
    pair, budget = [Record(results=(result,))] * 2, "latency.mean=9s"
    (strict,), (lenient,) = (
        profiler_cli.compare(*pair, budgets=budget, accept=accept).results[1].budgets
        for accept in (None, "unmeasured")
    )
    assert (strict.passed, lenient.passed) == (False, True)
    with pytest.raises(profiler_cli.InputError, match="time to submit the work"):
        profiler_cli.compare(*pair, max_slowdown=0.05)


@pytest.mark.parametrize(
    ("log", "cause"),
    [
        (interpreter_log(after="ERROR: Benchmarking failed.\n"), "Benchmarking failed."),
        ("STARTING!\nERROR: Failed to load model x\nERROR: Benchmarking failed.\n", "load model x"),
        (
            litert_log("WARN: Unconsumed cmdline flags: --use_nnapi=true"),
            "ignored --use_nnapi=true",
        ),
        (interpreter_log().partition(TIMED)[0], "printed no timings"),
        (interpreter_log().partition("00\n\nINFO: Inference")[0], "printed no timings"),
        ("Loaded model m\nresolved reporter\nERROR: Failed to invoke tflite!\n", "to invoke"),
        ("ERROR: Failed to mmap model m\n", "Failed to mmap"),
        ("there is no test data for model m\nRun failed:failed to initialize.\n", "no test data"),
        (PERF_TEST.replace("requests: 5", "requests: 50"), "contradict each other"),
    ],
    ids=["late", "load", "flag", "cut", "cut in a figure", "invoke", "mmap", "perf_test", "odd"],
)
def test_a_failed_run_has_no_timings(log, cause):
    result = read(log)
    assert (result.status, result.latency) == ("failed", None)
    assert cause in result.error


def test_label_image_gives_a_mean_and_nothing_else():
    latency = read(LABEL_IMAGE).latency
    assert (latency.mean_ms, latency.std_ms, latency.processes[0].count) == (27.25, None, None)


@pytest.mark.parametrize("log", [PERF_TEST, PERF_TEST.replace(": ", ":")], ids=["new", "old"])
def test_perf_test_gives_no_deviation(log):
    result = read(log)
    latency = result.latency
    assert (latency.mean_ms, latency.std_ms, latency.min_ms, latency.max_ms) == (20, None, 18, 23)
    assert (latency.load_ms, latency.first_ms, result.target.threads) == (125, 31, 2)
    assert result.footprint.peak_rss_bytes == 50 * MIB


def test_report_takes_logs_and_a_log_of_several_runs():
    Path("all.log").write_text(
        interpreter_log() + LABEL_IMAGE + PERF_TEST + litert_log() + PERF_TEST
    )
    found = results("report", "all.log")
    assert [r["latency"]["mean_ms"] for r in found] == [10.4, 27.25, 20, 10.4, 20]
    assert [r["target"]["threads"] for r in found] == [2, None, 2, None, 2]
    assert "10.4 ± 1.1" in mprof("report", "all.log", "-o", "all.json", "-o", "all.csv").stdout
    assert results("report", "all.json") == found


def read_all(log):
    Path("run.log").write_text(log)
    found = profiler_cli.load_record("run.log").results
    return [(r.target.accelerator, r.latency and r.latency.mean_ms) for r in found]


def test_joined_logs_keep_their_own_lines_even_with_no_first_line():
    gpu = interpreter_log("count=1 curr=309000", before=APPLIED.format("completely"))
    joined = (litert_log() + gpu).replace("STARTING!", "")
    assert read_all(joined) == [("cpu", 10.4), ("gpu", 309)]
    unlinked = "WARN: NNAPI delegate execution provider isn't linked\n"
    assert read_all(LABEL_IMAGE + unlinked + LABEL_IMAGE) == [("cpu", 27.25), ("nnapi", 27.25)]
    assert read(unlinked + LABEL_IMAGE).target.accelerated == "none"
    assert read_all(f"Run failed:no data\n{PERF_TEST}") == [("cpu", None), ("cpu", 20)]


def test_lines_of_different_runs_are_never_one_result():
    cut_short = interpreter_log().partition("INFO: Inference timings")[0]
    assert "different runs" in read(cut_short + interpreter_log().replace("STARTING!", "")).error
    assert "different runs" in read(interpreter_log().replace(TIMED, "")).error
    assert "TensorFlow's own" in read(interpreter_log(after="no stats: 1, with stats: 2")).error


def test_the_oldest_form_and_a_closing_line_alone():
    old = (
        "STARTING!\nUse nnapi : [1]\nLoaded model m\nresolved reporter\n"
        f"count=1 curr=9\n{TIMED}\nAverage inference timings in us: Warmup: 9, no stats: 10400\n"
    )
    assert read_all(old) == [("nnapi", 10.4)]
    alone = "I tflite  : Average inference timings in us: Warmup: 9000, Init: 400, Inference: {}\n"
    assert read_all(alone.format(8000.5) + alone.format(7000)) == [("cpu", 8.0005), ("cpu", 7)]
    latency = read(alone.format(7000)).latency
    assert (latency.std_ms, latency.load_ms, latency.processes[0].count) == (None, 0.4, None)


def test_other_text_is_refused():
    Path("notes.txt").write_text("count the runs\n")
    assert "Nor is it a benchmark program's log" in refusal("report", "notes.txt")


@pytest.mark.parametrize("with_start", [False, True])
def test_a_logs_operators_keep_the_names_that_it_gives_them(with_start):
    rows = [("CONV_2D", 6, 1, "[a b, c]:0"), ("Add (ND)", 1.5, 2, "Delegate/Add (ND):3")]
    table = operator_table(*rows, with_start=with_start)
    Path("run.log").write_text(interpreter_log(after=table).replace("\n", "\r\n"))
    (result,) = profiler_cli.load_record("run.log").results
    assert [(t.op, t.mean_ms, t.name, t.members) for t in result.latency.layers] == [
        ("CONV_2D", 6, "[a b, c]:0", None),
        ("Add (ND)", 3, "Delegate/Add (ND):3", None),
    ]
    assert result.latency.mean_ms == 10.4


def test_a_provider_that_is_not_known_is_not_the_cpu():
    assert read_all(f"Nodes placed on [AcmeExecutionProvider]\n{PERF_TEST}") == [("acme", 20)]
    assert read_all(f"Nodes placed on [CPUExecutionProvider]\n{PERF_TEST}") == [("cpu", 20)]


LOGCAT = {
    "threadtime": "03-04 10:00:00.100 {pid:5}  1112 {level} tflite  : {text}",
    "modifiers": "2025-03-04 10:00:00.100200 +0100 shell {pid:5}  1112 {level} tflite  : {text}",
    "epoch": "     1741082400.100 {pid:5}  1112 {level} tflite  : {text}",
    "time": "03-04 10:00:00.100 {level}/tflite  ({pid:5}): {text}",
    "brief": "{level}/tflite  ({pid:5}): {text}",
    "thread": "{level}({pid:5}: 1112) {text}",
    "process": "{level}({pid:5}) {text}  (tflite)",
    "long": "[ 03-04 10:00:00.100 {pid:5}: 1112 {level}/tflite   ]\n{text}\n",
    "old studio": "2025-03-04 10:00:00.100 {pid}-1112/org.app {level}/tflite: {text}",
    "studio": "2025-03-04 10:00:00.100 {pid:5}-1112  tflite     org.app      {level}  {text}",
    "tag": "{level}/tflite  : {text}",
}


@pytest.mark.parametrize("form", LOGCAT.values(), ids=LOGCAT)
def test_a_log_from_logcat_gives_what_the_program_printed(form):
    def stamped(text, pid=1111, level="I"):
        return form.format(pid=pid, level=level, text=text) + "\n"

    table = operator_table(("CONV_2D", 6, 1, "[a]:0"), ("Add (ND)", 1.5, 2, "[b]:1"))
    plain = interpreter_log(after=table.replace("INFO: ", ""), prefix="")
    other_app = stamped("Created TensorFlow Lite delegate for NNAPI.", pid=77) * ("pid" in form)
    lines = (stamped(line) + other_app for line in plain.splitlines())
    result = read("--------- beginning of main\n" + "".join(lines))
    assert [layer.op for layer in result.latency.layers] == ["CONV_2D", "Add (ND)"]
    assert result == read(plain)
    failed = read(stamped("STARTING!") + stamped("Failed to load model x", level="E"))
    assert failed.error == "benchmark_model failed: Failed to load model x"


@pytest.mark.parametrize("unit", ["a", "1", "x delegate graph will ", "Graph: ["])
def test_a_very_long_line_is_passed_over_at_once(unit):
    log = interpreter_log(before="Use gpu: [1]\n" + unit * 1_000_000)
    assert read(log).latency.mean_ms == 10.4
