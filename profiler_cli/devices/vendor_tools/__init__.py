"""The benchmark programs of the runtimes' makers: their flags, and their logs."""

from profiler_cli.devices.vendor_tools.base import VendorTool
from profiler_cli.devices.vendor_tools.benchmark_model import BenchmarkModel
from profiler_cli.devices.vendor_tools.label_image import LabelImage
from profiler_cli.devices.vendor_tools.perf_test import PerfTest

VENDOR_TOOLS: dict[str, VendorTool] = {
    m.name: m for m in (BenchmarkModel(), LabelImage(), PerfTest())
}
