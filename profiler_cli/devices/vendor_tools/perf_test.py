"""onnxruntime_perf_test, which users build from onnxruntime's source: no binary is published."""

import math
import re
from collections.abc import Mapping
from pathlib import Path

from profiler_cli.devices.protocol import InputFile, ModelWithInputs, RunReport, Summary
from profiler_cli.devices.vendor_tools import base


class PerfTest(base.VendorTool):
    """The tool prints a count, a total time and some percentiles, but no standard deviation."""

    name = "onnxruntime_perf_test"
    runtime = "onnxruntime"
    accelerators = ("cpu", "xnnpack", "nnapi", "qnn")
    log_pattern = re.compile(r"Total inference requests|Session creation time cost|Run failed:")

    def companions(self, workload: ModelWithInputs, folder: Path) -> Mapping[str, Path]:
        """Write our inputs as the tool's test data, so that it runs the same shapes and values."""
        return {
            f"test_data_set_0/input_{index}.pb": _as_protobuf(
                tensor_file, folder / f"input_{index}.pb"
            )
            for index, tensor_file in enumerate(workload.input_files)
        }

    def arguments(self, request: base.ToolRequest) -> list[str]:
        """Return the flags. The tool's only warm-up is the first inference."""
        scenario = request.scenario
        self.reject_flags({"--interval": scenario.interval_s, "--warmup": scenario.warmup_runs})
        words = ["-e", request.accelerator, "-x", str(scenario.threads)]
        if scenario.runs is None:
            words += ["-m", "duration", "-t", str(math.ceil(scenario.duration_s or scenario.min_s))]
        else:
            words += ["-m", "times", "-r", str(scenario.runs)]
        if request.accelerator == "nnapi":
            words += ["-i", "NNAPI_FLAG_CPU_DISABLED"]
        if request.backend:
            words += ["-i", f"backend_path|{request.backend}"]
        return [*words, request.model]

    def parse(self, log: str) -> RunReport:
        """Parse a log. The mean comes from the total, whose wording is the same in all versions."""
        facts = base.known_facts(
            runtime="onnxruntime",
            threads=base.find_text(r"Setting intra_op_num_threads to ([1-9]\d{0,5})\b", log),
            accelerator=base.accelerator_in(log),
            peak_rss_bytes=base.scaled(base.find_number(r"Peak working set size: ?#", log), 1),
        )
        count = int(base.find_number(r"Total inference requests: ?#", log) or 0)
        total_s = base.find_number(r"Total (?:inference )?time cost: ?# ?s", log)
        if not count or total_s is None or "Run failed:" in log:
            report = self.failure(log, " ".join(log.strip().splitlines()[-2:]))
            report.facts = facts
            return report

        def milliseconds(name: str) -> float | None:
            seconds = base.find_number(rf"{name} Latency(?::| is) ?# ?s", log)
            return None if seconds is None else seconds * 1000

        spread = map(milliseconds, ("P50", "Min", "Max"))
        return RunReport(
            facts=facts,
            load_ns=base.scaled(base.find_number(r"Session creation time cost: ?# ?s", log), 1e9),
            # The tool truncates this to whole milliseconds, so 0 means unknown.
            first_ns=base.scaled(
                base.find_number(r"First inference time cost: ?# ?ms", log) or None, 1e6
            ),
            warmup_runs=0,
            summary=Summary(count, 1000 * total_s / count, None, *spread),
            status="ok",
        )


def _as_protobuf(tensor_file: InputFile, path: Path) -> Path:
    from onnx.onnx_ml_pb2 import TensorProto

    from profiler_cli.graph.formats.onnx.protos import DTYPES

    number = next(number for number, name in DTYPES.items() if name == tensor_file.dtype)
    tensor = TensorProto(name=tensor_file.name, data_type=number, dims=tensor_file.shape)
    if tensor_file.dtype == "string":
        with tensor_file.path.open("rb") as file:
            while length := file.read(4):
                tensor.string_data.append(file.read(int.from_bytes(length, "little")))
    else:
        tensor.raw_data = tensor_file.path.read_bytes()
    path.write_bytes(tensor.SerializeToString())
    return path
