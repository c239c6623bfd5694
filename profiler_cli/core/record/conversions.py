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
    """`onnx`, `tflite`, `keras`, `saved_model`, `graph_def`, `pt2`, `torchscript`, `pickle`,
    `function`, or `pretrained` for a Transformers or timm model's weights."""
    sha256: str
    """The file's hash. For several files, or a function's code, the hash of all their hashes."""
    file_bytes: int | None
    """The size on disk. Null for a function."""
    inputs: tuple[TensorInfo, ...] = ()
    """The source's inputs, at the shapes that it was converted for."""
    counted_as: str | None = None
    """The format in which the next three values were counted: the source's own, or that of an
    unquantized conversion on the way. Null when there was no such graph."""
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
    """The number of inferences that each model ran."""
    data: Literal["generated", "calibration", "given"]
    """Where the inputs came from."""
    outputs: tuple[OutputDifference, ...]
    """How far the result is from the source. The input of a last softmax or sigmoid has an entry
    too, whose name ends in ` (logits)`."""
    error: float | None
    """The largest error of any output, as a fraction of that output's peak. For integers, the
    fraction that differ. Null when shapes differ, or only one side is NaN or infinite."""
    tolerance: float | None
    """The limit on `error`. Null for a quantized model, unless the user set it."""
    passed: bool | None
    """Whether the result meets `tolerance` and `min_r2`. False for a broken output, and otherwise
    null with neither limit, or with a `doubt`."""
    r2: float | None = None
    """The fraction of an output's variance that the result keeps, from 0 to 1, for the worst
    output. Null under random calibration."""
    r2_output: str | None = None
    """The output with that `r2`."""
    min_r2: float | None = None
    """The minimum for `r2`. Null for a float model, unless the user set it."""
    doubt: str | None = None
    """Why a wrong result would agree with the source as well."""
    steps: int | None = None
    """For a quantized model with a state, the calls in a row over which it was also compared with
    its float form. `r2` is the worse of both checks."""


@dataclass(frozen=True, slots=True)
class Conversion:
    """What was converted, by what, and how well."""

    source: Original
    """The model that was converted."""
    to: str
    """`onnx` or `tflite`."""
    quantize: str | None
    """`fp16`, `dynamic`, `int8`, `int16x8` or `int4`."""
    tools: dict[str, str]
    """The version of each converter and framework, in the order in which they ran."""
    cached: bool
    """Whether an earlier command had done all the work."""
    proof: Proof | None
    """The comparison with the source. Null if the result failed before that."""
    calibration: str | None = None
    """The data of the proof, which also set any ranges. Null when the inputs were generated."""
    channels_last: tuple[str, ...] = ()
    """The source's inputs whose channels have moved to the end, as from NCHW to NHWC."""
    calibration_method: str | None = None
    """The value of `--calibration-method`. This and the next two are null for the default."""
    quantize_ops: str | None = None
    """The value of `--quantize-ops`."""
    scheme: str | None = None
    """The value of `--scheme`."""
    keep_float: tuple[str, ...] = ()
    """The names and globs of `--keep-float`."""
    only_weighted: bool = False
    """Whether int8 or int16x8 took only the layers with weights, as asked or by default."""
    float_layers: tuple[str, ...] = ()
    """The layers with weights that those left in float, and any that they needed to stay so."""


@dataclass(frozen=True, slots=True)
class Outlier:
    """A channel whose values are far larger than those of the others that share its scale."""

    tensor: Literal["input", "output", "weights"]
    """Which of the layer's tensors has it."""
    channel: int
    """Its index."""
    ratio: float
    """Its peak over that of the median channel."""


@dataclass(frozen=True, slots=True)
class LayerSensitivity:
    """What quantizing one layer does to a model."""

    name: str
    """The layer's name in the float model, as `--keep-float` takes it."""
    op: str
    """Its operator."""
    position: int
    """Its place among these layers, in the order of the graph, from 0."""
    harm: float
    """The mean squared error of the outputs when only this layer is quantized, as a fraction of
    their variance."""
    error: float
    """With all layers quantized, the relative RMS error after this one. The largest tenth of
    the channels are scaled down for that."""
    samples: int
    """The number of inputs that it was measured on."""
    cause: Literal["outlier", "clipping", "weights", "activations"] | None = None
    """The largest part of the harm. Only the most harmful layers have one."""
    outlier: Outlier | None = None
    """The channel, if `cause` is `outlier`."""
    readers: tuple[str, ...] = ()
    """The layers that would round its output all the same. To remove the harm, they have to stay
    in float too."""


@dataclass(frozen=True, slots=True)
class Export:
    """The C that `export` wrote."""

    folder: str
    """The folder that holds the files."""
    kernels: str
    """`portable`, `dsp` or `helium`."""
    files: tuple[str, ...]
    """The files' names. There are none if the C does not fit the board."""
    arena_bytes: int
    """The static RAM that the C needs: activations, scratch and state."""
    weight_bytes: int
    """The flash for the weights and tables, without the code."""
    code_bytes: int | None = None
    """An estimate of the flash for the code on a Cortex-M, which errs on the high side."""
    board: str | None = None
    """The board that `--device` named. The result's `budgets` check its RAM and flash."""
    is_linked: bool = False
    """Whether the budget `flash` counts a linked firmware. Otherwise it counts `code_bytes`."""
    state_bytes: int = 0
    """The part of the arena that one run leaves for the next."""
