"""`estimate --device boards`, and the one RAM figure that every command gives for a board."""

import csv
import io
import json
import shlex
from pathlib import Path

import numpy as np
import pytest

import profiler_cli
from profiler_cli import InputError
from profiler_cli.core.paths import CONFIGS
from tests.support.command import mprof
from tests.support.public import public_model
from tests.support.tflite_models import Builder

KWS = "example:kws"
PHYSICAL = {
    path.stem
    for path in CONFIGS.glob("devices/*.yaml")
    if "kind: mcu" in path.read_text() and not path.stem.startswith("qemu-")
}


def rows_of(record):
    return {(d.board, d.runtime): d for result in record.results for d in result.deployments or ()}


def own_board(text):
    Path("mprof.yaml").write_text(f"name: mine\n{text}\n")


def test_boards_are_the_physical_ones_and_the_users_own_with_both_runtimes():
    own_board("like: nucleo-f401re\nhardware: {ram: 12 KiB, flash: 16 KiB}")
    rows = rows_of(profiler_cli.estimate(KWS, device="boards"))
    assert len(PHYSICAL) >= 10
    assert set(rows) == {(b, runtime) for b in (*PHYSICAL, "mine") for runtime in ("mprof", "tflm")}
    for runtime in ("mprof", "tflm"):
        small, usual = rows["mine", runtime], rows["nucleo-f401re", runtime]
        assert (small.fits, usual.fits, usual.ram_over_bytes) == (False, True, None)
        assert small.ram_over_bytes == usual.ram_bytes - 12 * 1024
        assert small.flash_over_bytes == usual.flash_bytes - 16 * 1024
        assert small.fit_command is None  # no rewrite makes the weights smaller


def test_the_report_leads_with_the_answer_and_has_one_table_fastest_first():
    lines = mprof("estimate", KWS, "--device", "boards", "-o", "r.csv").stdout.splitlines()
    assert lines[0].endswith(f"fits {len(PHYSICAL)} of {len(PHYSICAL)} boards")
    assert max(map(len, lines)) <= 80
    # The ranges of the two Cortex-M7 boards overlap.
    assert lines[1].startswith("  Lowest time: nucleo-h743zi")
    shown = [tuple(line.split()[:2]) for line in lines if line.endswith("  fits")]
    rows = list(csv.DictReader(io.StringIO(Path("r.csv").read_text())))
    assert shown == [(row["device"], row["runtime"]) for row in rows]
    timed = [row for row in rows if row["expected_ms"]]
    times = [float(row["expected_ms"]) for row in timed]
    assert (times, timed) == (sorted(times), rows[: len(timed)])
    assert {row["source"] for row in timed} == {"estimated"}
    untimed = {(row["device"], row["runtime"]) for row in rows[len(timed) :]}
    assert untimed == {
        (name, "tflm") for name in ("esp32-s3", "raspberry-pi-pico", "nucleo-g0b1re")
    }


def test_a_saved_table_gives_the_same_report_in_each_format():
    shown = mprof("estimate", KWS, "--device", "boards", "-o", "r.json").stdout
    assert mprof("report", "r.json", "-o", "r.md", "-o", "r.html").stdout == shown
    for name in ("r.md", "r.html"):
        assert Path(name).read_text().count("raspberry-pi-pico-2") >= 2
    first = json.loads(Path("r.json").read_text())["results"][0]["deployments"][0]
    assert first["time"]["low_ms"] < first["time"]["expected_ms"] < first["time"]["high_ms"]


def test_boards_work_in_a_list_and_none_comes_twice():
    record = profiler_cli.estimate(KWS, device=["v100", "nucleo-f401re", "boards"])
    assert sorted(r.target.device for r in record.results) == sorted({"v100", *PHYSICAL})
    assert "v100" in mprof("estimate", KWS, "--device", "boards,v100").stdout


def test_a_board_with_no_data_sheet_has_sizes_and_no_time():
    own_board("hardware: {ram: 1 MiB, flash: 1 MiB}")
    rows = rows_of(profiler_cli.estimate(KWS, device="boards"))
    assert (rows["mine", "mprof"].fits, rows["mine", "mprof"].time) == (True, None)
    assert "mine " in mprof("estimate", KWS, "--device", "boards").stdout


def test_a_board_with_no_sizes_is_left_out_with_a_warning():
    own_board("protocol: mprof\nport: /dev/null")
    assert "mine is left out" in mprof("estimate", KWS, "--device", "boards").stderr


@pytest.mark.parametrize(("limit", "code"), [("100ms", 0), ("1ms", 1)])
def test_one_board_within_the_budgets_is_enough(limit, code):
    flags = "--device", "boards", "--budget", f"latency={limit}", "--accept", "estimated"
    first = mprof("estimate", KWS, *flags, code=code).stdout.splitlines()[0]
    assert ("none of" in first) == bool(code)


