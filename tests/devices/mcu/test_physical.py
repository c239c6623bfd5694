"""The way to a board on the desk. Only the board and its probe are stand-ins."""

import errno
import json
import os
import re
import subprocess
import time
from pathlib import Path

import pytest
import serial

import profiler_cli
from profiler_cli import InputError
from tests.support.command import COMMAND, mprof, refusal
from tests.support.probes import attach_probes
from tests.support.public import public_model

pytestmark = [pytest.mark.public_models, pytest.mark.usefixtures("_qemu")]


def on(device, **options):
    options = {"trust": True, "yes": True, "runs": 2, "wait_s": 60} | options
    return profiler_cli.profile(public_model("ad01_int8.tflite"), device=device, **options).results[
        0
    ]


def test_a_board_is_flashed_and_timed_through_boot_noise(bench):
    noise = [b"\xff\x00 bootloader 1.2\r\n\xfe"]
    bench.spoil = lambda data: (noise.pop() if noise else b"") + data
    result = on("desk.yaml", runs=8, per_op=True)
    assert (result.error, bench.flashes) == (None, 1)
    assert [process.count for process in result.latency.processes] == [4, 4]
    assert result.latency.basis == "timed by SysTick, with the core at 168 MHz"
    assert result.latency.cycles == pytest.approx(result.latency.mean_ms * 168e3, rel=1e-4)
    assert result.latency.instructions is None


def test_a_board_that_counts_less_time_than_passes_gives_no_figure(bench):
    heard = bytearray()

    def delay(data):
        before = heard.count(b"ticks ")
        heard.extend(data)
        time.sleep(heard.count(b"ticks ") - before)
        return data

    bench.spoil = delay
    result = on("desk.yaml", runs=1, processes=1)
    assert (result.status, result.latency) == ("failed", None)
    assert "too low. Check its clock rate" in result.error


def test_a_board_that_counts_more_time_than_passes_gives_no_figure(bench):
    Path("desk.yaml").write_text(Path("desk.yaml").read_text().replace("168 MHz", "16800 Hz"))
    result = on("desk.yaml", runs=1, processes=1)
    assert (result.status, result.latency) == ("failed", None)
    assert "too high. Check its clock rate" in result.error


def test_a_changed_digit_never_becomes_a_figure(bench):
    heard = bytearray()

    def spoil(data):
        heard.extend(data)
        return data.replace(b"0", b"1") if b"data" in heard else data

    bench.spoil = spoil
    assert "garbage in the data" in on("desk.yaml").error


@pytest.mark.parametrize(
    ("babble", "words"),
    [(b"", "is silent"), (b"\xf8\x80\xfe" * 9, "Only garbage"), (b"blinky\n", 'says "blinky"')],
)
@pytest.mark.parametrize("protocol", ["mprof", "mlperf"])
def test_a_board_that_does_not_answer(bench, protocol, babble, words):
    Path("mine.yaml").write_text(f"protocol: {protocol}\nport: {bench.port}")
    bench.babble = babble
    assert words in on("mine.yaml", wait_s=0.5).error


def test_a_port_that_cannot_be_had_is_found_before_anything_is_erased(bench, monkeypatch):
    with serial.Serial(bench.port, exclusive=True):
        assert f"{bench.port} is busy" in on("desk.yaml").error
    Path("gone.yaml").write_text(Path("desk.yaml").read_text().replace(bench.port, "/dev/gone"))
    assert "There is no port /dev/gone" in on("gone.yaml").error
    really_open = os.open

    def refuse(path, *rest, **options):  # root may open any port
        if path == bench.port:
            raise PermissionError(errno.EACCES, "Permission denied")
        return really_open(path, *rest, **options)

    monkeypatch.setattr(os, "open", refuse)
    assert "join the group dialout" in on("desk.yaml").error
    assert bench.flashes == 0


@pytest.mark.posix
def test_commands_need_trust_and_flashing_needs_agreement(bench):
    words = ["profile", public_model("ad01_int8.tflite"), "--device", "desk.yaml", "--runs", "1"]
    assert "names commands to run: sh -c" in refusal(*words)
    assert "To go ahead, add --yes" in mprof(*words, "--trust", code=2).stderr
    assert bench.flashes == 0
    ours, theirs = os.openpty()
    os.write(ours, b"y\ny\n")
    streams = {"stdin": theirs, "stderr": theirs, "stdout": subprocess.PIPE}
    finished = subprocess.run([*COMMAND, *words, "--wait", "60", "--format", "json"], **streams)
    assert (len(json.loads(finished.stdout)["results"]), bench.flashes) == (1, 1)
    assert b"erases the firmware" in os.read(ours, 1 << 16)


def test_a_build_command_gets_the_model_as_one_word(bench):
    Path("a b;$(x).tflite").write_bytes(public_model("ad01_int8.tflite").read_bytes())
    Path("mine.yaml").write_text(
        f"protocol: mprof\nport: {bench.port}\nbuild: [sh, -c, 'ls \"$0\"; exit 4', '{{model}}']"
    )
    (result,) = profiler_cli.profile("a b;$(x).tflite", device="mine.yaml", trust=True).results
    assert result.error == f"The build command ended with status 4. {Path.cwd()}/a b;$(x).tflite"


def test_a_board_behind_an_adb_host(bench, phone, monkeypatch):
    monkeypatch.delenv("MPROF_OFFLINE")
    with Path("desk.yaml").open("a") as file:
        file.write(f"adb_host: {phone.address}")
    result = on("desk.yaml")
    assert (result.error, bench.flashes) == (None, 1)
    assert result.target.output_error_steps <= 2
    assert not list(phone.body.root.rglob("board-*"))


@pytest.mark.parametrize(
    ("probes", "words"),
    [
        ("", "No debug probe is attached"),
        ("AAA BBB", "2 debug probes are attached: AAA (Test Probe), BBB"),
        ("AAA", "pyOCD could not flash the board: .*no power"),
    ],
)
def test_the_real_pyocd_looks_for_probes(bench, monkeypatch, probes, words):
    attach_probes(monkeypatch, probes)
    Path("dk.yaml").write_text(f"like: nrf52840-dk\nport: {bench.port}")
    assert re.search(words.replace("(", r"\(").replace(")", r"\)"), on("dk.yaml").error)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("like: nucleo-f401", 'Did you mean "nucleo-f401re"'),
        ("flash: 512 KiB", 'goes under "hardware"'),
        ("like: qemu-m4\nbuild: make && make flash", "with no shell"),
        ("like: qemu-m4\nsetup: [poke 1 2]", "write a step as"),
        ("like: nrf52840-dk\nbaud: 2000000", "16 times the baud rate"),
        ("like: qemu-m4\nqemu_clock: 0 MHz", "0 MHz cannot be right"),
        ("like: qemu-m4\nimage: a.elf", "needs protocol"),
        ("hardware: {ram: 1 MiB, flash: 1 MiB}", "needs clusters, uart, memory_map"),
    ],
)
def test_a_faulty_board_file(text, words):
    Path("mine.yaml").write_text(text)
    with pytest.raises(InputError, match=words):
        on("mine.yaml")
