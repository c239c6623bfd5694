"""Counting GGUF files from their headers. Each expected value is worked out by hand."""

import struct
from pathlib import Path

import numpy as np
import pytest

import profiler_cli
from benchmarks.gguf_files import sparse_llama
from profiler_cli import InputError
from tests.support.command import refusal
from tests.support.language_models import gguf_model

ATTENTION, DENSE, HEAD = 2 * 64 * 64 + 2 * 32 * 64, 3 * 96 * 64, 259 * 64
#: Keys and values of 2 heads of 16, in float16.
CACHE_PER_LAYER = 2 * 32 * 2


def inspected(path, **counts):
    return profiler_cli.inspect(path, **{"prompt": 100, "generate": 2} | counts).results[0]


def test_a_model_with_grouped_queries_and_a_tied_head():
    result = inspected(gguf_model(), context=1000)
    assert result.static.parameters == HEAD + 2 * (ATTENTION + DENSE + 128) + 64
    assert result.static.kv_bytes_per_token == 2 * CACHE_PER_LAYER
    assert result.static.macs == HEAD + 2 * (ATTENTION + DENSE + 2 * 64 * 101)
    assert result.decoder.prefill_macs == HEAD + 2 * 100 * (ATTENTION + DENSE + 2 * 64 * 100)
    assert result.decoder.cache_bytes == 1000 * 2 * CACHE_PER_LAYER
    assert (result.decoder.bits_per_weight, result.decoder.max_context) == (32, 4096)
    assert result.static.totals == "exact"


def test_all_experts_are_parameters_and_only_the_chosen_ones_are_work():
    dense, routed = inspected(gguf_model()), inspected(gguf_model("experts.gguf", experts=8))
    router = 8 * 64
    assert routed.static.parameters - dense.static.parameters == 2 * (7 * DENSE + router)
    assert routed.static.macs - dense.static.macs == 2 * (DENSE + router)
    products = [layer for layer in routed.static.layers if layer.name == "blk.0.ffn_up_exps"]
    assert products[0].bytes_read == 4 * 2 * (96 * 64 + 64)
    assert routed.static.totals == "exact"


@pytest.mark.parametrize(
    ("architecture", "pattern", "windowed"),
    [("gemma3", None, 5), ("gemma2", None, 3), ("new", 3, 4), ("new", [True] + [False] * 5, 1)],
)
def test_a_sliding_window_limits_the_cache_and_the_work(architecture, pattern, windowed):
    def edit(writer):
        writer.add_sliding_window(32)
        if pattern:
            writer.add_sliding_window_pattern(pattern)

    result = inspected(gguf_model(architecture=architecture, layers=6, edit=edit), context=1000)
    assert result.decoder.cache_bytes == CACHE_PER_LAYER * (32 * windowed + 1000 * (6 - windowed))
    keys = 32 * windowed + 101 * (6 - windowed)
    assert result.static.macs == HEAD + 6 * (ATTENTION + DENSE) + 2 * 64 * keys
    assert result.static.totals == "exact"


def test_a_window_with_no_pattern_is_an_upper_bound():
    result = inspected(gguf_model(edit=lambda writer: writer.add_sliding_window(32)))
    assert result.static.totals == "upper_bound"


@pytest.mark.parametrize(("name", "has_cache"), [("ssm_in", True), ("attn_kv_a_mqa", False)])
def test_an_unknown_tensor_counts_as_parameters_and_makes_the_totals_partial(name, has_cache):
    def edit(writer):
        writer.add_tensor(f"blk.1.{name}.weight", np.ones((10, 64), np.float32))
        writer.add_chat_template("x" * 200_000)  # a real header is far larger than its graph

    plain, result = inspected(gguf_model()), inspected(gguf_model("other.gguf", edit=edit))
    assert result.static.parameters == plain.static.parameters + 640
    assert result.static.totals == "partial"
    assert (result.decoder.cache_bytes is not None) == has_cache


@pytest.mark.posix
def test_split_files_count_as_one_model():
    whole = inspected(gguf_model())
    gguf_model("parts.gguf", split_max_tensors=8)
    first, second, _ = sorted(Path().glob("parts-*"))
    result = inspected(first)
    assert result.static == whole.static
    assert result.model.file_bytes == sum(path.stat().st_size for path in Path().glob("parts-*"))
    with pytest.raises(InputError, match=f"Name the first, {first}"):
        inspected(second)
    second.unlink()
    with pytest.raises(InputError, match=f'its part "{second}" is missing'):
        inspected(first)


def test_a_long_tokenizer_is_skipped():
    result = inspected(sparse_llama(Path("big.gguf"), layers=1, width=128, vocabulary=5000))
    assert result.static.parameters == 5000 * 128 + 12 * 128 * 128


@pytest.mark.posix
def test_a_header_that_is_cut_anywhere_is_rejected():
    data = Path(gguf_model()).read_bytes()
    for length in range(4, data.index(b"output_norm.weight") + 30, 211):
        Path("cut.gguf").write_bytes(data[:length])
        with pytest.raises(InputError, match="its header is cut short"):
            inspected("cut.gguf")


def test_cut_weights_are_counted_and_not_run():
    Path("cut.gguf").write_bytes(Path(gguf_model()).read_bytes()[:-1000])
    assert "cut short" in inspected("cut.gguf").warnings[0]
    with pytest.raises(InputError, match=r'"cut\.gguf" is cut short'):
        profiler_cli.profile("cut.gguf")


@pytest.mark.parametrize(
    ("place", "message"),
    [
        (lambda data: 8, "claims 1,099,511,627,776 tensors"),
        (lambda data: 16, "claims 1,099,511,627,776 keys"),
        (lambda data: 24, "claims over 128 MiB"),
        (lambda data: data.index(b"ggml.tokens") + 19, "items in one list"),
    ],
)
def test_an_oversized_header_is_rejected(place, message):
    data = bytearray(Path(gguf_model()).read_bytes())
    struct.pack_into("<Q", data, place(data), 1 << 40)
    Path("huge.gguf").write_bytes(data)
    with pytest.raises(InputError, match=message):
        inspected("huge.gguf")


def test_a_gguf_file_is_not_converted():
    with pytest.raises(InputError, match="cannot be converted or quantized"):
        profiler_cli.inspect(gguf_model(), quantize="int8")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("evaluate model.gguf --data data.npz", "is scored on a text"),
        ("inspect model.gguf --batch 2", "one sequence of its own random tokens"),
        ("memory model.gguf", "takes ONNX or TFLite"),
    ],
)
def test_what_does_not_apply_to_gguf_is_rejected(command, message):
    gguf_model()
    np.savez("data.npz", x=np.ones((3, 4), np.float32), y=[0, 1, 2])
    assert message in refusal(*command.split())


def test_an_empty_tensor_is_rejected():
    gguf_model(edit=lambda writer: writer.add_tensor("extra", np.ones((0, 4), np.float32)))
    with pytest.raises(InputError, match='"extra" is empty'):
        inspected("model.gguf")
