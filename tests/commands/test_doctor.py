"""`mprof doctor --device`."""

import getpass
import json
import socket
from pathlib import Path
from unittest.mock import ANY

import pytest

from profiler_cli.commands.doctor import self_test as doctor
from profiler_cli.commands.doctor.bug_report import hide
from profiler_cli.devices.driver import HealthCheck
from profiler_cli.devices.protocol import RunReport
from tests.support.command import mprof, refusal
from tests.support.gpus import ON_GPU
from tests.support.ssh import DEVICE


def self_test(*flags, code=0):
    """Return each check's verdict by its name, and the bug report."""
    checks = json.loads(mprof("doctor", *flags, "--format", "json", code=code).stdout)["checks"]
    return {check["name"]: check["ok"] for check in checks}, Path("mprof-doctor.json").read_text()


def test_a_phone_runs_each_runtime_and_its_report_names_nobody(phone):
    checks, report = self_test("--device", "pixel6", "--accelerator", "cpu")
    assert checks == {
        "connect": True,
        "float32 in onnxruntime on cpu": True,
        "int8 in onnxruntime on cpu": True,
        "float32 in LiteRT on cpu": True,
        "int8 in LiteRT on cpu": True,
    }
    found = json.loads(report)
    assert (found["device"]["model"], found["conditions"]["battery_percent"]) == ("Pixel 6", 80)
    assert "STANDIN" not in report
    assert "127.0.0.1" not in report


@pytest.mark.slow
def test_an_accelerator_that_a_phone_lacks_fails_only_if_it_is_asked_for(phone):
    steps = doctor.self_test(lambda progress: None, device="pixel6").steps
    (nnapi,) = (step.check for step in steps if step.check.name.endswith("nnapi"))
    assert (nnapi.ok, nnapi.detail) == (True, "not available")
    checks, _ = self_test("--device", "pixel6", "--accelerator", "nnapi", code=3)
    assert checks == {"connect": True, "load: float32 in onnxruntime on nnapi": False}


def test_a_phone_that_does_not_match_is_not_listed_in_the_report(phone):
    checks, report = self_test("--device", "pixel7", code=3)
    assert checks == {"connect": False}
    assert str(phone.port) not in report


def test_the_failing_step_is_named_without_the_user_or_the_host(ssh_board):
    def failures():
        checks, report = self_test("--device", f"ssh:{getpass.getuser()}@board", code=3)
        words = getpass.getuser(), f"/{socket.gethostname()}", "board", "s home", "127.0.0.1"
        assert [word for word in words if word in report] == []
        return [name.partition(":")[0] for name, ok in checks.items() if not ok], report

    # Every byte of the outputs is changed on the way back.
    ssh_board.install(
        "cat",
        r"""case $1 in */output_*) tr '\000-\377' '\100-\377\000-\077' <"$1";;
        *) exec /bin/cat "$@";; esac""",
    )
    assert failures()[0] == ["check outputs"] * 4
    ssh_board.install("env", 'echo "$4: Permission denied"; exit 126')
    steps, report = failures()
    assert (steps, "mprof-agent: Permission denied" in report) == (["load"] * 2, True)
    mprof("devices", "clean", "--device", DEVICE)
    ssh_board.install("df", "echo /dev/root 1000 990 10 99% /")
    assert failures()[0] == ["push"] * 2
    ssh_board.unplug()
    assert failures()[0] == ["connect"]


@pytest.mark.qemu
def test_a_board_runs_int8():
    checks, _ = self_test("--device", "qemu-m0")
    assert checks == {"read its file": True, "int8 in mprof's firmware": True}


@pytest.mark.qnn
def test_an_npu_with_no_floats_is_tested_in_int8():
    checks, _ = self_test("--device", "hexagon-v68")
    assert checks == {"connect": True, "int8 in onnxruntime on qnn": True}


def test_a_gpu_runs_both_formats(lavapipe):
    checks, _ = self_test(*ON_GPU)
    assert checks["float32 in onnxruntime on webgpu"]
    assert checks["float32 in LiteRT on gpu"]


def test_options_that_make_no_sense_are_rejected():
    assert "one device" in refusal("doctor", "--device", "cpu,gpu")
    assert "End it with .json" in refusal("doctor", "--device", "cpu", "-o", "model.onnx")
    assert "Add --device" in mprof("doctor", "--yes", code=2).stderr


@pytest.mark.parametrize(
    ("text", "public"),
    [
        ("on 192.168.1.20:5555.", "on [private]."),
        ("fe80::1ff:fe23:4567 and dc:a6:32:01:02:03", "[private] and [private]"),
        ("probes: 066DFF485550755187 (ST-Link)", "probes: [private] (ST-Link)"),
        ("/home/ada/lib/x.so: bad", "[private]/x.so: bad"),
        (r"C:\Users\ada\x.dll is", r"[private]\x.dll is"),
        ("get https://ada:pw@mirror.example/a failed", "get [private] failed"),
        ("/dev/cu.usbmodem14203 is busy", "[private] is busy"),
        ("aosp/x/x:14/UP1A/eng.ada.2024:userdebug", "aosp/x/x:14/UP1A/[private].2024:userdebug"),
        ("pi on a Raspberry Pi pings", "[private] on a Raspberry Pi pings"),
        *(
            (text, text)
            for text in (
                "needs glibc 2.28, float32 on x86_64, onnxruntime 1.32.0 at 0x20000000",
                "Linux 6.6.51+rpt-rpi-2712, GNU/Linux, std::bad_alloc",
                "STM32L4R5ZI, nRF52840",
            )
        ),
    ],
)
def test_only_what_is_private_is_hidden(text, public):
    assert hide(text, ["pi"]) == public


@pytest.mark.parametrize(
    ("on_cpu", "is_asked", "verdict"),
    [("0", True, (True, "agree")), ("2", False, (True, "not tested")), ("all", True, (False, ANY))],
)
def test_an_accelerator_that_leaves_nodes_to_the_cpu_is_not_passed(on_cpu, is_asked, verdict):
    report = RunReport({"nodes_on_cpu": on_cpu})
    check = doctor._with_placement(HealthCheck("float32 on gpu", True, "agree"), report, is_asked)
    assert (check.ok, check.detail) == verdict
