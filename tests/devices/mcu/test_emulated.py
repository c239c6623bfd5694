"""mprof's firmware and another, in QEMU."""

import ctypes
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from elftools.elf.elffile import ELFFile

import profiler_cli
from profiler_cli import InputError
from profiler_cli.devices.mcu.capacity import STACK_ROOM_BYTES
from profiler_cli.devices.mcu.firmware import SOURCE, flat_image, image_size
from profiler_cli.devices.mcu.simulator import native
from tests.devices.mcu.codegen.layers import Layers
from tests.support.boards import PHYSICAL, image_for, need_qemu
from tests.support.command import mprof, results
from tests.support.copies import noise
from tests.support.micro import micro_outputs, rescaling_relu6
from tests.support.public import public_model
from tests.support.tflite_models import Builder

pytestmark = pytest.mark.usefixtures("_qemu")

HERE = Path(__file__).parent / "firmware"


def profiled(model, device, **options):
    return profiler_cli.profile(model, device=device, **options).results[0]


def their_board(like="qemu-m4"):
    need_qemu(like)
    kws = public_model("kws_int8.tflite")
    _, image = image_for(like, kws, main=(HERE / "with_header.c").read_text())
    Path("theirs.yaml").write_text(f"like: {like}\nprotocol: mprof\nimage: {image}")
    return "theirs.yaml"


def relu(first, like="qemu-m4", **options):
    b = Builder()
    path = b.returns(b.op("RELU", [b.input([8])], [8])).save()
    x = np.float32([first, -9, 2, -3, 4, 5, 6, 7])
    return profiled(path, their_board(like), inputs={"": x}, **options)


@pytest.mark.public_models
def test_a_profile_has_instructions_memory_and_each_operators_time():
    kws = public_model("kws_int8.tflite")
    flags = ("--device", "qemu-m4", "--device", "qemu-stm32f4", "--per-op", "-o", "saved.json")
    m4, stm32 = results("profile", kws, *flags)
    latency, image = m4["latency"], m4["footprint"]
    assert (latency["source"], m4["target"]["runtime"]) == ("emulated", "mprof-dsp")
    assert latency["mean_ms"] == pytest.approx(latency["cycles"] / 25e3, rel=1e-5)
    assert stm32["latency"]["instructions"] == pytest.approx(latency["instructions"], rel=1e-4)
    assert [t["name"] for t in latency["layers"]] == [t["name"] for t in m4["static"]["layers"]]
    assert sum(t["instructions"] for t in latency["layers"]) == pytest.approx(
        latency["instructions"], rel=0.001
    )
    assert 16_000 < image["ram_bytes"] < 20_000 < image["flash_bytes"]
    assert 0 < image["stack_bytes"] < STACK_ROOM_BYTES
    assert m4["target"]["output_error_steps"] <= 2
    text = mprof("report", "saved.json").stdout
    assert "the cycle model of a Cortex-M4 at 25.0 MHz with no wait states" in " ".join(
        text.split()
    )
    assert re.search(r"Time by layer .*\(emulated\)\n.*Cycles +Share", text)
    conv, counted = latency["layers"][0], m4["static"]["layers"][0]
    assert conv["gflops_per_s"] == pytest.approx(counted["flops"] / conv["mean_ms"] / 1e6)


@pytest.mark.public_models
def test_a_boards_ram_budget_counts_the_stack_and_never_the_activations_alone():
    linked = image_size(image_for("qemu-m4", kws := public_model("kws_int8.tflite"))[1])
    budgets = [f"ram={linked.ram_bytes}", f"ram={linked.ram_bytes + STACK_ROOM_BYTES}"]
    verdicts = [profiled(kws, "qemu-m4", budgets=[each]).budgets[0] for each in budgets]
    assert [verdict.passed for verdict in verdicts] == [False, True]
    np.savez("data.npz", x=np.zeros((2, 49, 10, 1), np.float32), y=[0, 1])
    flags = ("--data", "data.npz", "--device", "qemu-m4", "--budget", "ram=16KiB")
    assert '"mprof profile"' in mprof("evaluate", kws, *flags, code=1).stdout


