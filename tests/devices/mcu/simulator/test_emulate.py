"""`--emulate`, as a user meets it."""

import csv
import json
import re
from pathlib import Path

import numpy as np
import pytest

import profiler_cli
from fuzzing import board_image
from profiler_cli import InputError
from profiler_cli.core.errors import DeviceError
from profiler_cli.devices.mcu.firmware import flat_image, image_segments
from profiler_cli.devices.mcu.runner_session import RunnerProtocol
from tests.support.boards import image_for, need_qemu
from tests.support.command import mprof, results
from tests.support.public import public_model
from tests.support.tflite_models import Builder

L4 = ("--device", "nucleo-l4r5zi", "--emulate")
FIRMWARE = Path(__file__).parent.parent / "firmware"


def relu(size=8):
    b = Builder()
    return b.returns(b.op("RELU", [b.input([size])], [size])).save()


@pytest.mark.downloads
@pytest.mark.public_models
def test_a_board_that_is_not_attached_gets_cycles_split_by_cause(monkeypatch):
    kws = public_model("kws_int8.tflite")
    monkeypatch.setenv("PATH", "")  # it needs no QEMU
    record = profiler_cli.profile(kws, device="nucleo-l4r5zi", emulate=True, per_op=True)
    monkeypatch.undo()
    latency = record.results[0].latency
    assert (latency.source, record.results[0].target.output_error_steps) == ("emulated", 0)
    assert latency.mean_ms == pytest.approx(latency.cycles / 120e3)
    assert latency.range_ms == pytest.approx((0.9 * latency.mean_ms, 1.1 * latency.mean_ms))
    for key in ("instructions", "cycles", "stall_cycles", "flash_wait_cycles"):
        by_layer = sum(getattr(layer, key) for layer in latency.layers)
        assert by_layer == pytest.approx(getattr(latency, key), rel=0.005)
    # The weights of a pointwise layer are read once for three pixels, at 5 waits for 8 bytes.
    assert latency.layers[2].flash_wait_cycles > 42 * 64 * 64 / 8 * 5


@pytest.mark.downloads
@pytest.mark.public_models
def test_the_report_gives_the_models_error_and_each_layers_parts():
    ad = public_model("ad01_int8.tflite")
    text = " ".join(mprof("profile", ad, *L4, "--per-op", "-o", "saved.json").stdout.split())
    assert "with 5 flash wait states. It is within 8% of times measured on the STM32L4R5" in text
    assert re.search(r"on a real board: [\d.]+ to [\d.]+ ms expected", text)
    assert re.match(r"Latency in ms .* Time On a real board Items/s", text)
    assert "Cycles Share" in text
    layers = " ".join(mprof("report", "saved.json", "--layers").stdout.split())
    assert "Compute Stalls Flash waits" in layers
    rows = csv.DictReader(
        mprof("report", "saved.json", "--format", "csv", "--layers").stdout.splitlines()
    )
    assert all(0 < int(row["flash_wait_cycles"]) < int(row["cycles"]) for row in rows)


@pytest.mark.qemu
@pytest.mark.public_models
def test_qemus_boards_have_qemus_instructions_and_the_models_cycles():
    need_qemu()
    ad = public_model("ad01_int8.tflite")
    devices = ["qemu-m4", "nucleo-l4r5zi", "qemu-m55"]
    m4, l4, m55 = (
        r.latency for r in profiler_cli.profile(ad, device=devices, emulate=True).results
    )
    assert m4.instructions == pytest.approx(l4.instructions, abs=20)
    assert m4.flash_wait_cycles == 0
    assert m4.cycles == pytest.approx(l4.cycles - l4.flash_wait_cycles, rel=0.002)
    assert (m55.stall_cycles, "assumed" in m55.basis) == (None, True)
    assert m55.range_ms[0] == pytest.approx(m55.instructions / 32e3, rel=1e-3)


