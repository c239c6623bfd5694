"""Run the host runner on the emulator of one chip."""

from dataclasses import replace
from typing import NamedTuple
from urllib.parse import unquote

from profiler_cli.core.errors import listing
from profiler_cli.devices.driver import ResolvedBackend, Session
from profiler_cli.devices.local.session import LocalSession
from profiler_cli.devices.protocol import ModelWithInputs, OnReport, RunReport
from profiler_cli.devices.scenarios import Scenario


class Chip(NamedTuple):
    """The chip that stands for one version of the NPU."""

    version: int
    name: str
    #: QNN's number for the chip. Given only `htp_arch`, the emulator takes and computes floats as
    #: none of these chips does: in float32, whatever the version.
    soc_model: int
    has_floats: bool = True


#: The versions that the plug-in accepts. From v69 on, the chips are paired with them as in
#: ExecuTorch's backends/qualcomm/serialization/qc_schema.py.
CHIPS = (
    Chip(68, "SM7325", 35, has_floats=False),
    Chip(69, "SM8450", 36),
    Chip(73, "SM8550", 43),
    Chip(75, "SM8650", 57),
    Chip(79, "SM8750", 69),
    Chip(81, "SM8850", 87),
)
#: The provider's options that would change what is emulated, or hide its reasons.
OWN_OPTIONS = (
    *("backend_path", "backend_type", "ep_select_backend_path", "htp_arch", "soc_model"),
    *("qnn_saver_path", "enable_framework_op_trace", "framework_op_trace_dir"),
)


class HexagonSession(Session):
    """A workload on the emulator."""

    def __init__(self, workload: ModelWithInputs, backend: ResolvedBackend, chip: Chip) -> None:
        options = {
            # By default the CPU quantizes the inputs and outputs, which would count as a fallback.
            "offload_graph_io_quantization": "0",
            **dict(backend.options.key_values),
            "htp_arch": str(chip.version),
            "soc_model": str(chip.soc_model),
        }
        chosen = replace(backend.options, key_values=tuple(options.items()))
        self._local, self._chip = LocalSession(workload, replace(backend, options=chosen)), chip

    def run(self, scenario: Scenario, on_progress: OnReport) -> RunReport:
        """Run the host runner to its end."""
        report = self._local.run(scenario, on_progress)
        if self._chip.has_floats:
            report.facts["float32_as"] = "float16"
        elif report.status == "unsupported":
            report.error = f"{report.error} This NPU has no floats: see --quantize int8."
        if fixed := report.facts.get("fixed_dims"):
            sizes = listing(map(unquote, fixed.split()))
            report.warnings.append(
                f"QNN takes only fixed shapes, so mprof set {sizes}. Fix them in your file or "
                "your app too, or the nodes that depend on them will run on the CPU."
            )
        return report
