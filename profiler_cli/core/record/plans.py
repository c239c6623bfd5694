"""The sections of the record that `memory` and `fit` add."""

from dataclasses import dataclass
from typing import Literal

TileAxes = Literal["patches", "channels", "batch"]


@dataclass(frozen=True, slots=True)
class PlacedBuffer:
    """One activation in the arena."""

    name: str
    """The tensor's name, or a packing problem's `id`."""
    bytes: int
    """The size, before alignment."""
    first: int
    """The first step at which the buffer is alive."""
    last: int
    """The last step at which the buffer is alive."""
    offset: int
    """Where the buffer starts in the arena."""
    blob: int | None = None
    """Under `--blobs`, the shared buffer that holds this one."""
    reuses: str | None = None
    """The input that the buffer overwrites. The two overlap at the buffer's first step."""


@dataclass(frozen=True, slots=True)
class Step:
    """The run of one operator. A packing problem has a step wherever a buffer's life starts."""

    step: int
    """The step's number, as `first` and `last` count."""
    name: str | None
    """The node."""
    op: str | None
    """The node's operator."""
    live_bytes: int
    """The aligned bytes in use."""


@dataclass(frozen=True, slots=True)
class Reordering:
    """What `--reorder` found."""

    file_peak_bytes: int
    """The lower bound in the file's own order."""
    optimal: bool
    """Whether no order has a lower peak than this one."""


@dataclass(frozen=True, slots=True)
class BuildArena:
    """The arena of one build of TFLite Micro."""

    kernels: str
    """`reference`, or CMSIS-NN's: `cmsis` for an Arm core with no DSP, `dsp` or `helium`."""
    pointer_bytes: int
    """4 on a microcontroller, and 8 in the `tflite-micro` wheel."""
    arena_bytes: int
    """The smallest arena that holds head and tail, and `loading_bytes`. A multiple of 16."""
    head_bytes: int
    """The part that holds the activations and the kernels' scratch."""
    tail_bytes: int
    """The part that holds state, and what is kept for each operator and tensor."""
    loading_bytes: int
    """The most that is in use while the model loads, however small its activations are."""


@dataclass(frozen=True, slots=True)
class MicroArena:
    """What TFLite Micro takes, computed from the file."""

    version: str | None
    """Null, unless an older mprof measured these sizes in this version of the 64-bit wheel."""
    arena_bytes: int | None
    """The smallest arena on the board, or with no board in the 64-bit wheel. Null if unknown."""
    head_bytes: int | None
    """The part that holds the activations and scratch, with the reference kernels."""
    tail_bytes: int | None
    """The part that holds state and bookkeeping, with the reference kernels."""
    operators: tuple[str, ...]
    """The methods of `MicroMutableOpResolver` to call."""
    missing_operators: tuple[str, ...]
    """The operators for which TFLite Micro has no kernel."""
    dsp_scratch_bytes: int
    """The most scratch that CMSIS-NN adds to one operator on a Cortex-M4, M7 or M33. The arena of
    that build includes it."""
    helium_scratch_bytes: int
    """The same on a Cortex-M55 or M85."""
    code_bytes: int | None = None
    """An estimate of the flash that the interpreter and those kernels take."""
    kernels: tuple[str, ...] = ()
    """The kinds of kernels that count: a board's, or all that run the model."""
    builds: tuple[BuildArena, ...] = ()
    """The arena with each kind of kernels that runs the model, and that of the 64-bit wheel."""
    counts_wheel: bool = False
    """Whether no board was named, so that the wheel's build counts too."""

    @property
    def counted_builds(self) -> list[BuildArena]:
        """The builds that a verdict holds for: a board's, or with no board all of them."""
        pointers = (4, 8) if self.counts_wheel else (4,)
        return [b for b in self.builds if b.kernels in self.kernels and b.pointer_bytes in pointers]

    @property
    def enough_bytes(self) -> int | None:
        """The arena that is enough for each of those builds."""
        return max((build.arena_bytes for build in self.counted_builds), default=self.arena_bytes)


@dataclass(frozen=True, slots=True)
class Memory:
    """Where each activation goes, under the options of `memory`."""

    arena_bytes: int
    """The size of the planned arena. Under `--blobs`, the sum of the shared buffers."""
    lower_bound_bytes: int
    """The aligned bytes that must be held at once, so that no plan is smaller."""
    buffers: tuple[PlacedBuffer, ...]
    """Each activation that is not empty."""
    no_reuse_bytes: int | None = None
    """The aligned sum of the activations."""
    optimal: bool = False
    """Whether it is proven that no plan is smaller, in this order and under these options."""
    method: Literal["heuristics", "search"] = "heuristics"
    """Whether the heuristics were enough, or a search was needed."""
    planning_s: float | None = None
    """The measured time that planning took."""
    alignment: int = 16
    """What each offset is a multiple of."""
    peak_step: int = 0
    """The first step with the most bytes in use."""
    steps: tuple[Step, ...] = ()
    """The steps, in the order that the plan is for."""
    in_place: bool = False
    """Whether views and elementwise operators may write over a dying input."""
    parallel: bool = False
    """Whether the plan holds in any valid order, and with operators running at once."""
    kept: tuple[str, ...] = ()
    """The tensors that `--keep` pins."""
    blob_bytes: tuple[int, ...] | None = None
    """Under `--blobs`, the size of each shared buffer."""
    reordering: Reordering | None = None
    """Null without `--reorder`."""
    scratch_bytes: int | None = None
    """An estimate of the most memory that one kernel needs beside the arena, as for im2col."""
    scratch_layer: str | None = None
    """The layer that needs that much."""
    scratch_method: Literal["cmsis_nn", "im2col"] | None = None
    """CMSIS-NN's formulas for an integer TFLite model, or else a whole im2col matrix."""
    tflm: MicroArena | None = None
    """Under `--runtime tflm`, which is the default of `fit` for a TFLite model."""
    exported_bytes: int | None = None
    """Under `memory --runtime mprof`, the arena of the C that `export` writes. With no board, it is
    the largest that any kind of kernels takes."""


