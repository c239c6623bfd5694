"""The result of a conversion, and the limits that it must meet."""

from dataclasses import dataclass, replace
from pathlib import Path

from profiler_cli.core.record import Conversion, Original, Proof
from profiler_cli.graph.ir.dimensions import ShapeRequest
from profiler_cli.transform.convert.options import ConversionOptions

# docs/explanation/verification.md has the measurements behind these four.
TOLERANCE = 1e-4
#: Some networks magnify rounding in a few elements. An output with so little noise gets more room.
CLEAN_SNR_DB, CLEAN_TOLERANCE = 90, 1e-2
MIN_R2 = 0.5


@dataclass(frozen=True, slots=True)
class InputMapping:
    """Where one of the source's inputs is in the converted model."""

    #: Its names in the source.
    names: tuple[str, ...]
    name: str
    shape: tuple[int, ...]
    #: The axis that moves, and where to. 0, 0 leaves all in place.
    layout: tuple[int, int]
    #: Whether it is quantized where the source's is not.
    is_scaled: bool


@dataclass(frozen=True, slots=True)
class Verification:
    """What the cache keeps of a verification."""

    source: Original
    proof: Proof | None
    input_mappings: tuple[InputMapping, ...]
    warnings: tuple[str, ...]
    #: As in `Resolution`, for the source.
    unmatched: dict[str, str]
    #: In a TFLite model, the kinds of operator that read floats.
    float_operators: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class ConvertedModel:
    """A model in the cache, and how it came about."""

    path: Path
    conversion: Conversion
    input_mappings: tuple[InputMapping, ...]
    warnings: tuple[str, ...]
    unmatched: dict[str, str]
    #: The model in the same format before it was quantized.
    float_path: Path

    def request_like(self, request: ShapeRequest) -> ShapeRequest:
        """Translate the user's request to the converted model's inputs."""
        if self.conversion.source.format == self.conversion.to:
            return request
        given = {name: m for name in request.data_shapes if (m := self.find_input(name))}
        is_sized = request.shapes or request.dims or request.data_shapes or request.item_shapes
        return ShapeRequest(
            batch=request.batch,
            shapes={m.name: m.shape for m in self.input_mappings if is_sized},
            data_shapes={m.name: m.shape for m in given.values()},
            values={
                m.name: request.values[name]
                for name, m in given.items()
                if name in request.values and not (any(m.layout) or m.is_scaled)
            },
        )

    def for_another_batch(self) -> "ConvertedModel":
        """Drop the source's metrics that depend on the batch size."""
        source = replace(self.conversion.source, macs=None, peak_live_bytes=None)
        return replace(self, conversion=replace(self.conversion, source=source))

    def find_input(self, name: str) -> InputMapping | None:
        """Find an input by the source's name for it. The only one needs no name."""
        found = [m for m in self.input_mappings if name in m.names or not name]
        return found[0] if len(found) == 1 else None


def with_verdict(proof: Proof, variant: ConversionOptions) -> Proof:
    """Decide whether a proof passes the user's limits, or else the default ones."""
    tolerance, min_r2, caveat = proof.tolerance, proof.min_r2, proof.doubt
    if variant.is_scored:  # the scores say more than a minimum R² can
        min_r2 = None
    if variant.tolerance is not None:
        tolerance, min_r2, caveat = variant.tolerance, None, None
    if variant.min_r2 is not None:
        min_r2, caveat = variant.min_r2, None
    checks = [] if proof.passed is None else [proof.passed]
    if tolerance is not None:
        checks.append(proof.error is not None and proof.error <= tolerance)
    if min_r2 is not None:
        checks.append(proof.r2 is not None and proof.r2 >= min_r2)
    passed = False if not all(checks) else True if checks and not caveat else None
    return replace(proof, tolerance=tolerance, min_r2=min_r2, passed=passed, doubt=caveat)
