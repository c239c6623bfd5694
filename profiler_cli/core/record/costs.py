"""The sections of the record that need no device."""

from dataclasses import dataclass, field
from typing import Literal

from profiler_cli.core.units import is_batch_name


@dataclass(frozen=True, slots=True)
class LayerWeights:
    """What one layer's weights hold."""

    name: str
    """The layer, as in `static`."""
    op: str
    """The layer's operator."""
    values: int | None
    """The number of values in the kernels and lookup tables, shared or not. Biases are left out."""
    zeros: int | None
    """How many of those are zero, or at their zero point."""
    sparsity: float | None
    """`zeros` over `values`, from 0 to 1. Null too for a layer with no kernel or table."""
    weight_bytes: int | None
    """As in `static`: the layer's weights that no earlier layer uses."""
    compressed_bytes: int | None
    """Those bytes, compressed."""
    macs: int | None
    """As in `static`."""
    macs_left: int | None
    """The MACs whose weight is not zero. This count does not predict speed."""
    reason: str | None = None
    """Why a value is unknown."""


@dataclass(frozen=True, slots=True)
class WeightFigures:
    """What the weights hold. `static.totals` says how to read the totals."""

    values: int | None
    """The number of values in all kernels and lookup tables. A shared one counts once."""
    zeros: int | None
    """How many of those are zero, or at their zero point."""
    sparsity: float | None
    """`zeros` over `values`, from 0 to 1."""
    weight_bytes: int | None
    """As in `static`."""
    compressed_bytes: int | None
    """Those bytes, with each tensor compressed on its own."""
    compressor: str
    """The compressor that was used."""
    macs: int | None
    """As in `static`."""
    macs_left: int | None
    """The MACs whose weight is not zero. This count does not predict speed."""
    layers: tuple[LayerWeights, ...]
    """One for each of `static.layers`, in the same order."""
    reason: str | None = None
    """Why the first unknown value is unknown."""


Totals = Literal["exact", "observed", "upper_bound", "partial"]


@dataclass(frozen=True, slots=True)
class TensorInfo:
    """An input or output of a model or a layer."""

    name: str
    """The name in the model file."""
    shape: tuple[int | None, ...] | None
    """The dimensions. One that depends on data is null, and so is a shape of unknown rank."""
    dtype: str | None
    """The element type, such as `float32` or `int8`."""


@dataclass(frozen=True, slots=True)
class Rewrite:
    """How a model with fixed shapes was copied and edited to take other shapes."""

    exported_inputs: tuple[TensorInfo, ...]
    """The inputs as the file has them."""
    edited_nodes: tuple[str, ...]
    """The nodes whose constants or attributes were changed."""
    checked_batch: int | None
    """The batch that gave the same outputs as its items one by one. Null if none was run."""


@dataclass(frozen=True, slots=True)
class ModelInfo:
    """The model, at the input shapes that were counted and run."""

    path: str
    """The file or the built-in example, as it was named. A bundle's model is `BUNDLE/MODEL`."""
    format: str
    """`onnx`, `tflite`, `gguf` or `ort`, by the file's content, or `csv` for a packing problem."""
    file_bytes: int | None
    """The size on disk, external weight files included. Null when one of those is missing, and
    in a result made from a log."""
    inputs: tuple[TensorInfo, ...]
    """The model's inputs."""
    outputs: tuple[TensorInfo, ...]
    """The model's outputs."""
    dims: dict[str, int] = field(default_factory=dict)
    """The value of each named dimension."""
    defaulted_dims: tuple[str, ...] = ()
    """The dynamic dimensions that were given no size. Each is 1, or 0 for a cache's length."""
    signature: str | None = None
    """The TFLite signature that was counted and run."""
    rewrite: Rewrite | None = None
    """Present when a rewritten copy was counted and run in place of the file."""
    sha256: str | None = None
    """In a sweep, the file's hash. With external weights, the hash of all the files' hashes."""
    varied_sizes: dict[str, int] = field(default_factory=dict)
    """This result's size from each list that was given: `batch`, a dimension by its name, or
    `prompt`, `generate`, `depth` or `context`."""
    guessed_dims: dict[str, str] = field(default_factory=dict)
    """The `defaulted_dims` that are not a batch size, each with the flag that sets it."""
    random_calibration: bool = False
    """Whether the file says that generated inputs set its int8 ranges, for timing only."""
    other_guesses: tuple[str, ...] = ()
    """What else mprof had to guess: which signature is meant, or how a rewritten copy scales."""
    bundle_bytes: int | None = None
    """The size on disk of the bundle that holds the model, when the whole bundle was named."""
    commit: str | None = None
    """The Git commit that was checked out in the model's folder. The file itself may be newer."""
    revision: str | None = None
    """For a model from the Hugging Face Hub, the commit of its repository."""
    carry: dict[str, str] = field(default_factory=dict)
    """The input that each output was fed back to."""

    def __post_init__(self) -> None:
        """Fill `guessed_dims` in a record from a release that lacked the field."""
        for name in () if self.guessed_dims else self.defaulted_dims:
            if not (name.endswith("[0]") or is_batch_name(name)):
                self.guessed_dims[name] = "--shape" if name.endswith("]") else f"--dim {name}=N"