@pytest.mark.downloads
@pytest.mark.parametrize("name", ["app.elf", "app.bin"])
def test_a_users_firmware_with_interrupts_and_a_vendors_timer(name):
    model = relu()
    _, image = image_for("nucleo-l4r5zi", model, main=(FIRMWARE / "with_interrupts.c").read_text())
    Path(name).write_bytes(image.read_bytes() if name == "app.elf" else flat_image(image))
    keys = f"protocol: mprof\nimage: {name}\nflash: never run this"
    flags = "profile", model, "--device", "mine.yaml", "--emulate", "--processes", "2"
    Path("mine.yaml").write_text(f"like: nucleo-l4r5zi\n{keys}")
    assert "stopped in an endless loop at 0x0800" in results(*flags, code=3)[0]["error"]
    Path("mine.yaml").write_text(f"like: nucleo-l4r5zi\n{keys}\nregisters: [0x40007000 0x200]")
    assert results(*flags)[0]["latency"]["cycles"] == pytest.approx(3 * 1_000_000, rel=0.002)


@pytest.mark.downloads
@pytest.mark.parametrize("start", [":020000040800F2", "S00600004844521B", "UF2\nWQ]"])
def test_an_image_in_a_format_for_flashing_is_named(start):
    Path("app.img").write_text(start * 4)
    Path("mine.yaml").write_text("like: nucleo-l4r5zi\nprotocol: mprof\nimage: app.img")
    (result,) = results("profile", relu(), "--device", "mine.yaml", "--emulate", code=3)
    assert "app.img is neither an ELF file nor a flat binary" in result["error"]


def test_an_elf_file_that_is_cut_short_is_not_loaded():
    (image := Path("app.elf")).write_bytes(next(board_image.seeds())[:-1])
    with pytest.raises(DeviceError, match=r"app\.elf is cut short"):
        image_segments(image)


@pytest.mark.downloads
def test_an_image_for_another_board_is_named():
    _, image = image_for("qemu-m4", model := relu())
    Path("mine.yaml").write_text(f"like: nucleo-l4r5zi\nprotocol: mprof\nimage: {image}")
    (result,) = results("profile", model, "--device", "mine.yaml", "--emulate", code=3)
    assert "at 0x00000000, which is outside the memories of mine" in result["error"]


@pytest.mark.downloads
def test_all_boards_make_one_table_and_one_that_fits_is_enough():
    model = relu(30_000)
    text = mprof("profile", model, "--device", "boards", "--emulate", "--processes", "1").stdout
    assert "fits 9 of 10 boards" in text
    assert re.search(r"nucleo-f401re .* RAM \+\d+", text)
    assert "times in ms, emulated" in text
    again = mprof(
        "profile", model, "--device", "boards", "--emulate", "--budget", "ram=1KiB", code=1
    )
    assert (
        "esp32-s3 is left out: mprof has no cycle model of its Xtensa"
        in again.stdout + again.stderr
    )


@pytest.mark.downloads
def test_a_time_whose_range_spans_a_budget_does_not_pass():
    flags = "profile", relu(), *L4, "--accept", "unmeasured"
    ms = results(*flags)[0]["latency"]["mean_ms"]
    assert results(*flags, "--budget", f"latency={1.2 * ms:.9f}ms")[0]["budgets"][0]["passed"]
    assert (
        "spans the limit" in mprof(*flags, "--budget", f"latency={1.02 * ms:.9f}ms", code=1).stdout
    )


@pytest.mark.downloads
def test_a_gate_emulates_as_its_record_did_and_rejects_one_from_another_method():
    mprof("profile", model := relu(), *L4, "-o", "base.json")
    mprof("compare", "base.json", model, "--max-slowdown", "5%", "--accept", "unmeasured")
    record = json.loads(Path("base.json").read_text())
    record["results"][0]["latency"] |= {"cycles": None, "stall_cycles": None}
    Path("old.json").write_text(json.dumps(record))
    flags = "--max-slowdown", "5%", "--accept", "unmeasured"
    said = mprof("compare", "old.json", "base.json", *flags, code=2).stderr
    assert "one cycle an instruction and the cycle model" in " ".join(said.split())


@pytest.mark.downloads
def test_a_sweep_ranks_boards_only_beyond_the_models_error():
    boards = "nucleo-u575zi", "raspberry-pi-pico-2", "nucleo-h743zi"
    Path("sweep.yaml").write_text(f"models: [{relu(4000)}]\ndevices: [{', '.join(boards[:2])}]")
    Path("more.yaml").write_text(f"models: [{relu(4000)}]\ndevices: [{', '.join(boards)}]")
    close, apart = (
        profiler_cli.sweep(f"{name}.yaml", name, emulate=True).sweep.rankings[0].lowest_latency
        for name in ("sweep", "more")
    )
    # The first two have one core, at 160 and 150 MHz, and each time is trusted to 15%.
    assert (close, apart) == ((0, 1), (2,))