@dataclass(frozen=True, slots=True)
class Needs:
    """The memory and the work that a model needs, before or after `fit`."""

    arena_bytes: int
    """The activations, in mprof's plan."""
    file_bytes: int
    """The model's size."""
    macs: int | None
    """As in `static`. Null where that is partial."""
    operators: int
    """The layers that run in an inference."""
    tflm: MicroArena | None = None
    """The needs in TFLite Micro. Null if they are not known, and under `--runtime mprof`."""
    exported_bytes: int | None = None
    """Under `--runtime mprof`, the arena of the C that `export` writes. With no board, it is the
    largest that any kind of kernels takes."""
    instructions: dict[str, int] | None = None
    """An estimate of the instructions that mprof's C takes, by the kind of kernels: `dsp` on a
    Cortex-M4, `helium` on a Cortex-M55, and `portable` on RV32. Null if it has no such C."""


@dataclass(frozen=True, slots=True)
class SplitStage:
    """A run of layers that is computed in tiles."""

    first_layer: str
    """The stage's first layer."""
    last_layer: str
    """The stage's last layer."""
    layers: int
    """The number of layers."""
    tiles: tuple[int, ...]
    """The number of tiles along each axis of the stage's output."""
    by: TileAxes
    """What those axes are."""
    keeps_overlap: bool
    """Whether a tile keeps the rows that the next one reads, which are otherwise computed twice."""


@dataclass(frozen=True, slots=True)
class EngineCheck:
    """A model and its rewrite, run in one runtime on the same inputs."""

    engine: str
    """`onnxruntime`, `litert` or `tflite-micro`."""
    samples: int
    """The number of inferences that each model ran."""
    tensors: int
    """The number of tensors compared: the outputs and, where they can be read, the logits and each
    stage's outputs."""
    error: float | None
    """The largest difference, as a fraction of a tensor's peak: 0 when all are bit-identical. Null
    when only one side is NaN or infinite."""
    passed: bool
    """Whether integers are equal and floats within the tolerance."""
    against: str | None = None
    """The runtime that ran the source, if that was another. Two runtimes may differ by rounding."""


@dataclass(frozen=True, slots=True)
class Alternative:
    """A change to the network itself. Its sizes are estimated by scaling the tensors."""

    change: str
    """What to change."""
    arena_bytes: int
    """The activations after the change, split as in the best attempt."""
    file_bytes: int
    """The model's size after the change."""
    enough: bool
    """Whether the change alone would meet the target."""


@dataclass(frozen=True, slots=True)
class OtherRuntime:
    """Whether the runtime that `fit` was not asked for meets the same limits."""

    runtime: str
    """`tflm` or `mprof`."""
    fits: bool
    """Whether the written file fits with it, or if none was written, a rewrite of its own."""
    ram_bytes: int | None
    """The RAM that it needs, counted as the budget `ram` is. Null if it cannot run the model."""


@dataclass(frozen=True, slots=True)
class Fit:
    """What `fit` did. The result's other sections describe the new model."""

    source: str
    """The model that was given."""
    written: bool
    """Whether the new model was written. False if it exceeds a limit or fails a check."""
    before: Needs
    """What the source needs."""
    after: Needs
    """What the new model needs. When nothing fits, what the best attempt needs."""
    folded_pads: int
    """The number of pads that were folded into the next operator."""
    reordered: bool
    """Whether the operators run in another order."""
    stages: tuple[SplitStage, ...]
    """The stages that were split into tiles."""
    offline_plan: bool
    """Whether the file carries its offsets, for TFLite Micro."""
    checks: tuple[EngineCheck, ...]
    """The comparisons with the source. Empty when nothing fits."""
    board: str | None = None
    """The board that `--device` named."""
    reserved_ram_bytes: int = 0
    """What `--reserve` keeps of the board's RAM."""
    reserved_flash_bytes: int = 0
    """What `--reserve` keeps of the board's flash."""
    obstacle: str | None = None
    """When nothing fits, the layer or the runtime's overhead that is in the way, and why."""
    alternatives: tuple[Alternative, ...] = ()
    """When nothing fits, what int8, a smaller input or a narrower network would give."""
    runtime: str | None = None
    """Whose needs the budgets `ram` and `flash` count: `tflm` or `mprof`. Null for ONNX."""
    stack_bytes: int = 0
    """The room for the stack that `ram` counts: on a board unless `--reserve` covers it, and with
    no board for mprof's C."""
    is_linked: bool = False
    """Whether `flash` counts the linked firmware of mprof's C, and not an estimate."""
    other_runtime: OtherRuntime | None = None
    """Under `--ram` or `--device`, the verdict for the other runtime of a TFLite model."""
