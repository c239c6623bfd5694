"""Give several runners on this machine short turns, as runners/agent/conductor.c does on a phone.

A runner is paused with SIGSTOP between its turns, because a runtime's idle threads spin.
"""

import contextlib
import os
import random
import signal
from collections.abc import Sequence

from profiler_cli.devices.local.process import RunnerCommand, RunnerProcess, start_runner
from profiler_cli.devices.protocol import OnReport, RunReport, Waiting

#: Windows can pause a process, but would leave it paused if mprof were killed.
CAN_PAUSE = hasattr(signal, "SIGSTOP")


class _RunnerEndedError(Exception):
    """A runner has failed, so the others stop too."""


def run_in_turns(commands: Sequence[RunnerCommand], on_progress: OnReport) -> list[RunReport]:
    """Run the runners as `Device.run_in_turns` describes."""
    runners: list[RunnerProcess] = []
    with contextlib.ExitStack() as stack, contextlib.suppress(_RunnerEndedError):
        cores = []
        for command in commands:  # one at a time, so that none slows another's loading
            runners.append(stack.enter_context(start_runner(command)))
            cores.append(_pause_when_it_waits(runners[-1], on_progress).core)
        # Cores differ in speed, so those that need only one take their turns on the same one.
        core = next((core for core in reversed(cores) if core >= 0), -1)
        while not all(_round(runners, core, on_progress)):
            pass
        for runner in runners:
            _resume(runner, "end")
            runner.follow(on_progress)
    reports = [runner.report for runner in runners]
    return reports + [RunReport() for _ in commands[len(runners) :]]


def _round(runners: Sequence[RunnerProcess], core: int, on_progress: OnReport) -> list[bool]:
    """Give each runner a turn, and return whether each has enough samples."""
    have_enough = []
    # A fixed order can fall into step with the scheduler.
    for runner in random.SystemRandom().sample(runners, len(runners)):
        _resume(runner, f"turn {core}")
        have_enough.append(_pause_when_it_waits(runner, on_progress).has_enough_samples)
    return have_enough


def _pause_when_it_waits(runner: RunnerProcess, on_progress: OnReport) -> Waiting:
    runner.follow(on_progress)
    if runner.report.status or runner.report.waiting is None:
        raise _RunnerEndedError
    runner.process.send_signal(signal.SIGSTOP)
    runner.deadline.pause()
    return runner.report.waiting


def _resume(runner: RunnerProcess, command: str) -> None:
    assert runner.process.stdin
    runner.report.waiting = None
    runner.deadline.resume()
    with contextlib.suppress(BrokenPipeError):  # following the runner will show how it ended
        os.write(runner.process.stdin.fileno(), f"{command}\n".encode())
    runner.process.send_signal(signal.SIGCONT)
