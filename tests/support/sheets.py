"""Data sheets with round figures, so that a test's expected value can be worked out by hand."""

from pathlib import Path

import yaml

from profiler_cli.analysis.hardware.device_files import find_device_file

#: An operation and a byte each take a nanosecond.
_PLAIN = {
    "peak": {"float32": "1 GFLOP/s"},
    "bandwidth": "1 GB/s",
    "launch": "0 us",
    "compute_share": "100%",
    "memory_share": "100%",
}
ONLY_COMPUTE = {"bandwidth": "500 TB/s"}
ONLY_MEMORY = {"peak": {"float32": "500 PFLOP/s"}}


def toy_device(name="toy", processor="gpu", **figures):
    Path(f"{name}.yaml").write_text(yaml.safe_dump({"performance": {processor: _PLAIN | figures}}))
    return find_device_file(f"{name}.yaml")
