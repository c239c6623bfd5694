"""onnxruntime's own profile, and the graph that it ran."""

from pathlib import Path
from typing import Any

from .. import on_onnxruntime
from ..job import Job

# These compile their nodes into one, and onnxruntime cannot save a graph that has such a node.
_COMPILING = ("tensorrt", "coreml", "directml")


class Engine(on_onnxruntime.Engine):
    """A session that records an event for each node."""

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        assert job.profile is not None
        self._folder = job.profile

    def session_options(self, model: str) -> Any:
        """Add the profiler. The optimised graph shows what each node stands for."""
        options = super().session_options(model)
        if model != self._job.model:
            return options
        options.enable_profiling = True
        options.profile_file_prefix = str(self._folder / "events")
        if not self._job.optimise:
            options.graph_optimization_level = self._ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        elif self._job.accelerator not in _COMPILING:
            options.optimized_model_filepath = str(self._folder / "graph.onnx")
            # With the weights apart, a model may exceed protobuf's 2 GB.
            key = "session.optimized_model_external_initializers_file_name"
            options.add_session_config_entry(key, "weights.bin")
        return options

    def finish(self) -> dict[str, object]:
        """Write the events, under a name without the date that onnxruntime adds."""
        Path(self._session.end_profiling()).replace(self._folder / "events.json")
        return super().finish()
