"""Cut a text into windows of token ids, with a model's own tokenizer."""

from pathlib import Path

import numpy as np
from tokenizers import CompiledTokenizer, Tokenizer

from profiler_cli.core.errors import InputError
from profiler_cli.core.runtimes import LLAMA_CPP
from profiler_cli.graph.decoders.files import TOKENIZER, find_beside, read_companion
from profiler_cli.measure.accuracy.language.predictions import Windows
from profiler_cli.measure.inputs.random import Array

#: Gemma's, with 262,000 tokens, has 33 MB.
_MAX_TOKENIZER_BYTES = 1 << 28


def token_windows(model: Path, text: str, windows: Windows, vocabulary: int) -> list[Array]:
    """Return the ids of each window, or raise InputError. Only the last may be short."""
    tokenizer, size = _load(model), windows.size
    # llama.cpp takes a special token's name in the text as plain text.
    as_text = windows.rule == LLAMA_CPP
    encoding = tokenizer.encode(text, encode_special_tokens=as_text, padding=None, truncation=None)
    ids = np.array(encoding.ids, np.int64)
    if ids.max(initial=0) >= vocabulary:
        raise InputError(
            f"its {TOKENIZER} gives the id {ids.max():,}, and it has only {vocabulary:,} tokens. "
            "Put its own tokenizer beside it."
        )
    if len(ids) < (2 * size if windows.rule == LLAMA_CPP else 2):
        raise windows.too_short(len(ids))
    if windows.rule != LLAMA_CPP:
        return [ids[start : start + size] for start in range(0, len(ids) - 1, size)]
    rows = ids[: len(ids) // size * size].reshape(-1, size)
    if list(tokenizer.encode("", padding=None).ids[:1]) == [ids[0]]:  # it adds a start token
        rows[:, 0] = ids[0]
    return list(rows)


def _load(model: Path) -> CompiledTokenizer:
    path = find_beside(model, TOKENIZER)
    if path is None:
        raise InputError(
            f"a text needs its tokenizer, and there is no {TOKENIZER} beside it. Copy that from "
            "the model's repository, or write it with Transformers' tokenizer.save_pretrained."
        )
    text = read_companion(path, _MAX_TOKENIZER_BYTES)
    try:
        return Tokenizer.from_str(text).compile()
    except Exception as error:  # the library raises no narrower class
        raise InputError(f"its {TOKENIZER} cannot be read: {error}.") from error
