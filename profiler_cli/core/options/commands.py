"""The options of each command: the groups that it shares, and the rows that only it has."""

from collections.abc import Mapping, Sequence
from typing import Annotated, TypedDict

from profiler_cli.core.options import option as kind
from profiler_cli.core.options import shared
from profiler_cli.core.options.option import SECONDS, SWITCH, TEXT, WORDS, Option, option_group
from profiler_cli.core.options.shared import (
    OPTIONS,
    AccessArgs,
    BudgetArgs,
    LabelArgs,
    ShapeArgs,
    SourceArgs,
    VariantArgs,
)
from profiler_cli.core.paths import PathLike
from profiler_cli.core.runtimes import RUNTIMES
from profiler_cli.core.validation import Texts


@option_group()
class InspectArgs(
    ShapeArgs,
    shared.GenerationArgs,
    shared.CarryArgs,
    VariantArgs,
    SourceArgs,
    shared.QuantizerArgs,
    BudgetArgs,
    LabelArgs,
    total=False,
):
    trust: Annotated[bool, OPTIONS["trust"]]
    read_weights: Annotated[bool, Option(SWITCH)]
    """Show each layer's sparsity, compressed size, and MACs left when zeros are skipped.
    --weights with no FILE does the same."""


@option_group()
class EvaluateArgs(
    shared.ScoringArgs,
    shared.DeviceArgs,
    ShapeArgs,
    shared.CarryArgs,
    VariantArgs,
    SourceArgs,
    shared.QuantizerArgs,
    BudgetArgs,
    LabelArgs,
    AccessArgs,
    shared.LabArgs,
    total=False,
):
    threads: Annotated[int | None, Option(OPTIONS["threads"].type, "N", commas=True)]
    """The thread count. Default: as for profile."""
    timeout_s: Annotated[float | None, Option(SECONDS, "60s")]
    """Stop when one inference takes longer. Default: 10 minutes."""
    max_memory_bytes: Annotated[int | None, OPTIONS["max_memory_bytes"]]
    seed: Annotated[int, OPTIONS["seed"]]
    context: Annotated[shared.Sizes | None, OPTIONS["context"]]


@option_group()
class CompareArgs(shared.ProfileArgs, total=False):
    max_slowdown: Annotated[float | None, Option(kind.PERCENT, "5%")]
    """The largest slowdown that B may have. Exit with 0 if B is within it, 1 if not, and 4 if the
    timings are too noisy to decide."""
    allow_mismatch: Annotated[bool, Option(SWITCH)]
    """Accept a record from another CPU model, phone, OS build or runtime version. Also let
    --max-slowdown gate on A and B when their data, sizes or settings differ."""


@option_group()
class SweepArgs(shared.QualityArgs, BudgetArgs, LabelArgs, shared.LabArgs, AccessArgs, total=False):
    fresh: Annotated[bool, Option(SWITCH)]
    """Measure every point again, and keep the old record."""
    resume: Annotated[bool, Option(SWITCH)]
    """If the last run had failed points, retry only those, however long ago it was."""
    python: Annotated[PathLike | None, OPTIONS["python"]]


@option_group("Training")
class TrainingArgs(TypedDict, total=False):
    """The options of `estimate --training`, which `parse_training_options` checks together."""

    training: Annotated[bool, Option(SWITCH)]
    """Estimate a training step, and its memory."""
    optimizer: Annotated[str | None, Option(TEXT, "NAME")]
    """sgd, momentum or adam. Default: momentum."""
    samples: Annotated[int | str | None, Option(TEXT, "N")]
    """The number of samples in the data set, to estimate the time of an epoch."""
    compute_share: Annotated[float | str | None, Option(TEXT, "N%")]
    """The fraction of peak FLOP/s that training reaches. Default: from the device file."""
    workers: Annotated[int | str | Sequence[int | str] | None, Option(TEXT, "N,...", repeats=True)]
    """Numbers of data-parallel workers, as in 1,2,4,8."""
    scaling: Annotated[str | None, Option(TEXT, "KIND")]
    """weak gives each worker the whole batch, and strong splits it. Default: weak."""
    exchange: Annotated[Texts, Option(TEXT, "NAME,...", repeats=True)]
    """How gradients are summed: one-to-all, tree, butterfly or ring. Default: all."""
    network: Annotated[str | None, Option(TEXT, "NAME|RATE")]
    """ethernet, infiniband, pcie, nvlink, or a rate as in 25Gbit/s. Default: pcie."""
    network_share: Annotated[float | str | None, Option(TEXT, "N%")]
    """The fraction of the network's rate that is reached. Default: 75%."""
    assign: Annotated[Texts | Mapping[str, str], Option(TEXT, "LAYERS=DEVICE", repeats=True)]
    """Put layers on another device, as in 'fc*=t4' or conv4..fc8=v100:1."""


