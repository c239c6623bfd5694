"""The options that several commands share. A sweep nests its axes in the order of these rows."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Annotated, Any, TypedDict

from profiler_cli.core import units, validation
from profiler_cli.core.options import option as kind
from profiler_cli.core.options.option import (
    COUNT,
    PATH,
    SECONDS,
    SWITCH,
    TEXT,
    WORDS,
    Option,
    ValueType,
    option_group,
)
from profiler_cli.core.paths import PathLike
from profiler_cli.core.runtimes import RUNTIMES
from profiler_cli.core.scheduler_address import Scheduler
from profiler_cli.core.validation import Texts

#: One size, or several that each give a result.
Sizes = int | Sequence[int]
Paths = PathLike | Sequence[PathLike]
Metric = str | Callable[..., Any]

QUANTIZATIONS = ("none", "fp16", "dynamic", "int8", "int16x8", "int4")
#: The modes whose activations get their ranges from calibration.
STATIC_QUANTIZATIONS = ("int8", "int16x8")
CALIBRATION_METHODS = ("minmax", "percentile", "entropy")
SCHEMES, SCOPES = ("u8s8", "s8s8", "u8u8"), ("all", "weighted")
PERPLEXITY_RULES = ("all", "llama.cpp")
_NAMES = "NAME[,NAME...]"
_RUNTIME = kind.some_of((*RUNTIMES, "onnx", "tflite"))
_DEVICE = TEXT._replace(json_type=("string", "number"))
_CORES = WORDS._replace(json_type=("string", "number"))
_PATTERNS = TEXT._replace(check=lambda flag, value: validation.listed(value))
_BATCH = ValueType(units.parse_batch, json_type="integer")
_DIMENSION = ValueType(units.parse_whole, json_type="integer")
_SHAPE = ValueType(units.parse_shape, json_type=("string", "array", "integer"))
_TARGET_CI = kind.PERCENT._replace(check=validation.fraction)
_THREADS = COUNT._replace(check=partial(validation.counts, maximum=1024))
_SAMPLE_RATE = kind.count(1, 10**7)._replace(
    parse=units.parse_sample_rate, json_type=("integer", "string")
)
MAX_TOKENS = 1 << 24


def _tokens(minimum: int) -> ValueType:
    return COUNT._replace(check=partial(validation.counts, minimum=minimum, maximum=MAX_TOKENS))


@option_group("Converting", axis=True)
class VariantArgs(TypedDict, total=False):
    """The variants to which a command converts each model on the way."""

    runtime: Annotated[Texts, Option(_RUNTIME, ",".join(RUNTIMES), repeats=True)]
    """Use each of these runtimes, converting as needed. Default: the model's own."""
    quantize: Annotated[
        Texts, Option(kind.some_of(QUANTIZATIONS), ",".join(QUANTIZATIONS), repeats=True)
    ]
    """Quantize in each of these ways."""


@option_group("Converting", axis=True)
class SourceArgs(TypedDict, total=False):
    """How a source model is loaded and calibrated, and how its conversion is verified."""

    calibration: Annotated[PathLike | None, Option(PATH, "PATH|random")]
    """Real inputs, for the ranges of int8 and int16x8 and for verifying: an .npz or .npy file, or a
    folder of those or of images. With random, the result is good for timing only."""
    pixels: Annotated[str | None, Option(kind.one_of(units.PIXELS), "|".join(units.PIXELS))]
    """The pixel scaling that the model expects. Default: 0..1, but convert has no default."""
    tolerance: Annotated[float | None, Option(kind.number(), "1e-4")]
    """Fail a conversion whose error is more than this fraction of an output's peak. Default: 1e-4,
    or 1e-2 at an SNR of 90 dB; --min-r2 if it is quantized."""
    min_r2: Annotated[float | None, Option(kind.number(1), "0.5")]
    """Fail a conversion if an output's R2 against the source is below this. 0 keeps any result.
    Default: 0.5 if it is quantized."""
    weights: Annotated[PathLike | None, Option(PATH, "FILE")]
    """A state_dict or a safetensors file, for package.module:function."""
    dtypes: Annotated[
        Mapping[str, str] | None, Option(TEXT, "INPUT=int64", flag="--dtype", by_name=True)
    ]
    """The type of a PyTorch model's input. Default: float32."""
    input_nodes: Annotated[Texts, Option(TEXT, "NODE,...", flag="--inputs", repeats=True)]
    """The nodes where a frozen graph starts."""
    output_nodes: Annotated[Texts, Option(TEXT, "NODE,...", flag="--outputs", repeats=True)]
    """The nodes where a frozen graph ends."""
    python: Annotated[PathLike | None, Option(TEXT, "PATH", axis=False)]
    """The interpreter that has a PyTorch or Keras model's packages."""
    fresh: Annotated[bool, Option(SWITCH, axis=False)]
    """Convert again, even if the cache has the result."""


