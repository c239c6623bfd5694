"""The section of the record that comes from reading the weights."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class LayerWeights:
    """What one layer's weights hold."""

    name: str
    """The layer, as in `static`."""
    op: str
    """Its operator."""
    values: int | None
    """The values of its kernels and lookup tables, shared ones included. A bias is neither."""
    zeros: int | None
    """Those that are zero, or at their zero point."""
    sparsity: float | None
    """`zeros` over `values`, from 0 to 1. Null too for a layer with no kernel or table."""
    weight_bytes: int | None
    """As in `static`: all its weights that no earlier layer uses."""
    compressed_bytes: int | None
    """Those bytes, compressed."""
    macs: int | None
    """As in `static`."""
    macs_left: int | None
    """Those whose weight is not zero. It is a count, and no promise of speed."""
    reason: str | None = None
    """Why a figure could not be worked out."""


@dataclass(frozen=True, slots=True)
class WeightFigures:
    """What the weights hold. `static.totals` says how to read the totals."""

    values: int | None
    """The values of all kernels and lookup tables. A shared one counts once."""
    zeros: int | None
    """Those that are zero, or at their zero point."""
    sparsity: float | None
    """`zeros` over `values`, from 0 to 1."""
    weight_bytes: int | None
    """As in `static`."""
    compressed_bytes: int | None
    """Those bytes, with each tensor compressed on its own."""
    compressor: str
    """What compressed them."""
    macs: int | None
    """As in `static`."""
    macs_left: int | None
    """Those whose weight is not zero. It is a count, and no promise of speed."""
    layers: tuple[LayerWeights, ...]
    """One for each of `static.layers`, in the same order."""
    reason: str | None = None
    """Why a figure could not be worked out, for the first such figure."""
