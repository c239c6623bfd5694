"""The configs and the tokenizer beside a language model, and the text that it is scored on."""

import json
from collections.abc import Iterator
from pathlib import Path

from fuzzing import written
from fuzzing._decoders import GROWING, VOCABULARY, inspect_and_print, serialized
from fuzzing._records import mutate_json
from profiler_cli.core.runtimes import LLAMA_CPP
from profiler_cli.measure.accuracy.datasets.text import TextDataset
from profiler_cli.measure.accuracy.language.predictions import Windows
from profiler_cli.measure.accuracy.language.tokenize import token_windows

MUTATIONS = 40
mutate = mutate_json
_MODEL, _TEXT = serialized(GROWING), "a b ab <s> ba\r\n" * 3
_IDS = {"a": 0, "b": 1, "ab": 2, "<s>": 3, "?": 4, "Ġ": 5}
_SEQUENCE = {"Sequence": {"id": "A", "type_id": 0}}
_FLAGS = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
_WORDS = {
    "version": "1.0",
    "pre_tokenizer": {"type": "WhitespaceSplit"},
    "model": {"type": "WordLevel", "vocab": _IDS, "unk_token": "?"},
}
_PAIRS = {
    "version": "1.0",
    "added_tokens": [{"id": 3, "content": "<s>", "special": True, **_FLAGS}],
    "normalizer": {"type": "Replace", "pattern": {"String": " "}, "content": "Ġ"},
    "post_processor": {
        "type": "TemplateProcessing",
        "single": [{"SpecialToken": {"id": "<s>", "type_id": 0}}, _SEQUENCE],
        "pair": [_SEQUENCE, {"Sequence": {"id": "B", "type_id": 1}}],
        "special_tokens": {"<s>": {"id": "<s>", "ids": [3], "tokens": ["<s>"]}},
    },
    "model": {"type": "BPE", "vocab": _IDS, "merges": [["a", "b"]], "unk_token": "?"},
}
_CONFIGS = (
    {"model": {"vocab_size": VOCABULARY, "context_length": 32, "decoder": {"head_size": 4}}},
    {"text_config": {"vocab_size": VOCABULARY, "n_positions": "24"}, "chunk_length": 30},
    {"vocab_size": VOCABULARY, "max_position_embeddings": 16, "decoder_start_token_id": 3},
)


def seeds() -> Iterator[bytes]:
    """Yield configs, tokenizers, and texts in three encodings."""
    yield from (json.dumps(each).encode() for each in (*_CONFIGS, _WORDS, _PAIRS))
    yield from (f"{_TEXT}é".encode(encoding) for encoding in ("utf-8-sig", "utf-16", "cp1252"))


def read(data: bytes, folder: Path) -> None:
    """Take it for a tokenizer, a config or a text, by its look."""
    model, is_tokenizer = written(folder / "model.onnx", _MODEL), b'"vocab"' in data
    if data.startswith(b"{") and not is_tokenizer:
        written(folder / "config.json", data)
        inspect_and_print(model)
        return
    written(folder / "tokenizer.json", data if is_tokenizer else json.dumps(_PAIRS).encode())
    text = TextDataset(written(folder / "text.txt", _TEXT.encode() if is_tokenizer else data)).text
    for rule in ("all", LLAMA_CPP):
        rows = token_windows(model, text, Windows(rule, 4, None), VOCABULARY)
        assert all(len(row) > 1 and 0 <= row.min() <= row.max() < VOCABULARY for row in rows)
