"""The output shapes of the custom operators that LiteRT and MediaPipe register.

Converters often store no shapes for them, and the plain interpreter has no kernel for most. Each
rule follows the kernel's `Prepare`, in LiteRT's kernels or MediaPipe's util/tflite/operations.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from profiler_cli.graph.formats.tflite.flatbuffer import StoredOperator
from profiler_cli.graph.ir.families import CUSTOM
from profiler_cli.graph.ir.model import Tensor

_Dims = tuple[int, ...]
_Options = Mapping[str, Any]
#: In builtin_op_data.h, which numbers the paddings otherwise than the schema does.
_SAME = 1


class OperandError(Exception):
    """A custom operator cannot take its inputs."""


def custom_shapes(operator: StoredOperator, inputs: Sequence[Tensor | None]) -> list[_Dims] | None:
    """Return None for another operator, or one that only has the name of a known one."""
    if operator.domain != CUSTOM or operator.op not in _RULES:
        return None
    try:
        shapes = _RULES[operator.op](operator.options, *(t.dims for t in inputs if t))
    except (LookupError, TypeError, ValueError, ZeroDivisionError):
        return None
    return shapes if len(shapes) == len(operator.outputs) else None


def _detections(options: _Options, boxes: _Dims, scores: _Dims, anchors: _Dims) -> list[_Dims]:
    if boxes[0] != 1:
        raise OperandError("it takes a batch of 1 only")
    if not boxes[1] == scores[1] <= anchors[0]:
        raise OperandError(f"it has {anchors[0]:,} anchors for {boxes[1]:,} boxes")
    count = options["max_detections"] * options["max_classes_per_detection"]
    return [(1, count, 4), (1, count), (1, count), (1,)]


def _transposed_convolution(options: _Options, x: _Dims, weight: _Dims, _: _Dims) -> list[_Dims]:
    batch, height, width, channels = x
    if channels != weight[3]:
        raise OperandError(f"it has weights for {weight[3]:,} channels, and gets {channels:,}")

    def size(old: int, kernel: int, stride: int) -> int:
        cropped = max(0, kernel - 1 - (old - 1) % stride) if options["padding"] == _SAME else 0
        return (old - 1) * stride + kernel - cropped

    rows = size(height, weight[1], options["stride_h"])
    return [(batch, rows, size(width, weight[2], options["stride_w"]), weight[0])]


def _pool_with_indices(options: _Options, x: _Dims) -> list[_Dims]:
    batch, height, width, channels = x

    def size(old: int, kernel: int, stride: int) -> int:
        return (old - (1 if options["padding"] == _SAME else kernel)) // stride + 1

    rows = size(height, options["filter_height"], options["stride_h"])
    columns = size(width, options["filter_width"], options["stride_w"])
    return [(batch, rows, columns, channels)] * 2


def _unpool(options: _Options, x: _Dims, _: _Dims) -> list[_Dims]:
    batch, height, width, channels = x
    return [(batch, height * options["filter_height"], width * options["filter_width"], channels)]


def _spectrogram(options: _Options, x: _Dims) -> list[_Dims]:
    (samples, channels), window = x, options["window_size"]
    frames = max(0, (samples - window) // options["stride"] + 1)
    points = 1 << (window - 1).bit_length()
    return [(channels, frames, points // 2 + 1)]


def _cepstrum(options: _Options, spectrogram: _Dims, _: _Dims) -> list[_Dims]:
    channels, frames, _bins = spectrogram
    return [(channels, frames, options["dct_coefficient_count"])]


_RULES: dict[str, Callable[..., list[_Dims]]] = {
    "AudioSpectrogram": _spectrogram,
    "Convolution2DTransposeBias": _transposed_convolution,
    "Landmarks2TransformMatrix": lambda options, landmarks: [(1, 4, 4)],
    "MaxPoolingWithArgmax2D": _pool_with_indices,
    "MaxUnpooling2D": _unpool,
    "Mfcc": _cepstrum,
    "Resampler": lambda options, source, warp: [source],
    "TFLite_Detection_PostProcess": _detections,
    "TransformLandmarks": lambda options, landmarks, matrix: [landmarks],
}