@pytest.mark.public_models
def test_another_clock_changes_the_time_and_not_the_count():
    Path("fast.yaml").write_text(
        "like: qemu-m4\nhardware: {clusters: [{core: Cortex-M4, count: 1, clock: 100 MHz}]}"
    )
    slow, fast = (
        profiled(public_model("ad01_int8.tflite"), d).latency for d in ("qemu-m4", "fast.yaml")
    )
    assert fast.instructions == pytest.approx(slow.instructions, abs=20)
    assert fast.mean_ms == pytest.approx(slow.mean_ms / 4, rel=1e-3)


@pytest.mark.public_models
def test_a_comparison_keeps_each_side_to_the_image_that_was_built_for_it():
    kws = public_model("kws_int8.tflite")
    core = "{core: Cortex-M3, count: 1, clock: 25 MHz}"
    Path("plain.yaml").write_text(f"like: qemu-m4\nfpu: none\nhardware: {{clusters: [{core}]}}")
    for name, device in (("a", "qemu-m4"), ("b", "plain.yaml")):
        shutil.copy(kws, f"{name}.tflite")
        shutil.copy(image_for(device, kws)[1], f"{name}.tflite.elf")
    Path("mine.yaml").write_text(
        "like: qemu-m4\nprotocol: mprof\nimage: app.elf\nbuild: cp {model}.elf {image}"
    )
    options = {"device": "mine.yaml", "trust": True, "processes": 2}
    a, b = (r.latency for r in profiler_cli.compare("a.tflite", "b.tflite", **options).results)
    assert a.max_ms < 1.001 * a.min_ms < b.min_ms / 2


@pytest.mark.public_models
@pytest.mark.parametrize("board", ["qemu-m4", "qemu-m33", "qemu-m0", "qemu-rv32"])
def test_the_header_counts_a_known_loop_across_the_wraps_of_both_counters(board):
    result = relu(1, board, processes=2)
    assert (result.target.runtime, result.target.runtime_version) == ("relu-engine", "2.0")
    # With no FPU, the ReLU's own comparisons are calls.
    rest = 200 if board in ("qemu-m4", "qemu-m33") else 1500
    assert 0 < result.latency.instructions - 2 * 6_000_000 < rest


@pytest.mark.public_models
@pytest.mark.parametrize("board", ["qemu-m0", "qemu-rv32"])
def test_floats_work_on_a_core_with_no_fpu(board):
    result = relu(9, board, processes=1)
    assert (result.error, result.target.output_error_steps) == (None, 0)


@pytest.mark.public_models
@pytest.mark.parametrize(
    ("board", "first", "words"),
    [
        ("qemu-m33", 2, r"hard fault at 0x8000\w+: an undefined instruction \(CFSR 0x00010000\)"),
        ("qemu-m0", 7, r"hard fault at 0x0000(?!0000)\w+: this core records no cause.*unaligned"),
        ("qemu-rv32", 2, r"trap at 0x8000\w+: an undefined instruction \(mcause 0x2\)"),
        ("qemu-rv32", 8, r"trap at 0x8000\w+: a bus error on a load \(mcause 0x5\)"),
    ],
)
def test_a_fault_is_described_in_its_cores_terms(board, first, words):
    assert re.search(words, relu(first, board).error)


@pytest.mark.public_models
@pytest.mark.parametrize(
    ("first", "status", "words"),
    [
        (2, "failed", "hard fault at 0x0000"),
        (3, "timeout", "fell silent for 1 s"),
        (4, "failed", "restarted by itself"),
        (5, "failed", "the inference returned 7"),
        (6, "failed", "does not compute this model"),
    ],
)
def test_firmware_that_goes_wrong_has_its_own_message(first, status, words):
    result = relu(first, timeout_s=1 if status == "timeout" else None)
    assert (result.status, result.latency) == (status, None)
    assert words in result.error


def test_a_board_that_matches_tflite_micro_is_not_blamed_for_differing_from_litert():
    # TFLite Micro keeps the input's scale, so it computes this model's twin, which the board has.
    b = Layers()
    twin = b.layer("RELU6", [b.source([1, 64], (0.05, 0))], [1, 64], (0.05, 0))
    _, image = image_for("qemu-m4", b.returns(twin).save("twin.tflite"))
    Path("theirs.yaml").write_text(f"like: qemu-m4\nprotocol: mprof\nimage: {image}")
    result = profiled(rescaling_relu6(), "theirs.yaml")
    assert (result.error, result.target.output_error_steps > 24) == (None, True)
    assert any("0 LSB from TFLite Micro" in warning for warning in result.warnings)


