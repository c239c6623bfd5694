"""The makers' programs cannot be had here, so a script notes its flags and prints a log."""

import itertools
import shlex
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

import profiler_cli
from tests.support.maker_logs import (
    LABEL_IMAGE,
    PERF_TEST,
    interpreter_log,
    litert_log,
    operator_table,
)
from tests.support.onnx_models import tiny
from tests.support.phones import starts_runner, stored_on
from tests.support.tflite_models import Builder


@pytest.fixture
def run(phone):
    def run(runner, logs, model="example:kws", status=0, **options):
        """Return the result, and the last process's flags."""
        turns = itertools.cycle(logs)
        phone.on_request = lambda request: (
            starts_runner(request) and Path("log").write_text(next(turns))
        )
        here = shlex.quote(str(Path.cwd()))
        script = f'#!/bin/sh\nprintf "%s\\n" "$@" > {here}/flags; cat {here}/log; exit {status}'
        Path("program").write_text(script)
        Path("mprof.yaml").write_text(f"devices: {{pixel6: {{programs: {{{runner}: program}}}}}}")
        options = {"runs": 5 * len(logs), "processes": len(logs), "threads": 2} | options
        (result,) = profiler_cli.profile(
            model, device="pixel6", runner=runner, trust=True, **options
        ).results
        return result, Path("flags").read_text().splitlines() if Path("flags").exists() else None

    return run


def test_summaries_pool_to_what_the_samples_would_give(run):
    samples_us = np.array([[1000, 2000, 3000, 4000, 5000], [7000, 7000, 8000, 9000, 14000]])
    lines = [
        f"count=5 first=1 curr=1 min={s.min()} max={s.max()} avg={s.mean()} std={s.std()}"
        for s in samples_us
    ]
    result, flags = run("benchmark_model", [interpreter_log(line) for line in lines], warmup=3)
    latency = result.latency
    assert (latency.mean_ms, latency.min_ms, latency.max_ms) == (6, 1, 14)
    assert latency.std_ms == pytest.approx(samples_us.std(ddof=1) / 1000)
    assert latency.ci95_ms == pytest.approx((6 - 12.706 * 3, 6 + 12.706 * 3), rel=1e-4)
    assert (latency.samples_ms, latency.median_ms, latency.source) == (None, None, "emulated")
    assert {"--num_runs=5", "--min_secs=0", "--num_threads=2", "--warmup_runs=4"} <= set(flags)
    assert result.target.runner == "benchmark_model"


@pytest.mark.slow
def test_a_chosen_shape_goes_to_benchmark_model_with_our_inputs(run):
    _, flags = run("benchmark_model", [interpreter_log()], batch=3)
    values = dict(flag.split("=", 1) for flag in flags)
    assert values["--input_layer_shape"] == "3,49,10,1"
    assert Path(values["--input_layer_value_files"].partition(":")[2]).stat().st_size == 3 * 490


@pytest.mark.slow
@pytest.mark.parametrize(
    ("log", "options", "cause"),
    [
        (
            litert_log("Unconsumed cmdline flags: --use_nnapi=true"),
            {"accelerator": "nnapi"},
            "ignored",
        ),
        (interpreter_log(), {"status": 1}, "exit status 1"),
        (interpreter_log(), {"status": 139}, "crashed (Segmentation fault)"),
        (interpreter_log(), {"runs": 9}, "ran 5 inferences instead of 9"),
        (
            interpreter_log(),
            {"accelerator": "gpu", "require_accelerator": True},
            "It is unknown how much",
        ),
    ],
    ids=["flag", "status", "crash", "count", "accelerator"],
)
def test_a_run_that_is_not_the_one_asked_for_fails(log, options, cause, run):
    result, _ = run("benchmark_model", [log], **options)
    assert (result.status, result.latency) == ("failed", None)
    assert cause in result.error


@pytest.mark.slow
def test_label_image_gets_a_picture_and_enough_labels(run):
    result, flags = run("label_image", [LABEL_IMAGE] * 2)
    values = dict(zip(flags[::2], flags[1::2], strict=True))
    assert (values["-t"], values["-c"]) == ("2", "5")
    assert np.array(Image.open(values["-i"])).shape == (16, 16, 3)
    assert len(Path(values["-l"]).read_text().splitlines()) == 12
    assert (result.latency.std_ms, [p.count for p in result.latency.processes]) == (None, [5, 5])


def test_perf_test_gets_our_inputs_as_test_data(run, phone):
    given = np.arange(8, dtype="float32").reshape(1, 8)
    result, flags = run("onnxruntime_perf_test", [PERF_TEST], tiny(), inputs={"x": given})
    assert flags[:-1] == ["-e", "cpu", "-x", "2", "-m", "times", "-r", "5"]
    (data,) = (path for path in stored_on(phone) if path.suffix == ".pb")
    assert data == Path(flags[-1]).parent / "test_data_set_0/input_0.pb"
    assert (onnx.numpy_helper.to_array(onnx.load_tensor(data)) == given).all()
    assert result.latency.mean_ms == 20


@pytest.mark.slow
def test_a_flag_that_a_program_lacks_is_never_dropped(run):
    result, flags = run("label_image", [LABEL_IMAGE], interval_ms=33)
    assert (result.status, flags) == ("unsupported", None)
    assert "label_image cannot do --interval" in result.error


def three_layers():
    b = Builder()
    hidden = b.op("TANH", [b.dense(b.input([1, 8]), 8, 4)], [1, 4])
    return b.returns(b.dense(hidden, 4, 2)).save()


@pytest.mark.slow
def test_benchmark_models_operators_are_joined_to_the_layers(run):
    dense = "Fully Connected (NC, F32) GEMM"
    table = operator_table(
        (dense, 4, 1, f"Delegate/{dense}:0"),
        ("TANH", 1, 1, "[t1_3]:1"),
        ("Static Reshape (NC)", 0.5, 1, "Delegate/Static Reshape (NC):0"),
        (dense, 2, 1, f"Delegate/{dense}:1"),
    )
    logs = [interpreter_log(after=table)]
    result, flags = run("benchmark_model", logs, three_layers(), per_op=True)
    assert "--enable_op_profiling=true" in flags
    rows = [(row.members, row.mean_ms, row.flops) for row in result.latency.layers]
    assert [rows[0], rows[2]] == [((0,), 4, 64), ((2,), 2.5, 16)]


@pytest.mark.slow
def test_kernels_that_benchmark_model_has_added_together_are_one_lump(run):
    dense = "Fully Connected (NC, F32) GEMM"
    table = operator_table((dense, 3, 2, f"Delegate/{dense}:0"), ("TANH", 1, 1, "[t1_3]:1"))
    result, _ = run("benchmark_model", [interpreter_log(after=table)], three_layers(), per_op=True)
    rows = [(row.members, row.mean_ms, row.lump) for row in result.latency.layers]
    assert rows == [((0, 2), 6, True), ((1,), 1, False)]


def test_a_program_with_no_operator_table_keeps_its_timings(run):
    result, _ = run("onnxruntime_perf_test", [PERF_TEST], tiny(), per_op=True)
    assert (result.latency.mean_ms, result.latency.layers) == (20, None)
    assert any("cannot do --per-op. Use --runner agent" in each for each in result.warnings)
