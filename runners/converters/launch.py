"""Run one job: `python launch.py JOB.json`. The reply is written beside it."""

import gc
import importlib
import importlib.util
import json
import os
import site
import sys
import threading
import traceback
from pathlib import Path

# A name that no model's own code is likely to import.
_PACKAGE = "mprof_converters"


def main(job_file: Path) -> int:
    """Return the exit status."""
    pipe = os.dup(0)
    # A converter that prompts for input must not hang. On Windows, nor must a DLL that looks at
    # standard input while a thread waits on it.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    threading.Thread(target=_exit_when_closed, args=(pipe,), daemon=True).start()
    here, request = Path(__file__).parent, json.loads(job_file.read_text(encoding="utf-8"))
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != here.resolve()]
    for folder in request["packages"]:  # last, so that the interpreter's own come first
        site.addsitedir(folder)
    spec = importlib.util.spec_from_file_location(_PACKAGE, here / "__init__.py")
    assert spec is not None
    sys.modules[_PACKAGE] = importlib.util.module_from_spec(spec)
    jobs = importlib.import_module(f"{_PACKAGE}.job")
    module, function = request["task"].split(":")
    try:
        task = getattr(importlib.import_module(f"{_PACKAGE}.{module}"), function)
        reply = vars(task(jobs.Job(**request["job"])))
    except (Exception, SystemExit) as error:
        traceback.print_exc()
        reply = jobs.failure(error)
    job_file.with_name("reply.json").write_text(json.dumps(reply), encoding="utf-8")
    return int("error" in reply)


def _exit_when_closed(pipe: int) -> None:
    """Exit when mprof ends, even if it is killed."""
    while os.read(pipe, 1):
        pass
    os._exit(1)


if __name__ == "__main__":
    # A framework's import makes millions of objects that stay, so frequent collections are waste.
    gc.set_threshold(200_000, 50, 1000)
    status = main(Path(sys.argv[1]))
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)  # the frameworks' destructors are slow, and can crash
