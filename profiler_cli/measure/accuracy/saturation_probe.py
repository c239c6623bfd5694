"""Find out by a run whether a device's int8 kernels saturate."""

import numpy as np

from profiler_cli.core.errors import DeviceError
from profiler_cli.core.scratch import scratch_folder
from profiler_cli.devices.driver import ResolvedBackend
from profiler_cli.graph.formats.registry import read_model
from profiler_cli.measure.accuracy.outputs import run_once
from profiler_cli.measure.inputs.workload import make_workload
from profiler_cli.measure.timing.executor import DeviceExecutor

_SIZE = 16
_MODEL = f"""<ir_version: 8, opset_import: ["" : 13]>
probe (uint8[{_SIZE},{_SIZE}] x) => (int32[{_SIZE},{_SIZE}] y) {{ y = MatMulInteger(x, w) }}"""


def saturates(executor: DeviceExecutor, backend: ResolvedBackend) -> bool:
    """Return whether onnxruntime there gets a product of the largest bytes wrong."""
    import onnx

    model = onnx.parser.parse_model(_MODEL)
    weights = np.full((_SIZE, _SIZE), 127, np.int8)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    with scratch_folder() as scratch:
        onnx.save(model, scratch / "probe.onnx")
        workload = make_workload(read_model(scratch / "probe.onnx"), {}, 0, scratch)
        try:
            (product,) = run_once(
                executor, workload, backend, [np.full_like(weights, 255, np.uint8)]
            )
        except DeviceError:
            return False
    return bool((product != _SIZE * 255 * 127).any())
