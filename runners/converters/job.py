"""The request that mprof sends to a converter, and the converter's reply."""

import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
#: Appended to an output's name, to name the input of its final softmax or sigmoid.
LOGITS = " (logits)"


@dataclass(frozen=True)
class Job:
    """A converter's request. Each task reads only the fields that concern it."""

    source: str
    kind: str
    #: The file to write, or for a run the folder.
    output: str
    to: str = ""
    quantize: str = ""
    trust: bool = False
    batch: int | None = None
    shapes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    dtypes: Mapping[str, str] = field(default_factory=dict)
    signature: str | None = None
    input_nodes: Sequence[str] = ()
    output_nodes: Sequence[str] = ()
    weights: str | None = None
    #: The inputs that are to have their channels last.
    channels_last: Sequence[str] = ()
    #: An .npz file for each inference, with an array for each of `sample_names`.
    samples: Sequence[str] = ()
    sample_names: Sequence[str] = ()
    #: Whether the samples are generated, and the one of their arrays that marks padding with 0.
    is_random: bool = False
    mask: str = ""
    #: The position of each output that is a state, and that of its input.
    carries: Sequence[tuple[int, int]] = ()
    #: Whether recurrent layers are to be written out step by step.
    unroll: bool = False
    #: The values of `--calibration-method`, `--quantize-ops` and `--scheme`.
    method: str = "minmax"
    scope: str = ""
    scheme: str = ""
    #: The exact names of the layers that stay in float.
    keep_float: Sequence[str] = ()
    #: The folder of activation ranges that a calibration writes, and a quantizer reads.
    ranges: str = ""
    #: Whether a calibration is to find the ranges of the methods that clip, beside minmax's.
    clips: bool = False
    #: The quantized file whose sensitivity is wanted.
    quantized: str = ""
    #: Vela's flags without their dashes, and a file for each subgraph of a source that has several.
    vela: Mapping[str, str] = field(default_factory=dict)
    subgraphs: Sequence[str] = ()

    def read_samples(self) -> Iterator[dict[str, Array]]:
        """Yield each inference's inputs."""
        for path in self.samples:
            with np.load(path) as arrays:
                yield {name: arrays[f"arr_{n}"] for n, name in enumerate(self.sample_names)}

    def save_outputs(self, number: int, outputs: Mapping[str, Array]) -> None:
        """Save the source's outputs for one sample."""
        np.savez(Path(self.output, f"{number}.npz"), *outputs.values())

    def input_shape(self, name: str, names: Sequence[str]) -> Sequence[int] | None:
        """Return the shape that the user gave an input. A model's only input needs no name."""
        for given in self.shapes:
            if given not in names and (given or len(names) > 1):
                raise RejectedError(
                    f"--shape {given or 'with no name'} matches no input. "
                    f"Its inputs: {', '.join(names)}."
                )
        return self.shapes.get(name, self.shapes.get(""))


@dataclass(frozen=True)
class Reply:
    """The result of a task that succeeded."""

    #: The version of each tool that was used.
    tools: Mapping[str, str] = field(default_factory=dict)
    #: The names of the source's inputs and outputs.
    inputs: Sequence[str] = ()
    outputs: Sequence[str] = ()
    #: The files that the model's code read.
    reads: Sequence[str] = ()
    warnings: Sequence[str] = ()
    #: From a quantizer: which operators it took, the layers that it kept out, and their types.
    scope: str = ""
    kept_float: Sequence[str] = ()
    kept_types: Sequence[str] = ()
    #: From a sensitivity analysis: a row for each layer, and how many samples it ran.
    layers: Sequence[Mapping[str, object]] = ()
    samples: int = 0


class RejectedError(Exception):
    """The user can fix this. The message calls the source "it", and says how to fix it."""


class UntrustedError(Exception):
    """Loading the source would run code of its own."""


class UnsupportedError(Exception):
    """The converter has no rule for some operators, which are its arguments."""


def failure(error: BaseException) -> dict[str, Any]:
    """Return the reply for an error."""
    if isinstance(error, UnsupportedError):
        return {"error": "unsupported", "message": ", ".join(sorted(set(error.args)))}
    if isinstance(error, (RejectedError, UntrustedError)):
        kind = "refused" if isinstance(error, RejectedError) else "untrusted"
        return {"error": kind, "message": str(error)}
    return {"error": "failed", "message": root_cause(error)}


def root_cause(error: BaseException, max_length: int = 400) -> str:
    """Return the start of the innermost error, without its colours."""
    while error.__cause__:
        error = error.__cause__
    text = re.sub(r"\x1b\[[\d;]*m", "", str(error)).strip()
    # TorchScript and AutoGraph put a traceback in the message, and the cause at its end.
    if "raceback" in text or text.startswith("in user code"):
        text = re.split(r"\n\s*\w+Error: ", text)[-1]
    text = text.split("\n\n")[0]
    return textwrap.shorten(f"{type(error).__name__}: {text}", max_length).rstrip(".: ")
