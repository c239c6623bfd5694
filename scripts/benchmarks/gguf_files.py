"""Write GGUF files for the benchmarks and the tests."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import gguf
import ml_dtypes
import numpy as np
from numpy.typing import NDArray


def from_llama(folder: Path, path: Path, quantize: bool = False) -> Path:
    """Write a Llama model that Transformers saved in bfloat16, as float16 or as q4_0."""
    config = json.loads((folder / "config.json").read_text())
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads["q_proj"])
    writer.add_head_count_kv(heads["k_proj"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    _add_tokenizer(writer, json.loads((folder / "tokenizer.json").read_text()), config)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, array in _safetensors(folder / "model.safetensors"):
        # llama.cpp rotates neighbouring pairs of a head, and Transformers its two halves.
        if count := heads.get(name.split(".")[-2]):
            array = array.reshape(count, 2, -1, array.shape[1]).swapaxes(1, 2).reshape(array.shape)
        kind = gguf.GGMLQuantizationType[
            "F32" if array.ndim == 1 else "Q4_0" if quantize else "F16"
        ]
        stored = names.get_name(name, try_suffixes=(".weight",))
        writer.add_tensor(stored or name, gguf.quantize(array, kind), raw_dtype=kind)
    finish(writer)
    return path


def sparse_llama(path: Path, layers: int, width: int, vocabulary: int) -> Path:
    """Write the header of a float16 model with a whole tokenizer. Its weights are a hole."""
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(8192)
    writer.add_head_count(width // 128)
    writer.add_token_list([f"token{n}" for n in range(vocabulary)])
    writer.add_token_merges([f"left{n} right{n}" for n in range(2 * vocabulary)])
    writer.add_token_types([1] * vocabulary)
    block = {f"attn_{part}": (width, width) for part in ("q", "k", "v", "output")}
    block |= {"ffn_up": (4 * width, width), "ffn_down": (width, 4 * width)}
    shapes = {f"blk.{n}.{name}": shape for n in range(layers) for name, shape in block.items()}
    size = 0
    for name, (rows, columns) in {"token_embd": (vocabulary, width), **shapes}.items():
        writer.add_tensor_info(
            f"{name}.weight", (rows, columns), np.dtype("f2"), 2 * rows * columns
        )
        size += 2 * rows * columns
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    writer.close()
    with path.open("r+b") as file:
        file.truncate(path.stat().st_size + size + 32)
    return path


def finish(writer: gguf.GGUFWriter) -> None:
    """Write all that a writer has been given."""
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _add_tokenizer(
    writer: gguf.GGUFWriter, tokenizer: Mapping[str, Any], config: Mapping[str, Any]
) -> None:
    ids, special = tokenizer["model"]["vocab"], {each["id"] for each in tokenizer["added_tokens"]}
    merges = tokenizer["model"]["merges"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(ids, key=ids.get))
    kinds = gguf.TokenType.NORMAL, gguf.TokenType.CONTROL
    writer.add_token_types([kinds[n in special] for n in range(len(ids))])
    writer.add_token_merges([pair if isinstance(pair, str) else " ".join(pair) for pair in merges])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)


def _safetensors(path: Path) -> Iterator[tuple[str, NDArray[np.float32]]]:
    data = np.memmap(path, mode="r")
    start = 8 + int(data[:8].view("<u8")[0])
    for name, entry in json.loads(bytes(data[8:start])).items():
        if name != "__metadata__":
            first, last = entry["data_offsets"]
            stored = data[start + first : start + last].view(ml_dtypes.bfloat16)
            yield name, np.array(stored, np.float32).reshape(entry["shape"])
