"""The benchmark tools of the runtimes' vendors: their flags, and how to read their logs."""

from profiler_cli.devices.vendor_tools.base import VendorTool
from profiler_cli.devices.vendor_tools.benchmark_model import BenchmarkModel
from profiler_cli.devices.vendor_tools.label_image import LabelImage
from profiler_cli.devices.vendor_tools.perf_test import PerfTest

_TOOLS: tuple[VendorTool, ...] = (BenchmarkModel(), LabelImage(), PerfTest())
VENDOR_TOOLS = {tool.name: tool for tool in _TOOLS}
