"""Run mprof by forking a process that has already imported it.

Imports take most of a short command's time. A fork skips them, and is still a process of its own,
with its own streams, environment, caches and exit status. Nothing that a test has patched reaches
it, and nothing that it does reaches the next command.
"""

import atexit
import contextlib
import gc
import importlib
import json
import os
import pkgutil
import runpy
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

#: Python and the dynamic loader read these only as a process starts.
_READ_AT_START = ("PYTHON", "LD_", "LC_", "LANG")
#: These start threads or read settings as they load, so each command imports them for itself.
_NOT_PRELOADED = ("adb_shell", "dask", "distributed", "onnxruntime")
_MESSAGE_BYTES = 1 << 20


class ForkServer:
    """The tests' end of the server, which starts on first use and runs one command at a time."""

    def __init__(self):
        self._lock, self._process, self._socket = threading.Lock(), None, None
        self._environment = {**os.environ, "OPENBLAS_NUM_THREADS": "1"}
        atexit.register(self._stop)

    def run(self, arguments):
        """Return the finished command, or None if only a new interpreter can run it faithfully."""
        is_same = _start_variables(os.environ) == _start_variables(self._environment)
        if sys.platform != "linux" or not is_same or not self._lock.acquire(blocking=False):
            return None
        try:
            return self._run(arguments)
        except BaseException:
            self._stop()
            raise
        finally:
            self._lock.release()

    def _run(self, arguments):
        if self._process is None:
            self._start()
        hidden = [name for name, module in sys.modules.copy().items() if module is None]
        request = json.dumps([arguments, dict(os.environ), str(Path.cwd()), hidden])
        readers, writers = zip(os.pipe(), os.pipe(), strict=True)
        socket.send_fds(self._socket, [request.encode()], writers)
        for writer in writers:
            os.close(writer)
        pool = ThreadPoolExecutor()
        outputs = pool.map(_read_to_end, readers)
        pool.shutdown(wait=False)
        with contextlib.suppress(ConnectionError):
            if code := self._socket.recv(_MESSAGE_BYTES):
                return subprocess.CompletedProcess(arguments, int(code), *outputs)
        raise RuntimeError(f"The fork server ended: {self._process.stderr.read().decode()}")

    def _start(self):
        self._socket, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", __file__, str(theirs.fileno())],
                env=self._environment,
                stdin=subprocess.DEVNULL,
                # Python sets its streams up for the kind of file that it finds at its start.
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                pass_fds=[theirs.fileno()],
                process_group=0,
            )

    def _stop(self):
        if self._process is not None:
            with self._process, self._socket, contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process = None


def _start_variables(environment):
    return {
        name: value
        for name, value in environment.items()
        if name.startswith(_READ_AT_START) and name != "PYTHONPATH"
    }


def _read_to_end(descriptor):
    with os.fdopen(descriptor, encoding="utf-8") as pipe:
        return pipe.read()


def _preload():
    import profiler_cli

    sys.modules.update(dict.fromkeys(_NOT_PRELOADED))
    for module in pkgutil.walk_packages(profiler_cli.__path__, "profiler_cli.", lambda name: None):
        if not module.name.endswith("__main__"):
            with contextlib.suppress(ImportError, profiler_cli.MprofError):
                importlib.import_module(module.name)
    for name in _NOT_PRELOADED:
        del sys.modules[name]
    gc.freeze()


def _serve(connection):
    """Fork for each request. It returns in the child, with the request and its two pipes."""
    while True:
        request, pipes, *_ = socket.recv_fds(connection, _MESSAGE_BYTES, 2)
        if not request:
            sys.exit()
        child = os.fork()
        if child == 0:
            return json.loads(request), pipes
        for pipe in pipes:
            os.close(pipe)
        connection.send(b"%d" % os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))


def _become_command(request, pipes):
    """Do what `python -m profiler_cli` does."""
    arguments, environment, folder, hidden = request
    for number, pipe in enumerate(pipes, start=1):
        os.dup2(pipe, number)
        os.close(pipe)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    sys.path[:0] = [folder, *filter(None, environment.get("PYTHONPATH", "").split(os.pathsep))]
    sys.modules.update(dict.fromkeys(hidden))
    sys.argv[1:] = arguments
    runpy.run_module("profiler_cli", run_name="__main__", alter_sys=True)


def _exit(code):
    """End as Python does, but skip taking its modules apart, which is slow in a fork."""
    threading._shutdown()
    atexit._run_exitfuncs()
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(code)


if __name__ == "__main__":
    _preload()
    with socket.socket(fileno=int(sys.argv[1])) as connection:
        received = _serve(connection)
    try:
        _become_command(*received)
    except SystemExit as ending:
        _exit(ending.code)
