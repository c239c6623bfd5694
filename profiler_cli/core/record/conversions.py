"""The sections of the record that say how a model was converted, or compiled to C."""

from dataclasses import dataclass
from typing import Literal

from profiler_cli.core.record.costs import TensorInfo
from profiler_cli.core.record.verdicts import OutputDifference


@dataclass(frozen=True, slots=True)
class Original:
    """The source of a conversion."""

    path: str
    """The file, the folder or the function, as it was named."""
    format: str
    """`onnx`, `tflite`, `keras`, `saved_model`, `graph_def`, `pt2`, `torchscript`, `pickle` or
    `function`."""
    sha256: str
    """The hash of its file. Of several, or of a function's code, the hash of all their hashes."""
    file_bytes: int | None
    """Its size on disk. Null for a function."""
    inputs: tuple[TensorInfo, ...] = ()
    """What it takes, at the shapes that it was converted for."""
    counted_as: str | None = None
    """The format in which the next figures were counted: its own, or that of an unquantized
    conversion on the way. Null when there was no such graph."""
    parameters: int | None = None
    """As in `static`. Null where that is partial, and so are the next two."""
    macs: int | None = None
    """As in `static`."""
    peak_live_bytes: int | None = None
    """As in `static`."""


@dataclass(frozen=True, slots=True)
class Proof:
    """The source and the result, run on the same inputs on this machine's CPU."""

    samples: int
    """The inferences that each ran."""
    data: Literal["generated", "calibration", "given"]
    """Where their inputs came from."""
    outputs: tuple[OutputDifference, ...]
    """How far the result is from the source. What a last softmax or sigmoid is given has an entry
    too, whose name ends in ` (logits)`."""
    error: float | None
    """The largest error of any output, as a share of that output's peak. For integers, the share
    that differ. Null when shapes differ, or only one side is NaN or infinite."""
    tolerance: float | None
    """The most that the error may be. Null for a quantized model, unless it was given."""
    passed: bool | None
    """Whether it keeps `tolerance` and `min_r2`. False for a broken output, and otherwise null
    with neither limit, or with a `doubt`."""
    r2: float | None = None
    """The least fraction of an output's variance that the result keeps, from 0 to 1. Null under
    random calibration."""
    r2_output: str | None = None
    """The output that has it."""
    min_r2: float | None = None
    """The least that `r2` may be. Null for a float model, unless it was given."""
    doubt: str | None = None
    """Why a wrong result would agree with the source as well."""


@dataclass(frozen=True, slots=True)
class Conversion:
    """What was converted, by what, and how well."""

    source: Original
    """What it was made from."""
    to: str
    """`onnx` or `tflite`."""
    quantize: str | None
    """`fp16`, `dynamic` or `int8`."""
    tools: dict[str, str]
    """The version of each converter and framework, in the order in which they worked."""
    cached: bool
    """Whether an earlier command had done all the work."""
    proof: Proof | None
    """Null in a result that failed before it had one."""
    calibration: str | None = None
    """The data that set the ranges of an int8 model. Null when random inputs did."""
    channels_last: tuple[str, ...] = ()
    """The source's inputs whose channels have moved to the end, as from NCHW to NHWC."""


@dataclass(frozen=True, slots=True)
class Export:
    """The C that `export` wrote."""

    folder: str
    """Where it is."""
    kernels: str
    """`portable`, `dsp` or `helium`."""
    files: tuple[str, ...]
    """Their names. There are none if the C does not fit the board."""
    arena_bytes: int
    """The static RAM that it takes: activations and scratch."""
    weight_bytes: int
    """The flash that its weights and tables take, without the code."""
    code_bytes: int | None = None
    """An estimate of the flash that its code takes on a Cortex-M, which errs on the high side."""
    board: str | None = None
    """What `--device` named. The result's `budgets` hold the C to its RAM and flash."""
