"""Resampling and Fourier transforms. Blending n taps takes 2n - 1 operations."""

import math

from profiler_cli.analysis.cost.rules import Work, custom_rule, rule
from profiler_cli.graph.ir.model import Node


@rule("Resize Upsample")
def resize(node: Node) -> Work:
    """0 for nearest. Else a blend an output, of 2 taps (linear) or 4 (cubic) on each axis that
    changes. With antialiasing, an axis that shrinks has as many times more taps."""
    width = _taps_per_axis(node.text("mode", "nearest"))
    taps = 1
    for before, after in zip(node.input(0).dims, node.output().dims, strict=True):
        if before != after and width > 1:
            stretch = before / after if node.integer("antialias") and before > after > 0 else 1
            taps *= math.ceil(width * stretch)
    return _blend(node, taps)


@custom_rule("Resampler TransformTensorBilinear")
@rule(tflite="RESIZE_BILINEAR")
def bilinear_resize(node: Node) -> Work:
    """A blend of 4 taps an output."""
    return _blend(node, 4)


@rule("GridSample", ort="GridSample")
def grid_sample(node: Node) -> Work:
    """As Resize, on every spatial axis."""
    axes = len(node.output().dims) - 2
    return _blend(node, _taps_per_axis(node.text("mode", "linear")) ** axes)


@rule("AffineGrid")
def affine_grid(node: Node) -> Work:
    """2 x spatial axes x out."""
    return Work(other=2 * node.output().dims[-1] * node.output().size)


@rule("RoiAlign")
def region_align(node: Node) -> Work:
    """8 x out x samples a bin. Where the region's size decides them, 4 samples are assumed."""
    return Work(other=8 * (node.integer("sampling_ratio") or 2) ** 2 * node.output().size)


@rule("DFT")
def fourier(node: Node) -> Work:
    """5 x n x log2(n) for each transform of n points, and half that for a real signal."""
    signal, spectrum = node.input(0).dims, node.output().dims
    changed = [axis for axis in range(len(signal) - 1) if signal[axis] != spectrum[axis]]
    axis = changed[0] if changed else node.integer("axis", -2)
    points = max(signal[axis], spectrum[axis])
    transforms = node.input(0).size // signal[-1] // signal[axis]
    return _transforms(transforms, points, real=signal[-1] == 1)


@rule("STFT")
def short_time_fourier(node: Node) -> Work:
    """As DFT, for each frame."""
    batch, frames, bins, _ = node.output().dims
    points = 2 * (bins - 1) if node.integer("onesided", 1) else bins
    return _transforms(batch * frames, points, real=node.input(0).dims[2:] != (2,))


@rule(tflite="RFFT2D")
def real_fourier_2d(node: Node) -> Work:
    """As DFT, with n the points of a plane."""
    *batch, height, bins = node.output().dims
    return _transforms(math.prod(batch), height * 2 * (bins - 1), real=True)


@custom_rule("AudioSpectrogram")
def spectrogram(node: Node) -> Work:
    """As DFT, for each frame, and 3 an output for its magnitude."""
    channels, frames, bins = node.output().dims
    transforms = _transforms(channels * frames, 2 * (bins - 1), real=True)
    return Work(other=transforms.other + 3 * node.output().size)


@custom_rule("Mfcc")
def cepstrum(node: Node) -> Work:
    """5 x in for the mel bands, and 2 x bands x out for their cosine transform."""
    bands = node.integer("filterbank_channel_count")
    return Work(other=5 * node.input(0).size + 2 * bands * node.output().size)


@custom_rule("TransformLandmarks")
def affine_points(node: Node) -> Work:
    """14 a point: two rows of a 4 x 4 matrix."""
    return Work(other=14 * math.prod(node.output().dims[:-1]))


@custom_rule("Landmarks2TransformMatrix")
def crop_matrix(node: Node) -> Work:
    """4 x in, to rotate and bound the points."""
    return Work(other=4 * node.input(0).size)


def _taps_per_axis(mode: str) -> int:
    return 4 if "cubic" in mode else 2 if "linear" in mode else 1


def _blend(node: Node, taps: int) -> Work:
    return Work(other=(2 * taps - 1) * node.output().size if taps > 1 else 0)


def _transforms(count: int, points: int, real: bool) -> Work:
    return Work(other=round(count * (2.5 if real else 5) * points * math.log2(max(points, 1))))
