"""TFLite's example classifier, which prints one average and nothing else."""

import re
import struct
from collections.abc import Mapping
from pathlib import Path

from profiler_cli.devices.protocol import ModelWithInputs, RunReport, Summary
from profiler_cli.devices.vendor_tools import base

_SIDE = 16
_WARMUP_RUNS = 10
_FAILED = re.compile(r"FATAL: |Failed to |failed to invoke|cannot handle input")


class LabelImage(base.VendorTool):
    """The tool runs one image, which it resizes to the model's first input."""

    name = "label_image"
    runtime = "litert"
    accelerators = ("cpu", "gpu", "nnapi")
    log_pattern = re.compile(r"resolved reporter|average time: ?\d|Failed to mmap model")

    def companions(self, workload: ModelWithInputs, folder: Path) -> Mapping[str, Path]:
        """Write an image, and a label for each class, since the tool assumes there are enough."""
        pixels = bytes(range(256)) * (3 * _SIDE * _SIDE // 256)
        header = struct.pack(
            "<2sI4xIIiiHH24x", b"BM", 54 + len(pixels), 54, 40, _SIDE, _SIDE, 1, 24
        )
        (folder / "image.bmp").write_bytes(header + pixels)
        classes = max((shape[-1] or 1 for shape in workload.output_shapes if shape), default=1)
        (folder / "labels.txt").write_bytes(b"class\n" * classes)
        return {name: folder / name for name in ("image.bmp", "labels.txt")}

    def arguments(self, request: base.ToolRequest) -> list[str]:
        """Return the flags. The tool counts inferences, and has no limit in seconds."""
        scenario, files = request.scenario, request.workload.input_files
        self.reject_flags(
            {
                "a model whose input is not one image": [len(f.shape) for f in files] != [4],
                "--input, --shape or --batch": any(f.chosen for f in files),
                "--signature": request.workload.signature not in (None, "serving_default"),
                "--interval": scenario.interval_s,
                "--duration": scenario.duration_s,
            }
        )
        warmup = _WARMUP_RUNS if scenario.warmup_runs is None else 1 + scenario.warmup_runs
        flags: dict[str, object] = {
            "-m": request.model,
            "-i": request.beside_model("image.bmp"),
            "-l": request.beside_model("labels.txt"),
            "-t": scenario.threads,
            "-c": scenario.runs or scenario.min_runs,
            "-w": warmup,
        }
        if request.accelerator != "cpu":
            flags["-g" if request.accelerator == "gpu" else "-a"] = 1
        return [str(word) for pair in flags.items() for word in pair]

    def parse(self, log: str) -> RunReport:
        """Parse a log, which has neither the count nor the spread."""
        mean_ms = base.find_number(r"average time: ?# ms", log)
        if mean_ms is None or _FAILED.search(log):
            report = self.failure(log)
        else:
            report = RunReport(summary=Summary(None, mean_ms), status="ok")
        model = base.find_text(r"(?:Loaded|Failed to mmap) model (.+)", log)
        accelerator = base.accelerator_in(log)
        report.facts = base.known_facts(runtime="tflite", model=model, accelerator=accelerator)
        return report
