"""A GGUF file's header, through to the cost of a generation."""

import struct
import tempfile
from collections.abc import Iterator
from pathlib import Path
from random import Random

import gguf
import numpy as np

from benchmarks.gguf_files import finish
from fuzzing import written
from fuzzing._decoders import inspect_and_print

_NUMBERS = (0, 1, 2, 3, 7, 8, 9, 32, 2**31 - 1, 2**32 - 1)


def seeds() -> Iterator[bytes]:
    """Yield models with a sliding window, with experts, and with the rarer keys and tensors."""
    attention = {"attn_q": (8, 8), "attn_k": (4, 8), "attn_v": (4, 8), "attn_output": (8, 8)}
    yield _file("gemma2", attention | {"attn_norm": (8,), "ffn_up": (2, 8), "ffn_down": (8, 2)})
    experts = {"ffn_gate_inp": (3, 8), "ffn_up_exps": (3, 2, 8), "ffn_down_exps": (3, 8, 2)}
    yield _file("llama", {"attn_qkv": (16, 8), "attn_output": (8, 8), **experts})
    biased = {"attn_q.bias": (8,), "attn_q_norm": (4,), "attn_sinks": (2,), "ssm_a": (2,)}
    shared = {"ffn_gate_inp_shexp": (8,), "ffn_gate_shexp": (2, 8), "ffn_up_shexp": (2, 8)}
    yield _file("gemma3", attention | biased | shared | {"ffn_down_shexp": (8, 2)}, is_rich=True)


def mutate(data: bytes, rng: Random) -> bytes:
    """Change one small number, which is likely to be a count, a size or a type."""
    places = [n for n in range(len(data) - 3) if data[n] and not any(data[n + 1 : n + 4])]
    start = rng.choice(places or [0])
    return data[:start] + struct.pack("<I", rng.choice(_NUMBERS)) + data[start + 4 :]


def read(data: bytes, folder: Path) -> None:
    """Do what `inspect --layers` does."""
    inspect_and_print(written(folder / "model.gguf", data))


def _file(architecture: str, block: dict[str, tuple[int, ...]], is_rich: bool = False) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        writer = gguf.GGUFWriter(path := Path(folder, "seed.gguf"), architecture)
        writer.add_context_length(64)
        writer.add_head_count([2])
        writer.add_sliding_window(8)
        writer.add_expert_used_count(2)
        writer.add_token_list(["a", "b"])
        shapes = {"token_embd": (2, 8), **{f"blk.0.{name}": dims for name, dims in block.items()}}
        if is_rich:
            writer.add_sliding_window_pattern([True, False])
            writer.add_causal_attention(True)
            writer.add_uint16("split.count", 1)
            writer.add_array("tokenizer.ggml.token_type", b"\1" * 1025)  # long enough to be skipped
            shapes |= {"position_embd": (64, 8), "output": (2, 8)}
        for name, shape in shapes.items():
            stored = name if name.endswith(".bias") else f"{name}.weight"
            writer.add_tensor(stored, np.ones(shape, np.float16))
        finish(writer)
        return path.read_bytes()