@pytest.mark.downloads
def test_a_board_that_is_absent_suggests_it():
    Path("mine.yaml").write_text("like: nucleo-l4r5zi\nport: /dev/absent\nflash: 'true'")
    (result,) = results("profile", relu(), "--device", "mine.yaml", "--trust", code=3)
    assert result["error"].endswith("To time the model without the board, add --emulate.")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({}, "--emulate is for microcontroller boards"),
        ({"device": "esp32-s3"}, "no cycle model of its Xtensa LX7 core"),
        ({"device": "mine.yaml"}, "mine.yaml lacks flash_timing"),
        ({"device": "theirs.yaml"}, "theirs.yaml lacks image"),
        ({"device": "nucleo-l4r5zi", "scheduler": "tcp://127.0.0.1:1"}, "Drop --scheduler"),
    ],
)
def test_what_cannot_be_emulated(options, words):
    Path("theirs.yaml").write_text("like: nucleo-l4r5zi\nprotocol: mlperf")
    Path("mine.yaml").write_text(
        """
        memory_map: {flash: 0x08000000, ram: 0x20000000}
        uart: {kind: stm32f4, address: 0x40004400, clock: 42 MHz}
        hardware:
          clusters: [{core: Cortex-M4, count: 1, clock: 84 MHz}]
          ram: 96 KiB
          flash: 1 MiB
        """
    )
    with pytest.raises(InputError, match=words):
        profiler_cli.profile(relu(), emulate=True, **options)


@pytest.mark.parametrize(
    ("timing", "words"),
    [
        ("{line: 8 B}", 'needs "wait_states"'),
        ("{wait_states: 5}", 'needs "line"'),
        ("{wait_states: -1}", "cannot be right"),
        ("{wait_states: 5, line: 12 B}", "power of two"),
        ("{wait_states: 5, line: 8 B, cache: 8 KiB}", "a size and its ways"),
        ("{wait_states: 5, line: 8 B, cache: {size: 1 kB, ways: 2}}", "power of two times 2 ways"),
        ("{wait_states: 5, line: 8 B, prefetch: {bit: 8}}", "both the register and the bit"),
    ],
)
def test_a_flash_that_cannot_be_is_rejected_with_its_line(timing, words):
    Path("mine.yaml").write_text(f"like: nucleo-l4r5zi\nflash_timing: {timing}")
    with pytest.raises(InputError, match=f"mine.yaml.*2.*{words}"):
        profiler_cli.estimate(relu(), device="mine.yaml")


@pytest.mark.downloads
@pytest.mark.public_models
def test_a_long_inference_is_simulated_once_and_a_repeat_would_give_the_same():
    def latency(**options):
        model, board = public_model("resnet8_float.tflite"), "raspberry-pi-pico-2"
        return profiler_cli.profile(model, device=board, emulate=True, **options).results[0].latency

    once, repeated = latency(), latency(runs=1, processes=1)
    assert {sample for (sample,) in once.samples_ms} == {once.first_ms}
    assert once.cycles != repeated.cycles
    assert once.cycles == pytest.approx(repeated.cycles, rel=1e-3)


@pytest.mark.downloads
@pytest.mark.parametrize(("options", "inferences"), [({}, 2), ({"runs": 3}, 4)])
def test_an_inference_is_simulated_again_only_if_runs_are_asked_for(
    monkeypatch, options, inferences
):
    counts, time = [], RunnerProtocol.time

    def counted(protocol, count, timeout_s):
        counts.append(count)
        return time(protocol, count, timeout_s)

    monkeypatch.setattr(RunnerProtocol, "time", counted)
    board = {"device": "nucleo-l4r5zi", "emulate": True, "processes": 3}
    (result,) = profiler_cli.profile("example:kws", **board, **options).results
    assert (sum(counts), len(result.latency.processes)) == (inferences, 3)


@pytest.mark.downloads
def test_scores_from_an_emulated_board_say_so():
    np.savez("one.npz", x=np.zeros((1, 49, 10, 1), np.int8), y=[0])
    flags = "--data", "one.npz", "--device", "nucleo-f401re", "--emulate"
    assert "emulated on nucleo-f401re)" in mprof("evaluate", "example:kws", *flags).stdout
