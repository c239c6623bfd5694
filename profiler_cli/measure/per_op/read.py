"""From what a runtime's profiler wrote to the time of each layer of the model."""

from pathlib import Path

from profiler_cli.devices.protocol import RunReport
from profiler_cli.graph.ir.model import Graph
from profiler_cli.measure.per_op.profile import NoProfileError, Profile


def read_profile(
    runtime: str, report: RunReport, folder: Path, graph: Graph, inferences: int
) -> Profile:
    """Join a profiled process's last inferences to a graph, or raise NoProfileError."""
    # Imported here, since onnx takes longer to import than many commands take to run.
    from profiler_cli.measure.per_op import from_litert, from_onnxruntime, from_openvino

    if report.layers:
        return from_litert.profile_from_rows(report.layers, graph)
    readers = {
        "onnxruntime": from_onnxruntime.read_profile,
        "litert": from_litert.read_profile,
        "openvino": from_openvino.read_profile,
    }
    if runtime not in readers or not any(folder.iterdir()):
        raise NoProfileError(f"{runtime} reported no operators.")
    try:
        return readers[runtime](folder, graph, inferences)
    except (OSError, ValueError, LookupError) as error:
        raise NoProfileError(f"{runtime}'s profile cannot be read ({error}).") from error