def test_the_exit_code_is_1_when_no_board_fits():
    shrunk = "".join(f"  {name}: {{hardware: {{ram: 4 KiB}}}}\n" for name in PHYSICAL)
    Path("mprof.yaml").write_text(f"devices:\n{shrunk}")
    assert "fits none of" in mprof("estimate", KWS, "--device", "boards", code=1).stdout
    assert "fits none of" in (
        mprof("estimate", KWS, "--device", "boards", "--format", "json", code=1).stderr
    )


@pytest.mark.public_models
def test_the_suggested_fit_command_makes_the_model_fit():
    own_board("like: nucleo-f401re\nhardware: {ram: 48 KiB}")
    model = public_model("resnet8_int8.tflite")
    lines = mprof("memory", model, "--device", "mine", "--runtime", "mprof", code=1).stdout
    (command,) = (line for line in lines.splitlines() if line.startswith("  mprof fit"))
    report = mprof("estimate", model, "--device", "mine", code=1).stdout
    assert command in report
    assert report.splitlines()[0].endswith(" does not fit mine")
    mprof(*shlex.split(command)[1:])
    assert rows_of(profiler_cli.estimate("small.tflite", device="mine"))["mine", "mprof"].fits


@pytest.mark.public_models
@pytest.mark.parametrize(
    ("name", "operator", "fits", "runs_in_c"),
    [
        ("mobilenet_v1_uint8", "CONV_2D", False, True),
        ("audio_preprocessor_custom_ops", "Signal", None, False),
    ],
)
def test_a_runtime_that_cannot_run_the_model_has_no_figures(name, operator, fits, runs_in_c):
    rows = rows_of(profiler_cli.estimate(public_model(f"{name}.tflite"), device="esp32-s3"))
    micro, in_c = rows["esp32-s3", "tflm"], rows["esp32-s3", "mprof"]
    assert (micro.fits, micro.ram_bytes, micro.flash_bytes, micro.time) == (fits, None, None, None)
    assert operator in micro.unsupported
    assert (in_c.fits, in_c.time is not None) == (runs_in_c, runs_in_c)


@pytest.mark.public_models
@pytest.mark.parametrize("name", ["resnet8_float", "mnist_lstm_int8"])
def test_tflite_micro_gets_no_time_for_layers_that_were_never_counted(name):
    rows = rows_of(profiler_cli.estimate(public_model(f"{name}.tflite"), device="qemu-m4"))
    assert (rows["qemu-m4", "tflm"].fits, rows["qemu-m4", "tflm"].time) == (True, None)


@pytest.mark.parametrize(
    ("model", "options", "words"),
    [
        ("example:mobilenet", {}, "takes a TFLite model"),
        (KWS, {"training": True}, "does not take --training"),
        (KWS, {"measure": True}, "does not take --measure"),
    ],
)
def test_what_gives_no_table_is_rejected(model, options, words):
    with pytest.raises(InputError, match=words):
        profiler_cli.estimate(model, device="boards", **options)


def test_a_dimension_with_no_size_gives_no_verdict():
    b = Builder()
    path = b.returns(b.op("RELU", [b.input([1, -1, 4], name="x")], [1, -1, 4])).save()
    with pytest.raises(InputError, match="has no size"):
        profiler_cli.estimate(path, device="boards")
    with pytest.raises(InputError, match="has no size"):
        profiler_cli.plan_memory(path, device="nucleo-f401re")
    assert profiler_cli.estimate(path, device="nucleo-f401re").results[0].deployments is None
    sized = mprof("estimate", path, "--device", "boards", "--shape", "x=1x8192x4").stdout
    assert "--shape x=1x8192x4" in sized


@pytest.mark.parametrize("command", ["profile", "memory", "export -o c", "fit -o small.tflite"])
def test_other_commands_point_to_estimate(command):
    message = mprof(*command.split(), KWS, "--device", "boards", code=2).stderr
    assert 'Only "mprof estimate" and "mprof profile --emulate" take --device boards' in message


def test_a_plain_memory_plan_calls_nothing_ram():
    lines = mprof("memory", KWS).stdout.splitlines()
    assert any(line.startswith("  Activations") for line in lines)
    assert not any(line.lstrip().startswith("RAM") for line in lines)


def budgets(record):
    return tuple(verdict.value for verdict in record.results[0].budgets)


