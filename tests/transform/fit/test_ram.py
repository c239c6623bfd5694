"""`--ram` and `--device` count all that a runtime needs. The real runtimes are the judges."""

import html
import re
from pathlib import Path

import numpy as np
import pytest

import profiler_cli
from tests.support.command import mprof, refusal, results
from tests.support.micro import interpreter, loads_and_runs
from tests.support.onnx_models import save
from tests.support.public import public_case, public_model
from tests.support.tflite_models import Builder

IMAGE = "g (float[N,3,H,W] x) => (float[N,8,?,?] y) { y = Conv(x, w) }"


def open_image():
    b = Builder()
    return b.returns(b.op("RELU", [b.input([1, -1, -1, 3], name="x")], [1, -1, -1, 3])).save()


@pytest.mark.public_models
@pytest.mark.parametrize(
    ("name", "ram_bytes"),
    [("kws_int8", 28_000), ("resnet8_int8", 50_001), ("vww_int8", 80 * 1024)],
)
def test_with_no_board_the_verdict_holds_for_every_build_and_for_the_wheel(name, ram_bytes):
    source = public_model(f"{name}.tflite")
    (result,) = profiler_cli.fit(source, "out.tflite", ram_bytes=ram_bytes).results
    (verdict,) = result.budgets
    assert (verdict.name, verdict.limit, verdict.passed) == ("ram", ram_bytes, True)
    micro = profiler_cli.plan_memory("out.tflite", runtime="tflm").results[0].memory.tflm
    assert micro == result.fit.after.tflm
    assert verdict.value == max(build.arena_bytes for build in micro.builds)
    assert loads_and_runs("out.tflite", ram_bytes)
    assert loads_and_runs("out.tflite", micro.arena_bytes)
    assert not loads_and_runs("out.tflite", micro.arena_bytes - 16)


@pytest.mark.slow
def test_a_board_is_judged_by_its_own_kernels():
    boards = {"nucleo-f401re": "dsp", "qemu-m55": "helium"}
    for board, kernels in boards.items():
        (result,) = profiler_cli.fit("example:kws", "out.tflite", device=board).results
        micro = result.fit.after.tflm
        (build,) = (each for each in micro.builds if each.kernels == kernels)
        assert (micro.kernels, result.budgets[0].value) == ((kernels,), build.arena_bytes + 2048)


@pytest.mark.slow
def test_the_overhead_of_many_small_operators_is_named_as_the_cause():
    b = Builder()
    x = b.input([1, 256])
    for _ in range(300):
        x = b.op("RELU", [x], [1, 256])
    path = b.returns(x).save()
    needed = profiler_cli.plan_memory(path, runtime="tflm").results[0].memory.tflm.arena_bytes
    fit = profiler_cli.fit(path, "out.tflite", ram_bytes=needed - 16).results[0].fit
    assert "TFLite Micro's overhead for 300 operators" in fit.obstacle
    assert [each.enough for each in fit.alternatives] == [False, False]


@pytest.mark.public_models
def test_activations_that_fit_do_not_pass_for_ram():
    source = public_case("tinyml/mnv2_035_int8.tflite")
    mprof("fit", source, "--activations", "256KiB", "-o", "loose.tflite")
    assert not loads_and_runs("loose.tflite", 256 * 1024)
    mprof("fit", source, "--ram", "256KiB", "-o", "out.tflite")
    assert loads_and_runs("out.tflite", 256 * 1024)


@pytest.mark.public_models
def test_tiles_that_raise_the_real_need_fail_and_are_not_the_best_attempt():
    source = public_model("resnet8_int8.tflite")
    text = mprof("fit", source, "--ram", "24KiB", "-o", "out.tflite", "--save", "r.json", code=1)
    assert "The model does not fit 24.0 KiB of RAM, with TFLite Micro" in text.stdout
    assert not Path("out.tflite").exists()
    (verdict,) = profiler_cli.load_record("r.json").results[0].budgets
    assert not loads_and_runs(source, int(verdict.value))


@pytest.mark.public_models
def test_with_mprofs_runtime_the_exported_arena_fits_for_each_kind_of_kernels():
    source = public_model("resnet8_int8.tflite")
    flags = ("--ram", "24KiB", "--runtime", "mprof", "-o", "out.tflite", "--save", "page.html")
    assert "The model fits 24.0 KiB of RAM, with mprof's C" in mprof("fit", source, *flags).stdout
    assert "in mprof's C" in html.unescape(Path("page.html").read_text())
    for kernels in ("portable", "dsp", "helium"):
        profiler_cli.export("out.tflite", kernels, kernels=kernels)
        header = Path(kernels, "model.h").read_text()
        assert int(re.search(r"MODEL_ARENA_BYTES (\d+)", header)[1]) <= 24 * 1024


@pytest.mark.slow
def test_an_arena_that_leaves_a_board_no_stack_does_not_fit():
    b = Builder()
    path = b.returns(b.op("RELU", [b.input([1024])], [1024])).save()
    Path("tight.yaml").write_text("hardware: {ram: 10 KiB, flash: 1 MiB}")
    assert loads_and_runs(path, 10 * 1024)
    (result,) = results("fit", path, "--device", "tight.yaml", "-o", "out.tflite", code=1)
    assert [verdict["passed"] for verdict in result["budgets"]] == [False, True]


@pytest.mark.slow
def test_ram_gets_no_verdict_where_tflite_micro_cannot_run_the_model():
    b = Builder()
    path = b.returns(b.op("GELU", [b.input([4])], [4])).save()
    assert "--activations" in mprof("fit", path, "--ram", "1MB", "-o", "a.tflite", code=3).stderr
    mprof("fit", path, "--activations", "1MB", "-o", "a.tflite")


@pytest.mark.slow
def test_for_onnx_the_verdict_says_that_it_is_of_planned_activations():
    flags = ("--ram", "1MiB", "--shape", "1x3x8x8", "-o", "out.onnx", "--save", "r.json")
    text = mprof("fit", save(IMAGE, w=(8, 3, 1, 1)), *flags).stdout
    assert "The planned activations alone fit" in text
    (verdict,) = profiler_cli.load_record("r.json").results[0].budgets
    assert (verdict.name, verdict.value) == ("activations", 4 * (3 + 8) * 8 * 8)


@pytest.mark.slow
@pytest.mark.parametrize("flag", ["--ram", "--activations"])
def test_a_dimension_left_at_1_gets_no_verdict_unless_it_is_the_batch(flag):
    words = ("fit", save(IMAGE, w=(8, 3, 1, 1)), flag, "64KiB", "-o", "out.onnx")
    assert "--dim H=N --dim W=N" in refusal(*words)
    assert not Path("out.onnx").exists()
    mprof(*words, "--dim", "H=8", "--dim", "W=8")


@pytest.mark.parametrize(
    "command",
    [
        "fit --device nucleo-f401re -o out.tflite",
        "fit -o out.tflite",
        "memory --runtime tflm",
        "export -o out",
    ],
)
def test_nothing_is_made_for_a_board_from_a_guessed_size(command):
    assert "--shape x=1xNxNx3" in refusal(*command.split(), open_image())


@pytest.mark.slow
def test_a_size_that_was_set_is_the_one_that_tflite_micro_gets():
    mprof("fit", open_image(), "--ram", "4KiB", "--shape", "x=1x8x8x3", "-o", "out.tflite")
    shape = interpreter("out.tflite", 4096).get_input_details(0)["shape"]
    np.testing.assert_array_equal(shape, [1, 8, 8, 3])
