"""From what a runtime's profiler wrote to the time of each layer of the model."""

from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

from profiler_cli.devices.protocol import RunReport
from profiler_cli.graph.ir.model import Graph
from profiler_cli.measure.per_op.profile import NoProfileError, Profile


def read_profile(
    runtime: str, report: RunReport, folder: Path, graph: Graph, inferences: int
) -> Profile:
    """Join a profiled process's last inferences to a graph, or raise NoProfileError."""
    # Each reader is loaded on demand, since onnx takes longer to import than many commands take.
    if report.layers:
        from profiler_cli.measure.per_op.from_litert import profile_from_rows

        return profile_from_rows(report.layers, graph)
    reader = f"{__package__}.from_{runtime}"
    if not find_spec(reader) or not any(folder.iterdir()):
        raise NoProfileError(f"{runtime} reported no operators.")
    try:
        profile: Profile = import_module(reader).read_profile(folder, graph, inferences)
    except (OSError, ValueError, LookupError) as error:
        raise NoProfileError(f"{runtime}'s profile cannot be read ({error}).") from error
    return profile