@option_group("Quantizing", axis=True)
class QuantizerArgs(TypedDict, total=False):
    """How a quantizer's defaults are changed."""

    calibration_method: Annotated[
        str | None, Option(kind.one_of(CALIBRATION_METHODS), "|".join(CALIBRATION_METHODS))
    ]
    """How an activation's range follows from its values. Default: minmax, which clips none."""
    keep_float: Annotated[Texts, Option(_PATTERNS, "NAME", repeats=True)]
    """Leave these layers unquantized. Takes names, modules and globs, with commas or repeated."""
    quantize_ops: Annotated[str | None, Option(kind.one_of(SCOPES), "|".join(SCOPES))]
    """For int8 and int16x8: every operator, or only the layers with weights. Default: weighted for
    a model with attention."""
    scheme: Annotated[str | None, Option(kind.one_of(SCHEMES), "|".join(SCHEMES))]
    """For ONNX: whether activations, then weights, are unsigned or signed. Default: u8s8 for int8,
    and u8u8 for dynamic."""


@option_group("Device", axis=True)
class DeviceArgs(TypedDict, total=False):
    """Where a model runs: the device, and the part of it."""

    device: Annotated[Paths, Option(_DEVICE, _NAMES, commas=True)]
    """Where to run: a name from "mprof devices", ssh:USER@HOST, or a device file. Repeatable.
    Default: cpu."""
    runner: Annotated[Texts, Option(WORDS, _NAMES, commas=True)]
    """On a phone: benchmark_model, label_image or onnxruntime_perf_test. Default: agent."""
    accelerator: Annotated[Texts, Option(WORDS, _NAMES, commas=True)]
    """gpu, or for ONNX cuda, tensorrt, directml, coreml or webgpu. On a phone: xnnpack, nnapi or
    qnn for ONNX, and gpu for TFLite. Default: the device's own."""
    require_accelerator: Annotated[bool, Option(SWITCH, replay=True)]
    """Fail when the accelerator leaves any node to the CPU."""
    provider_options: Annotated[
        Mapping[str, object] | None,
        Option(TEXT, "KEY=VALUE", flag="--provider-option", by_name=True),
    ]
    """Pass this to the accelerator's provider, delegate or plug-in. Repeatable."""
    transfer: Annotated[bool, Option(SWITCH, flag="--no-transfer")]
    """Keep tensors on the GPU where possible, so that their copies are not timed. In Python or a
    sweep, set transfer to false."""
    delegate: Annotated[PathLike | None, Option(PATH, "LIBRARY")]
    """Run a TFLite model on an external delegate."""
    allow_software_gpu: Annotated[bool, Option(SWITCH)]
    """Use a software adapter if there is no other, and label its times emulated."""
    cores: Annotated[Texts, Option(_CORES, "big|mid|little|0-3", repeats=True)]
    """On a phone or over SSH, pin the runner to these cores. Repeat it to compare."""


@option_group("Shapes and inputs", axis=True)
class ShapeArgs(TypedDict, total=False):
    """The shapes at which a model is read, and its inputs."""

    batch: Annotated[Sizes | str | None, Option(_BATCH, "N[,N...]", commas=True)]
    """Set the batch size, in a rewritten copy if it is fixed. Each size of a list is a result. For
    profile, "max" finds the largest batch and the fastest."""
    signature: Annotated[str | None, Option(TEXT, "NAME")]
    """Choose one of a TFLite model's or a SavedModel's signatures."""
    dims: Annotated[
        Mapping[str, Sizes] | None, Option(_DIMENSION, "NAME=N[,N...]", flag="--dim", by_name=True)
    ]
    """Set a named dynamic dimension. Each size of a list is a result."""
    shapes: Annotated[
        Mapping[str, Sequence[int]] | None,
        Option(_SHAPE, "INPUT=1x3x224x224", flag="--shape", by_name=True),
    ]
    """Set an input's shape, in a rewritten copy if it is fixed. A model's only input needs no
    name."""
    inputs: Annotated[
        Mapping[str, object] | None, Option(PATH, "INPUT=FILE.npy", flag="--input", by_name=True)
    ]
    """Use real data, and its shape, for an input. An .npz file can give them all."""


