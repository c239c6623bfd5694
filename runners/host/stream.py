"""Call a model as a stream does: with some outputs fed back, or with an output's size counted."""

from collections.abc import Sequence

from .job import Job
from .runtime import Runtime, UnsupportedError
from .tensors import Array, read_tensor


class Stream:
    """A runtime's calls, each of which may depend on the last."""

    def __init__(self, runtime: Runtime, job: Job) -> None:
        if not job.transfer:
            raise UnsupportedError("A stream's outputs must be read. Leave --no-transfer out.")
        self._runtime, self._job = runtime, job
        self._arrays = [read_tensor(item) for item in job.inputs]
        self._outputs: list[Array] = []
        self._calls = self._elements = 0

    @property
    def facts(self) -> dict[str, object]:
        """The mean number of elements in the counted output."""
        is_counted = self._job.count_output is not None
        return {"output_elements": self._elements // self._calls if is_counted else None}

    def infer(self) -> None:
        """Run on the job's own inputs."""
        self.run(self._arrays)

    def run(self, arrays: Sequence[Array]) -> list[Array]:
        """Run on some inputs. After the first call, the carried ones are the last outputs."""
        arrays = list(arrays)
        for output, position in self._job.carries if self._outputs else ():
            arrays[position] = self._outputs[output]
        self._outputs = self._runtime.run(arrays)
        if self._job.count_output is not None:
            self._calls += 1
            self._elements += self._outputs[self._job.count_output].size
        return self._outputs