@pytest.mark.usefixtures("_qemu")
def test_all_five_commands_give_one_figure():
    board, model = "qemu-m4", "fitted.tflite"
    profiler_cli.fit(KWS, model)  # it needs no more rewriting
    rows = rows_of(profiler_cli.estimate(model, device=board))
    for runtime in ("mprof", "tflm"):
        figures = rows[board, runtime].ram_bytes, rows[board, runtime].flash_bytes
        assert budgets(profiler_cli.plan_memory(model, device=board, runtime=runtime)) == figures
        fitted = budgets(profiler_cli.fit(model, "again.tflite", device=board, runtime=runtime))
        assert fitted == figures
    image = profiler_cli.profile(model, device=board, processes=1).results[0].footprint
    rows = rows_of(profiler_cli.estimate(model, device=board))  # the compiler is now at hand
    figures = rows[board, "mprof"].ram_bytes, rows[board, "mprof"].flash_bytes
    assert budgets(profiler_cli.export(model, "c", device=board)) == figures
    assert (image.required_ram_bytes, image.flash_bytes) == figures
    assert image.ram_bytes + image.stack_bytes <= image.required_ram_bytes


@pytest.mark.public_models
def test_export_names_the_state_and_how_to_clear_it():
    flags = "-o", "c", "--name", "wake", "--device", "esp32-s3"
    text = mprof("export", public_model("keyword_svdf.tflite"), *flags).stdout
    assert "wake_reset()" in text
    assert "linked" not in text  # mprof builds no firmware for this board


def small_mobilenet():
    """The float layers of the model for visual wake words, with a thirtieth of its MACs."""
    b, rng = Builder(), np.random.default_rng(0)

    def convolved(op, x, filters, side, channels, stride):
        weights, bias = (rng.normal(0, 0.3, s).astype(np.float32) for s in (filters, channels))
        fields = {"strideH": stride, "strideW": stride, "fusedActivationFunction": 1}
        fields |= {"options": "Conv2D"}
        if op == "DEPTHWISE_CONV_2D":
            fields |= {"options": "DepthwiseConv2D", "depthMultiplier": 1}
        inputs = [x, b.constant(weights), b.constant(bias)]
        return b.op(op, inputs, [1, side, side, channels], **fields)

    x = convolved("CONV_2D", b.input([1, 32, 32, 3]), (8, 3, 3, 3), 16, 8, 2)
    for side, depth, stride in ((16, 8, 1), (8, 16, 2), (4, 32, 2), (2, 64, 2)):
        x = convolved("DEPTHWISE_CONV_2D", x, (1, 3, 3, depth), side, depth, stride)
        x = convolved("CONV_2D", x, (2 * depth, 1, 1, depth), side, 2 * depth, 1)
    window = dict.fromkeys(("strideH", "strideW", "filterHeight", "filterWidth"), 2)
    x = b.op("AVERAGE_POOL_2D", [x], [1, 1, 1, 128], options="Pool2D", **window)
    return b.returns(
        b.op("SOFTMAX", [b.dense(x, 128, 2)], [1, 2], options="Softmax", beta=1)
    ).save()


@pytest.mark.usefixtures("_qemu")
@pytest.mark.public_models
@pytest.mark.parametrize("board", ["qemu-m4", "qemu-m0"])
@pytest.mark.parametrize(
    "name", ["mobilenet_v1_uint8", "mnist_lstm_float", "keyword_svdf", "vww_float"]
)
def test_the_estimate_holds_for_other_types_and_for_recurrent_layers(board, name):
    is_too_slow = (board, name) == ("qemu-m0", "vww_float")  # with no FPU, it takes over a minute
    model = small_mobilenet() if is_too_slow else public_model(f"{name}.tflite")
    counted = profiler_cli.profile(model, device=board, processes=1).results[0].latency
    estimated = profiler_cli.estimate(model, device=board).results[0].latency
    assert estimated.mean_ms == pytest.approx(counted.mean_ms, rel=0.25)


@pytest.mark.downloads
@pytest.mark.public_models
@pytest.mark.parametrize("board", ["nucleo-l4r5zi", "nucleo-u575zi"])
@pytest.mark.parametrize("name", ["ad01_int8", "kws_int8", "vww_int8"])
def test_the_estimate_is_within_a_tenth_of_the_emulated_time(board, name):
    model = public_model(f"{name}.tflite")
    emulated = profiler_cli.profile(model, device=board, emulate=True, processes=1).results[0]
    (estimated,) = profiler_cli.estimate(model, device=board).results
    assert estimated.latency.mean_ms == pytest.approx(emulated.latency.mean_ms, rel=0.1)
    hz = emulated.latency.cycles / emulated.latency.mean_ms * 1000
    assert estimated.estimate.low_ms >= 0.95 * emulated.latency.instructions / hz * 1000


@pytest.mark.usefixtures("_qemu")
@pytest.mark.public_models
def test_integer_weights_under_float_activations_take_the_time_of_floats():
    model = public_model("kws_hybrid.tflite")
    counted = profiler_cli.profile(model, device="qemu-m0", processes=1).results[0].latency
    estimate = profiler_cli.estimate(model, device="qemu-m0").results[0].estimate
    assert estimate.low_ms < counted.mean_ms < estimate.high_ms
