"""What mprof asks of a converter, and what it answers."""

import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
#: Marks the tensor that a last softmax or sigmoid is given, after its output's name.
LOGITS = " (logits)"


@dataclass(frozen=True)
class Job:
    """Each task reads the fields that concern it."""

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

    def read_samples(self) -> Iterator[dict[str, Array]]:
        """Yield each inference's inputs."""
        for path in self.samples:
            with np.load(path) as arrays:
                yield {name: arrays[f"arr_{n}"] for n, name in enumerate(self.sample_names)}

    def save_outputs(self, number: int, outputs: Mapping[str, Array]) -> None:
        """Keep what the source gave for one sample."""
        np.savez(Path(self.output, f"{number}.npz"), *outputs.values())

    def shape_of(self, name: str, names: Sequence[str]) -> Sequence[int] | None:
        """Return the shape that the user gave an input. A model's only one needs no name."""
        for given in self.shapes:
            if given not in names and (given or len(names) > 1):
                raise RefusedError(
                    f"--shape {given or 'with no name'} matches no input. "
                    f"Its inputs: {', '.join(names)}."
                )
        return self.shapes.get(name, self.shapes.get(""))


@dataclass(frozen=True)
class Reply:
    """What a task that went well has to tell."""

    #: The version of each tool that had a hand in it.
    tools: Mapping[str, str] = field(default_factory=dict)
    #: The source's own names.
    inputs: Sequence[str] = ()
    outputs: Sequence[str] = ()
    #: The files that the model's code read.
    reads: Sequence[str] = ()
    warnings: Sequence[str] = ()


class RefusedError(Exception):
    """The user can mend this. The message speaks of the source as "it", and says how."""


class UntrustedError(Exception):
    """Loading the source would run code of its own."""


class UnsupportedError(Exception):
    """The converter has no rule for some operators, which are its arguments."""


def failure(error: BaseException) -> dict[str, Any]:
    """Return the reply for an error."""
    if isinstance(error, UnsupportedError):
        return {"error": "unsupported", "message": ", ".join(sorted(set(error.args)))}
    if isinstance(error, (RefusedError, UntrustedError)):
        kind = "refused" if isinstance(error, RefusedError) else "untrusted"
        return {"error": kind, "message": str(error)}
    return {"error": "failed", "message": cause_of(error)}


def cause_of(error: BaseException, longest: int = 400) -> str:
    """Return the start of the innermost error, without its colours."""
    while error.__cause__:
        error = error.__cause__
    text = re.sub(r"\x1b\[[\d;]*m", "", str(error)).strip()
    # TorchScript and AutoGraph put a traceback in the message, and the cause at its end.
    if "raceback" in text or text.startswith("in user code"):
        text = re.split(r"\n\s*\w+Error: ", text)[-1]
    text = text.split("\n\n")[0]
    return textwrap.shorten(f"{type(error).__name__}: {text}", longest).rstrip(".: ")