@pytest.mark.public_models
def test_firmware_for_another_model_is_noticed():
    result = profiled("example:kws", their_board())
    assert "inputs of [32] bytes, but the model's inputs have [490]" in result.error


@pytest.mark.public_models
@pytest.mark.parametrize("name", PHYSICAL)
def test_a_physical_boards_firmware_fits_its_memory_map(name):
    spec, image = image_for(name, public_model("kws_int8.tflite"))
    places, size, flat = spec.board.memory_map, image_size(image), flat_image(image)
    boot_bytes = 256 if spec.board.boot_rom == "rp2040" else 0
    top, entry = np.frombuffer(flat, "<u4", 2, boot_bytes)
    assert top == places.ram + spec.hardware.ram_bytes
    assert places.flash < entry < places.flash + len(flat)
    assert entry % 2 == 1
    assert size.flash_bytes <= len(flat) < min(size.flash_bytes + 64, spec.hardware.flash_bytes)
    with image.open("rb") as file:
        bss = ELFFile(file).get_section_by_name(".bss")
        assert places.ram <= bss["sh_addr"] <= top - STACK_ROOM_BYTES - bss["sh_size"]


def test_a_model_that_is_too_big_is_refused_before_any_board_is_looked_for():
    Path("small.yaml").write_text("like: nucleo-f401re\nhardware: {ram: 16 KiB, flash: 32 KiB}")
    (result,) = results("profile", "example:kws", "--device", "small.yaml", code=1)
    image = result["footprint"]
    assert image["flash_over_bytes"] == image["flash_bytes"] - 32 * 1024
    assert f"{image['ram_over_bytes']:,} bytes over its 16.0 KiB of RAM" in result["error"]
    assert "mprof fit example:kws --device small.yaml --runtime mprof -o" in result["error"]


@pytest.mark.public_models
def test_what_a_board_cannot_do(monkeypatch):
    b = Layers(dtype="float32")
    lacking = profiled(b.returns(b.curve("SIGN")).save(), "qemu-m4")
    assert (lacking.status, "SIGN" in lacking.error) == ("unsupported", True)
    with pytest.raises(InputError, match="--runtime litert --quantize int8"):
        profiled("example:mobilenet", "qemu-m4")
    monkeypatch.setenv("PATH", "")
    assert "needs qemu-system-arm" in profiled(public_model("kws_int8.tflite"), "qemu-m4").error


@pytest.mark.public_models
def test_an_export_builds_with_another_compiler_and_computes_the_same():
    if shutil.which("cc") is None:
        pytest.skip("there is no cc")
    kws, x = public_model("kws_int8.tflite"), noise(1, 49, 10, 1, dtype="int8")
    (result,) = results("export", kws, "-o", "out/c", "--name", "wake", "--runner-header")
    assert sorted(result["export"]["files"]) == sorted(p.name for p in Path("out/c").iterdir())
    strict = ["cc", "-Wall", "-Wextra", "-Werror", "-pedantic"]
    subprocess.check_call([*strict, "-O1", "-shared", "-fPIC", "out/c/wake.c", "-o", "wake.so"])
    subprocess.check_call([*strict, "-std=c99", "-fsyntax-only", "-xc", "out/c/mprof_runner.h"])
    library = ctypes.CDLL(str(Path("wake.so").absolute()))
    library.wake_input.restype = library.wake_output.restype = ctypes.c_void_p
    ctypes.memmove(library.wake_input(0), x.tobytes(), x.size)
    library.wake_run()
    assert ctypes.string_at(library.wake_output(0), 12) == micro_outputs(kws, x)[0].tobytes()
    assert profiler_cli.export(kws, "m55", device="qemu-m55").results[0].export.kernels == "helium"
    with pytest.raises(InputError, match="cannot start C names"):
        profiler_cli.export(kws, "out", name="../x")


def test_the_c_is_formatted():
    command = [Path(sys.executable).with_name("clang-format"), "--dry-run", "--Werror"]
    sources = *SOURCE.glob("*.[ch]"), *native.SOURCE.glob("*.[ch]")
    assert subprocess.run([*command, *sources], capture_output=True).stderr == b""
