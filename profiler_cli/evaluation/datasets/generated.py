"""Seeded inputs, for holding a model against a reference when there is no data."""

from collections.abc import Iterator

from profiler_cli.evaluation.datasets.base import Dataset
from profiler_cli.evaluation.outputs import generated_inputs
from profiler_cli.evaluation.ports import scaled_ports
from profiler_cli.graph.model import Model
from profiler_cli.measure.generated import Array

_USUAL_COUNT = 32


class Generated(Dataset):
    """They are made for the reference, so that every model gets the same."""

    warnings = ("The inputs are generated noise. Real ones may agree more or less: add --data.",)

    def __init__(self, reference: Model, seed: int, limit: int | None) -> None:
        self._model, self._seed = reference, seed
        self.count = self.available = limit or _USUAL_COUNT
        self.fingerprint = f"seed {seed}"
        self._ports = {port.names[0]: port for port in scaled_ports(reference)[0]}
        self.shapes = {name: next(self.values(name)).shape for name in self._ports}

    def values(self, name: str) -> Iterator[Array]:
        """Yield real values, without the batch axis."""
        position = list(self._ports).index(name)
        axis = self._model.resolution.batch_axes[position]
        for number in range(self.count):
            stored = generated_inputs(self._model, {}, self._seed + number)[position]
            yield self._ports[name].real(stored if axis is None else stored.take([0], axis))

    def item_name(self, position: int) -> str:
        """Give its number."""
        return f"generated item {position:,}"
