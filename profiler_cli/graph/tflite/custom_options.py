"""The settings of the custom operators that LiteRT and MediaPipe register."""

import struct
from typing import Any

from profiler_cli.graph.model import Attribute

#: These store a struct of builtin_op_data.h, which starts with such 32-bit integers.
_STRIDED = ("padding", "stride_w", "stride_h")
_POOLED = (*_STRIDED, "filter_width", "filter_height")
_STRUCTS = {
    "Convolution2DTransposeBias": _STRIDED,
    "MaxPoolingWithArgmax2D": _POOLED,
    "MaxUnpooling2D": _POOLED,
}
#: These store a FlexBuffers map, in which such integers bear on shapes and costs.
_MAPS = {
    "AudioSpectrogram": ("window_size", "stride"),
    "Mfcc": ("dct_coefficient_count", "filterbank_channel_count"),
    "TFLite_Detection_PostProcess": (
        *("max_detections", "max_classes_per_detection", "num_classes"),
        *("use_regular_nms", "detections_per_class"),
    ),
}


def custom_options(op: str, stored: Any) -> dict[str, Attribute]:
    """Return the settings that are known, and none if they are damaged."""
    try:
        if op in _STRUCTS:
            names = _STRUCTS[op]
            return dict(zip(names, struct.unpack_from(f"<{len(names)}i", stored), strict=True))
        if op in _MAPS:
            from flatbuffers import flexbuffers  # few models need it

            return _from_map(flexbuffers.GetRoot(bytes(stored)).AsMap, _MAPS[op])
    except (struct.error, ValueError, TypeError, LookupError, OverflowError):
        pass
    return {}


def _from_map(stored: Any, names: tuple[str, ...]) -> dict[str, Attribute]:
    options: dict[str, Attribute] = {}
    for name in names:
        try:
            value = stored[name]
        except KeyError:
            continue
        if value.IsNumeric or value.IsBool:
            options[name] = int(value.Value)
    return options
