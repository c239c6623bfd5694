"""OpenVINO's counters, with its execution graph."""

import json
import math
from collections.abc import Callable, Iterator
from datetime import timedelta
from typing import Any

from .. import on_openvino

_EDGES = ("Input", "Output", "input_layout", "Result")
_CONSTANTS = ("Const", "data")


class Engine(on_openvino.Engine):
    """A request that keeps each node's mean time."""

    def properties(self) -> dict[str, Any]:
        """Add the counters."""
        return super().properties() | {"PERF_COUNT": True}

    def load(self) -> Callable[[], object]:
        """Load as usual, and keep the call."""
        self._infer = super().load()
        return self._infer

    def _read(self) -> Any:
        """Note each node's tensors, since the execution graph refers to nodes by name alone."""
        model = super()._read()
        self._origins: dict[str, object] = {}
        for number, node in enumerate(model.get_ordered_ops()):
            # Those references are lists with commas.
            if "," in node.friendly_name or node.friendly_name in self._origins:
                node.friendly_name = f"{node.friendly_name.replace(',', ';')} ({number})"
            tensors = [name for port in node.outputs() for name in port.names]
            self._origins[node.friendly_name] = {"op": node.get_type_name(), "tensors": tensors}
        return model

    def finish(self) -> dict[str, object]:
        """Write the nodes that ran."""
        assert self._job.profile is not None
        nodes = list(self._nodes(self._warm_means_us()))
        (self._job.profile / "nodes.json").write_text(json.dumps(nodes))
        return super().finish()

    def _warm_means_us(self) -> dict[str, float]:
        """Return warm means. CPU counters include the cold runs, so rerun and subtract those."""
        if self._job.accelerator != "cpu":
            return self._means_us()
        so_far = self._means_us()
        for _ in range(1 + (self._job.warmup_runs or 0) + (self._job.runs or 0)):
            self._infer()
        means = self._means_us().items()
        return {name: max(0.0, 2 * mean - so_far.get(name, mean)) for name, mean in means}

    def _means_us(self) -> dict[str, float]:
        return {
            counter.node_name: counter.real_time / timedelta(microseconds=1)
            for counter in self._request.profiling_info
            if counter.status.name == "EXECUTED"
        }

    def _nodes(self, means_us: dict[str, float]) -> Iterator[dict[str, object]]:
        constants: set[str] = set()
        for node in self._compiled.get_runtime_model().get_ordered_ops():
            details = {key: value.astype(str) for key, value in node.get_rt_info().items()}
            name, kind = node.friendly_name, details.get("layerType", node.get_type_name())
            inputs = [(port.get_node().friendly_name, port) for port in node.input_values()]
            data = [source for source, _ in inputs if source not in constants]
            weights = [math.prod(_shape(p) or ()) for source, p in inputs if source in constants]
            if name not in means_us and (kind in _CONSTANTS or (inputs and not data)):
                constants.add(name)
            elif name in means_us or kind not in _EDGES:
                origins = filter(None, details.get("originalLayersNames", "").split(","))
                yield {
                    "name": name,
                    "op": kind,
                    "inputs": data,
                    "origins": [self._origins.get(origin) for origin in origins],
                    "shape": _shape(node.output(0)) if node.outputs() else None,
                    "weights": max(weights, default=None),
                    "mean_us": means_us.get(name),
                }


def _shape(port: Any) -> list[int] | None:
    return list(port.shape) if port.partial_shape.is_static else None