@option_group()
class EstimateArgs(
    ShapeArgs,
    shared.GenerationArgs,
    shared.CarryArgs,
    VariantArgs,
    SourceArgs,
    shared.QuantizerArgs,
    TrainingArgs,
    BudgetArgs,
    LabelArgs,
    AccessArgs,
    total=False,
):
    device: Annotated[shared.Paths, Option(TEXT, "NAME[,NAME...]", commas=True)]
    """A device file, or a name from "mprof devices --known". "boards" is every known board, in one
    table. Repeatable."""
    accelerator: Annotated[Texts, Option(WORDS, "NAME[,NAME...]", commas=True)]
    """cpu, gpu or npu. Default: the first in the device file."""
    threads: Annotated[shared.Sizes | None, OPTIONS["threads"]]
    runs: Annotated[int | None, OPTIONS["runs"]]
    warmup: Annotated[int | None, OPTIONS["warmup"]]
    processes: Annotated[int | None, OPTIONS["processes"]]
    timeout_s: Annotated[float | None, OPTIONS["timeout_s"]]
    allow_software_gpu: Annotated[bool, OPTIONS["allow_software_gpu"]]
    precision: Annotated[str | None, Option(TEXT, "float16|bfloat16|float32")]
    """Estimate as if the model's floats had this type, at the data sheet's rate for it."""
    measure: Annotated[bool, Option(SWITCH)]
    """Also measure each layer on the device. --runs, --warmup and --processes need this."""


@option_group()
class CalibrateArgs(AccessArgs, total=False):
    device: Annotated[PathLike, Option(TEXT, "NAME", commas=True)]
    """What to calibrate. Default: cpu."""
    time_limit_s: Annotated[float | None, Option(SECONDS, "4m")]
    """The time for all runtimes, types and thread counts together. Default: 4m."""
    runtime: Annotated[Texts, Option(kind.some_of(RUNTIMES), ",".join(RUNTIMES), repeats=True)]
    """The runtimes. Default: onnxruntime and litert, where the device has them."""
    precision: Annotated[
        Texts, Option(kind.some_of(("float32", "int8")), "float32,int8", repeats=True)
    ]
    """The data types. Default: both; int8 on a board."""
    threads: Annotated[shared.Sizes | None, OPTIONS["threads"]]
    accelerator: Annotated[str | None, OPTIONS["accelerator"]]
    cores: Annotated[str | None, Option(WORDS, "big|mid|little|0-3")]
    """On a phone or over SSH, pin the runner to these cores."""
    allow_software_gpu: Annotated[bool, OPTIONS["allow_software_gpu"]]
    seed: Annotated[int, Option(OPTIONS["seed"].type, "N")]
    """Seed of the networks' sizes. Default: 0."""


@option_group()
class ConvertArgs(SourceArgs, shared.QuantizerArgs, ShapeArgs, shared.CarryArgs, total=False):
    trust: Annotated[bool, OPTIONS["trust"]]
    wait_s: Annotated[float | None, OPTIONS["wait_s"]]
    to: Annotated[str | None, Option(TEXT, "onnx|tflite")]
    """The format. Default: from the output's extension."""
    quantize: Annotated[
        str | None, Option(OPTIONS["quantize"].type, "|".join(shared.QUANTIZATIONS[1:]))
    ]
    """Quantize the result."""
    sensitivity: Annotated[bool, Option(SWITCH)]
    """Rank the layers by the harm of quantizing each, on the data of --calibration. It needs no
    output. Default quantization: int8."""


@option_group()
class OptimizeArgs(
    SourceArgs,
    shared.DeviceArgs,
    ShapeArgs,
    shared.CarryArgs,
    BudgetArgs,
    LabelArgs,
    AccessArgs,
    shared.LabArgs,
    total=False,
):
    goal: Annotated[str | None, Option(kind.one_of(("latency", "size")), "latency|size")]
    """What to minimise within the budgets. Default: latency."""
    time_limit_s: Annotated[float | None, Option(SECONDS, "30m")]
    """Start no candidate after this long, and check the best so far. Default: 30m."""
    runtime: Annotated[Texts, Option(OPTIONS["runtime"].type, ",".join(RUNTIMES), repeats=True)]
    """Try only these runtimes. Default: that of the output's extension, or with none, onnxruntime
    and litert."""
    quantize: Annotated[
        Texts, Option(OPTIONS["quantize"].type, ",".join(shared.QUANTIZATIONS), repeats=True)
    ]
    """Try only these quantizations. Default: those that may win."""
    threads: Annotated[
        shared.Sizes | None, Option(OPTIONS["threads"].type, "N[,N...]", commas=True)
    ]
    """Try only these thread counts. Default: powers of two, up to the device's cores."""
    keep_float: Annotated[Texts, OPTIONS["keep_float"]]
    metric: Annotated[shared.Metric | Sequence[shared.Metric] | None, OPTIONS["metric"]]
    preprocess: Annotated[PathLike | None, OPTIONS["preprocess"]]
    limit: Annotated[int | None, OPTIONS["limit"]]
    runs: Annotated[int | None, Option(kind.COUNT, "N")]
    """Timed inferences of each finalist. Default: 0.3 s and at least 10 in each process."""
    processes: Annotated[int | None, Option(OPTIONS["processes"].type, "N")]
    """Fresh processes for each finalist. Default: 3."""
    timeout_s: Annotated[float | None, OPTIONS["timeout_s"]]
    max_memory_bytes: Annotated[int | None, OPTIONS["max_memory_bytes"]]
    seed: Annotated[int, OPTIONS["seed"]]


