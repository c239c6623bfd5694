"""Time and score a GGUF file with llama.cpp's own programs, llama-bench and llama-perplexity.

llama-bench times a prompt and a generation as separate tests. So that the tokens are decoded after
the prompt, as the runners do it, it runs twice: for the prompt, and then at the prompt's depth.
"""

import math
import re
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Annotated

import msgspec

from profiler_cli.core.record import Conditions
from profiler_cli.core.runtimes import LLAMA_CPP
from profiler_cli.devices.driver import (
    RequestedBackend,
    ResolvedBackend,
    Session,
    UnsupportedOptionError,
)
from profiler_cli.devices.protocol import DecoderLoop, OnReport, RunReport, Summary
from profiler_cli.devices.scenarios import LatencyScenario, Scenario, TextScenario, TimedScenario
from profiler_cli.devices.transport.shell import signal_in
from profiler_cli.devices.watchdog import explain_exit

BENCH, PERPLEXITY = "llama-bench", "llama-perplexity"
#: llama-bench prints nothing while it fills a cache, which on a phone can take this long.
_IDLE_TIMEOUT_S = 3600.0
#: llama-perplexity logs from a thread that it does not wait for, so on a busy machine it can exit
#: before its result is printed.
_SCORING_TRIES = 4
_LAST_LINE = re.compile(r"Final estimate|tokenizes to only|Unexpected negative standard deviation")
_DECODING = re.compile(r"generation run 1/")
_ERROR = re.compile(r"(?i)\berror\b|failed to|you need at least|tokenizes to only")
_NO_MEMORY = re.compile(r"(?i)failed to allocate|out of memory|bad_alloc")
_UNKNOWN_MODEL = re.compile(r"unknown (model architecture|pre-tokenizer)|invalid ggml type")
_SCORE = re.compile(r"Final estimate: PPL = ([1-9]\d{0,38}\.\d+) \+/- (\d{1,39}\.\d+)")
_Nanoseconds = Annotated[int, msgspec.Meta(gt=0, le=2**63 - 1)]


class _BenchResult(msgspec.Struct):
    """One line of `llama-bench -o jsonl`."""

    samples_ns: Annotated[list[_Nanoseconds], msgspec.Meta(min_length=1)]
    build_commit: str
    build_number: int | None = None
    gpu_info: str = ""


def check_request(requested: RequestedBackend, accelerators: tuple[str, ...]) -> None:
    """Raise UnsupportedOptionError for a runner or an accelerator that llama.cpp lacks."""
    if requested.runner not in (None, BENCH):
        message = f"--runner {requested.runner} does not run GGUF files. Leave it out."
        raise UnsupportedOptionError(message, option="--runner")
    if requested.accelerator not in accelerators:
        message = (
            f"llama.cpp runs here on {' or '.join(accelerators)}, not {requested.accelerator}."
        )
        raise UnsupportedOptionError(message, option="--accelerator")


def program_for(scenario: Scenario) -> str:
    """Return the name of the program that runs a scenario."""
    return PERPLEXITY if isinstance(scenario, TextScenario) else BENCH


def arguments(
    loop: DecoderLoop, scenario: Scenario, accelerator: str, model: str, folder: str | None
) -> list[str]:
    """Return the program's flags. `folder` is the scenario's, as the device names it."""
    words = ["-m", model, "-t", str(scenario.threads)]
    # With -ngl 0 alone, a build for a GPU still does a long prompt's products there.
    words += ["-ngl", "0", "-dev", "none"] if accelerator == "cpu" else ["-ngl", "999"]
    if isinstance(scenario, TextScenario):
        words += [
            "-f",
            f"{folder}/input_0.bin",
            "--no-escape",
            "--chunks",
            str(scenario.windows or -1),
        ]
        words += ["-c", str(loop.prompt), "-b", str(loop.prompt)]
        if scenario.keeps_logits:
            words += ["--save-all-logits", f"{folder}/output_0.bin"]
        return words
    assert isinstance(scenario, TimedScenario)
    prompt, generate, depth = loop.prompt, 0, loop.depth
    if scenario.repeat == "decode":
        prompt, generate, depth = 0, loop.generate - 1, loop.depth + loop.prompt
    counts = {"-p": prompt, "-n": generate, "-d": depth, "-r": scenario.runs or 1}
    return [
        *words,
        *(str(w) for pair in counts.items() for w in pair),
        "-o",
        "jsonl",
        "--progress",
        "-v",
    ]


