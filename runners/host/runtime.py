"""The interface that the runner needs of a runtime. Each `on_*.py` has one, named Engine."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Protocol
from urllib.parse import quote

from .tensors import Array

_OUT_OF_MEMORY = re.compile(
    r"bad_alloc|out of memory|failed to allocate memory|unable to allocate"
    r"|_STATUS_ALLOC_FAILED|cudaErrorMemoryAllocation|is smaller than requested bytes"  # CUDA
    r"|8007000E"  # DirectML's E_OUTOFMEMORY
    r"|CL_MEM_OBJECT_ALLOCATION_FAILURE|max size of memory (object )?allocation",  # OpenCL
    re.I,
)
_UNSUPPORTED = re.compile(
    r"NOT_IMPLEMENTED|is not a registered function/op|No Op registered|Unsupported model IR version"
    r"|ValidateOpsetForDomain|unresolved custom op|Didn't find op for builtin|Select TensorFlow op"
    r"|FrontEnd API failed|Unsupported operation of type"
    r"|CUDNN_STATUS_NOT_SUPPORTED"  # such as a tensor of more than 2**31 elements
)
_BOILERPLATE = re.compile(
    r"\[ONNXRuntimeError\] : \d+ : \w+ : (Load model from .*? failed:(Fatal error: )?)?"
    r"|\S+\.(cc|h):\d+ ([\w:<>&* ]*onnxruntime::[^(\n]*\([^)\n]*\)( const)? )?"
    r"|(Exception from|Check '.*' failed at) \S+:\d+:\n|FrontEnd API failed with \w+:\n"
    # A failed call to CUDA comes between its C++ signature and its place in the source.
    r"|std::conditional_t<THRW, .*? = void\] | ; GPU=-?\d+ ; hostname=.*"
)


class Runtime(Protocol):
    """A runtime that has been imported and has read the inputs, but not yet the model."""

    name: str
    version: str

    def load(self) -> Callable[[], object]:
        """Load the model, and return a call that ends when an inference's outputs can be read."""

    def outputs(self) -> list[Array]:
        """Return the outputs for the inputs."""

    def run(self, arrays: Sequence[Array]) -> list[Array]:
        """Return the outputs for other inputs of the same shapes."""

    def finish(self) -> dict[str, object]:
        """Return the facts that are known only once the model has run."""


class UnsupportedError(Exception):
    """The runtime cannot run this model at all."""


def placement_facts(taken: Mapping[str, int], on_cpu: Sequence[str]) -> dict[str, object]:
    """Say how many nodes each of the accelerator's providers took, and name the rest."""
    return {
        "nodes": sum(taken.values()) + len(on_cpu),
        "nodes_on_cpu": len(on_cpu),
        "cpu_nodes": " ".join(map(quote, on_cpu)),
        **{f"provider.{name}": count for name, count in taken.items()},
    }


def node_label(name: str, op: str) -> str:
    """Name a node for `placement_facts`."""
    return f"{name} ({op})" if name else op


def describe(error: Exception) -> str:
    """Return a runtime's error message without the codes and source locations around it."""
    return _BOILERPLATE.sub("", str(error)).strip() or type(error).__name__


def classify(error: Exception) -> str:
    """Return the status of a failure. The runtimes distinguish the kinds only in their wording."""
    if isinstance(error, MemoryError) or _OUT_OF_MEMORY.search(str(error)):
        return "out_of_memory"
    if isinstance(error, UnsupportedError) or _UNSUPPORTED.search(str(error)):
        return "unsupported"
    return "failed"
