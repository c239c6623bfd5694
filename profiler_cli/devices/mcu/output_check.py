"""Tell whether a board computes the model. Two runtimes are asked before it is blamed."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

from profiler_cli.devices.mcu.reference import (
    MOST_STEPS,
    USUAL_STEPS,
    Reference,
    micro_reference_for,
    reference_for,
)
from profiler_cli.devices.protocol import Workload
from profiler_cli.graph.model import Model
from profiler_cli.notices import Notify

#: Returns a board's distance from a reference, or None if their sizes differ.
Measure = Callable[[Reference], int | None]

_LITERT, _MICRO = "LiteRT's reference kernels", "TFLite Micro"


class Finding(NamedTuple):
    """What came of holding a board's outputs to the references."""

    #: The distance from LiteRT's reference kernels.
    steps: int | None
    #: Whether a runtime bears the outputs out. None if no runtime runs the model.
    is_confirmed: bool | None
    remark: str | None = None


class OutputCheck:
    """The references for one workload, each of which runs once at most."""

    def __init__(self, model: Model, workload: Workload, notify: Notify) -> None:
        self._model, self._workload, self._notify = model, workload, notify
        self._litert = reference_for(model, workload)

    @cached_property
    def _micro(self) -> Reference:
        return micro_reference_for(self._model, self._workload, self._notify)

    def judge(self, measure: Measure) -> Finding:
        """Ask LiteRT, and then TFLite Micro unless LiteRT agrees."""
        steps = None if self._litert.complaint else measure(self._litert)
        if steps is not None and steps <= USUAL_STEPS:
            return Finding(steps, True)
        references = {_LITERT: self._litert, _MICRO: self._micro}
        distances = {name: measure(r) for name, r in references.items() if not r.complaint}
        if not distances:
            return Finding(None, None, f"The outputs cannot be checked. {self._litert.complaint}")
        phrases = (
            f"of another size than those of {name}" if n is None else f"{n:,} LSB from {name}"
            for name, n in distances.items()
        )
        remark = f"The board's outputs are {', and '.join(phrases)}."
        nearest = min((n for n in distances.values() if n is not None), default=None)
        if nearest is not None and nearest <= USUAL_STEPS:
            if self._litert.complaint:
                return Finding(None, True)
            remark += " The two runtimes disagree on this model, so the board is not at fault."
        elif len(distances) == 1:
            remark += " No second runtime can run the model here."
        return Finding(steps, nearest is not None and nearest <= MOST_STEPS, remark)