@option_group("Generation", axis=True)
class GenerationArgs(TypedDict, total=False):
    """The token counts of a model that generates. Each size of a list is a result."""

    prompt: Annotated[Sizes | None, Option(_tokens(1), "N[,N...]", commas=True)]
    """Tokens in the prompt. Default: 512, within the model's limit."""
    generate: Annotated[Sizes | None, Option(_tokens(2), "N[,N...]", commas=True)]
    """Tokens to generate. Default: 128, within the model's limit."""
    depth: Annotated[Sizes | None, Option(_tokens(0), "N[,N...]", commas=True)]
    """Tokens already in the cache before the prompt. Default: 0."""
    context: Annotated[Sizes | None, Option(_tokens(3), "N[,N...]", commas=True)]
    """Tokens that the cache can hold, and the window for perplexity. Default: as many as are used;
    512 for perplexity."""


@option_group("Streaming", axis=True)
class CarryArgs(TypedDict, total=False):
    """The state that passes from one call to the next."""

    carry: Annotated[Texts | Mapping[str, str], Option(TEXT, "OUTPUT=INPUT", repeats=True)]
    """Feed an output back as the next call's input. Separate pairs with commas. Default: the pairs
    whose names say so; "none" turns that off."""


@option_group("Streaming", axis=True, replay=True)
class AudioArgs(TypedDict, total=False):
    """The audio that a call stands for, which gives the real-time factor."""

    audio_ms: Annotated[float | None, Option(kind.MILLISECONDS, "32ms")]
    """The audio that one call consumes. Default: for Whisper, its window."""
    sample_rate: Annotated[int | None, Option(_SAMPLE_RATE, "HZ")]
    """The sample rate of the audio that the model produces."""


@option_group("Timing", axis=True, replay=True)
class TimingArgs(TypedDict, total=False):
    """How a model is timed. The record's `method` stores each option except `threads`."""

    threads: Annotated[Sizes | None, Option(_THREADS, "N[,N...]", commas=True, replay=False)]
    """Thread counts. Default: one for each fast physical core, and 4 at most except on a phone."""
    runs: Annotated[int | None, Option(COUNT, "N")]
    """Timed inferences, or generations, in all. Default: 1 s and 20 inferences in each process."""
    warmup: Annotated[int | None, Option(kind.count(0), "N")]
    """Warm-up inferences in each process. Default: until the timings settle."""
    processes: Annotated[int | None, Option(kind.count(1, units.MAX_PROCESSES), "N", replay=False)]
    """Fresh processes for each result. Default: 5."""
    target_ci: Annotated[float | None, Option(_TARGET_CI, "2%", replay=False)]
    """Add processes until the 95% interval is within this much. If --time-limit is up first, the
    exit code is 4."""
    time_limit_s: Annotated[float | None, Option(SECONDS, "5m", replay=False)]
    """How long --target-ci, or a gate, may add processes. Default: 5m."""
    interleave: Annotated[bool, Option(SWITCH, flag="--no-interleave", replay=False)]
    """Load one model at a time. By default, those on one device take short turns, so that the
    machine's drift cancels. In Python or a sweep, set interleave to false."""
    interval_ms: Annotated[float | None, Option(kind.MILLISECONDS, "33ms")]
    """Start an inference this often, as a camera would. Default: back to back."""
    duration_s: Annotated[float | None, Option(SECONDS, "5m")]
    """Keep running this long, and show how the latency drifts with heat."""
    timeout_s: Annotated[float | None, Option(SECONDS, "60s")]
    """Stop a process that takes longer. Default: after 10 minutes with no progress."""
    max_memory_bytes: Annotated[int | None, Option(kind.size(2**20), "4GiB")]
    """Stop a process that uses more memory. Default: none; for --batch max, half of what is
    free."""
    seed: Annotated[int, Option(kind.count(0, 2**63 - 1), "N")]
    """Seed of the generated inputs. Default: 0."""
    per_op: Annotated[bool, Option(SWITCH, axis=False, replay=False)]
    """Also time each operator, in a separate pass."""
    energy: Annotated[bool, Option(SWITCH, flag="--no-energy", replay=False)]
    """Do not measure energy. In Python or a sweep, set energy to false."""


