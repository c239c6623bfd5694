"""Custom operators, NPU scratch and sparse weights."""

import struct

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers

import profiler_cli
from tests.support.copies import noise, run
from tests.support.onnx_models import inspected
from tests.support.tflite_models import Builder

SAME, VALID = 1, 2


def custom(b, name, inputs, options, shapes):
    outputs = [b.tensor(shape) for shape in shapes]
    b.op(name, inputs, outputs=outputs)
    data = bytes(flexbuffers.Dumps(options)) if isinstance(options, dict) else options
    b.graph.operators[-1].customOptions = np.frombuffer(data, np.uint8)
    return outputs


def assert_shapes_of_a_run(path, *inputs):
    result = inspected(path)
    assert [tensor.shape for tensor in result.model.outputs] == [
        y.shape for y in run(path, *inputs)
    ]
    assert result.static.totals == "exact"
    return result.static


def detector():
    b = Builder()
    boxes, scores = b.input([1, 20, 4]), b.input([1, 20, 3])
    options = {"max_detections": 7, "max_classes_per_detection": 1, "num_classes": 2}
    options |= {"nms_score_threshold": 0.1, "nms_iou_threshold": 0.5}
    options |= {f"{name}_scale": 10.0 for name in "xyhw"}
    inputs = [boxes, scores, b.constant(np.ones((20, 4), np.float32))]
    b.returns(*custom(b, "TFLite_Detection_PostProcess", inputs, options, [[]] * 4))
    return b.save()


def test_detections_have_the_shapes_that_the_file_leaves_out():
    assert assert_shapes_of_a_run(detector(), noise(1, 20, 4), noise(1, 20, 3)).macs == 0


@pytest.mark.slow
def test_fit_compares_only_the_boxes_that_were_found():
    (result,) = profiler_cli.fit(detector(), output="fitted.tflite").results
    assert result.fit.written


@pytest.mark.parametrize(("padding", "kernel", "side"), [(SAME, 2, 12), (VALID, 3, 13)])
def test_a_transposed_convolution_with_a_bias_has_macs(padding, kernel, side):
    b = Builder()
    inputs = [b.input([1, 6, 6, 8]), b.constant((4, kernel, kernel, 8)), b.constant((4,))]
    options = struct.pack("<3i", padding, 2, 2)
    b.returns(*custom(b, "Convolution2DTransposeBias", inputs, options, [[1, side, side, 4]]))
    static = assert_shapes_of_a_run(b.save(), noise(1, 6, 6, 8))
    assert static.macs == 6 * 6 * 8 * 4 * kernel * kernel


def test_pooling_with_indices_and_unpooling():
    b = Builder()
    options = struct.pack("<10i", VALID, 2, 2, 2, 2, *[0] * 5)
    pooled = custom(
        b, "MaxPoolingWithArgmax2D", [b.input([1, 8, 6, 3])], options, [[1, 4, 3, 3]] * 2
    )
    b.returns(*custom(b, "MaxUnpooling2D", pooled, options, [[1, 8, 6, 3]]))
    assert assert_shapes_of_a_run(b.save(), noise(1, 8, 6, 3)).flops == 4 * 3 * 3 * 4


def test_a_spectrogram_and_its_cepstrum():
    b = Builder()
    options = {"window_size": 400, "stride": 160, "magnitude_squared": True}
    (power,) = custom(b, "AudioSpectrogram", [b.input([1600, 1])], options, [[]])
    options = {"upper_frequency_limit": 4000, "lower_frequency_limit": 20}
    options |= {"filterbank_channel_count": 40, "dct_coefficient_count": 13}
    b.returns(power, *custom(b, "Mfcc", [power, b.integers([16000])], options, [[]]))
    assert_shapes_of_a_run(b.save(), noise(1600, 1))


def test_a_known_operator_with_damaged_options_has_no_shapes():
    b = Builder()
    inputs = [b.input([1, 20, 4]), b.input([1, 20, 3]), b.constant((20, 4))]
    b.returns(*custom(b, "TFLite_Detection_PostProcess", inputs, b"\xff\x07\x24\x01", [[]] * 4))
    result = inspected(b.save())
    assert (result.static.totals, result.model.outputs[0].shape) == ("partial", None)


def compiled_for_an_npu(offsets=None):
    b = Builder()
    x, scratch = b.input([-1, 1024], "int8"), b.tensor([60_000], "uint8")
    commands, weights = (b.constant(np.ones(size, np.uint8)) for size in (40, 400))
    y = b.op("ethos-u", [commands, weights, scratch, scratch, x], [-1, 16], "int8")
    if offsets:
        plan = dict(zip((scratch, x, y), offsets, strict=True))
        words = [1, 0, y + 1, *(plan.get(index, -1) for index in range(y + 1))]
        b.model.metadata = [schema.MetadataT("OfflineMemoryAllocation", len(b.model.buffers))]
        b.model.buffers.append(schema.BufferT(np.int32(words).view(np.uint8)))
    return b.returns(y).save()


@pytest.mark.parametrize(
    ("offsets", "arena_bytes"), [(None, 60_000 + 1024 + 16), ((0, 0, 2048), 60_000)]
)
@pytest.mark.parametrize("options", [{}, {"parallel": True}, {"reorder": True, "in_place": True}])
def test_an_npus_scratch_is_planned_and_what_lies_inside_counts_once(offsets, arena_bytes, options):
    (result,) = profiler_cli.plan_memory(compiled_for_an_npu(offsets), **options).results
    assert result.memory.arena_bytes == arena_bytes


def test_a_sparse_weight_takes_its_values_and_its_index():
    b = Builder()
    sparse = b.constant(np.ones(3, np.float32), [4, 8])
    kind = schema.SparseIndexVector.Uint8Vector
    segments, indices = schema.Uint8VectorT([0, 1, 1, 2, 3]), schema.Uint8VectorT([0, 5, 7])
    columns = schema.DimensionMetadataT(1, 0, kind, segments, kind, indices)
    levels = [schema.DimensionMetadataT(0, 4), columns]
    b.graph.tensors[sparse].sparsity = schema.SparsityParametersT([0, 1], None, levels)
    inputs = [b.input([1, 8]), b.op("DENSIFY", [sparse], [4, 8]), -1]
    b.returns(b.op("FULLY_CONNECTED", inputs, [1, 4], options="FullyConnected"))
    static = inspected(b.save()).static
    assert (static.weight_bytes, static.parameters, static.macs) == (3 * 4 + 5 + 3, 3, 32)