@option_group()
class MemoryArgs(ShapeArgs, total=False):
    in_place: Annotated[bool, Option(SWITCH)]
    """Let views and elementwise operators overwrite an input that is no longer needed."""
    in_place_ops: Annotated[Texts, Option(TEXT, "NAME", flag="--in-place-op", repeats=True)]
    """Make this node, or every node of this operator, run in place. Repeatable."""
    keep: Annotated[Texts, Option(TEXT, "NAME", repeats=True)]
    """Keep a tensor alive to the end. Repeatable."""
    parallel: Annotated[bool, Option(SWITCH)]
    """Make a plan that is valid in any operator order, even when operators run in parallel."""
    blobs: Annotated[bool, Option(SWITCH)]
    """Reuse whole buffers, instead of offsets in one arena."""
    reorder: Annotated[bool, Option(SWITCH)]
    """Search for the operator order with the lowest peak."""
    device: Annotated[PathLike | None, Option(TEXT, "BOARD")]
    """Check all that the runtime needs against this board's RAM and flash."""
    runtime: Annotated[str | None, Option(kind.one_of(("tflm", "mprof")), "tflm|mprof")]
    """Also compute the arena of TFLite Micro, or of the C that "mprof export" writes. Default with
    --device: tflm."""
    alignment: Annotated[int | None, Option(kind.size(1, 2**20), "BYTES", flag="--align")]
    """Align each offset. Default: 16; 1 for a packing problem."""
    time_limit_s: Annotated[float | None, Option(kind.SECONDS_OR_ZERO, "30s")]
    """How long to search when the heuristics miss the lower bound. 0 skips it. Default: 5s."""


@option_group()
class FitArgs(ShapeArgs, total=False):
    ram_bytes: Annotated[int | None, Option(kind.size(), "256KiB")]
    """Split the model until all the RAM that its runtime needs fits this. For ONNX, which has no
    such runtime, the same as --activations."""
    activation_bytes: Annotated[int | None, Option(kind.size(), "256KiB", flag="--activations")]
    """Split the model until its planned activations alone fit this."""
    device: Annotated[PathLike | None, Option(TEXT, "BOARD")]
    """Split the model until all that its runtime needs fits this board's RAM and flash."""
    runtime: Annotated[str | None, Option(kind.one_of(("tflm", "mprof")), "tflm|mprof")]
    """TFLite Micro, or the C that "mprof export" writes. Default: tflm."""
    reserve_ram_bytes: Annotated[int, Option(kind.size(0), "16KiB", flag="--reserve")]
    """The board's RAM that the application keeps."""
    reserve_flash_bytes: Annotated[int, Option(kind.size(0), "64KiB", flag="--reserve")]
    """The board's flash that the application keeps."""
    tolerance: Annotated[float | None, Option(kind.number(), "1e-4")]
    """The largest error, as a fraction of a tensor's peak. Default: 0 for integers, 1e-4 for
    floats, 1e-2 for float16."""
    time_limit_s: Annotated[float | None, Option(SECONDS, "30s")]
    """How long to search. Default: 2m."""


@option_group()
class ExportArgs(ShapeArgs, total=False):
    device: Annotated[PathLike | None, Option(TEXT, "BOARD")]
    """Write the same C that mprof times on this board, or fail if it does not fit."""
    kernels: Annotated[str | None, Option(TEXT, "portable|dsp|helium")]
    """The kernels to use when there is no --device. Default: portable."""
    name: Annotated[str, Option(TEXT, "NAME")]
    """The prefix of the file and function names. Default: model."""
    runner_header: Annotated[bool, Option(SWITCH)]
    """Add mprof_runner.h, with which your own firmware can be timed."""
