"""Results from a saved log of a maker's benchmark program."""

from dataclasses import replace
from pathlib import Path

from profiler_cli.core.record import ModelInfo, OperatorPass, Record, Result, Target
from profiler_cli.core.text import as_text, decode_text
from profiler_cli.devices.vendor_tools import VENDOR_TOOLS
from profiler_cli.devices.vendor_tools.base import VendorTool
from profiler_cli.devices.vendor_tools.delegation import read_delegation
from profiler_cli.devices.vendor_tools.saved_logs import split_runs
from profiler_cli.measure.timing.executor import Process
from profiler_cli.measure.timing.facts import footprint, told_target
from profiler_cli.measure.timing.statistics import summarise
from profiler_cli.measure.timing.warnings import accelerator_shortfall


def read_log(path: Path, data: bytes) -> Record | None:
    """Return a result for each run in a log, or None if no known program printed it."""
    results = []
    for run in split_runs(decode_text(data)):
        if maker := next(
            (each for each in VENDOR_TOOLS.values() if each.hallmark.search(run)), None
        ):
            results.append(_result(as_text(str(path)), maker, run))
    return Record(results=tuple(results)) if results else None


def _result(name: str, maker: VendorTool, log: str) -> Result:
    report = maker.read(log)
    accelerator, threads = report.facts.get("accelerator", "cpu"), report.facts.get("threads")
    if accelerator != "cpu":
        report.facts |= read_delegation(log, accelerator)
    model_format = "onnx" if maker.runtime == "onnxruntime" else "tflite"
    model = ModelInfo(report.facts.get("model", name), model_format, None, (), ())
    # A log does not name its device, so its file's name stands in for that.
    target = Target(name, None, accelerator, int(threads) if threads else None, None)
    target = told_target(replace(target, runner=maker.name), report)
    if report.status != "ok":
        return Result("failed", report.error, (), model, target=target)
    latency = summarise([Process(report)], "measured", None)
    warnings = [*report.warnings, *latency.flaws]
    if report.layers:
        count = (report.summary and report.summary.count) or 0
        operator_pass = OperatorPass(count, latency.mean_ms)
        latency = replace(latency, layers=tuple(report.layers), operator_pass=operator_pass)
        warnings.append("The operators' profiler was on, which adds to the latency.")
    return Result(
        status="ok",
        error=None,
        warnings=tuple(filter(None, (*warnings, accelerator_shortfall(target)))),
        model=model,
        target=target,
        latency=latency,
        footprint=footprint([report]),
    )
