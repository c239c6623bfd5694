"""MLPerf Tiny's protocol, against a firmware of ours that behaves as the published ones do."""

import os
import termios
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

import profiler_cli
from tests.support.boards import image_for
from tests.support.micro import micro_outputs
from tests.support.public import public_model

pytestmark = [pytest.mark.public_models, pytest.mark.usefixtures("_qemu")]

FIRMWARE = (Path(__file__).parent / "firmware/mlperf.c").read_text()
MODELS = {"ad01": "ad01", "ic01": "resnet8", "kws01": "kws", "vww01": "vww"}


def model_of(benchmark):
    return public_model(f"{MODELS[benchmark]}_int8.tflite")


def build(benchmark, like="qemu-m4", source=FIRMWARE):
    interpreter = Interpreter(str(model_of(benchmark)))
    ends = {"INPUT": interpreter.get_input_details(), "OUTPUT": interpreter.get_output_details()}
    macros = f'#define BENCHMARK "{benchmark}"\n'
    for end, (details,) in ends.items():
        scale, zero = details["quantization"]
        macros += f"#define {end}_SCALE {scale}f\n#define {end}_ZERO ({zero})\n"
    return image_for(like, model_of(benchmark), main=macros + source)[1]


def emulated(benchmark, more="", source=FIRMWARE):
    image = build(benchmark, source=source)
    Path("theirs.yaml").write_text(f"like: qemu-m4\nprotocol: mlperf\nimage: {image}\n{more}")
    return "theirs.yaml"


def on_desk(bench, benchmark, more=""):
    image = build(benchmark, "qemu-stm32f4")
    board = f"port: {bench.port}\nflash: {bench.flash_command}"
    Path("theirs.yaml").write_text(f"protocol: mlperf\nimage: {image}\n{board}\n{more}")
    return "theirs.yaml"


def profiled(model, device, **options):
    options = {"trust": True, "yes": True, "runs": 1, "processes": 1} | options
    return profiler_cli.profile(model, device=device, **options).results[0]


def test_it_takes_what_our_firmware_does_for_the_same_kernels():
    kws = model_of("kws01")
    result, ours = profiled(kws, emulated("kws01"), runs=2), profiled(kws, "qemu-m4")
    assert result.latency.instructions == pytest.approx(ours.latency.instructions, rel=0.01)
    assert (result.target.runtime, result.latency.samples_ms) == ("mlperf-tiny (tests)", None)
    assert result.target.output_error_steps <= 2


@pytest.mark.parametrize(("benchmark", "side"), [("ic01", 32), ("vww01", 96), ("kws01", None)])
def test_images_are_sent_as_unsigned_pixels_and_audio_features_as_int8(benchmark, side):
    model, rng = model_of(benchmark), np.random.default_rng(0)
    shape = (1, side, side, 3) if side else (1, 49, 10, 1)

    def shows_the_sign(x):
        right, wrong = (micro_outputs(model, each)[0].astype(int) for each in (x, x ^ -128))
        return np.abs(right - wrong).max() > 48

    def blocks():  # on noise, a model may give the same scores either way
        coarse = rng.integers(-128, 128, (1, 6, 6, shape[3]), np.int8)
        rows, columns = (np.arange(size) * 6 // size for size in shape[1:3])
        return np.ascontiguousarray(coarse[:, rows][:, :, columns])

    x = next(x for x in (blocks() for _ in range(200)) if shows_the_sign(x))
    result = profiled(model, emulated(benchmark), inputs={"": x})
    assert (result.error, result.target.output_error_steps <= 4) == (None, True)


def test_anomaly_detection_takes_floats_and_is_checked_by_its_score():
    result = profiled(model_of("ad01"), emulated("ad01"))
    assert (result.status, result.warnings, result.target.output_error_steps) == ("ok", (), None)
    off_by_two = FIRMWARE.replace("[index] - OUTPUT_ZERO", "[index] + 2 - OUTPUT_ZERO")
    quiet = np.full((1, 640), -128, np.int8)  # every output is above it, so the errors add up
    result = profiled(model_of("ad01"), emulated("ad01", source=off_by_two), inputs={"": quiet})
    assert (result.status, result.latency) == ("failed", None)
    assert "prints only an anomaly score" in result.error


def test_firmware_that_computes_another_model_is_not_timed_unless_its_file_says_so():
    result = profiled("example:kws", emulated("kws01"))  # the two have inputs of one size
    assert (result.status, result.latency) == ("failed", None)
    assert "from LiteRT's reference kernels, and" in result.error
    assert "from TFLite Micro" in result.error
    assert profiled("example:kws", emulated("kws01", "check_outputs: false")).status == "ok"


@pytest.mark.parametrize(
    ("benchmark", "model", "words"),
    [
        ("ic01", "kws_int8", "Input db has 490 elemented, expected 3072. Check that it holds"),
        ("kws01", "vww_float", "rejects an input of 110,592 bytes"),
    ],
)
def test_an_input_of_the_wrong_size_is_never_timed(benchmark, model, words):
    theirs = emulated(benchmark, "check_outputs: false")
    result = profiled(public_model(f"{model}.tflite"), theirs)
    assert (result.latency, words in result.error) == (None, True)


@pytest.mark.parametrize(
    ("before", "command"),
    [("m-name-", "name"), ("m-model-[", "profile"), ("m-load-done", "db "), ("m-lap-", "infer")],
)
def test_an_error_ends_the_run_wherever_it_is_printed(before, command):
    source = FIRMWARE.replace(before, f"log: e-[Out of memory]\\r\\n{before}")
    result = profiled(model_of("kws01"), emulated("kws01", "check_outputs: false", source))
    assert result.latency is None
    assert result.error.startswith(f'The firmware rejected "{command}')
    assert result.error.endswith(": Out of memory.")


def test_noise_before_the_first_command_is_no_error_unless_it_lasts():
    once = FIRMWARE.replace("size_t length = 0;", "static int n; size_t length = !n++;")
    once = once.replace("char command[81];", "char command[81]; command[0] = '?';")
    assert profiled(model_of("kws01"), emulated("kws01", source=once)).error is None
    always = emulated("kws01", source=once.replace("!n++", "++n > 0"))
    error = profiled(model_of("kws01"), always, wait_s=5).error
    assert error == 'The firmware rejected "name": Unknown command.'


def test_the_baud_rate_of_anomaly_detection_is_found_unless_the_file_gives_one(bench):
    def at_921600(data):
        port = os.open(bench.port, os.O_RDWR | os.O_NOCTTY)
        speed = termios.tcgetattr(port)[4]
        os.close(port)
        return data if speed == termios.B921600 else b"\xf8" * len(data)

    bench.spoil = at_921600
    assert profiled(model_of("ad01"), on_desk(bench, "ad01"), wait_s=5).error is None
    slow = on_desk(bench, "ad01", "baud: 115200")
    assert "Check the baud rate" in profiled(model_of("ad01"), slow, wait_s=5).error
