"""Read OpenVINO's profile, from the execution graph and the counters that the runner wrote."""

from dataclasses import dataclass
from pathlib import Path

import msgspec

from profiler_cli.graph.ir.model import Graph
from profiler_cli.measure.per_op.matching import RuntimeKernel, is_heavy, is_mover, match
from profiler_cli.measure.per_op.profile import NoProfileError, Profile, TimedKernel, with_bodies

#: Types that say how a node is run and not what it does.
_GENERIC = ("Subgraph", "Eltwise", "Reduce", "Math")


@dataclass(frozen=True, slots=True)
class _Origin:
    """A node of the model as OpenVINO read it."""

    op: str
    tensors: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class _Executed:
    """A node of the execution graph."""

    name: str
    op: str
    inputs: tuple[str, ...]
    #: The nodes that were fused into this one, in order. None is a node that OpenVINO inserted.
    origins: tuple[_Origin | None, ...]
    shape: tuple[int, ...] | None
    weights: int | None
    #: None for a node that was optimised out.
    mean_us: float | None


def read_profile(folder: Path, graph: Graph, inferences: int) -> Profile:
    """Read each node's mean time, which is all that OpenVINO keeps."""
    executed = msgspec.json.decode((folder / "nodes.json").read_bytes(), type=list[_Executed])
    if all(node.mean_us is None for node in executed):
        raise NoProfileError("this OpenVINO plug-in has no counter for any of the model's nodes.")
    members = match(graph, [_kernel(node) for node in executed]).values()
    return Profile(
        tuple(
            TimedKernel(node.name, node.op, node.mean_us, with_bodies(layers))
            for node, layers in zip(executed, members, strict=True)
            if node.mean_us is not None
        )
    )


def _kernel(node: _Executed) -> RuntimeKernel:
    known = list(filter(None, node.origins))
    last = node.origins[-1] if node.origins else None
    return RuntimeKernel(
        name=node.name,
        op=_op(node, known),
        inputs=node.inputs,
        outputs=(node.name,),
        results=last.tensors if last else (),
        passes=tuple(name for origin in known for name in origin.tensors),
        shape=node.shape,
        weights=node.weights,
    )


def _op(node: _Executed, origins: list[_Origin]) -> str:
    """Return what a node does, from its origins if its own type is generic."""
    if node.op not in _GENERIC:
        return node.op
    if any(is_heavy(origin.op) for origin in origins):
        return "Attention"  # or the like: several products, of which it may name only the last
    if origins:
        return next((origin.op for origin in origins if not is_mover(origin.op)), origins[0].op)
    # With one input, it is a scale or a change of type that OpenVINO has added.
    return "Convert" if len(node.inputs) == 1 else node.op
