"""Real runners in turns, on this machine and on the stand-in phone."""

import contextlib
import signal
from pathlib import Path

import psutil
import pytest

from profiler_cli.devices import watchdog
from profiler_cli.devices.driver import RequestedBackend
from profiler_cli.devices.protocol import RunReport
from profiler_cli.devices.scenarios import TurnScenario
from profiler_cli.devices.watchdog import SIGKILL
from profiler_cli.graph.examples import write_example
from tests.support.command import start_mprof, validated, wait_until_ended
from tests.support.devices import device_named, workload_of
from tests.support.onnx_models import endless, tiny
from tests.support.phones import agents_on, wait_until


@pytest.fixture(params=["cpu", "pixel6"])
def device(request):
    """The device's name, and a function that lists the runners of a command on it."""
    if request.param == "cpu":
        return "cpu", lambda command: command.children()
    phone = request.getfixturevalue("phone")
    return "pixel6", lambda command: agents_on(phone)


def in_turns(name, models, scenario, on_progress=lambda report: None):
    device = device_named(name)
    with contextlib.ExitStack() as stack:
        sessions = [
            stack.enter_context(device.open(each, device.place(each.runtime, RequestedBackend())))
            for each in map(workload_of, models)
        ]
        return device.run_in_turns(sessions, [scenario] * len(models), on_progress)


def paused(processes):
    found = []
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            if process.status() == psutil.STATUS_STOPPED:
                found.append(process)
    return found


@pytest.mark.slow
@pytest.mark.posix
def test_each_round_has_a_turn_for_each_in_random_order(device):
    turns = {}

    def note(report):
        if report.turn_sizes:
            turns.setdefault((len(report.turn_sizes), report.facts["runtime"]))

    scenario = TurnScenario(runs=200, turn_runs=1, lead_in_s=0, warmup_runs=0)
    reports = in_turns(device[0], [tiny(), write_example("kws", Path())], scenario, note)
    assert [(r.status, r.turn_sizes) for r in reports] == [("ok", [1] * 200)] * 2
    assert all("peak_rss_bytes" in report.facts for report in reports)
    assert [number for number, _ in turns] == sorted(list(range(1, 201)) * 2)
    firsts = "".join(runtime[0] for _, runtime in list(turns)[::2])
    assert all(pattern in firsts for pattern in ("ooo", "lll", "olo", "lol"))


@pytest.mark.slow
@pytest.mark.posix
def test_a_hang_ends_the_turns_and_only_its_runner_is_blamed(device):
    scenario = TurnScenario(runs=1, turn_runs=1, warmup_runs=0, timeout_s=6)
    reports = in_turns(device[0], [tiny(), endless(), tiny()], scenario)
    assert [report.status for report in reports] == [None, "timeout", None]


@pytest.mark.posix
def test_a_paused_runners_time_does_not_count_towards_its_timeout(monkeypatch):
    monkeypatch.setattr(watchdog.time, "monotonic", lambda: now)
    now, report = 0, RunReport()
    deadline = watchdog.Deadline(TurnScenario(timeout_s=10))
    now = 9
    deadline.pause()
    now = 100
    deadline.resume()
    deadline.enforce(report)
    assert report.status is None
    now = 101
    deadline.enforce(report)
    assert report.status == "timeout"


@pytest.fixture
def comparing(device):
    """A comparison that would take hours, and its runners, once each has been paused."""
    name, runners_of = device
    flags = "--device", name, "--threads", 2, "--runs", 10**9, "--warmup", 0, "-o", "out.json"
    command, seen = start_mprof("compare", tiny(), tiny("b.onnx"), *flags), set()
    try:
        wait_until(lambda: seen.update(paused(runners_of(command))) or len(seen) == 2)
        yield command, list(seen)
    finally:
        if command.poll() is None:
            command.kill()
        command.communicate()


@pytest.mark.slow
@pytest.mark.parametrize(("sent", "code"), [(signal.SIGINT, 130), (SIGKILL, -9)])
@pytest.mark.posix
def test_ending_mprof_leaves_no_paused_runner(comparing, sent, code):
    command, runners = comparing
    command.send_signal(sent)
    assert command.wait(60) == code
    wait_until_ended(runners)


@pytest.mark.slow
@pytest.mark.posix
def test_a_crash_of_one_side_leaves_no_paused_runner_and_no_verdict(comparing):
    command, runners = comparing
    runners[0].send_signal(signal.SIGSEGV)
    assert command.wait(60) == 3
    wait_until_ended(runners)
    record = validated(Path("out.json").read_text())
    assert sum("Segmentation fault" in result["error"] for result in record["results"]) == 1
    assert record["comparisons"][0]["latency"] is None
