"""Read onnxruntime's profile, which is a Chrome trace with one event a line."""

import json
import re
from collections.abc import Generator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from profiler_cli.measure.per_op.matching import CONTROL, family
from profiler_cli.measure.per_op.profile import NoProfileError

_NAME = re.compile(r'("name" :)"(.*)"(,"args" :)')
_SUFFIX = "_kernel_time"
#: onnxruntime drops the events after these (core/common/profiler.h).
_MAX_EVENTS = 1_000_000


@dataclass(frozen=True, slots=True, eq=False)
class TraceEvent:
    """One run of a node, or of the whole model."""

    name: str
    op: str
    provider: str
    start_us: int
    duration_us: int
    #: The node's number in its own graph.
    index: str = ""
    #: The element type and the shape of each output that is a tensor.
    outputs: tuple[tuple[str, tuple[int, ...]], ...] = ()
    #: The calls inside this one: the model's nodes, or those of a loop's or a branch's body.
    inner: list["TraceEvent"] = field(default_factory=list)

    @property
    def key(self) -> tuple[str, str, str]:
        """What identifies the node among the calls."""
        return self.name, self.op, self.index

    @property
    def shape(self) -> tuple[int, ...] | None:
        """The shape of the first output."""
        return self.outputs[0][1] if self.outputs else None

    @property
    def is_unnamed(self) -> bool:
        """Whether the profiler generated the name, because the node has none."""
        return self.name == f"{self.op}_{self.index}"


def check_events(count: int) -> None:
    """Reject a profile with more events than the profiler keeps."""
    if count >= _MAX_EVENTS:
        raise NoProfileError(f"onnxruntime's profiler stops at {_MAX_EVENTS:,} events.")


def read_calls(path: Path) -> Generator[TraceEvent, None, None]:
    """Yield each call of a node or of the whole model, in the order of their ends."""
    with path.open(encoding="utf-8", errors="replace") as file:
        for count, line in enumerate((line for line in file if line.startswith("{")), 1):
            check_events(count)
            if call := _call(_parse(line.rstrip(",\r\n"))):
                yield call


def read_inferences(path: Path, count: int) -> list[TraceEvent]:
    """Return the last inferences, each with the calls inside it."""
    calls = sorted(read_calls(path), key=lambda call: (call.start_us, not _is_outer(call)))
    inferences: list[TraceEvent] = []
    open_calls: list[TraceEvent] = []
    for call in calls:
        if not call.op:
            inferences.append(call)
            open_calls = [call]
        elif open_calls:
            while len(open_calls) > 1 and not _is_inside(call, open_calls[-1]):
                open_calls.pop()
            open_calls[-1].inner.append(call)
            if _is_outer(call):
                open_calls.append(call)
    if len(inferences) < count:
        raise NoProfileError("onnxruntime's profile lacks some of the inferences.")
    return inferences[-count:]


def _is_outer(call: TraceEvent) -> bool:
    return not call.op or family(call.op) == CONTROL


def _is_inside(call: TraceEvent, outer: TraceEvent) -> bool:
    return call.start_us < outer.start_us + outer.duration_us


def _parse(line: str) -> dict[str, Any]:
    try:
        event: dict[str, Any] = json.loads(line)
    except ValueError:  # older versions write a node's name as it is, with any quotes in it
        event = json.loads(_NAME.sub(lambda m: f"{m[1]}{json.dumps(m[2])}{m[3]}", line))
    return event


def _call(event: dict[str, Any]) -> TraceEvent | None:
    name, details, times = event["name"], event["args"], (event["ts"], event["dur"])
    if event["cat"] == "Session" and name == "model_run":
        return TraceEvent(name, "", "", *times)
    if event["cat"] != "Node" or not name.endswith(_SUFFIX):
        return None
    outputs = (item for entry in details.get("output_type_shape", ()) for item in entry.items())
    return TraceEvent(
        name.removesuffix(_SUFFIX),
        details["op_name"],
        details["provider"],
        *times,
        index=details["node_index"],
        outputs=tuple((dtype, tuple(shape)) for dtype, shape in outputs),
    )
