"""TFLite's example classifier, which prints one average and nothing else."""

import re
import struct
from collections.abc import Mapping
from pathlib import Path

from profiler_cli.devices.protocol import ModelWithInputs, RunReport, Summary
from profiler_cli.devices.vendor_tools.base import (
    ToolRequest,
    VendorTool,
    find_number,
    find_text,
    known_facts,
)
from profiler_cli.devices.vendor_tools.delegation import accelerator_in

_SIDE = 16
_WARMUP_RUNS = 10
_FAILED = re.compile(r"FATAL: |Failed to |failed to invoke|cannot handle input")


class LabelImage(VendorTool):
    """It feeds one picture, scaled to the model's first input."""

    name = "label_image"
    runtime = "litert"
    accelerators = ("cpu", "gpu", "nnapi")
    log_pattern = re.compile(r"resolved reporter|average time: ?\d|Failed to mmap model")

    def companions(self, workload: ModelWithInputs, folder: Path) -> Mapping[str, Path]:
        """Write a picture, and a label for each class: it does not check that there are enough."""
        pixels = bytes(range(256)) * (3 * _SIDE * _SIDE // 256)
        header = struct.pack(
            "<2sI4xIIiiHH24x", b"BM", 54 + len(pixels), 54, 40, _SIDE, _SIDE, 1, 24
        )
        (folder / "picture.bmp").write_bytes(header + pixels)
        classes = max((shape[-1] or 1 for shape in workload.output_shapes if shape), default=1)
        (folder / "labels.txt").write_bytes(b"class\n" * classes)
        return {name: folder / name for name in ("picture.bmp", "labels.txt")}

    def arguments(self, request: ToolRequest) -> list[str]:
        """Return flags. It counts inferences, and has no limit in seconds."""
        scenario, input_files = request.scenario, request.workload.input_files
        self.refuse(
            {
                "a model whose input is not one picture": [len(f.shape) for f in input_files]
                != [4],
                "--input, --shape or --batch": any(input_file.chosen for input_file in input_files),
                "--signature": request.workload.signature not in (None, "serving_default"),
                "--interval": scenario.interval_s,
                "--duration": scenario.duration_s,
            }
        )
        warmup = _WARMUP_RUNS if scenario.warmup_runs is None else 1 + scenario.warmup_runs
        flags: dict[str, object] = {
            "-m": request.model,
            "-i": request.beside_model("picture.bmp"),
            "-l": request.beside_model("labels.txt"),
            "-t": scenario.threads,
            "-c": scenario.runs or scenario.min_runs,
            "-w": warmup,
        }
        if request.accelerator != "cpu":
            flags["-g" if request.accelerator == "gpu" else "-a"] = 1
        return [str(word) for pair in flags.items() for word in pair]

    def parse(self, log: str) -> RunReport:
        """Read a log, which tells neither the count nor the spread."""
        mean_ms = find_number(r"average time: ?# ms", log)
        if mean_ms is None or _FAILED.search(log):
            report = self.failure(log)
        else:
            report = RunReport(summary=Summary(None, mean_ms), status="ok")
        model = find_text(r"(?:Loaded|Failed to mmap) model (.+)", log)
        report.facts = known_facts(runtime="tflite", model=model, accelerator=accelerator_in(log))
        return report