@dataclass
class LlamaSession(Session):
    """Turns a scenario into runs of llama.cpp's programs, and their output into a report."""

    #: Runs the program that `program_for` names with `arguments`, under a runner's `watch`.
    watched: Session
    loop: DecoderLoop
    backend: ResolvedBackend

    def conditions(self) -> Conditions | None:
        """Read the device's state."""
        return self.watched.conditions()

    def run(self, scenario: Scenario, on_progress: OnReport) -> RunReport:
        """Score a text, decode for a duration, or time whole generations."""
        if isinstance(scenario, TextScenario):
            return self._score(scenario, on_progress)
        if flag := self._unsupported_flag(scenario):
            return RunReport(status="unsupported", error=f"{BENCH} cannot do {flag}.")
        assert isinstance(scenario, LatencyScenario)
        if scenario.repeat:
            return self._decode_for_a_while(scenario, on_progress)
        prefill, prefills_ns = self._bench(scenario, "prefill", on_progress)
        if prefill.status != "ok":
            return prefill
        report, totals_ns = self._bench(scenario, "decode", on_progress)
        if report.status == "ok":
            steps = self.loop.generate - 1
            report.prefills_ns = [(0, time_ns) for time_ns in prefills_ns]
            report.decodes_ns = totals_ns
            report.summary = Summary(steps * len(totals_ns), fmean(totals_ns) / steps / 1e6)
            peaks = [int(r.facts.get("peak_rss_bytes", 0)) for r in (prefill, report)]
            report.facts |= {"peak_rss_bytes": str(max(peaks))} if all(peaks) else {}
        return report

    def _unsupported_flag(self, scenario: Scenario) -> str | None:
        if not isinstance(scenario, LatencyScenario):
            return "--per-op"
        loop = self.loop
        flags = {
            "--interval": scenario.interval_s,
            "--duration": scenario.duration_s and not scenario.repeat,
            "--warmup": scenario.warmup_runs,
            "--context: it sizes its cache for the tokens that it uses": (
                loop.context > loop.depth + loop.prompt + loop.generate
            ),
        }
        return next((flag for flag, is_set in flags.items() if is_set), None)

    def _bench(
        self, scenario: LatencyScenario, phase: str, on_progress: OnReport
    ) -> tuple[RunReport, list[int]]:
        """Run one test, and return the time of each of its repetitions."""
        test = msgspec.structs.replace(scenario, repeat=phase, idle_timeout_s=_IDLE_TIMEOUT_S)
        report = _checked(self.watched.run(test, on_progress), BENCH)
        if report.status != "ok":
            return report, []
        found = _bench_result(report.lines)
        if found is None:
            return _failed(report, f"{BENCH} printed no timings. It may be too old."), []
        if self.backend.accelerator != "cpu" and not found.gpu_info:
            error = f"This build of {BENCH} found no GPU. Put one that can use it on PATH."
            return replace(report, status="unsupported", error=error), []
        version = f"b{found.build_number} ({found.build_commit})"
        report.facts |= {"runtime_version": version}
        if self.backend.accelerator != "cpu":
            report.facts |= {"adapter": found.gpu_info}
        report.lines = []
        return report, found.samples_ns

    def _decode_for_a_while(self, scenario: LatencyScenario, on_progress: OnReport) -> RunReport:
        """Decode for the scenario's duration, and report when that starts and when it ends."""
        trial, times_ns = self._bench(scenario, "decode", lambda _: None)
        if trial.status != "ok":
            return trial
        runs = math.ceil((scenario.duration_s or scenario.min_s) * 1e9 / times_ns[0])
        steps, progress = self.loop.generate - 1, RunReport()
        seen = 0

        def note(report: RunReport) -> None:
            nonlocal seen
            fresh, seen = report.lines[seen:], len(report.lines)
            if any(map(_DECODING.search, fresh)):
                progress.first_ns = 0
            if done := _bench_result(fresh):
                progress.samples_ns = [t // steps for t in done.samples_ns for _ in range(steps)]
            on_progress(progress)

        report, _ = self._bench(msgspec.structs.replace(scenario, runs=runs), "decode", note)
        return replace(report, samples_ns=progress.samples_ns)

    def _score(self, scenario: TextScenario, on_progress: OnReport) -> RunReport:
        """Report the facts `perplexity`, `perplexity_error` and `windows`."""
        endless = msgspec.structs.replace(scenario, idle_timeout_s=1e9)  # it prints no whole lines
        for _ in range(_SCORING_TRIES):
            report = _checked(self.watched.run(endless, on_progress), PERPLEXITY)
            log, report.lines = "\n".join(report.lines), []
            if report.status != "ok":
                return report
            if _LAST_LINE.search(log):
                break
        score = _SCORE.search(log)
        windows = re.search(r"calculating perplexity over ([1-9]\d{0,8}) chunks", log)
        if short := re.search(r"tokenizes to only (\d{1,9}) tokens", log):
            report.facts["tokens"] = short[1]
        elif score and windows:
            report.facts |= {"perplexity": score[1], "perplexity_error": score[2]}
            report.facts["windows"] = windows[1]
        else:
            return _failed(report, f"{PERPLEXITY} gave no finite perplexity. {_cause(log)}")
        return report


def _bench_result(lines: list[str]) -> _BenchResult | None:
    """Return the last line of JSON, if it has timings."""
    for line in reversed(lines):
        start = line.find('{"build_commit"')
        if start >= 0:
            try:
                return msgspec.json.decode(line[start:], type=_BenchResult)
            except (ValueError, RecursionError):
                break
    return None


def _checked(report: RunReport, program: str) -> RunReport:
    """Make a watched program's exit status the report's own."""
    status, log = int(report.facts.get("exit_status", 0)), "\n".join(report.lines)
    report.facts["runtime"] = LLAMA_CPP
    if report.status != "ok" or not status:
        return report
    if signal := signal_in(status):
        report.status = None
        explain_exit(report, -signal, _cause(log))
    elif _NO_MEMORY.search(log):
        report.status, report.error = "out_of_memory", f"{program} ran out of memory. {_cause(log)}"
    elif _UNKNOWN_MODEL.search(log):
        report.status = "unsupported"
        report.error = f"{program} cannot load the model. A newer llama.cpp may. {_cause(log)}"
    else:
        _failed(report, f"{program} failed with exit status {status}. {_cause(log)}")
    report.lines = []
    return report


def _failed(report: RunReport, error: str) -> RunReport:
    report.status, report.error = "failed", error.strip()
    return report


def _cause(log: str) -> str:
    """Return the first line that reports an error, or else the last line."""
    lines = log.strip().splitlines() or [""]
    return next(filter(_ERROR.search, lines), lines[-1])[:300]