@option_group("Quality", axis=True)
class _DataArgs(TypedDict, total=False):
    data: Annotated[PathLike | Mapping[str, object] | None, Option(PATH, "PATH")]
    """Score on this: an .npz file, a folder of images by class, COCO annotations, or for a
    language model a .txt file."""


@option_group("Quality", axis=True)
class ScoringArgs(TypedDict, total=False):
    """How a model is scored. `evaluate` takes the data itself as an argument."""

    metric: Annotated[Metric | Sequence[Metric] | None, Option(TEXT, "NAME", repeats=True)]
    """top1, top5, mse, mae, miou, ap, or package.module:function. Repeat it for more. Default: top1
    for classes, ap for COCO."""
    preprocess: Annotated[PathLike | None, Option(PATH, "FILE.yaml")]
    """How the data is resized and scaled, and how the outputs are read."""
    limit: Annotated[int | None, Option(COUNT, "N")]
    """Score only this many items, spread over the set. For a text, the first so many windows."""
    reference: Annotated[PathLike | None, Option(PATH, "MODEL")]
    """Report the agreement with this model, and the signal-to-noise ratio or the KL divergence."""
    perplexity_rule: Annotated[
        str | None, Option(kind.one_of(PERPLEXITY_RULES), "|".join(PERPLEXITY_RULES))
    ]
    """Score every token of a text, or the second half of each window as llama.cpp does. Default:
    llama.cpp if a model of the command is a GGUF file."""


@option_group()
class QualityArgs(_DataArgs, ScoringArgs):
    """What a model is scored on, and how."""


@option_group("Budgets")
class BudgetArgs(TypedDict, total=False):
    """The limits that results must keep to."""

    budgets: Annotated[Texts, Option(WORDS, "NAME=LIMIT", flag="--budget", repeats=True)]
    """Fail a result that breaks this limit: latency=20ms, activations=256KiB, macs=300M, size=5MB,
    rss=1GiB and others. Repeatable."""
    accept: Annotated[Texts, Option(WORDS, "partial|defaults|generated|unmeasured", commas=True)]
    """Let a partial count, an unset dimension, generated data, or an emulated or estimated time
    pass a budget or a gate."""


@option_group("Output")
class LabelArgs(TypedDict, total=False):
    """What a run is called."""

    label: Annotated[str | None, Option(TEXT._replace(check=validation.text), "TEXT")]
    """Name this run in its record, and in the history that "mprof report" shows."""


@option_group("Reaching a device")
class AccessArgs(TypedDict, total=False):
    """Whether a board is needed, and what a command may wait for, run and erase."""

    emulate: Annotated[bool, Option(SWITCH)]
    """Time a microcontroller board that is not attached, in a cycle model of it."""
    wait_s: Annotated[float | None, Option(kind.SECONDS_OR_ZERO, "2m")]
    """The longest wait. Default: no limit for what another command is using, and for a phone, 1m to
    be authorised, 30s to come back and 3m to cool."""
    trust: Annotated[bool, Option(SWITCH)]
    """Run a model's own code, and the programs that a device file names."""
    yes: Annotated[bool, Option(SWITCH)]
    """Flash a board without asking. That erases the firmware on it."""


@option_group("Lab")
class LabArgs(TypedDict, total=False):
    """The lab whose devices are used."""

    scheduler: Annotated[str | Scheduler | None, Option(TEXT, "ADDRESS")]
    """Use the devices of a lab, as "mprof worker" offers them."""


@option_group()
class ProfileArgs(
    VariantArgs,
    SourceArgs,
    QuantizerArgs,
    DeviceArgs,
    ShapeArgs,
    GenerationArgs,
    CarryArgs,
    AudioArgs,
    TimingArgs,
    QualityArgs,
    BudgetArgs,
    LabelArgs,
    AccessArgs,
    LabArgs,
):
    """Every shared option."""


OPTIONS = kind.options_in(ProfileArgs)
