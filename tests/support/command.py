"""Run mprof as a user does, and hold its JSON to the published schema."""

import contextlib
import functools
import json
import signal
import subprocess
import sys
import time
from pathlib import Path

import jsonschema
import psutil
import pytest

from profiler_cli.report.saved import parse_record
from tests.support.fork_server import ForkServer
from tests.support.public import ROOT

COMMAND = [sys.executable, "-m", "profiler_cli"]
#: The least measuring that still runs everything.
QUICK = ["--runs", "2", "--warmup", "0"]
_FORK_SERVER = ForkServer()


def mprof(*arguments, code=0, fresh=False, **options):
    """Run a command in a fork. `fresh`, or any option of `subprocess.run`, starts Python anew."""
    words = list(map(str, arguments))
    finished = None if fresh or options else _FORK_SERVER.run(words)
    if finished is None:
        command = [*COMMAND, *words]
        finished = subprocess.run(command, capture_output=True, encoding="utf-8", **options)
    assert finished.returncode == code, finished.stderr
    assert "Traceback" not in finished.stderr or "--debug" in arguments
    return finished


class _Started(psutil.Popen):
    def __exit__(self, error, *details):
        if error and self.poll() is None:  # or a failed test would wait for the command
            self.kill()
        return super().__exit__(error, *details)


def start_mprof(*arguments):
    """Start a command as from a terminal, even if the tests run in the background or in nohup."""
    if sys.platform == "win32":
        pytest.skip("Windows has no signals to send")

    def accept_signals():
        for number in (signal.SIGINT, signal.SIGHUP):
            signal.signal(number, signal.SIG_DFL)

    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return _Started([*COMMAND, *map(str, arguments)], preexec_fn=accept_signals, **pipes)


def results(*arguments, code=0, **options):
    return validated(mprof(*arguments, "--format", "json", code=code, **options).stdout)["results"]


def validated(text):
    record = json.loads(text)
    _validator().validate(record)
    parse_record(Path("output"), text.encode())  # what a command writes opens again
    return record


@functools.cache
def _validator():
    """Checking the schema itself takes longer than most commands, so it is done once."""
    schema = json.loads((ROOT / "docs/record.schema.json").read_text())
    jsonschema.Draft202012Validator.check_schema(schema)
    return jsonschema.Draft202012Validator(schema)


def refusal(*arguments, code=2):
    """Return the one line with which a command fails."""
    finished = mprof(*arguments, code=code)
    assert finished.stdout == ""
    (line,) = finished.stderr.splitlines()
    return line


def wait_until_ended(processes):
    """Fail unless each process is gone within a minute, or is a zombie that waits for init."""
    deadline = time.monotonic() + 60
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                assert time.monotonic() < deadline, f"left behind: {process}"
                time.sleep(0.02)
