"""Google's two programs named benchmark_model: LiteRT's, and the older Interpreter's."""

import math
import re
from collections.abc import Mapping
from itertools import takewhile
from pathlib import Path

from profiler_cli.core.record.operators import LayerTime, with_rates
from profiler_cli.devices.protocol import ModelWithInputs, RunReport, Summary
from profiler_cli.devices.scenarios import ProfileScenario
from profiler_cli.devices.vendor_tools.base import (
    ToolRequest,
    VendorTool,
    accelerator_in,
    find_number,
    find_text,
    known_facts,
    scaled,
)

# The table of `--enable_op_profiling`. Its format is set in tflite/profiling/profile_summarizer.cc
# and TSL's stats_calculator.cc.

_START = "Operator-wise Profiling Info for Regular Benchmark Runs"
# A table follows for each subgraph, and one for a delegate's inside. The first includes them all.
_RUN_ORDER = re.compile(r"= Run Order =+\s*\n.*\[node type\].*\n")
# The type, the start (older builds), the first and mean times, two percentages, memory and calls.
_ROW = re.compile(
    r"\s*(?P<op>\S.*?)(?:\s++-?[\d.]++){1,2}\s++(?P<ms>\d{1,9}(?:\.\d+)?)(?:\s++\S+%){2}\s++\S++"
    r"\s+(?P<calls>\d{1,9})\s+(?P<name>.+)"
)
_MIB = 2**20  # the tool calls this MB
_NO_LIMIT_S = 1_000_000
# With profiling on, more such lines follow, after "Timings (microseconds): ".
_PHASE = re.compile(r"(?m)(?<!\): )\bcount=\d+(?: .*)?$")
_FAILED = re.compile(r"Benchmarking failed|FATAL: |Failed to parse flag")


def read_operators(log: str) -> list[LayerTime]:
    """Return the operators of the timed runs, in order and under the tool's names for them."""
    for table in _RUN_ORDER.split(log.partition(_START)[2])[1:]:
        rows = takewhile(bool, map(_ROW.fullmatch, table.splitlines()))
        if times := [_time(row) for row in rows if row]:
            return list(with_rates(times))
    return []


def _time(row: re.Match[str]) -> LayerTime:
    """Convert a row. Its mean is of one call, and its calls are rounded down, so may be 0."""
    calls = int(row["calls"])
    op = row["op"].rpartition("\t")[2].strip()  # a tab follows the line's logcat prefix
    return LayerTime(row["name"], op, float(row["ms"]) * calls, calls=calls)


def needs_interpreter(workload: ModelWithInputs, accelerator: str) -> bool:
    """Tell whether a run needs the older Interpreter's program.

    LiteRT's program takes no inputs, shapes or state, has no NNAPI, and reads no GPU output.
    """
    return accelerator != "cpu" or workload.has_state or _has_user_inputs(workload)


def _has_user_inputs(workload: ModelWithInputs) -> bool:
    return any(file.chosen for file in workload.input_files)