@dataclass(frozen=True, slots=True)
class Layer:
    """One operator that runs in an inference."""

    name: str
    """The node's name, or else its first output's. In a subgraph, its parent's name comes first."""
    op: str
    """The operator, as the file names it."""
    macs: int | None
    """Multiply-accumulates, over all repeats."""
    flops: int | None
    """Arithmetic operations, over all repeats."""
    outputs: tuple[TensorInfo, ...] = ()
    """The tensors that the layer writes."""
    parameters: int | None = None
    """The weights that no earlier layer uses, so that the layers add up to the model."""
    weight_bytes: int | None = None
    """The stored size of those weights."""
    bytes_read: int | None = None
    """Activations, state and weights read, over all repeats."""
    bytes_written: int | None = None
    """Outputs written, over all repeats."""
    flops_per_byte: float | None = None
    """Arithmetic intensity: FLOPs for each byte read or written."""
    live_bytes: int | None = None
    """The activations that are alive while the layer runs."""
    repeats: int | None = 1
    """How often the layer runs. Null in a loop of unknown length, where one pass is counted."""
    depth: int = 0
    """How many subgraphs enclose the layer. A subgraph's layers come just before their parent."""
    alias: str | None = None
    """Model Explorer's id for its node, if its name is missing or repeated, or it is a part of an
    ONNX function. Null in a subgraph."""


@dataclass(frozen=True, slots=True)
class OperatorTotal:
    """The sum over the layers of one operator type. A sum is null when one of its terms is."""

    op: str
    """The operator."""
    layers: int
    """The number of layers with this operator."""
    parameters: int | None
    """Their weights."""
    weight_bytes: int | None
    """The stored size of their weights."""
    macs: int | None
    """Their multiply-accumulates."""
    flops: int | None
    """Their arithmetic operations."""
    bytes_read: int | None
    """The bytes that they read."""
    bytes_written: int | None
    """The bytes that they write."""
    flops_per_byte: float | None
    """Their arithmetic intensity."""
    live_bytes: int | None
    """The peak of the activations alive while one of them runs."""


@dataclass(frozen=True, slots=True)
class InexactNode:
    """A node that keeps the totals from being exact."""

    name: str
    """The layer's name."""
    op: str
    """The layer's operator."""
    effect: Totals
    """What the totals become: `upper_bound` or `partial`."""
    reason: str
    """Why the node cannot be counted exactly."""


@dataclass(frozen=True, slots=True)
class Static:
    """What one inference costs, worked out from the file with no device."""

    parameters: int | None
    """The elements of all weights. A shared weight counts once. Null when a layer keeps its weights
    in a compiled blob, or takes them from the model's inputs."""
    weight_bytes: int | None
    """The stored size of the weights."""
    macs: int | None
    """Multiply-accumulates of convolutions, matrix products and recurrent cells."""
    flops: int | None
    """Twice the MACs, plus all other arithmetic."""
    bytes_read: int | None
    """The bytes that the layers read, with no fusion and no cache."""
    bytes_written: int | None
    """The bytes that the layers write."""
    peak_live_bytes: int | None
    """The peak of the activations alive at one step: the lower bound on activation memory."""
    arena_bytes: int | None
    """The size of an arena in which the activations were really placed, 16-byte aligned."""
    no_reuse_bytes: int | None
    """The sum of all activations: the upper bound."""
    exact: bool
    """False when an operator is unknown, or a shape or a trip count depends on data."""
    layers: tuple[Layer, ...]
    """The layers, in the order in which they run."""
    totals: Totals = "exact"
    """How to read the totals. `partial` ones leave out whatever is unknown. `observed` ones are
    counted from the shapes, branches and trip counts of an untimed run on the timed inputs."""
    inexact_nodes: tuple[InexactNode, ...] = ()
    """The nodes that make the totals partial, or an upper bound."""
    trainable_parameters: int | None = None
    """Parameters without running statistics, quantization constants and lone scalars."""
    state_bytes: int | None = None
    """State that lasts between inferences. The three sizes of the activations leave it out."""
    flops_per_byte: float | None = None
    """Arithmetic intensity of the whole model."""
    working_set_bytes: int | None = None
    """The most bytes that one layer reads and writes in one pass: the cache size needed."""
    working_set_layer: str | None = None
    """The layer with that working set."""
    operators: tuple[OperatorTotal, ...] = ()
    """The totals by operator type, costliest first."""
    data_dependent_layer: str | None = None
    """A layer whose work depends on the input values, such as a branch or a search for boxes."""
    kv_bytes_per_token: int | None = None
    """What one token adds to a decoder's key-value cache, until a sliding window is full."""
