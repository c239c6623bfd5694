"""Run llama.cpp's programs on this machine."""

import platform
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from profiler_cli.core.downloads.cache import DownloadError
from profiler_cli.core.paths import RUNNERS
from profiler_cli.core.progress import Notify
from profiler_cli.devices.driver import Session
from profiler_cli.devices.local.process import RunnerCommand, run_process
from profiler_cli.devices.protocol import ModelWithInputs, OnReport, RunReport
from profiler_cli.devices.scenarios import Scenario
from profiler_cli.devices.vendor_tools import llama_cpp
from profiler_cli.devices.vendor_tools.llama_release import released_program


def find_program(name: str, notify: Notify) -> Path:
    """Return the program on PATH, or else that of the pinned release."""
    if found := shutil.which(name):
        return Path(found).absolute()
    try:
        return released_program(name, sys.platform, platform.machine().lower(), notify)
    except DownloadError as error:
        raise DownloadError(f"{error} Or install llama.cpp, with {name} on PATH.") from error


@dataclass
class WatchedLlama(Session):
    """A GGUF file on this machine."""

    workload: ModelWithInputs
    accelerator: str
    notify: Notify

    def run(self, scenario: Scenario, on_progress: OnReport) -> RunReport:
        """Run one program to its end."""
        assert self.workload.decoder
        program = find_program(llama_cpp.program_for(scenario), self.notify)
        model = self.workload.model.absolute()
        if "," in str(model):
            error = (
                "llama-bench reads a comma as the end of a path. Rename the model or its folder."
            )
            return RunReport(status="unsupported", error=error)
        flags = llama_cpp.arguments(
            self.workload.decoder, scenario, self.accelerator, str(model), str(scenario.folder)
        )
        words = [sys.executable, "-m", "host.watch", str(program), *flags]
        return run_process(RunnerCommand(words, RUNNERS, scenario), on_progress)