class BenchmarkModel(VendorTool):
    """Both programs print one summary of the warm-up and one of the timed runs, in microseconds."""

    name = "benchmark_model"
    runtime = "litert"
    accelerators = ("cpu", "gpu", "nnapi")
    times_operators = True
    log_pattern = re.compile(
        r"STARTING!|Running benchmark for|Benchmarking failed|nference timings in us|BENCHMARK RES"
    )

    def companions(self, workload: ModelWithInputs, folder: Path) -> Mapping[str, Path]:
        """Return the input files if the user chose any. Otherwise the tool generates its own."""
        files = workload.input_files
        return {file.path.name: file.path for file in files} if _has_user_inputs(workload) else {}

    def arguments(self, request: ToolRequest) -> list[str]:
        """Return the flags. Each gets a value, since the tool ignores a bare flag."""
        scenario, workload = request.scenario, request.workload
        exact, exact_warmup = scenario.runs is not None, scenario.warmup_runs is not None
        max_s = scenario.duration_s or scenario.max_s
        flags: dict[str, object] = {
            "graph": request.model,
            "num_threads": scenario.threads,
            "num_runs": scenario.runs or scenario.min_runs,
            "min_secs": 0 if exact else scenario.duration_s or scenario.min_s,
            "max_secs": _NO_LIMIT_S if exact or exact_warmup else max_s,
            "warmup_runs": 1 + (scenario.warmup_runs or 0),  # the first inference is one of them
            "warmup_min_secs": 0 if exact_warmup else scenario.warmup_min_s,
            "report_peak_memory_footprint": "true",
        }
        if scenario.interval_s:
            flags["run_frequency"] = 1 / scenario.interval_s
        if isinstance(scenario, ProfileScenario):
            flags["enable_op_profiling"] = "true"
            flags["allow_dynamic_profiling_buffer_increase"] = "true"  # or it drops events
        if workload.signature is not None:
            flags["signature_to_run_for"] = workload.signature
        if request.accelerator != "cpu":
            flags[f"use_{request.accelerator}"] = "true"
        if _has_user_inputs(workload):
            files = workload.input_files
            has_strings = any(f.dtype == "string" for f in files)
            self.reject_flags({"--input or --shape with strings": has_strings})
            # The tool reads an empty list of shapes as no shapes at all.
            self.reject_flags({"--input for a lone scalar": [f.shape for f in files] == [()]})
            # The tool matches inputs by position, and only warns of a name that differs.
            flags["input_layer"] = ",".join(f.path.stem for f in files)
            flags["input_layer_shape"] = ":".join(",".join(map(str, f.shape)) for f in files)
            values = (f"{f.path.stem}:{request.beside_model(f.path.name)}" for f in files)
            flags["input_layer_value_files"] = ",".join(values)
        return [f"--{name}={value}" for name, value in flags.items()]

    def parse(self, log: str) -> RunReport:
        """Parse a log. A failed run prints all its timings too, so failures are checked first."""
        phases, stated_ms = _PHASE.findall(log), _stated_mean_ms(log)
        # Where the start of a log is cut off, its closing line alone may be left.
        summary = _summary(phases[-1]) if phases else Summary(None, stated_ms or 0)
        if ignored := find_text(r"Unconsumed cmdline flags:(.*)$", log):
            report = self.failure("", f"It ignored {ignored}, so it timed something else.")
        elif "with stats:" in log:
            report = self.failure("", "This log is from TensorFlow's own tool, not TFLite's.")
        elif _FAILED.search(log) or stated_ms is None or summary is None:
            report = self.failure(log)
        elif len(phases) > 2 or not math.isclose(
            summary.mean_ms, stated_ms, rel_tol=0.001, abs_tol=0.01
        ):
            report = self.failure("", "The log mixes different runs. Save each run whole.")
        else:
            report = _timings(log, phases[0] if len(phases) == 2 else "", summary)
        facts = report.facts = _facts(log)
        if report.summary and facts["runtime"] == "litert" and facts["accelerator"] != "cpu":
            report.flaws.append(
                "LiteRT's benchmark_model reads no output while it is timing, so this may be the "
                "time to submit the work and not to finish it."
            )
        return report


def _stated_mean_ms(log: str) -> float | None:
    mean_us = find_number(r"timings in us:.*(?:Inference(?: \(avg\))?|no stats): #", log)
    return find_number(r"Inference \(avg\): +# ms", log) if mean_us is None else mean_us / 1000


def _timings(log: str, warmup: str, summary: Summary) -> RunReport:
    load_us = find_number(r"timings in us:.*Init: #", log)
    first_us = find_number(r"\bfirst=#", warmup) or find_number(r"\bcurr=#", warmup)
    return RunReport(
        load_ns=scaled(find_number(r"Initialized session in #ms", log), 1e6)
        or scaled(load_us, 1e3),
        first_ns=scaled(first_us or find_number(r"First inference: #,", log) or None, 1e3),
        warmup_runs=max(0, int(find_number("count=#", warmup) or 0) - 1) if warmup else None,
        summary=summary,
        layers=read_operators(log),
        status="ok",
    )


def _summary(line: str) -> Summary | None:
    def milliseconds(key: str) -> float | None:
        microseconds = find_number(rf"\b{key}=#", line)
        return None if microseconds is None else microseconds / 1000

    count = int(find_number("count=#", line) or 0)
    if (count == 1 or "all same" in line) and (only := milliseconds("curr")) is not None:
        return Summary(count, only, 0.0 if count > 1 else None, only, only, only)
    mean, deviation = milliseconds("avg"), milliseconds("std")
    if count < 2 or mean is None or deviation is None:
        return None
    deviation *= math.sqrt(count / (count - 1))  # the tool prints the population's deviation
    return Summary(count, mean, deviation, *map(milliseconds, ("median", "min", "max")))


def _facts(log: str) -> dict[str, str]:
    is_litert = re.search(r"BENCHMARK RESULTS|benchmark_litert_model|accelerator registered", log)
    peak = find_number(r"(?:periodic monitoring|Peak memory): +#", log)
    return known_facts(
        runtime="litert" if is_litert else "tflite",
        model=find_text(r"Graph: \[(.+)\]", log)
        or find_text(r"(?:Loading model from:|Loaded model) (.+)", log),
        threads=find_text(r"Num threads: \[([1-9]\d{0,5})\]", log),
        accelerator=accelerator_in(log),
        peak_rss_bytes=scaled(peak, _MIB),
        load_growth_bytes=scaled(find_number(r"(?:\binit=|Init footprint: +)#", log), _MIB),
        total_growth_bytes=scaled(find_number(r"(?:\boverall=|Overall footprint: +)#", log), _MIB),
    )
